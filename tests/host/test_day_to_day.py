"""logs, restart, stop and start, over SSH as a sudo user."""

import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.lab.client import complete
from tests.lab.ports import free_port
from tests.lab.site import server
from tests.lab.waiting import wait_for

PAGE = 5000  # the entries that one script brings back


def run(site, command, *words):
    return site.save().llamastead(command, *words)


def log(site, *words):
    lines = run(site, "logs", "--json", *words).succeeds().stdout.splitlines()
    return [json.loads(line) for line in lines]


def texts(site, *words):
    return [line["text"] for line in log(site, *words)]


def write_to_log(site, name, command):
    """Root may write on a unit's behalf."""
    site.machine.sh(
        "systemd-run --quiet --wait -p LogRateLimitIntervalSec=0 "
        "-p SyslogLevel=notice -p LogLevelMax=notice "  # without systemd's own lines
        f"-p LogExtraFields=OBJECT_SYSTEMD_UNIT=llama-{name}.service sh -c '{command}'"
    )


@contextmanager
def following(site, name, path):
    with path.open("w") as file:
        process = site.save().start("llamastead", "logs", name, "-f", "-n", "1", stdout=file)
    try:
        wait_for(path.read_text, "its first line")
        yield lambda: [line[20:] for line in path.read_text().splitlines()]
    finally:
        os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=10)[1]
    wait_for(lambda: not site.running("journalctl")(), "the host to stop reading", 5)


def test_a_server_is_restarted_stopped_and_started_while_its_log_is_followed(site, tmp_path):
    machine, before = site.machine, site.invocations()
    with following(site, "chat", tmp_path / "log") as followed:
        assert "restarted, and proven" in run(site, "restart", "chat").succeeds().stdout
        assert site.invocations() != before
        assert '"enabled": False' in run(site, "stop", "CHAT").succeeds().stdout
        assert machine.unit("chat", "ActiveState") == "inactive"
        assert texts(site, "chat", "-n", "1")[0].startswith(("Stopped", "llama-chat.service"))
        assert machine.unit("chat", "ActiveState") == "inactive"
        assert "started, and proven" in run(site, "start", "chat").succeeds().stdout
        assert "Paris" in site.ask("chat")
        wait_for(lambda: followed() == texts(site, "chat", "-n", str(len(followed()))), "its lines")
        assert sum("listening on" in line for line in followed()) == 2
        assert not [line for line in followed() if "sampler" in line]
    assert [line for line in texts(site, "chat", "--all", "-n", "40") if "sampler" in line]

    before = machine.snapshot()
    assert "already running" in run(site, "start", "chat").succeeds().stdout
    assert site.deploy().succeeds().changed == []
    assert machine.snapshot() == before


@pytest.mark.slow
def test_a_long_log_is_read_whole_and_cannot_steer_the_terminal(site, tmp_path):
    count = 2 * PAGE + 500
    numbers = [str(n) for n in range(1, count + 1)]
    with following(site, "chat", tmp_path / "log") as followed:
        write_to_log(site, "chat", f"seq {count}")
        wait_for(lambda: numbers[-1] in followed(), "the last line")
        assert [line for line in followed() if line.isdecimal()] == numbers
    write_to_log(site, "chat", f'seq -f "%g I srv  update_slots: all slots are idle" {PAGE}')
    write_to_log(site, "chat", r'printf "a\\033]0;b\\007\\377\\n"')
    assert texts(site, "chat", "-n", str(count + 1)) == [*numbers, "a?]0;b?\ufffd"]
    assert len(texts(site, "chat", "--all", "-n", str(count))) == count


@pytest.mark.slow
def test_a_restart_waits_for_a_request_and_ctrl_c_meanwhile_stops_nothing(site):
    site.servers["chat"]["args"]["ctx-size"] = 4096
    site.deploy().succeeds()
    before = site.invocations()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(complete, site.servers["chat"]["port"], 2000)
        process = site.folder.start("llamastead", "stop", "chat", stderr=subprocess.STDOUT)
        assert any("for its requests" in line for line in process.stdout)
        time.sleep(1)
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
        wait_for(lambda: not site.machine.sh("ls /var/lib/llamastead/switches"), "the guard")
        assert site.invocations() == before and not answer.done()
        run(site, "restart", "chat", "--data", "llama_drain_seconds=900").succeeds()
        assert answer.result() == 2000
    assert site.invocations() != before


@pytest.mark.slow
def test_start_restarts_a_server_that_hangs_and_only_proves_one_that_runs(site):
    site.machine.sh(f"kill -STOP {site.machine.unit('chat', 'MainPID')}")
    assert "is restarted" in run(site, "start", "chat").succeeds().stdout
    site.machine.sh("systemctl restart llama-chat")
    before = site.invocations()
    assert "is now proven" in run(site, "start", "chat").succeeds().stdout
    assert site.deploy().succeeds().changed == [] and site.invocations() == before


@pytest.mark.slow
def test_changed_settings_a_rollback_and_the_keys_are_left_alone(site):
    site.folder.environment["KEY"] = "sesame-0123456789"
    site.servers["chat"]["api_key"] = {"env": "KEY"}
    site.deploy().succeeds()
    site.servers["chat"]["args"]["ctx-size"] = 768
    site.deploy().succeeds()
    site.task("rollback").succeeds()
    deployed = json.loads(json.dumps(site.servers))

    key = site.folder.environment.pop("KEY")
    site.servers["chat"] |= {
        "model": "lab/absent:Q8_0",
        "port": free_port(),
        "known_answer": {"prompt": "Say hello.", "expect": "never said"},
    }
    site.hub.reset()
    for command in ("restart", "stop", "start"):
        run(site, command, "chat").succeeds()
    assert site.hub.requests == []
    assert site.option("chat", "--ctx-size") == "512"

    site.servers, site.folder.environment["KEY"] = deployed, key
    ran = site.deploy().succeeds()
    assert ran.changed == [] and "rolled back" in ran.text


@pytest.mark.slow
def test_a_stopped_server_is_left_by_the_stall_check_and_started_by_a_deploy(site):
    site.settings["llama_stall_seconds"] = 5
    site.servers["spare"] = site.servers["chat"] | {"enabled": False}
    site.deploy().succeeds()
    run(site, "start", "spare").fails('"chat" is using its port', "llamastead stop chat")
    run(site, "stop", "chat").succeeds()
    assert "not start at boot" in run(site, "start", "spare").succeeds().stdout
    run(site, "stop", "spare", "chat").succeeds()
    site.machine.sh("systemctl start llamastead-guard && sleep 10")
    assert site.machine.unit("chat", "ActiveState") == "inactive"
    site.converge()
    assert "Paris" in site.ask("chat")


@pytest.mark.slow
def test_no_request_wakes_an_idle_server_that_was_stopped(site):
    site.servers["chat"]["idle_stop"] = "2s"
    site.deploy().succeeds()
    site.machine.wait_until_stopped("chat")
    assert "already" in run(site, "start", "chat").succeeds().stdout
    assert site.machine.unit("chat", "ActiveState") == "inactive"
    assert "is restarted" in run(site, "restart", "chat").succeeds().stdout
    run(site, "stop", "chat").succeeds()
    assert site.ask("chat") == ""
    assert "is started" in run(site, "start", "chat").succeeds().stdout
    assert site.deploy().succeeds().changed == []
    assert "Paris" in site.ask("chat")


@pytest.mark.slow
def test_a_member_of_a_swap_group_has_its_own_log_and_restarts_with_the_group(site):
    port = free_port()
    site.servers = {name: server(swap_group="main", port=port) for name in ("one", "two")}
    site.deploy().succeeds()
    said = json.loads(run(site, "restart", "one", "two", "--json").succeeds().stdout)
    assert said["box"]["servers"] == {
        "main": {"outcome": "restarted", "members": ["one", "two"], "enabled": True}
    }
    assert site.deploy().succeeds().changed == []
    assert {line["member"] for line in log(site, "main")} == {None, "one", "two"}
    assert {line["member"] for line in log(site, "one")} == {None, "one"}

    # The router's word on whose port that is now lies more than a page back.
    spawned = [text for text in texts(site, "two") if "name=two on port" in text]
    write_to_log(site, "main", f'seq -f "[{spawned[-1].split()[-1]:>5}] %g x" {PAGE + 9}')
    assert [line["member"] for line in log(site, "main", "-n", "3")] == ["two"] * 3
    assert not [text for text in texts(site, "one", "-n", "50") if text.endswith(" x")]


@pytest.mark.slow
def test_a_failure_ends_the_round_and_its_cause_is_in_the_log(site):
    before, model = site.invocations(), site.model_path("chat")
    site.machine.sh(f"mv {model} {model}.away")
    try:
        run(site, "restart", "chat").fails(f"{model} is gone")
    finally:
        site.machine.sh(f"mv {model}.away {model}")
    own = (site.folder.path / "llamastead.id").read_text()
    (site.folder.path / "llamastead.id").write_text("0" * 32)
    run(site, "stop", "chat").fails("deployed from another folder")
    (site.folder.path / "llamastead.id").write_text(own)
    assert site.invocations() == before

    # One machine under two names stands for two hosts.
    data = site.machine.ssh_data() | site.data()
    site.folder.inventory(box=data, twin=data)
    lines = site.folder.llamastead("logs", "chat", "-n", "2").succeeds().stdout.splitlines()
    assert sorted(line[:6] for line in lines) == ["box  |"] * 2 + ["twin |"] * 2
    limited = site.folder.llamastead("logs", "chat", "-n", "1", "--limit", "twin").succeeds()
    assert re.fullmatch(r"\d{4}-.*\n", limited.stdout)
    site.drop_in("chat", "Environment=LLAMA_ARG_CHAT_TEMPLATE_FILE=/absent.jinja")
    site.folder.llamastead("restart", "chat").fails(
        'box: server "chat": it stopped', "Left alone after that failure: twin."
    )
    run(site, "stop", "chat").succeeds()
    run(site, "start", "chat").fails("It is stopped, since it was not proven.")
    assert site.machine.unit("chat", "ActiveState") == "inactive"
    assert [text for text in texts(site, "chat", "-n", "20") if "/absent.jinja" in text]
