"""The configs of `llamastead client`, loaded by the programs that they are for."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.lab import cache, chat_programs
from tests.lab.hub import Blob
from tests.lab.ports import free_port
from tests.lab.site import server
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.slow

NUMBER, ODD = "0123456789", "s3cr3t-'\"\\n$&-#:{wxyz}"
QUESTION = "What is the capital of France?"
# Its own prompt and tools are more than this model's context.
BRIEF = {"agent": {"brief": {"prompt": "Answer briefly.", "permission": {"*": "deny"}}}}
OPENCODE = {"OPENCODE_CONFIG_CONTENT": json.dumps(BRIEF)} | {
    f"OPENCODE_DISABLE_{what}": "1"
    for what in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
}
CONTINUE = {"CONTINUE_CLI_ENABLE_TELEMETRY": "0", "CONTINUE_METRICS_ENABLED": "0"}


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def deploy(site, key, source):
    """Its answers are short, and a program's own long prompt fits."""
    (site.folder.path / "chat.key").write_text(f"\ufeff{key}\r\n")
    site.folder.environment["CHAT_KEY"] = key
    chat = site.servers["chat"]
    chat["api_key"] = {"file": "chat.key"} if source == "file" else {"env": "CHAT_KEY"}
    chat["args"] |= {"ctx-size": 8192, "n-predict": 24, "temp": 0, "parallel": 1}
    site.converge()


def behind_a_gateway(site):
    """With a key that its servers do not have."""
    (site.folder.path / "gateway.key").write_text("0123456789abcdef\n")
    keys = {"laptop": {"file": "gateway.key"}}
    site.settings["llama_gateway"] = {"port": free_port(), "tls": "self-signed", "api_key": keys}
    deploy(site, ODD, "file")


def trust(site, ran):
    """Does as the hint says."""
    (command,) = re.findall(r"To trust it, save it: (.*)", ran.stderr)
    site.folder.run("/bin/sh", "-c", f'PATH="$0:$PATH"; {command}', site.folder.programs).succeeds()
    return ran


def config(site, kind, *flags):
    return site.folder.client(kind, *flags).succeeds()


def run(home, *command, **variables):
    """With none of this machine's settings, or its proxy."""
    env = {"HOME": str(home), "PATH": f"{chat_programs.editors()}:/usr/bin:/bin"} | variables
    return cache.run(*command, cwd=home, env=env, stdin=subprocess.DEVNULL, timeout=900)


@pytest.mark.parametrize(
    ("key", "source", "flags"),
    [(ODD, "file", ()), ("s3cr3t-'$&-#:{wxyz}", "env", ()), (ODD, "env", ("--show-key",))],
)
def test_opencode_answers_with_our_limits(site, home, key, source, flags):
    deploy(site, key, source)
    (home / "opencode.json").write_text(config(site, "opencode", *flags).stdout)
    variables = OPENCODE | {"CHAT_KEY": key}
    said = run(home, "opencode", "run", "--agent=brief", "--title=t", QUESTION, **variables)
    assert "Paris" in said
    loaded = json.loads(run(home, "opencode", "debug", "config", **variables))
    provider = loaded["provider"]["box-chat"]
    assert provider["models"]["chat"]["limit"] == {"context": 8192, "output": 24}
    assert provider["options"]["timeout"] >= 600_000


@pytest.mark.parametrize(
    ("key", "flags"),
    [(ODD.replace("#", ""), ()), (ODD, ("--show-key",)), (NUMBER, ("--show-key",))],
)
def test_continue_answers(site, home, key, flags):
    deploy(site, key, "env")
    (home / ".continue").mkdir()
    (home / ".continue/config.yaml").write_text(config(site, "continue", *flags).stdout)
    (home / ".continue/.env").write_text(f"CHAT_KEY={key}\n")
    assert "Paris" in run(home, "cn", "--exclude=*", "--print", QUESTION, **CONTINUE)


def test_the_editors_curl_and_python_trust_a_gateway_as_they_are_told_to(site, home):
    behind_a_gateway(site)
    ran = trust(site, config(site, "opencode"))
    (home / "opencode.json").write_text(ran.stdout)
    (pem,) = re.findall(r"NODE_EXTRA_CA_CERTS=(\S+) opencode", ran.stderr)
    variables = OPENCODE | {"NODE_EXTRA_CA_CERTS": pem}
    said = run(home, "opencode", "run", "--agent=brief", "--title=t", QUESTION, **variables)
    assert "Paris" in said

    (home / ".continue").mkdir()
    (home / ".continue/config.yaml").write_text(config(site, "continue", "--show-key").stdout)
    assert "Paris" in run(home, "cn", "--exclude=*", "--print", QUESTION, **CONTINUE)

    shell = "sh", "-c", 'eval "$0" && eval "$1"', config(site, "env").stdout
    curl = f'curl -sS --cacert {pem} -H "X-Api-Key: $OPENAI_API_KEY" "$OPENAI_BASE_URL/models"'
    assert '"chat"' in run(home, *shell, curl)
    python = f"{sys.executable} -c 'import openai; print(openai.OpenAI().models.list())'"
    assert "'chat'" in run(home, *shell, python, SSL_CERT_FILE=pem)


@contextmanager
def open_webui(home, lines):
    """Gives a function that calls its API as its first user."""
    port, token = free_port(), []

    def call(path, body=None, upload=None):
        words = ["-H", "Content-Type: application/json", "-d", json.dumps(body)] if body else []
        words += ["-F", f"file=@{upload}"] if upload else []
        curl = ["curl", "-s", "--noproxy", "*", *token, *words, f"127.0.0.1:{port}{path}"]
        return json.loads(subprocess.run(curl, capture_output=True).stdout or "null")

    command = [*chat_programs.open_webui(), "--host=127.0.0.1", f"--port={port}"]
    env = {"HOME": home, "DATA_DIR": home, "OFFLINE_MODE": "true", "ENABLE_OLLAMA_API": "false"}
    with subprocess.Popen(
        ["sh", "-c", 'eval "$0" && exec "$@"', lines, *command],
        cwd=home,
        env=env | {"PATH": "/usr/bin:/bin"},
        start_new_session=True,
    ) as process:
        try:
            wait_for(lambda: process.poll() is not None or call("/health"), "Open WebUI", 600)
            user = {"name": "lab", "email": "lab@example.com", "password": "Lab-0123456789"}
            bearer = call("/api/v1/auths/signup", user)["token"]
            token += ["-H", f"Authorization: Bearer {bearer}"]
            yield call
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_open_webui_chats_with_two_servers_and_embeds_with_a_third(site, home):
    site.servers["open"] = server()
    embedding = {"embeddings": True, "pooling": "mean"}
    site.servers["embed"] = server(args=embedding, api_key={"file": "chat.key"})
    deploy(site, ODD, "file")
    with open_webui(home, config(site, "open-webui").stdout) as call:
        listed = {model["id"] for model in call("/api/models")["data"] if not model.get("arena")}
        assert listed == {"chat", "open"}
        for model in listed:
            messages = [{"role": "user", "content": QUESTION}]
            body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 12}
            answer = call("/api/chat/completions", body)
            assert "Paris" in answer["choices"][0]["message"]["content"]
        text = {"name": "note", "content": "Paris is in France.", "collection_name": "notes"}
        assert call("/api/v1/retrieval/process/text", text)["status"]
        found = call("/api/v1/retrieval/query/doc", {"collection_name": "notes", "query": "Paris"})
        assert found["documents"] == [[text["content"]]]


def test_open_webui_answers_from_a_document_through_a_gateway_over_tls(site, home):
    name = "embed-Q8_0.gguf"
    site.hub.publish("lab/embed", {name: Blob.of(cache.encoders()[name].read_bytes())})
    site.servers["embed"] = server(model="lab/embed:Q8_0", args={"embeddings": True})
    behind_a_gateway(site)
    started = site.invocations()
    facts = {"dog": "Our dog is named Biscuit.", "tax": "Invoices are due within thirty days."}
    # This small model can neither write a search query nor follow long instructions.
    lines = "export ENABLE_RETRIEVAL_QUERY_GENERATION=false RAG_TEMPLATE='{{CONTEXT}}'\n"
    lines += "export RAG_TOP_K=1\n"
    with open_webui(home, lines + trust(site, config(site, "open-webui")).stdout) as call:
        assert [m["id"] for m in call("/api/models")["data"] if not m.get("arena")] == ["chat"]
        notes = call("/api/v1/knowledge/create", {"name": "notes", "description": "notes"})["id"]
        for title, fact in facts.items():
            (file := home / f"{title}.txt").write_text(fact)
            uploaded = call("/api/v1/files/?process_in_background=false", upload=file)
            added = call(f"/api/v1/knowledge/{notes}/file/add", {"file_id": uploaded["id"]})
            assert "detail" not in added, added
        body = {
            "model": "chat",
            "messages": [{"role": "user", "content": "What is the name of our dog?"}],
            "files": [{"type": "collection", "id": notes}],
        }
        answer = call("/api/chat/completions", body)
        assert [source["document"] for source in answer["sources"]] == [[facts["dog"]]], answer
        assert "Biscuit" in answer["choices"][0]["message"]["content"]
    assert site.invocations() == started
    log = site.machine.sh("journalctl --sync; journalctl -o cat")
    assert all(f"key=laptop model={model} host=box status=200" in log for model in site.servers)
