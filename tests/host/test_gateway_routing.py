"""A host with a gateway alone, before stand-ins that show exactly what nginx passes on."""

import json
import shlex
import socket
import ssl
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamastead.base import layout
from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.gateway import CHAT, GatewayClient, metrics_key, own_certificate, workers
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.recorder import Recorder
from tests.lab.waiting import wait_for

KEY, OTHER_KEY = "s3cr3t-'\"\\$&-#:{wxyz}", "for-the-phone"
MIB = 2**20


class Front:
    """The gateway's host, and two others that only the inventory has."""

    def __init__(self, machine, folder, stack):
        self.machine, self.folder = machine, folder
        self.chat = stack.enter_context(Recorder("chat", "a'\"$key"))
        self.twin = stack.enter_context(Recorder("chat", "another", "/llm"))
        self.coder = stack.enter_context(Recorder("coder", "a-third"))
        folder.environment |= {"LAPTOP": KEY, "PHONE": OTHER_KEY}
        self.port = free_port()
        self.client = GatewayClient(self.port, KEY)
        self.reset()

    def entry(self, recorder):
        self.folder.environment[variable := f"KEY_{recorder.port}"] = recorder.key
        args = {"api-prefix": recorder.prefix} if recorder.prefix else {}
        keys = {"port": recorder.port, "api_key": {"env": variable}, "args": args}
        return {"model": "/model.gguf"} | keys

    def reset(self):
        keys = {"laptop": {"env": "LAPTOP"}, "phone": {"env": "PHONE"}}
        self.gateway = {"port": self.port, "api_key": keys, "hosts": ["den", "attic"]}
        self.servers = {
            "den": {"chat": self.entry(self.chat), "coder": self.entry(self.coder)},
            "attic": {"chat": self.entry(self.twin)},
        }

    def save(self):
        others = {
            name: {"ssh_hostname": "localhost", "ssh_port": 1, "llama_servers": servers}
            for name, servers in self.servers.items()
        }
        self.folder.inventory(
            box=self.machine.ssh_data() | {"llama_gateway": self.gateway}, **others
        )
        return self.folder

    def deploy(self, *flags, file="deploy.py"):
        return self.save().deploy("-y", "--limit", "box", *flags, file=file)

    def converge(self, *flags):
        first = self.deploy(*flags).succeeds()
        before = self.machine.snapshot(), workers(self.machine)
        assert self.deploy().succeeds().changed == []
        assert not self.machine.snapshot() ^ before[0]
        assert {*workers(self.machine).split()} <= {*before[1].split()}
        return first

    def status(self):
        return json.loads(self.save().llamastead("status", "--json", "--limit=box").stdout)["box"]

    def log(self):
        return self.machine.sh("journalctl --sync; journalctl -o cat")


@pytest.fixture(scope="module", params=["trixie", pytest.param("bookworm", marks=pytest.mark.slow)])
def deployed(request, tmp_path_factory):
    with ExitStack() as stack:
        machine = stack.enter_context(Machine("front", request.param))
        front = Front(machine, Folder(tmp_path_factory.mktemp("front") / "folder"), stack)
        yield SimpleNamespace(front=front, ran=front.converge("--diff"))


@pytest.fixture
def front(deployed):
    front = deployed.front
    for recorder in (front.chat, front.twin, front.coder):
        recorder.seen.clear()
        recorder.go_on.clear()
        recorder.was_left.clear()
        recorder.status = 200
    return front


@pytest.fixture
def changing(front):
    yield front
    front.reset()
    front.deploy().succeeds()


def error_of(reply):
    return reply.status, json.loads(reply.text)["error"]["code"]


def test_it_installs_nginx_and_leaves_its_own_service_off(deployed, front):
    assert f"the gateway serves at http://127.0.0.1:{front.port}/v1" in deployed.ran.text
    assert "+++ /opt/llamastead/gateway/current/routes.json" in deployed.ran.text
    state = "systemctl show nginx --value -p UnitFileState,ActiveEnterTimestampMonotonic | sort"
    assert front.machine.sh(state).split() == ["0", "disabled"]
    assert not front.machine.host.exists("gcc")
    assert "status=40" not in front.log()
    assert front.status()["gateway"] == {
        "healthy": True,
        "url": f"http://127.0.0.1:{front.port}/v1",
        "models": ["chat", "coder"],
    }
    readable = front.machine.sh(
        "find /etc/llamastead /opt/llamastead /var/lib/llamastead -type f -perm -o=r -exec cat {} +"
    )
    for secret in (KEY, OTHER_KEY, front.chat.key, metrics_key(front.machine)):
        assert secret not in deployed.ran.text + front.log() + readable


@pytest.mark.parametrize(
    "path",
    [
        CHAT,
        "/v1/completions",
        "/v1/responses",
        "/v1/embeddings",
        "/v1/rerank",
        "/v1/messages?beta=true",
    ],
)
def test_a_request_goes_to_its_model_with_that_servers_key_and_not_the_clients(front, path):
    body = {"messages": [{"model": "chat", "content": '"model": "chat"'}], "model": "coder"}
    assert front.client.ask(path, body, Authorization=None, X_Api_Key=KEY).status == 200
    ((arrived, headers, sent),) = front.coder.seen
    assert (arrived, json.loads(sent)) == (path, body)
    assert KEY not in str(headers) and not front.chat.seen + front.twin.seen


_TEXT = st.text('"\\{}[]:, modelchaté\n', max_size=12) | st.sampled_from(["model", "chat"])
_JSON = st.recursive(
    st.none() | st.integers() | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
)


def test_it_finds_the_model_that_a_json_parser_finds(front):
    @settings(max_examples=150)
    @given(
        st.dictionaries(_TEXT, _JSON, max_size=4), st.integers(0, 4), st.booleans(), st.booleans()
    )
    def check(others, place, has_model, is_plain):
        pairs = [pair for pair in others.items() if pair[0] != "model"]
        pairs[place:place] = [("model", "coder")] * has_model
        body = json.dumps(dict(pairs), ensure_ascii=is_plain, indent=place or None).encode()
        reply = front.client.ask(CHAT, body)
        assert (reply.status, '"model": "coder"' in reply.text) == (
            200 if has_model else 400,
            has_model,
        )

    check()
    deep = b'{"tools":' + b"[" * 500 + b"]" * 500 + b',"\\u006dodel":"c\\u006fder"}'
    assert front.client.ask(CHAT, deep).status == 200


@pytest.mark.parametrize("name", ["gpt-4", "constructor", "__proto__", "", "Chat"])
def test_an_unknown_model_gets_a_404_that_lists_the_known_ones(front, name):
    reply = front.client.chat(name)
    assert error_of(reply) == (404, "model_not_found") and "chat, coder" in reply.text


@pytest.mark.parametrize(
    "body", [b"", b"model=chat", b'{"model": 5}', b'["model", "chat"]', b'{"model": "ch']
)
def test_a_request_with_no_model_gets_a_400(front, body):
    assert error_of(front.client.ask(CHAT, body)) == (400, "model_missing")


def test_it_lists_the_models_without_asking_a_server(front):
    assert front.client.models() == ["chat", "coder"]
    assert json.loads(front.client.ask("/v1/models/coder").text)["id"] == "coder"
    assert front.client.ask("/v1/models/other").status == 404
    assert not front.chat.seen + front.twin.seen + front.coder.seen


def test_a_large_body_arrives_whole_and_one_past_the_limit_is_refused_unread(front):
    body = json.dumps({"messages": "x" * 63 * MIB, "model": "coder"}).encode()
    chunks = (body[at : at + 4096] for at in range(0, len(body), 4096))
    for sent in (body, chunks):
        assert front.client.ask(CHAT, sent).status == 200
        assert front.coder.seen.pop()[2] == body
    assert error_of(front.client.ask(CHAT, b"{", Content_Length=65 * MIB)) == (
        413,
        "request_too_large",
    )
    nobody = replace(front.client, key=None)
    assert nobody.ask(CHAT, b"{", Content_Length=60 * MIB).status == 401
    crowded = b'{"a":[' + b"0," * 3_000_000 + b'0],"model":"coder"}'
    assert error_of(front.client.ask(CHAT, crowded)) == (413, "request_too_large")


def test_a_stream_is_not_buffered_and_no_prompt_is_written_anywhere(front):
    body = {"stream": True, "model": "coder", "prompt": "zebra-" * MIB}
    reply = front.client.send(f"{CHAT}?q=zebra-", body).getresponse()
    assert reply.readline() == b"data: first\n"
    open_files = "ls -l " + " ".join(f"/proc/{pid}/fd" for pid in workers(front.machine).split())
    assert "unused" not in front.machine.sh(open_files)
    front.coder.go_on.set()
    assert b"data: last" in reply.read()
    front.client.chat("zebra-")
    wait_for(lambda: "key=laptop model=coder host=den status=200" in front.log(), "the log")
    assert "zebra-" not in front.log()
    assert "key=laptop" in front.save().llamastead("logs", "gateway").succeeds().stdout


@pytest.mark.parametrize("stage", ["silent", "stream"])
def test_a_client_that_leaves_cancels_its_request(front, stage):
    connection = front.client.send(CHAT, {stage: True, "model": "coder"})
    wait_for(lambda: front.coder.seen, "the request")
    connection.close()
    assert front.coder.was_left.wait(10)
    assert len(front.coder.seen) == 1


@pytest.mark.slow
def test_a_prompt_may_take_longer_than_nginxs_usual_minute(front):
    connection = front.client.send(CHAT, {"silent": True, "model": "coder"})
    time.sleep(65)
    front.coder.go_on.set()
    assert connection.getresponse().status == 200


def test_without_a_key_only_the_web_chats_own_files_are_served(front):
    nobody = replace(front.client, key=None)
    for path in ("/", "/_app/immutable/bundle.B-1.js", "/favicon.svg"):
        assert nobody.ask(f"/servers/coder{path}").status == 200
        assert front.coder.seen.pop()[0] == path
    assert nobody.ask("/servers/coder").getheader("Location") == "/servers/coder/"
    for path in (
        "/slots",
        "/slots?a.js",
        "/slots%3F.js",
        "/a.js/../slots",
        "/slots%23.js",
        "/slots%0A.js",
    ):
        assert nobody.ask(f"/servers/coder{path}").status == 401
    assert nobody.ask("/servers/coder/slots/0.js", {"filename": "x"}).status == 401
    assert replace(nobody, key="constructor").chat("coder").status == 401
    assert nobody.ask(CHAT, method="OPTIONS").status == 204
    assert not front.coder.seen
    assert front.client.ask("/servers/coder/slots?x=1").status == 200
    assert front.coder.seen.pop()[0] == "/slots?x=1"


def test_the_metrics_key_reads_metrics_and_nothing_else(front):
    scraper = replace(front.client, key=metrics_key(front.machine))
    assert scraper.ask("/metrics/attic/chat?model=other").status == 200
    assert [path for path, _, _ in front.twin.seen] == ["/llm/metrics"]
    for path in ("/v1/models", "/servers/coder/slots", "/metrics/../servers/coder/slots"):
        assert scraper.ask(path).status == 403
    assert scraper.chat("coder").status == 403 and not front.coder.seen
    wait_for(lambda: "key=(metrics) model= host=- status=403" in front.log(), "the log")


def test_a_name_on_two_hosts_is_balanced_and_outlasts_one_that_is_loading(front):
    hosts = [front.client.chat("chat").getheader("X-Llamastead-Host") for _ in range(10)]
    assert hosts.count("den") == hosts.count("attic") == 5
    assert front.twin.seen[0][0] == f"/llm{CHAT}"
    front.chat.status = 503
    assert {front.client.chat("chat").status for _ in range(6)} == {200}
    front.coder.status = 401  # which is not the client's fault
    assert error_of(front.client.chat("coder")) == (502, "server_key")


@pytest.mark.slow
def test_a_key_is_revoked_while_streams_go_on(changing):
    front, phone = changing, replace(changing.client, key=OTHER_KEY)
    streams = [
        each.send(CHAT, {"stream": True, "model": "coder"}).getresponse()
        for each in (front.client, phone)
    ]
    del front.gateway["api_key"]["phone"]
    del front.servers["attic"]["chat"]  # which takes a reload
    assert 'now takes only these keys: "laptop".' in front.converge().text
    assert (phone.chat("chat").status, front.client.chat("chat").status) == (401, 200)
    front.coder.go_on.set()
    assert all(b"data: last" in stream.read() for stream in streams)


@pytest.mark.slow
def test_a_change_that_fails_leaves_it_serving_but_still_revokes_a_key(changing):
    front = changing
    front.servers["den"]["coder"]["port"] = free_port()
    del front.gateway["api_key"]["phone"]
    front.deploy().fails('"coder" on den does not answer', "firewall", "previous config again")
    assert front.client.chat("coder").status == 200
    assert replace(front.client, key=OTHER_KEY).chat("coder").status == 401

    front.reset()
    front.gateway["listen"] = "192.0.2.1"
    front.deploy().fails("nginx rejects", 'a "listen" address that this host has')
    assert front.client.chat("coder").status == 200
    with socket.create_server(("127.0.0.1", 0)) as taken:
        front.gateway |= {"listen": "127.0.0.1", "port": taken.getsockname()[1]}
        front.deploy().fails("another program listens on port")


@pytest.mark.slow
def test_a_host_that_is_down_is_named_and_its_twin_serves(changing):
    front = changing
    front.servers["attic"]["chat"]["port"] = free_port()
    assert '"chat" on attic does not answer' in front.deploy().succeeds().text
    assert {front.client.chat("chat").status for _ in range(6)} == {200}
    (problem,) = front.status()["problems"]
    assert 'the gateway does not reach "chat" on attic' in problem
    report = front.folder.llamastead("report", "--limit=box").stdout
    assert "the gateway does not reach" in report and "attic" not in report


@pytest.mark.slow
def test_a_new_config_is_proven_only_once_the_old_workers_take_no_more_requests(changing):
    front, link, seen = changing, f"{layout.GATEWAY}/current", "/var/tmp/meanwhile"
    old = " ".join(workers(front.machine).split())
    # As on a busy host, they are slow to hear of the reload. "previous" goes once it is proven.
    front.machine.write(
        "/var/tmp/delay",
        f'was=$(readlink {link}); while [ "$(readlink {link})" = "$was" ]; do sleep 0.01; done\n'
        f"kill -STOP {old}; sleep 9; ls {layout.GATEWAY} >{seen}; kill -CONT {old}\n",
    )
    front.machine.sh(f"rm -f {seen}; systemd-run --nice=-10 sh /var/tmp/delay")
    front.gateway["tls"] = "self-signed"
    front.converge()
    wait_for(lambda: front.machine.host.file(seen).exists, "the old workers to go on")
    assert "previous" in front.machine.sh(f"cat {seen}")
    front.machine.sh(f"rm {layout.GATEWAY_KEYS}/self-signed.*")


@pytest.mark.slow
def test_tls_from_the_folder_from_the_host_and_made_once(changing, tmp_path):
    front = changing

    def make(stem, days=90):
        names = ("-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1")
        files = ("-keyout", f"{stem}.key", "-out", f"{stem}.pem")
        cache.run("openssl", "req", "-x509", "-noenc", "-days", days, *names, *files)

    def answers_with(cert):
        trust = ssl.create_default_context(cafile=cert)
        trust.verify_flags |= ssl.VERIFY_X509_STRICT * (cert == own_certificate(front.machine))
        return replace(front.client, trust=trust).chat("coder").status == 200

    front.gateway["tls"] = "Self-Signed"
    assert "client certificate" in front.converge().text
    made = own_certificate(front.machine).read_text()
    assert answers_with(own_certificate(front.machine))
    assert error_of(front.client.chat("coder")) == (400, "not_https")

    make(front.folder.path / "llm")
    make(front.folder.path / "other")
    front.gateway["tls"] = {"cert": "llm.pem", "key": "other.key"}
    front.deploy().fails("a certificate and its own key")
    assert answers_with(own_certificate(front.machine))
    key = front.folder.path / "llm.key"
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))
    front.gateway["tls"] = {"cert": "llm.pem", "key": "llm.key"}
    assert key.read_text().split()[4] not in front.converge("--diff").text
    assert answers_with(front.folder.path / "llm.pem")

    there = '/root/my "certs"; {llm}'
    front.gateway["tls"] = {"cert": f"{there}.pem", "key": f"{there}.key"}
    front.deploy().fails("the host has no file")
    for days in (90, 3):  # the second is a renewal in place
        make(front.machine.root / there[1:], days)
        front.converge()
        assert answers_with(front.machine.root / f"{there[1:]}.pem")
    assert [each["kind"] for each in front.status()["findings"]] == ["certificate"]
    make(front.machine.root / there[1:])
    front.machine.sh("systemctl reload llamastead-gateway")  # as certbot's hook does
    assert front.status()["ok"] and answers_with(front.machine.root / f"{there[1:]}.pem")
    assert "tls-" not in front.machine.sh(f"ls {layout.GATEWAY_KEYS}")

    front.gateway["tls"] = "self-signed"
    front.converge()
    assert own_certificate(front.machine).read_text() == made


@pytest.mark.slow
def test_it_moves_from_loopback_to_every_address_on_the_same_port(changing):
    front, ask = (
        changing,
        f"curl -s -o /dev/null -w %{{http_code}} 127.0.0.2:{changing.port}/v1/models",
    )
    assert front.machine.host.run(ask).stdout == "000"
    front.gateway["listen"] = "0.0.0.0"
    front.converge()
    assert front.machine.host.run(ask).stdout == "401"
    assert front.client.chat("coder").status == 200


@pytest.mark.slow
def test_with_no_key_it_answers_no_other_site(changing):
    front, nobody = changing, replace(changing.client, key=None)
    del front.gateway["api_key"]
    front.deploy().fails("the gateway has no API key, so it would open")
    front.gateway["api_key"] = False
    front.converge()
    assert nobody.chat("coder", Origin=f"http://127.0.0.1:{front.port}").status == 200
    assert nobody.chat("coder", Origin="http://example.com").status == 403
    assert nobody.chat("coder", Host="example.com", Origin="http://example.com").status == 403


@pytest.mark.slow
def test_it_is_mended_survives_a_reboot_and_an_upgrade_of_nginx_and_is_removed(changing):
    front, machine = changing, changing.machine
    machine.sh("systemctl stop llamastead-gateway")
    assert front.status()["problems"][0].startswith("the gateway is not running")
    machine.sh(f"echo broken >>{layout.GATEWAY}/current/nginx.conf")
    front.converge()
    machine.sh("apt-get install --reinstall -y nginx nginx-common libnginx-mod-http-js")
    machine.reboot()
    assert front.client.chat("coder").status == 200
    assert machine.host.run("systemctl is-active nginx").stdout == "inactive\n"

    front.gateway = False
    assert "the gateway is removed" in front.deploy().succeeds().text
    assert front.deploy().succeeds().changed == []
    left = f"ls -d {layout.GATEWAY} {layout.GATEWAY_KEYS} {layout.GATEWAY_UNIT}; pgrep nginx"
    assert not machine.host.run(left).stdout
    front.reset()
    front.deploy().succeeds()
    front.deploy(file="tasks/uninstall.py").succeeds()
    assert not machine.host.run(f"{left}; getent passwd {layout.GATEWAY_USER}").stdout


@pytest.mark.slow
def test_the_users_own_nginx_is_neither_changed_nor_reloaded(tmp_path):
    with ExitStack() as stack:
        machine, port = stack.enter_context(Machine("own")), free_port()
        # Its default site would take this machine's port 80.
        machine.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
        machine.sh("apt-get update && apt-get install -y --no-install-recommends nginx")
        site = f"server {{ listen 127.0.0.1:{port}; return 200 mine; }}"
        machine.sh(f"echo {shlex.quote(site)} >/etc/nginx/sites-available/default")
        machine.sh("rm /usr/sbin/policy-rc.d && systemctl start nginx")
        look = "find /etc/nginx ! -type d -printf '%p %C@\\n'; pgrep -u www-data"
        look += "; systemctl is-enabled nginx"
        before = machine.sh(look)
        front = Front(machine, Folder(tmp_path / "folder"), stack)
        front.converge()
        assert machine.sh(look) == before
        front.deploy(file="tasks/uninstall.py").succeeds()
        assert machine.sh(look) == before and GatewayClient(port).ask("/").text == "mine"
