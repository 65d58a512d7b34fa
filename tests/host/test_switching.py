"""The moment in which one generation takes over from another."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
import yaml

from tests.lab.client import Client, complete
from tests.lab.site import server
from tests.lab.waiting import wait_for

WRONG = {"prompt": "Say hi.", "expect": "zebra"}


def has_switched(site):
    """As a condition for the host's shell."""
    before = site.invocations()["chat"]
    return f'[ "$(systemctl show --value -p InvocationID llama-chat)" != {before} ]'


def wait_for_the_guard(site):
    log = site.machine.root / "var/log/llamastead/guard.log"
    said = wait_for(lambda: log.exists() and log.read_text(), "the guard")
    log.unlink()
    assert '"chat" ended early: it is back on' in said
    assert said.endswith(", and proven.\n")
    assert site.option("chat", "--ctx-size") == "512"
    assert "Paris" in site.ask("chat")


def is_busy(site):
    port = site.servers["chat"]["port"]
    return '"is_processing":true' in site.machine.sh(f"curl -s http://127.0.0.1:{port}/slots")


def test_a_failed_generation_is_not_tried_again_unless_asked(site):
    site.servers["chat"] |= {"known_answer": WRONG, "args": {"ctx-size": 300, "threads": 1}}
    site.deploy().fails('did not say "zebra"', "serving again, and proven", "undo the change")
    assert site.option("chat", "--ctx-size") == "512"

    before = site.invocations()
    site.deploy().fails("failed before", 'did not say "zebra"', "llama_retry")
    assert "failed before" in site.folder.plan()["box"]["problems"][0]
    assert site.invocations() == before
    site.deploy("-y", "--data", "llama_retry=true").fails("serving again")
    assert site.invocations() != before


def test_the_host_goes_back_by_itself_when_the_run_dies_in_mid_switch(site):
    site.servers["chat"]["args"]["ctx-size"] = 768
    with site.paused(has_switched(site)) as process:
        assert site.option("chat", "--ctx-size") == "768"
        os.killpg(process.pid, signal.SIGKILL)
    wait_for_the_guard(site)
    assert "768 tokens" in site.converge().text


def test_a_rollback_holds_until_the_settings_change(site):
    site.servers["chat"]["args"]["ctx-size"] = 1280
    site.deploy().succeeds()
    ran = site.converge("tasks/rollback.py")
    assert "512 tokens" in ran.text
    assert "undo the change to the settings" in ran.text
    record = yaml.safe_load(site.machine.sh("cat /var/lib/llamastead/installed.yaml"))
    assert record["servers"]["chat"]["rolled_back"]
    assert "--ctx-size 512" in record["servers"]["chat"]["options"]

    ran = site.deploy().succeeds()
    assert (ran.changed, "It is rolled back to llama.cpp v1.0.0" in ran.text) == ([], True)
    site.servers["chat"]["args"]["ctx-size"] = 1536
    assert "1536 tokens" in site.converge().text


@pytest.mark.slow
def test_a_rollback_undoes_only_the_last_deploy_and_can_go_further(site):
    site.servers["code"] = server()
    for name, context in (("code", 512), ("chat", 768), ("code", 1024), ("code", 1280)):
        site.servers[name]["args"]["ctx-size"] = context
        site.deploy().succeeds()

    def contexts():
        return [site.option(name, "--ctx-size") for name in ("chat", "code")]

    site.converge("tasks/rollback.py")
    assert contexts() == ["768", "1024"]
    site.task("rollback", "--data", "llama_rollback_steps=2").succeeds()
    assert contexts() == ["768", "512"]
    site.task("rollback", "--data", "llama_rollback_steps=3").fails("has 2 earlier")
    site.task("rollback", "--data", "llama_rollback_servers=chat").succeeds()
    site.machine.reboot()
    site.converge()
    assert contexts() == ["512", "512"]
    site.deploy("-y", "--data", "llama_retry=true").succeeds()
    assert site.converge().changed == []
    assert contexts() == ["768", "1280"]


@pytest.mark.slow
def test_a_request_in_flight_is_finished_first_but_not_waited_for_without_end(site):
    port = site.servers["chat"]["port"]
    site.servers["chat"]["args"] |= {"ctx-size": 8192, "parallel": 1}
    site.deploy().succeeds()
    with ThreadPoolExecutor() as pool:
        long = pool.submit(complete, port, 700)
        wait_for(lambda: is_busy(site), "the request")
        site.servers["chat"]["args"]["seed"] = 1
        with site.paused("[ -e /var/lib/llamastead/switches/chat.undo ]") as process:
            assert not long.done()
        assert process.wait() == 0
        assert long.result() == 700

        endless = pool.submit(complete, port, 8000)
        wait_for(lambda: is_busy(site), "the request")
        site.servers["chat"]["args"]["seed"] = 2
        site.settings["llama_drain_seconds"] = 2
        assert "its requests were cut off" in site.converge().text
        assert endless.result() == 0
    assert "Killing process" not in site.machine.sh("journalctl -n 2000 -u llama-chat")


@pytest.mark.slow
def test_a_run_that_is_killed_after_any_of_its_scripts_is_finished_by_the_next(site):
    site.servers["code"] = server()
    site.deploy().succeeds()
    undone = 0
    for number in count(1):
        # One changes, and the other is renamed, and so takes over a port.
        site.servers["chat"]["args"]["seed"] = number
        (old_name,) = site.servers.keys() - {"chat"}
        site.servers[f"code{number}"] = site.servers.pop(old_name)
        with site.paused(f"[ $count = {number} ]") as process:
            if process is None:
                break
            os.killpg(process.pid, signal.SIGKILL)
            undone += bool(site.machine.sh("ls /var/lib/llamastead/switches"))
        wait_for(lambda: not site.machine.sh("ls /var/lib/llamastead/switches"), "the guard")
        wait_for(lambda: all("Paris" in site.ask(name) for name in site.servers), "answers")
        site.converge()
        assert site.option("chat", "--seed") == str(number)
        assert len(site.machine.host.process.filter(comm="llama-server")) == 2
    assert number > 12
    assert undone > 3
    site.machine.sh("rm /var/log/llamastead/guard.log")


@pytest.mark.slow
def test_a_switch_is_undone_after_a_restart_of_the_host_or_a_silent_connection(site):
    site.servers["chat"]["args"]["ctx-size"] = 768
    with site.paused(has_switched(site)) as process:
        # The guard gets no chance before the host goes down, as in a power cut.
        site.machine.sh("systemctl stop llamastead-guard")
        os.killpg(process.pid, signal.SIGKILL)
        assert site.option("chat", "--ctx-size") == "768"
    site.machine.reboot()
    wait_for_the_guard(site)

    with site.paused(has_switched(site)) as process:
        os.killpg(process.pid, signal.SIGSTOP)
    try:
        wait_for_the_guard(site)
    finally:
        os.killpg(process.pid, signal.SIGCONT)
    assert "lost its lease" in process.communicate(timeout=60)[0]
    assert process.returncode == 1
    assert "768 tokens" in site.converge().text


@pytest.mark.slow
def test_a_second_deploy_waits_for_the_first_however_long_that_takes(site):
    site.servers["chat"]["args"]["ctx-size"] = 768
    with Client(site.servers["chat"]["port"]) as client:
        with site.paused(has_switched(site)) as first:
            second = site.start()
            assert any("another run, from" in line for line in second.stdout)
            time.sleep(50)  # beyond the lease
            assert second.poll() is None
        assert (first.wait(), second.wait()) == (0, 0)
    assert len(client.outages) == 1
    assert site.converge().changed == []
