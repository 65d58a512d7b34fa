import json
import subprocess

import pytest

from tests.lab.site import server
from tests.lab.waiting import wait_for

UNIT = "/etc/systemd/system/llama-chat.service"
SERVE = "Start and prove the servers"


def test_adding_changing_and_removing_a_server_touches_only_that_one(site):
    machine, chat = site.machine, site.invocations()["chat"]
    site.servers["code"] = server(mlock=False)
    assert site.converge().changed == [SERVE, "Record what is installed"]
    assert machine.locked_kib("code") == 0
    assert site.model_path("code") == site.model_path("chat")

    code = site.invocations()["code"]
    site.servers["code"]["args"]["ctx-size"] = 1024
    assert "1024 tokens per request" in site.converge().text
    assert site.invocations()["code"] != code

    del site.servers["code"]
    site.converge()
    assert machine.unit("code", "LoadState") == "not-found"
    assert len(machine.host.process.filter(comm="llama-server")) == 1
    assert machine.sh("find /opt/llamastead /var/lib/llamastead /etc -name '*llama-code*'") == ""
    assert site.invocations() == {"chat": chat}


@pytest.mark.slow
def test_an_edited_unit_is_repaired_and_nothing_else(site):
    site.servers["code"] = server()
    site.deploy().succeeds()
    machine, before = site.machine, site.invocations()
    original = machine.sh(f"cat {UNIT}")
    machine.sh(f"sed -i '/Capabilit/d' {UNIT} && systemctl daemon-reload")
    machine.sh("systemctl restart llama-chat")

    assert "+AmbientCapabilities=CAP_IPC_LOCK" in site.deploy("--dry", "--diff").succeeds().text
    assert site.converge().changed == [SERVE]
    assert machine.sh(f"cat {UNIT}") == original
    assert machine.locked_kib("chat") > 139_000
    assert site.invocations()["code"] == before["code"]


@pytest.mark.slow
def test_a_stopped_server_is_started_and_a_disabled_one_enabled_without_a_restart(site):
    site.machine.sh("systemctl stop llama-chat")
    site.converge()
    assert "Paris" in site.ask("chat")

    before = site.invocations()
    site.machine.sh("systemctl disable llama-chat")
    site.converge()
    assert site.machine.host.service("llama-chat").is_enabled
    assert site.invocations() == before


def test_arguments_and_variables_arrive_exactly_as_written(site):
    awkward = """100% "sure" $HOME ${x} $(touch /tmp/ran) `id` it's \\n ; é %h\nsecond line"""
    kwargs = {"note": 'a "b" $c %d', "n": [1, None]}
    site.servers["chat"]["args"] |= {
        "reasoning-budget-message": awkward,
        "chat-template-kwargs": kwargs,
    }
    site.servers["chat"]["env"] = {"NOTE": awkward}
    site.converge()

    arguments = site.machine.arguments("chat")
    assert arguments[arguments.index("--reasoning-budget-message") + 1] == awkward
    assert json.loads(arguments[arguments.index("--chat-template-kwargs") + 1]) == kwargs
    environment = site.machine.host.file(f"/proc/{site.machine.unit('chat', 'MainPID')}/environ")
    assert f"NOTE={awkward}" in environment.content_string.split("\0")


def test_a_key_is_enforced_and_reaches_no_log_command_line_or_readable_file(site):
    key = "s3cr3t-'\"$%-wxyz"
    site.folder.environment["CHAT_KEY"] = key
    site.servers["chat"]["api_key"] = {"env": "CHAT_KEY"}
    ran = site.deploy("-y", "-vvv", "--debug", "--diff").succeeds()
    assert "wxyz" not in ran.text + site.folder.lock.read_text() + json.dumps(site.folder.plan())
    machine = site.machine
    assert "wxyz" not in machine.sh("journalctl -o cat")
    holders = machine.sh(
        "grep -rlF -e wxyz /etc/llamastead /etc/systemd /opt/llamastead/servers "
        "/var/lib/llamastead/servers /var/log/llamastead /run/llamastead /tmp; true"
    )
    assert holders == "/etc/llamastead/chat.key"
    assert machine.host.file(holders).mode == 0o640
    assert "Invalid API Key" in site.ask("chat")
    line = site.converge().text.strip().splitlines()[-1]
    reply = subprocess.run(line, shell=True, capture_output=True, env={"CHAT_KEY": key})
    assert b"Paris" in reply.stdout

    (site.folder.path / "chat.key").write_bytes(b"\xef\xbb\xbfanother\r\n")
    site.servers["chat"]["api_key"] = {"file": "chat.key"}
    site.converge()
    assert "Paris" in site.ask("chat", "-H", "Authorization: Bearer another")
    assert "Invalid API Key" in site.ask("chat", "-H", f"Authorization: Bearer {key}")

    del site.servers["chat"]["api_key"]
    site.converge()
    assert machine.sh("ls /etc/llamastead") == ""


def test_a_server_that_does_not_load_gives_way_to_the_previous_one(site):
    site.hub.publish("lab/noise", {"noise-Q8_0.gguf": b"not a model" * 100})
    good = site.servers["chat"]
    site.servers["chat"] = good | {"model": "lab/noise:Q8_0"}
    site.deploy().fails("noise-Q8_0.gguf cannot be used: it is not a GGUF file")
    site.settings["llama_overcommit"] = True
    site.deploy().fails("stopped while starting", "invalid magic", "serving again")
    assert "Paris" in site.ask("chat")

    before = site.invocations()
    site.servers["chat"] = good
    site.converge()
    assert site.invocations() == before


@pytest.mark.slow
def test_a_renamed_server_takes_over_its_port_only_if_it_works(site):
    chat = site.servers["chat"]
    site.servers = {"talk": chat | {"known_answer": {"prompt": "Say hi.", "expect": "zebra"}}}
    site.deploy().fails('"talk" is stopped', '"chat" is serving again')
    assert json.loads(site.ask("talk"))["model"] == "chat"

    site.machine.sh("systemctl stop llama-chat")  # as a run that was interrupted leaves it
    site.servers["chat"] = chat | {"enabled": False}
    site.deploy().fails('"chat" is serving again')
    assert json.loads(site.ask("talk"))["model"] == "chat"

    site.servers = {"talk": chat}
    site.converge()
    assert json.loads(site.ask("talk"))["model"] == "talk"
    assert site.machine.unit("chat", "LoadState") == "not-found"


@pytest.mark.slow
def test_two_servers_can_swap_ports(site):
    site.servers["code"] = server()
    site.deploy().succeeds()
    chat, code = site.servers.values()
    chat["port"], code["port"] = code["port"], chat["port"]
    site.converge()
    assert [json.loads(site.ask(name))["model"] for name in site.servers] == ["chat", "code"]


@pytest.mark.slow
def test_a_disabled_server_is_stopped_and_may_be_started_by_hand(site):
    site.servers["chat"]["enabled"] = False
    assert "llamastead start chat --limit box" in site.converge().text
    service = site.machine.host.service("llama-chat")
    assert not service.is_running
    assert not service.is_enabled

    site.machine.sh("systemctl start llama-chat")
    wait_for(lambda: "Paris" in site.ask("chat"), "an answer")
    assert site.deploy().succeeds().changed == []


def test_runtime_none_starts_nothing_and_leaves_a_launcher_that_works(site):
    machine = site.machine
    site.settings["llama_runtime"] = "none"
    launcher = site.converge().text.split()[-1]
    assert not machine.host.file(UNIT).exists
    assert machine.host.process.filter(comm="llama-server") == []

    machine.sh(f"systemd-run --unit=by-hand --uid=ada {launcher}")
    try:
        wait_for(lambda: "Paris" in site.ask("chat"), "an answer")
    finally:
        machine.sh("systemctl stop by-hand")


def test_records_of_a_newer_version_are_refused(site):
    site.machine.sh("echo 2 >/var/lib/llamastead/format")
    try:
        site.deploy().fails("format 2", "Upgrade llamastead")
    finally:
        site.machine.sh("echo 1 >/var/lib/llamastead/format")
