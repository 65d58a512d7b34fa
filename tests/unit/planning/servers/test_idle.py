"""A server with "idle_stop": its two ports, its generation, and when a deploy leaves it alone."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.facts.installed import Hold, Proof, parse_record
from llamastead.planning.servers.difference import difference
from llamastead.planning.servers.server import Generation, direct_address, direct_url
from llamastead.planning.servers.stored import stored_plan
from llamastead.settings.args import value_of
from llamastead.settings.server import Server
from tests.unit.hosts import plan, refusal, survey

IDLE = {"idle_stop": "15m"}
KEYED = {"api_key": {"env": "KEY"}}
ASLEEP = "ActiveState=inactive\nResult=success\nSocketActiveState=active"


def planned(**entry):
    return plan({}, entry, {"chat": "secret"} if entry.get("api_key") else {}).servers[0]


def deployed(state=ASLEEP):
    server = planned(**IDLE)
    generation, (file,) = server.generation, server.files.all
    proof = Proof(generation.name, "first", server.question, "Paris", [], None, 512, 0, 2**20, [])
    return {
        f"file {file.path}": f"{file.size} 1 1 1\n{file.size} 1 1 1 {file.sha256}",
        "server chat": f"Launcher={generation.folder}/launch\nUrl={direct_url(server.settings)}\n"
        f"UnitFileState=indirect\nSocketUnitFileState=enabled\n{state}",
        "launcher chat": generation.launcher,
        "launch-record chat": generation.record,
        "unit chat": generation.unit,
        "socket chat": generation.socket,
        "proxy chat": generation.proxy,
        "proof chat": proof.to_json(),
        "service-ids": "990\n990",
    }


def listener(port, uid):
    return {"listeners": f"0: 0100007F:{port:04X} 00000000:0000 0A 0:0 0:0 0 {uid} 0 4711 1"}


@given(st.integers(1, 65535))
def test_the_inner_port_is_another_one_and_not_ephemeral(port):
    _, inner = direct_address(Server.model_construct(port=port, idle_stop=60))
    assert inner != port
    assert 1024 <= inner < 32768


@pytest.mark.parametrize(
    ("entry", "binds"),
    [
        ({}, "127.0.0.1"),
        ({"listen": "::1"}, "::1"),
        ({"listen": "0.0.0.0", "api_key": False}, "127.0.0.1"),
        ({"listen": "0.0.0.0", **KEYED}, "0.0.0.0"),
    ],
)
@pytest.mark.parametrize("has_record", [True, False])
def test_a_stored_generation_knows_both_of_its_addresses(entry, binds, has_record):
    server = planned(**IDLE, **entry)
    assert [value_of(server.options, flag) for flag in ("--host", "--port")] == [binds, "28080"]
    generation = server.generation if has_record else replace(server.generation, record="")
    again = stored_plan(generation, "", survey()).settings
    assert (again.listen, again.port, again.idle_stop) == (server.settings.listen, 8080, 900)
    assert direct_address(again) == (binds, 28080)


def test_a_rollback_keeps_the_socket_and_the_proxy():
    generation = planned(**IDLE).generation
    hold = parse_record(Hold, generation.hold("intent", "left", "").to_json())
    assert Generation.of("chat", hold).name == generation.name


def test_the_records_of_other_servers_do_not_mention_it():
    generation = planned().generation
    assert "idle" not in generation.record + generation.unit + generation.launcher
    assert "socket" not in json.loads(generation.hold("intent", "left", "").to_json())


@pytest.mark.parametrize(
    ("state", "action"),
    [
        (ASLEEP, "keep"),
        (f"{ASLEEP}\nActiveState=active\nInvocationID=later\nHealth=200", "keep"),
        (f"{ASLEEP}\nActiveState=active\nInvocationID=later\nHealth=503", "keep"),
        (f"{ASLEEP}\nActiveState=deactivating", "keep"),
        (f"{ASLEEP}\nActiveState=failed\nResult=timeout", "keep"),
        (f"{ASLEEP}\nTlsChanged=yes", "keep"),
        (f"{ASLEEP}\nActiveState=active\nTlsChanged=yes", "start"),
        (f"{ASLEEP}\nActiveState=active\nHung=yes", "start"),
        (f"{ASLEEP}\nActiveState=failed\nResult=exit-code", "start"),
        (f"{ASLEEP}\nSocketActiveState=inactive", "start"),
        (f"{ASLEEP}\nSocketUnitFileState=disabled", "enable"),
    ],
)
def test_a_deploy_touches_it_only_if_a_request_would_go_unanswered(state, action):
    assert plan(deployed(state), IDLE).servers[0].action == action


def test_an_edit_of_its_socket_is_undone():
    (server,) = plan(deployed() | {"socket chat": "[Socket]\n"}, IDLE).servers
    assert (server.action, "edited on the host" in server.reason) == ("start", True)


def test_a_change_is_told_by_the_setting_and_not_by_the_inner_port():
    plain, idle, moved = (planned(**e).generation.launch for e in ({}, IDLE, IDLE | {"port": 81}))
    assert difference(plain, idle) == 'with "idle_stop" 15 min'
    assert difference(idle, plain) == 'without "idle_stop"'
    assert difference(idle, moved) == "with --port 81, without --port 8080"


def test_both_ports_must_be_free_of_other_programs():
    assert not refusal(deployed() | listener(8080, 0), IDLE)
    assert not refusal(deployed() | listener(8080, 0), {})
    assert not refusal(deployed() | listener(28080, 990), IDLE)
    assert "another program listens on port 8080." in refusal(listener(8080, 0), IDLE)
    assert 'port 28080, which "idle_stop" needs' in refusal(deployed() | listener(28080, 0), IDLE)


@pytest.mark.parametrize("other", [{"port": 28080}, {"port": 18080, **IDLE}])
def test_no_other_server_may_need_its_inner_port(other):
    model = {"model": "o/r:Q8_0"}
    said = refusal(llama_servers={"chat": model | IDLE, "code": model | other})
    assert '"chat" also needs port 28080' in said


def test_it_needs_systemd():
    assert '"llama_runtime" is "none"' in refusal({}, IDLE, llama_runtime="none")


def test_it_does_not_get_around_a_drop_in_that_keeps_clients_out():
    units = ("llama-chat.service", "llamastead-idle-chat.socket")
    own, sockets = (f"/etc/systemd/system/{unit}.d/mine.conf" for unit in units)
    assert "has no such limit" in refusal({"filtered": own}, IDLE)
    assert not refusal({"filtered": f"{own}\n{sockets}"}, IDLE)


def test_a_swap_group_has_one_socket():
    member = {"model": "o/r:Q8_0", "swap_group": "pair"} | IDLE
    (group,) = plan(llama_servers={"chat": member, "code": member}).servers
    assert "Wants=llama-pair.service" in group.generation.proxy
    members = stored_plan(group.generation, "", survey()).members
    assert [(each.settings.port, each.settings.idle_stop) for each in members] == [(8080, 900)] * 2
