"""Clients' configs, through the command, from hosts that are recorded surveys."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from llamastead.commands.bench import results
from llamastead.facts.installed import Proof
from llamastead.planning.proof.swap_members import group_proof
from llamastead.planning.servers.server import key_file_content
from tests.lab.folder import Ran
from tests.unit import hosts

KEY = "s3cr3t'\"$(id)`id`\\{env:HOME}"
TAME_KEY = "s3cr3t'$(id)`id`{env:HOME}"  # opencode can take this one from a variable
CHAT = {"model": "o/r:Q8_0"}
OPEN = CHAT | {"listen": "0.0.0.0", "api_key": {"env": "CHAT_KEY"}}
ON_GPU = {"devices": ["CUDA0"], "layers": "33/33"}
KINDS = ("opencode", "continue", "open-webui", "env")
# In a process of its own: importing the commands has gevent patch the threads that the lab uses.
COMMAND = """
from llamastead.cli.main import main
import json, os, sys
from click.testing import CliRunner
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.host import Host
from pyinfra_cli.util import PYTHON_CODES
from llamastead.session.inspection import Inspection
from llamastead.remote.shell import Output, Shell
from tests.unit.hosts import PINS

def connect(host, **_):
    if host.name not in surveys:
        raise ConnectError("No route to host")

def must(shell, *_, **__):
    return Output(said[shell.name][""], said[shell.name])

Shell.__init__ = lambda shell, host, _: setattr(shell, "name", host.name)
Shell.must = must
Host.connect = connect
Shell.enter = lambda _: None
Inspection._sections = lambda self: surveys[self.host.name]
Inspection._find_pins = lambda *_: (PINS, [])
for line in sys.stdin:
    arguments, surveys, said, key = json.loads(line)
    os.environ["CHAT_KEY"] = key
    PYTHON_CODES.clear()  # or the inventory would be the last one of that path
    ran = CliRunner().invoke(main, arguments, catch_exceptions=False)
    print(json.dumps([ran.exit_code, ran.stdout, ran.stderr]), flush=True)
"""


class Fleet:
    def __init__(self, folder, process):
        self.folder, self.process, self.inventory, self.surveys = folder, process, {}, {}
        self.said = {}  # by host, the sections that any other script prints

    def deploy(self, host, servers, sections=None, state="active", data=None, **proven):
        self.inventory[host] = {"llama_servers": servers} | (data or {})
        self.surveys[host] = survey = hosts.BARE | (sections or {})
        key = os.environ["CHAT_KEY"]
        plan = hosts.plan(sections, keys=dict.fromkeys(servers, key), llama_servers=servers)
        assert not plan.problems
        self.plan = plan
        digest = hashlib.sha256(key_file_content(key).encode()).hexdigest()
        for server in plan.servers:
            generation = server.generation
            proof = Proof(generation.name, "1", "", None, [], None, 8192, 0, 0, [])
            proof = replace(proof, **proven)
            if server.members:
                each = enumerate(server.members, 1)
                proof = group_proof(
                    server, {m.name: replace(proof, context=n * proof.context) for n, m in each}
                )
            survey |= {
                f"server {server.name}": f"Launcher={generation.folder}/launch\n"
                f"ActiveState={state}\nKey={digest} 640 root llama",
                f"launcher {server.name}": generation.launcher,
                f"unit {server.name}": generation.unit,
                f"proof {server.name}": proof.to_json() if server.runs else "",
            }
        return self

    def bench(self, runs, host="box", hardware=None, **changed):
        machine = {"cpu": "x", "cores": 16, "ram_mib": 32768, "gpus": [], "driver": None}
        result = {
            "host": host,
            "server": "chat",
            "date": "2026-01-02T03:04:05Z",
            "commit": "c" * 40,
            "model": "m-Q8_0.gguf",
            "sha256": "a" * 64,
            "args": self.plan.servers[0].args,
            "hardware": machine | {"kernel": "6"} | (hardware or {}),
            "tokens": 64,
            "runs": [
                {"depth": depth, "prompt_tps": speed, "generation_tps": 1000, "ttft_ms": 1}
                for depth, speed in runs.items()
            ],
        }
        results.save(self.folder, results.Result.model_validate(result | changed))
        return self

    def run(self, kind, *more, code=0):
        inventory = self.folder / "inventory/home.py"
        inventory.write_text(f"gpu = {list(self.inventory.items())!r}\n")
        arguments = ["client", kind, str(inventory), *more]
        request = json.dumps([arguments, self.surveys, self.said, os.environ.get("CHAT_KEY", "")])
        print(request, file=self.process.stdin, flush=True)
        ran = Ran(*json.loads(self.process.stdout.readline()))
        assert ran.code == code, ran.text
        return ran

    def only(self):
        (server,) = json.loads(self.run("env", "--json").stdout)["servers"]
        return server


@pytest.fixture(scope="module")
def process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    root = Path(__file__).parents[3]
    with subprocess.Popen([sys.executable, "-c", COMMAND], cwd=root, **pipes) as process:
        yield process


@pytest.fixture
def fleet(tmp_path, monkeypatch, process):
    (tmp_path / "inventory").mkdir()
    (tmp_path / "deploy.py").touch()
    monkeypatch.setenv("CHAT_KEY", KEY)
    return Fleet(tmp_path, process)


def evaluated(text):
    script = 'eval "$1" && env -0'
    said = subprocess.run(["sh", "-c", script, "sh", text], capture_output=True, check=True)
    return dict(line.partition("=")[::2] for line in said.stdout.decode().split("\0"))


def test_an_unknown_kind_is_bad_usage(fleet):
    assert "open-webui" in fleet.deploy("box", {"chat": CHAT}).run("vim", code=2).stderr


@pytest.mark.parametrize("show", [[], ["--show-key"]])
def test_a_shell_gets_the_url_model_context_and_key_as_text(fleet, show):
    server = OPEN | {"args": {"api-prefix": "/a;$(id)"}}
    variables = evaluated(fleet.deploy("box", {"Chat": server}).run("ENV", "cHAT", *show).stdout)
    assert variables["OPENAI_BASE_URL"] == "http://box:8080/a%3B%24%28id%29/v1"
    assert variables["OPENAI_API_KEY"] == KEY
    assert (variables["OPENAI_MODEL"], variables["OPENAI_CONTEXT_LENGTH"]) == ("Chat", "8192")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize("source", [{"env": "CHAT_KEY"}, {"file": "chat.key"}])
def test_a_key_is_printed_only_when_asked_for(fleet, monkeypatch, kind, form, source):
    monkeypatch.setenv("CHAT_KEY", TAME_KEY)
    (fleet.folder / "chat.key").write_text(TAME_KEY)
    fleet.deploy("box", {"chat": OPEN | {"api_key": source}})
    assert "s3cr3t" not in fleet.run(kind, *form).text
    shown = fleet.run(kind, *form, "--show-key")
    assert "s3cr3t" in shown.stdout and "s3cr3t" not in shown.stderr


def test_a_key_that_cannot_be_read_can_still_be_referred_to(fleet, monkeypatch):
    fleet.deploy("box", {"chat": OPEN})
    monkeypatch.delenv("CHAT_KEY")
    ran = fleet.run("env")
    assert '"${CHAT_KEY}"' in ran.stdout and "empty or not set" in ran.stderr
    assert fleet.run("env", "--show-key", code=1).stdout == ""
    monkeypatch.setenv("CHAT_KEY", "another")
    assert "is not the one on the host" in fleet.run("env", code=1).stderr


def test_a_server_with_no_key_is_not_sent_the_users_own(fleet, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    ran = fleet.deploy("box", {"chat": CHAT}).run("env")
    assert evaluated(ran.stdout)["OPENAI_API_KEY"] == "none"


@pytest.mark.parametrize(
    ("host", "data", "server", "url", "tunnel"),
    [
        ("@local", {}, OPEN, "http://127.0.0.1:8080/v1", None),
        ("@local", {}, CHAT | {"listen": "::1"}, "http://[::1]:8080/v1", None),
        ("box", {"ssh_hostname": "192.0.2.7"}, OPEN, "http://192.0.2.7:8080/v1", None),
        ("box", {}, OPEN | {"listen": "192.0.2.8"}, "http://192.0.2.8:8080/v1", None),
        ("box", {}, OPEN | {"args": {"ssl-key-file": "/etc/k"}}, "https://box:8080/v1", None),
        (
            "box",
            {"ssh_hostname": "2001:db8::7"},
            OPEN | {"listen": "::"},
            "http://[2001:db8::7]:8080/v1",
            None,
        ),
        (
            "box",
            {"ssh_hostname": "2001:db8::7"},
            OPEN,
            "http://127.0.0.1:8080/v1",
            "ssh -N -L 127.0.0.1:8080:127.0.0.1:8080 2001:db8::7",
        ),
        (
            "box",
            {"ssh_user": "me", "ssh_port": 2222},
            CHAT,
            "http://127.0.0.1:8080/v1",
            "ssh -N -L 127.0.0.1:8080:127.0.0.1:8080 -p 2222 me@box",
        ),
        ("@pct/node/101", {}, OPEN, "http://192.0.2.101:8080/v1", None),
    ],
)
def test_the_url_is_the_one_that_this_machine_reaches(fleet, host, data, server, url, tunnel):
    found = fleet.deploy(host, {"chat": server}, {"addresses": "192.0.2.101"}, data=data).only()
    assert (found["url"], found["tunnel"]) == (url, tunnel)


def test_loopback_in_a_guest_is_said_to_be_out_of_reach(fleet):
    said = fleet.deploy("@lxc/node/llama", {"chat": CHAT}).run("env").stderr
    assert "only inside that container" in said and "ssh" not in said


def test_one_name_and_port_on_several_hosts_stay_apart(fleet):
    for host in ("a", "@local", "b"):
        fleet.deploy(host, {"chat": CHAT})
    urls = [f"http://127.0.0.1:{port}/v1" for port in (8081, 8080, 8082)]
    ran = fleet.run("continue")
    assert "ssh -N -L 127.0.0.1:8082:127.0.0.1:8080 b" in ran.stderr
    models = yaml.safe_load(ran.stdout)["models"]
    assert [model["apiBase"] for model in models] == urls
    assert len({model["name"] for model in models}) == 3
    assert len(json.loads(fleet.run("opencode").stdout)["provider"]) == 3
    variables = evaluated(fleet.run("open-webui").stdout)
    assert variables["OPENAI_API_BASE_URLS"].split(";") == urls
    assert json.loads(variables["OPENAI_API_CONFIGS"])["2"] == {"prefix_id": "b-chat"}


def test_the_variables_take_one_server_even_if_the_other_is_out_of_reach(fleet):
    fleet.deploy("a", {"chat": CHAT}).deploy("b", {"chat": CHAT})
    del fleet.surveys["b"]
    ran = fleet.run("env", "chat", code=1)
    assert ran.stdout == "" and "client env INVENTORY chat --limit a" in ran.stderr
    assert "OPENAI_MODEL=chat" in fleet.run("env", "--limit", "a").stdout


def test_a_host_out_of_reach_or_at_fault_does_not_hide_the_others(fleet):
    fleet.deploy("box", {"chat": CHAT})
    fleet.inventory |= {
        "gone": {"llama_servers": {"chat": CHAT}},
        "typo": {"llama_sevrers": {}},
        "node": {},
    }
    ran = fleet.run("opencode", code=1)
    assert list(json.loads(ran.stdout)["provider"]) == ["box-chat"]
    assert "gone: cannot connect" in ran.stderr and "typo: " in ran.stderr
    assert "node" not in ran.stderr


def test_a_server_that_does_not_serve_is_named_with_its_fix(fleet):
    fleet.deploy("box", {"chat": CHAT, "spare": CHAT | {"enabled": False}})
    assert '"spare" is left out' in fleet.run("env").stderr
    assert 'Set "enabled" to True' in fleet.run("env", "spare", code=1).stderr
    assert 'Did you mean "chat"' in fleet.run("env", "chta", code=1).stderr
    fleet.inventory["box"]["llama_servers"]["new"] = CHAT | {"port": 9}
    ran = fleet.run("continue", code=1)
    assert 'box: server "new": it is not deployed.\nDeploy first.' in ran.stderr
    assert len(yaml.safe_load(ran.stdout)["models"]) == 1
    fleet.deploy("box", {"chat": CHAT}, state="failed")
    assert "llamastead start chat" in fleet.run("env", code=1).stderr


def test_the_config_is_of_what_runs_and_not_of_settings_yet_to_be_deployed(fleet):
    fleet.deploy("box", {"chat": OPEN})
    fleet.inventory["box"]["llama_servers"] = {"chat": OPEN | {"port": 9, "swap_group": "g"}}
    found = fleet.only()
    assert (found["url"], found["api_key"]) == ("http://box:8080/v1", {"env": "CHAT_KEY"})


def test_a_swap_group_is_one_provider_whose_models_have_their_own_contexts(fleet, monkeypatch):
    monkeypatch.setenv("CHAT_KEY", TAME_KEY)
    member = OPEN | {"swap_group": "pair", "args": {"timeout": 90}}
    ran = fleet.deploy("box", {"a": member, "b": member}).run("opencode")
    config = json.loads(ran.stdout)
    (provider,) = config["provider"].values()
    assert config["model"] == "box-pair/a"
    assert {name: model["limit"] for name, model in provider["models"].items()} == {
        "a": {"context": 8192, "output": 2048},
        "b": {"context": 16384, "output": 4096},
    }
    options = provider["options"]
    assert options["apiKey"] == "{env:CHAT_KEY}"
    assert options["timeout"] == options["headerTimeout"] == options["chunkTimeout"] > 1638_400
    assert 'silent for 90 s. To wait as long as the client, put "timeout": ' in ran.stderr
    assert evaluated(fleet.run("open-webui").stdout)["OPENAI_API_KEYS"] == TAME_KEY
    assert '"a" on box, "b" on box' in fleet.run("env", code=1).stderr


def test_opencode_takes_only_our_references_for_references(fleet):
    def key(*flags):
        text = fleet.run("opencode", *flags).stdout
        return text, json.loads(text)["provider"]["box-chat"]["options"]["apiKey"]

    fleet.deploy("box", {"chat": OPEN})
    text, shown = key("--show-key")
    assert shown == KEY and "{env:" not in text
    fleet.deploy("box", {"chat": OPEN | {"api_key": {"file": "clé"}}})
    assert f"{{file:{fleet.folder}/clé}}" in key()[0]
    fleet.deploy("box", {"chat": OPEN | {"api_key": {"file": "a}b"}}})
    assert key()[1] == "{env:LLAMASTEAD_BOX_CHAT_KEY}"


def test_each_client_gets_a_model_in_the_role_that_it_has(fleet, monkeypatch):
    monkeypatch.setenv("CHAT_KEY", TAME_KEY)
    own = {"file /m/p.gguf": "1 1 1 1"}
    servers = {
        "1e3": OPEN | {"mmproj": "/m/p.gguf"},
        "embed": CHAT | {"port": 81, "args": "--embeddings", "known_answer": False},
        "plain": CHAT | {"port": 82, "args": {"jinja": False, "n-predict": 100}},
        "rank": CHAT | {"port": 83, "args": "--reranking", "known_answer": False},
    }
    text = fleet.deploy("box", servers, own).run("continue").stdout
    assert 'model: "1e3"' in text and "apiKey: ${{ secrets.CHAT_KEY }}" in text
    seeing, embed, plain, rank = yaml.safe_load(text)["models"]
    assert seeing["capabilities"] == ["tool_use", "image_input"]
    assert (plain["capabilities"], plain["defaultCompletionOptions"]["maxTokens"]) == ([], 100)
    assert (embed["roles"], rank["roles"]) == (["embed"], ["rerank"])
    providers = json.loads(fleet.run("opencode").stdout)["provider"]
    assert list(providers) == ["box-1e3", "box-plain"]
    assert providers["box-1e3"]["models"]["1e3"]["modalities"]["input"] == ["text", "image"]
    assert "only chat models" in fleet.run("opencode", "embed", code=1).stderr
    variables = evaluated(fleet.run("open-webui").stdout)
    assert variables["OPENAI_API_KEYS"] == f"{TAME_KEY};none"
    assert variables["RAG_OPENAI_API_BASE_URL"] == "http://127.0.0.1:81/v1"


@pytest.mark.parametrize(
    ("kind", "key", "cause"), [("open-webui", "a;b", "splits"), ("continue", "${{x}}", "template")]
)
def test_a_key_that_the_client_would_misread_is_refused(fleet, monkeypatch, kind, key, cause):
    monkeypatch.setenv("CHAT_KEY", key)
    ran = fleet.deploy("box", {"chat": OPEN}).run(kind, "--show-key", code=1)
    assert ran.stdout == "" and cause in ran.stderr and key not in ran.stderr


@pytest.mark.parametrize(
    ("kind", "misread", "read"),
    [
        ("opencode", r'a"b a\nb a{file:b}', "0123 a'b a#b {env:b}"),
        (
            "continue",
            "0123 12e34 -1.5 0xfF 0o17 .inf true NULL ~ - a#b *a &a !a 'a' [a] {a} @a a:",
            r"""12e3f 0xg yes 1_000 -a a:b a*b a'b" a\nb /+a=""",
        ),
    ],
)
def test_a_key_that_is_pasted_into_the_config_must_stay_text(
    fleet, monkeypatch, kind, misread, read
):
    for key in misread.split():
        monkeypatch.setenv("CHAT_KEY", key)
        ran = fleet.deploy("box", {"chat": OPEN}).run(kind, code=1)
        assert ran.stdout == "" and "would misread its API key" in ran.stderr, key
        assert fleet.run(kind, "--show-key").stdout
    for key in read.split():
        monkeypatch.setenv("CHAT_KEY", key)
        assert "CHAT_KEY" in fleet.deploy("box", {"chat": OPEN}).run(kind).stdout


@pytest.mark.parametrize(
    ("args", "proven", "guess", "speed"),
    [
        ({}, {}, "the CPU", 10),
        ({}, ON_GPU | {"notes": ["Vulkan0 is llvmpipe: software"]}, "the CPU", 10),
        ({}, ON_GPU | {"layers": "20/33"}, "partial offload", 50),
        ({"n-cpu-moe": 10}, ON_GPU, "partial offload", 50),
        ({"n-cpu-moe": 0}, ON_GPU, "full offload", 200),
    ],
)
def test_without_a_bench_the_timeout_rests_on_a_stated_guess(fleet, args, proven, guess, speed):
    fleet.deploy("box", {"chat": CHAT | {"args": args}}, context=131072, **proven)
    timeout = fleet.only()["timeout"]
    assert f"read at {speed} a second" in timeout["basis"] and guess in timeout["basis"]
    assert timeout["seconds"] > 2 * 131072 / speed


def test_the_timeout_covers_a_prefill_that_slows_down_past_the_deepest_run(fleet):
    def cost(depth):
        return 0.002 + depth * 2e-7

    fleet.deploy("box", {"chat": CHAT}, context=131072)
    timeout = fleet.bench({depth: 1 / cost(depth) for depth in (0, 4096, 16384)}).only()["timeout"]
    prefill = sum(map(cost, range(131072)))
    assert 2 * prefill < timeout["seconds"] < 5 * prefill
    assert "the bench of 2026-01-02" in timeout["basis"]


@pytest.mark.parametrize(("speed", "seconds"), [(1e9, 600), (1e-300, 24 * 24 * 3600)])
def test_the_timeout_stays_within_what_clients_take(fleet, speed, seconds):
    fleet.deploy("box", {"chat": CHAT}).bench({0: speed})
    assert fleet.only()["timeout"]["seconds"] == seconds < 2**31 / 1000


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({}, "from the bench"),
        ({"sha256": "b" * 64}, "was run with another model"),
        ({"hardware": {"cores": 64}}, "was run with other hardware"),
        ({"hardware": {"gpus": ["Another card"]}}, "was run with other hardware"),
        ({"args": ["--n-gpu-layers", "5"]}, "was run with other devices, layers or threads"),
    ],
)
def test_a_bench_counts_only_for_the_same_model_and_hardware(fleet, change, said):
    fleet.deploy("box", {"chat": CHAT}, hosts.working("580.95.05"), **ON_GPU)
    fleet.bench({0: 5000}, **{"hardware": {"gpus": ["A card"]}} | change)
    assert said in fleet.run("env").stderr
