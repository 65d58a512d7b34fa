"""Clients' configs where a gateway offers the servers, from hosts that are recorded surveys."""

import json
import ssl

import pytest
import yaml

from llamastead.facts.gateway import Routes, Target
from llamastead.planning.gateway.plan import SELF_SIGNED
from tests.unit import hosts
from tests.unit.commands.test_clients import (  # noqa: F401  (two are fixtures)
    CHAT,
    KINDS,
    OPEN,
    TAME_KEY,
    evaluated,
    fleet,
    process,
)

PEM = ssl.DER_cert_to_PEM_cert(b"a certificate" * 9)
METRICS_KEY = "0123456789" * 4
URL = "https://front:8000/v1"
EMBED = OPEN | {"port": 81, "args": "--embeddings", "known_answer": False}


def offer(site, host, offered, tls=True, keys=("laptop", "phone"), listen="0.0.0.0"):
    """Deploys a gateway for the servers that those hosts have now."""
    for name in keys:
        (site.folder / f"{name}.key").write_text(f"for-the-{name}\n")
    settings = {"listen": listen, "hosts": offered, "tls": tls and "self-signed"}
    settings["api_key"] = {name: {"file": f"{name}.key"} for name in keys} or False
    site.inventory.setdefault(host, {})["llama_gateway"] = settings
    targets = tuple(
        Target(each, name, name, "chat", "", "", True, False, each == host)
        for each in offered
        for name in site.inventory[each]["llama_servers"]
    )
    files = SELF_SIGNED if tls else ("", "")
    routes = Routes(listen, 8000, bool(keys), *files, host in offered, targets)
    site.surveys[host] = site.surveys.get(host, hosts.BARE) | {
        "gateway": "ActiveState=active",
        "gateway-health": '{"generation": "1"}',
        "gateway-file routes.json": routes.to_json(),
    }
    site.said[host] = {"": PEM, "self-signed": "yes", "match": "does match", "key": METRICS_KEY}


@pytest.fixture
def site(fleet, monkeypatch):  # noqa: F811
    """A gateway on a host of its own. Its "chat" is on two hosts."""
    monkeypatch.setenv("CHAT_KEY", TAME_KEY)
    fleet.deploy("den", {"embed": EMBED, "chat": OPEN, "coder": OPEN | {"port": 82}})
    fleet.deploy("attic", {"chat": OPEN | {"args": {"jinja": False}}}, context=4096)
    offer(fleet, "front", ["den", "attic"])
    return fleet


def listed(site, *flags, code=0):
    return json.loads(site.run("continue", "--json", *flags, code=code).stdout)["servers"]


def targets_of(ran):
    jobs = yaml.safe_load(ran.stdout)["scrape_configs"]
    return [each["labels"]["__metrics_path__"] for job in jobs for each in job["static_configs"]]


def test_each_client_gets_one_connection_and_is_told_how_to_trust_it(site):
    pem, save = site.folder / "gateway.pem", f"client certificate {site.folder}/inventory/home.py >"
    opencode, continued, webui, env = (site.run(kind) for kind in KINDS)
    assert all(f"{save} {pem}" in ran.stderr for ran in (opencode, continued, webui, env))
    ((name, provider),) = json.loads(opencode.stdout)["provider"].items()
    assert (name, list(provider["models"])) == ("front-gateway", ["chat", "coder"])
    assert provider["options"]["apiKey"] == f"{{file:{site.folder}/laptop.key}}"
    assert f"NODE_EXTRA_CA_CERTS={pem} opencode" in opencode.stderr
    models = yaml.safe_load(continued.stdout)["models"]
    assert [(m["name"], m["apiBase"], m["requestOptions"]["caBundlePath"]) for m in models] == [
        (name, URL, str(pem)) for name in ("chat", "coder", "embed")
    ]
    variables = evaluated(webui.stdout)
    assert variables["OPENAI_API_BASE_URLS"] == variables["RAG_OPENAI_API_BASE_URL"] == URL
    assert variables["OPENAI_API_KEYS"] == variables["RAG_OPENAI_API_KEY"] == "for-the-laptop"
    assert json.loads(variables["OPENAI_API_CONFIGS"]) == {"0": {"model_ids": ["chat", "coder"]}}
    assert variables["AIOHTTP_CLIENT_SSL_CERT_FILE"] == str(pem)
    assert "SSL_CERT_FILE" not in env.stdout and f"--cacert {pem}" in env.stderr


@pytest.mark.parametrize("limit", [[], ["--limit=front"], ["--limit=den"], ["--limit=attic"]])
def test_a_name_on_two_hosts_is_given_once_with_what_holds_on_both(site, limit):
    own = {each["host"]: each for each in listed(site, "chat", "--direct")}
    (chat,) = listed(site, "chat", *limit)
    assert (chat["url"], chat["gateway"], chat["hosts"]) == (URL, "front", ["den", "attic"])
    assert (chat["context"], chat["output"], chat["tools"]) == (4096, 1024, False)
    assert chat["timeout"] == own["den"]["timeout"] != own["attic"]["timeout"]
    assert own["den"]["url"] == "http://den:8080/v1"


def test_a_limit_to_the_gateways_host_gives_all_that_it_offers(site):
    site.deploy("shed", {"other": CHAT})
    assert [each["model"] for each in listed(site, "--limit=front")] == ["chat", "coder", "embed"]
    assert [each["model"] for each in listed(site, "--limit=attic")] == ["chat"]
    assert [each["gateway"] for each in listed(site)] == ["front"] * 3 + [None]
    assert "only one server" in site.run("env", code=1).stderr
    del site.surveys["front"]
    assert [each["model"] for each in listed(site, "--limit=shed")] == ["other"]


def test_a_name_is_still_given_when_one_of_its_hosts_is_down(site):
    del site.surveys["den"]
    assert [(each["model"], each["url"]) for each in listed(site, code=1)] == [("chat", URL)]
    ran = site.run("env", code=1)
    assert "den: cannot connect" in ran.stderr and "take no account of den" in ran.stderr
    assert evaluated(ran.stdout)["OPENAI_MODEL"] == "chat"


def test_the_variables_need_no_name_behind_one_gateway(site):
    ran = site.run("env")
    assert evaluated(ran.stdout)["OPENAI_MODEL"] == "chat"
    assert "also serve: coder, embed" in ran.stderr
    assert evaluated(site.run("env", "embed").stdout)["OPENAI_MODEL"] == "embed"
    offer(site, "attic", ["attic"])
    assert "only one gateway" in site.run("env", code=1).stderr
    assert "https://attic:8000/v1" in site.run("env", "--limit=attic").stdout


def test_a_key_is_chosen_by_name_and_printed_only_when_asked_for(site):
    for kind in KINDS:
        ran = site.run(kind)
        assert 'first key, "laptop"' in ran.stderr and "for-the-" not in ran.text
        ran = site.run(kind, "--key", " Phone", "--show-key")
        assert "for-the-phone" in ran.stdout and "s3cr3t" not in ran.text
        assert "first key" not in ran.stderr
    ran = site.run("env", "--key", "for-the-phone", code=1)
    assert not ran.stdout and "There are: laptop, phone" in ran.stderr
    assert "for-the-phone" not in ran.stderr
    site.said["front"]["code 0"] = "401"
    assert 'does not accept the key "laptop"' in site.run("env", code=1).stderr


@pytest.mark.parametrize("key", ["", "another"])
def test_a_servers_own_key_is_not_needed(site, monkeypatch, key):
    monkeypatch.setenv("CHAT_KEY", key)
    assert "API key" not in site.run("opencode").stderr


def test_what_no_deployed_gateway_offers_is_given_at_its_own_address(site):
    site.deploy("attic", {"chat": OPEN, "new": OPEN | {"port": 9}})
    ran = site.run("env", "new")
    assert "http://attic:9/v1" in ran.stdout and "until that host is deployed" in ran.stderr
    site.surveys["front"]["gateway"] = "ActiveState=failed"
    assert "the gateway is not running" in site.run("opencode", code=1).stderr
    site.surveys["front"] = hosts.BARE
    assert {each["gateway"] for each in listed(site)} == {None}
    assert "not deployed" in site.run("prometheus", code=1).stderr
    del site.surveys["front"]
    ran = site.run("opencode", code=1)
    assert not ran.stdout and "--direct gives" in ran.stderr


def test_gateways_on_loopback_get_a_tunnel_each(fleet):  # noqa: F811
    for host in ("a", "b"):
        offer(fleet.deploy(host, {"chat": CHAT}), host, [host], False, (), "127.0.0.1")
    assert [(each["url"], each["api_key"]) for each in listed(fleet)] == [
        (f"http://127.0.0.1:{port}/v1", None) for port in (8000, 8001)
    ]
    ran = fleet.run("prometheus", "--show-key")
    _, job = yaml.safe_load(ran.stdout)["scrape_configs"]
    assert job["static_configs"][0]["targets"] == ["127.0.0.1:8001"]
    assert not job.keys() & {"authorization", "tls_config"}
    assert "127.0.0.1:8001:127.0.0.1:8000 b" in ran.stderr
    assert "does not use TLS" in fleet.run("certificate", code=1).stderr


@pytest.mark.parametrize(
    "words",
    [
        "env --rules",
        "opencode --out x",
        "env --direct --key a",
        "prometheus --direct",
        "prometheus --key a",
        "prometheus --out x --rules",
        "certificate chat",
    ],
)
def test_an_option_that_would_do_nothing_is_bad_usage(site, words):
    assert not site.run(*words.split(), code=2).stdout


def test_with_no_gateway_it_says_how_to_get_one(fleet):  # noqa: F811
    fleet.deploy("box", {"chat": CHAT})
    for kind in ("prometheus", "certificate"):
        ran = fleet.run(kind, code=1)
        assert not ran.stdout and 'Give a host "llama_gateway"' in ran.stderr
    assert "Leave --key out" in fleet.run("env", "--key=a", code=1).stderr
    fleet.inventory["box"]["llama_gateway"] = {"hosts": ["bax"]}
    assert 'Did you mean "box"' in fleet.run("prometheus", code=1).stderr


def test_the_certificate_is_alone_on_standard_output(site):
    del site.surveys["den"]
    ran = site.run("certificate")
    assert ran.stdout == PEM
    assert all(each in ran.stderr for each in ("curl", "Python", "Node", "update-ca-certificates"))


def test_a_certificate_from_an_authority_and_for_another_name(site):
    site.said["front"] |= {"self-signed": "", "match": "does NOT match", "names": "DNS:*.lan.test"}
    ran = site.run("continue")
    assert "caBundlePath" not in ran.stdout and "is for *.lan.test, and not for front" in ran.stderr
    assert "an authority signed it" in site.run("certificate").stderr
    (job,) = yaml.safe_load(site.run("prometheus").stdout)["scrape_configs"]
    assert job["tls_config"] == {"server_name": "gateway.lan.test"}


def test_prometheus_gets_each_hosts_models_and_the_key_only_when_asked_for(site):
    ran = site.run("prometheus")
    (job,) = yaml.safe_load(ran.stdout)["scrape_configs"]
    assert METRICS_KEY not in ran.text
    assert job["authorization"] == {"credentials_file": "llamastead-front.key"}
    assert job["static_configs"][-1] == {
        "targets": ["front:8000"],
        "labels": {
            "__metrics_path__": "/metrics/attic/chat",
            "job": "llamastead",
            "host": "attic",
            "model": "chat",
        },
    }
    rules = site.run("prometheus", "--rules").stdout
    assert all(f"# {line}\n" in ran.stdout for line in rules.splitlines())
    (job,) = yaml.safe_load(site.run("prometheus", "--show-key").stdout)["scrape_configs"]
    assert (job["authorization"], job["tls_config"]) == ({"credentials": METRICS_KEY}, {"ca": PEM})


def test_prometheus_scrapes_what_is_selected_and_each_server_once(site):
    assert targets_of(site.run("prometheus", "--limit=attic")) == ["/metrics/attic/chat"]
    assert targets_of(site.run("prometheus", "Coder", "--limit=front")) == ["/metrics/den/coder"]
    assert 'Did you mean "chat"' in site.run("prometheus", "chta", code=1).stderr
    offer(site, "attic", ["attic"])
    assert len(targets_of(site.run("prometheus"))) == 4
    site.said["front"]["code 0"] = "501"
    assert 'den: server "embed" offers no metrics' in site.run("prometheus", code=1).stderr


def test_out_writes_everything_and_replaces_only_what_it_wrote(site):
    out = site.folder / "new/monitoring"
    key, config = out / "llamastead-front.key", out / "prometheus.yml"

    def state():
        return {path.name: (path.lstat().st_ino, path.read_bytes()) for path in out.iterdir()}

    ran = site.run("prometheus", f"--out={out}")
    assert not ran.stdout and METRICS_KEY not in ran.stderr + config.read_text()
    assert (key.read_text(), key.stat().st_mode & 0o777) == (f"{METRICS_KEY}\n", 0o600)
    assert (out / "llamastead-front.pem").read_text() == PEM
    assert (out / "llamastead.rules.yml").read_text() == site.run("prometheus", "--rules").stdout
    before = state()
    site.run("prometheus", f"--out={out}")
    assert state() == before

    site.said["front"]["key"] = "renewed"
    site.run("prometheus", f"--out={out}")
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("renewed\n", 0o600)

    site.said["front"]["key"] = "renewed again"
    config.write_text(config.read_text() + "alerting: {}\n")
    before = state()
    assert f"{config} was not written by" in site.run("prometheus", f"--out={out}", code=1).stderr
    assert state() == before
    config.unlink()
    config.symlink_to(site.folder / "elsewhere")
    site.run("prometheus", f"--out={out}", code=1)
    assert not (site.folder / "elsewhere").exists()
    assert "cannot write" in site.run("prometheus", f"--out={key}/x", code=1).stderr
