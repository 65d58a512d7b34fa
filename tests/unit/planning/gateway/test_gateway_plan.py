"""What a gateway offers, and what is refused before a host changes."""

import pytest

from llamastead.base.problems import Refused
from llamastead.facts.gateway import Target, parse_routes
from llamastead.planning.gateway.plan import GatewayInputs, following
from llamastead.planning.gateway.targets import OtherHost
from llamastead.planning.plan import make_plan
from llamastead.settings.host import read_settings
from tests.unit.hosts import PINS, packages, survey, system

KEY = {"api_key": {"env": "KEY"}}
OPEN = {"listen": "0.0.0.0"} | KEY
RESOLVED = {"address attic.lan": "192.0.2.7\n"}


def plan(gateway=KEY, own=None, attic=None, sections=None):
    data = {
        "llama_gateway": gateway,
        "llama_servers": {"chat": {"model": "o/r:Q8_0"} | (own or {})},
    }
    others = ()
    if attic is not None:
        theirs = read_settings({"llama_servers": {"chat": {"model": "o/r:Q8_0"} | attic}})
        others = (OtherHost("attic", "attic.lan", theirs, {"chat": "its-key"}),)
    inputs = GatewayInputs("den", "den.lan", others=others, keys={"default": "the-key"})
    found = survey(RESOLVED if sections is None else sections)
    return make_plan(read_settings(data), found, PINS, {}, gateway=inputs)


def refusal(*arguments, **options):
    try:
        return "\n".join(map(str, plan(*arguments, **options).problems))
    except Refused as refused:
        return str(refused)


@pytest.mark.parametrize("written", [{}, True, "true", {"PORT": "8000", "listen": " localhost "}])
def test_the_default_is_this_hosts_servers_on_loopback(written):
    planned = plan(written)
    assert planned.gateway.url == "http://127.0.0.1:8000/v1"
    assert [target.url for target in planned.gateway.routes.targets] == ["http://127.0.0.1:8080"]
    assert {"nginx", "libnginx-mod-http-js"} <= {*planned.packages.missing}


@pytest.mark.parametrize(
    ("attic", "url"),
    [
        (OPEN, "http://192.0.2.7:8080"),
        (KEY | {"listen": "2001:db8::7", "port": 81}, "http://[2001:db8::7]:81"),
        (OPEN | {"args": {"api-prefix": "/llm"}}, "http://192.0.2.7:8080/llm"),
    ],
)
def test_another_hosts_server_is_reached_by_number_and_its_key_is_in_no_open_file(attic, url):
    gateway = plan(OPEN, attic=attic).gateway
    assert gateway.url == "http://den.lan:8000/v1"
    assert [target.url for target in gateway.routes.models["chat"]] == [
        "http://127.0.0.1:8080",
        url,
    ]
    assert "its-key\n" in gateway.secrets.values()
    shown = "".join(gateway.generation.files.values()) + repr(gateway)
    assert "its-key" not in shown and "the-key" not in shown
    assert parse_routes(gateway.generation.files["routes.json"]) == gateway.routes


def test_a_host_whose_name_does_not_resolve_today_keeps_its_address():
    before = plan(attic=OPEN).gateway.routes
    installed = {"gateway": "", "gateway-file routes.json": before.to_json()}
    assert plan(attic=OPEN, sections=installed).gateway.routes == before


def test_a_server_keeps_its_proof_when_another_is_added_and_loses_it_when_the_way_changes():
    def proof(planned):
        return planned.gateway.fingerprint(planned.gateway.routes.targets[0])

    assert proof(plan()) == proof(plan(attic=OPEN))
    changed = (plan(), plan(own={"port": 81}), plan(KEY | {"tls": "self-signed"}))
    assert len({*map(proof, changed)}) == 3


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"gateway": {"listen": "0.0.0.0"}}, "where others can reach it, and has no API key"),
        ({"gateway": {"api_key": "sk-literal"}}, "must not contain the key itself"),
        ({"gateway": {"api_key": {"a": {"env": "A"}, "b": "sk-literal"}}}, 'read the key "b"'),
        ({"gateway": {"api_key": {"a\nb": {"env": "A"}}}}, "cannot be written to the log"),
        ({"gateway": {"api_key": {f"k{n}": {"env": "A"} for n in range(257)}}}, "more than 256"),
        ({"gateway": {"api_key": {"laptop": "sk-literal"}}}, 'read the key "laptop"'),
        ({"gateway": {"api_key": [{"env": "A"}]}}, "Give each key a name"),
        ({"gateway": {"api_key": {}}}, "has no key"),
        ({"own": {"api_key": {"a": {"env": "A"}}}}, 'only "llama_gateway" takes'),
        ({"gateway": {"prot": 1}}, 'Did you mean "port"?'),
        ({"gateway": {"hosts": []}}, 'has 0 "hosts"'),
        ({"gateway": {"tls": True}}, 'Use "self-signed", or'),
        ({"gateway": {"tls": {"cert": "/a$b", "key": "/k"}}}, "would read as a variable"),
        ({"gateway": {"tls": {"cert": "c", "key": "-----BEGIN sk-literal"}}}, "not its path"),
        ({"gateway": {"tls": {"cert": "/c", "key": "/k"}}}, "the host has no file /c"),
        ({"gateway": {"port": 8080}}, 'the gateway and "chat" both use port 8080'),
        ({"gateway": {"port": 28080}, "own": {"idle_stop": "1h"}}, "both use port 28080"),
        ({"gateway": {}, "own": KEY}, 'it would open "chat"'),
        ({"gateway": OPEN | {"api_key": False}, "own": KEY}, 'it would open "chat"'),
        ({"own": {"args": {"api-prefix": "/a; b"}}}, 'the "api-prefix" of "chat"'),
        ({"attic": KEY}, 'server "chat" on attic: it listens on loopback'),
        ({"attic": OPEN | {"api_key": False}}, "offers it, and it has no API key"),
        ({"attic": OPEN, "sections": {}}, 'cannot resolve "attic.lan"'),
        ({"attic": OPEN | {"args": {"embeddings": True}}}, "would mix their answers"),
        (
            {"sections": system("Ubuntu 22.04")},
            "Debian 12, Debian 13, Ubuntu 24.04 or Ubuntu 26.04",
        ),
        ({"sections": packages("nginx")}, "is not its distribution's"),
    ],
)
def test_what_is_refused(options, phrase):
    said = refusal(**options)
    assert phrase in said and "sk-literal" not in said


@pytest.mark.parametrize(("gateway", "offered"), [(KEY, ["chat"]), ({}, [])])
def test_following_a_rollback_or_a_failure_opens_no_server_that_has_a_key(gateway, offered):
    installed = {"gateway": "", "gateway-file routes.json": plan(gateway).gateway.routes.to_json()}
    followed = following(survey(installed), "den", plan(own=KEY).servers)
    assert list(followed.routes.models) == offered


def test_two_chat_models_under_one_name_are_a_warning():
    planned = plan(attic=OPEN | {"model": "o/other:Q8_0"})
    (warning,) = (each for each in planned.decisions if each.warning)
    assert warning.reason == '"chat" is one model on den and another on attic'


def test_a_key_may_be_named_env():
    gateway = read_settings(
        {"llama_gateway": {"api_key": {"env": {"file": "a.key"}}}}
    ).llama_gateway
    assert gateway.api_key["env"].place == "a.key"


def test_hosts_whose_names_differ_only_in_signs_get_their_own_paths():
    names = ("@pct/pve/101", "pct-pve-101", "@pct-pve/101", "é")
    targets = [Target(name, "c", "c", "chat", "", "", True, False, False) for name in names]
    assert len({each.metrics_path for each in targets}) == 4
    assert all(each.metrics_path.count("/") == 3 and each.host_label.isascii() for each in targets)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 1, "targets": [1]}'])
def test_a_damaged_record_counts_as_none(text):
    assert parse_routes(text) is None
