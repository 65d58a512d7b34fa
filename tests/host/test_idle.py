"""A real server stops when it is idle, and a request starts it again."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.host.test_named_files import CERTIFY
from tests.host.test_swapping import KEY, WRONG, pair
from tests.lab.client import complete
from tests.lab.folder import Folder
from tests.lab.images import import_base
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import Site, server
from tests.lab.waiting import wait_for

SOCKET = "llamastead-idle-chat.socket"


def is_stopped(site, name="chat"):
    return site.machine.unit(name, "ActiveState") == "inactive"


def extra_units(site):
    return site.machine.sh(
        "find /etc/systemd/system -name 'llamastead-idle-*'; "
        "systemctl list-units --all --no-legend 'llamastead-idle-*'"
    )


def last_start(site, name="chat"):
    return site.machine.unit(name, "ExecMainStartTimestampMonotonic")


def converge(site, name="chat", file="deploy.py"):
    """The second run finds it idle, and must neither change nor wake it."""
    ran = site.deploy(file=file).succeeds()
    site.machine.wait_until_stopped(name)
    before = site.machine.snapshot(), last_start(site, name)
    assert site.deploy(file=file).succeeds().changed == []
    assert (site.machine.snapshot(), last_start(site, name)) == before
    return ran


def test_it_stops_when_idle_and_the_next_request_is_answered(site):
    site.servers["chat"]["idle_stop"] = "1s"  # shorter than its proof
    assert "It stops after 1 s without a request" in converge(site).text
    assert "llama-server" not in site.machine.sh("ps -eo comm")
    before, status = last_start(site), site.status()
    assert (status["problems"], status["servers"]["chat"]["idle"]) == ([], True)
    assert last_start(site) == before
    assert "Paris" in site.ask("chat")
    site.machine.wait_until_stopped("chat")

    del site.servers["chat"]["idle_stop"]
    site.deploy().succeeds()
    assert not extra_units(site)
    assert site.machine.unit("chat", "UnitFileState") == "enabled"
    assert site.option("chat", "--port") == str(site.servers["chat"]["port"])


@pytest.mark.slow
def test_no_request_is_lost_to_a_stop_a_crash_or_a_reboot(site):
    machine, port = site.machine, site.servers["chat"]["port"]
    site.servers["chat"]["idle_stop"] = "1s"
    converge(site)
    with ThreadPoolExecutor(20) as pool:
        assert all(pool.map(complete, [port] * 20))
    starts = set()
    for step in range(16):
        time.sleep(0.96 + step * step * 0.002)
        assert complete(port), step
        starts.add(last_start(site) if step % 4 == 3 else None)
    assert len(starts - {None}) > 1

    site.servers["chat"]["idle_stop"] = "10m"
    site.converge()
    machine.sh("systemctl kill --signal=KILL llama-chat")
    wait_for(lambda: machine.unit("chat", "ActiveState") == "failed", "the crash")
    assert complete(port)
    machine.sh("systemctl restart llama-chat")
    assert complete(port)

    machine.reboot()
    assert is_stopped(site)
    assert site.status()["problems"] == []
    assert complete(port)
    woken = site.invocations()
    assert site.deploy().succeeds().changed == []
    assert site.invocations() == woken


@pytest.mark.slow
def test_it_wakes_with_a_curl_as_old_as_that_of_ubuntu_22_04(site):
    old_curl = '#!/bin/sh\ncase "$*" in *--rate*) exit 2 ;; esac\nexec /usr/bin/curl "$@"\n'
    site.servers["chat"]["idle_stop"] = "1s"
    converge(site)
    site.machine.write("/usr/local/bin/curl", old_curl, 0o755)
    try:
        assert complete(site.servers["chat"]["port"])
        site.machine.wait_until_stopped("chat")
    finally:
        site.machine.sh("rm /usr/local/bin/curl")


@pytest.mark.slow
def test_looking_at_it_does_not_keep_it_awake(site):
    site.settings["llama_stall_seconds"] = 8  # which looks every 2 s
    site.servers["chat"]["idle_stop"] = "20s"
    site.deploy().succeeds()
    assert "Paris" in site.ask("chat")
    began, states = time.monotonic(), []
    while states[-1:] != ["idle"]:
        assert time.monotonic() < began + 90
        status = site.status()
        assert status["problems"] == []
        states.append(status["servers"]["chat"]["state"])
        assert site.deploy().succeeds().changed == []
    assert states[0] == "serving"


@pytest.mark.slow
def test_a_wake_that_fails_ends_its_request_and_is_reported(site):
    machine, port = site.machine, site.servers["chat"]["port"]
    site.servers["chat"]["idle_stop"] = "1s"
    converge(site)
    for fault in ("ExecStartPre=false", "Environment=LLAMA_ARG_MMPROJ=/nonexistent"):
        site.drop_in("chat", fault)
        began = time.monotonic()
        assert not complete(port)
        assert time.monotonic() - began < 15
        tried = site.invocations()
        time.sleep(5)
        assert site.invocations() == tried
        status = site.status()
        assert ([f["kind"] for f in status["findings"]], status["servers"]["chat"]["idle"]) == (
            ["down"],
            False,
        )
    site.drop_in("chat", "")
    assert complete(port)
    assert site.status()["problems"] == []

    machine.sh(f"systemctl stop {SOCKET}")
    assert "it is stopped" in str(site.status()["problems"])
    converge(site)
    assert complete(port)


@pytest.mark.slow
def test_every_way_back_restores_the_socket_or_removes_it(site):
    machine, chat = site.machine, site.servers["chat"]
    plain = dict(chat)
    chat |= {"idle_stop": "2s", "known_answer": WRONG}
    assert f"+++ /etc/systemd/system/{SOCKET}" in site.deploy("--dry", "--diff").text
    site.deploy().fails("is serving again, and proven", 'without "idle_stop"')
    assert not extra_units(site)
    assert machine.unit("chat", "UnitFileState") == "enabled"

    del chat["known_answer"]
    converge(site)
    site.servers["chat"] = plain | {"known_answer": WRONG}
    site.deploy().fails("is serving again, and proven")
    assert machine.sh(f"systemctl is-enabled {SOCKET}") == "enabled"
    site.machine.wait_until_stopped("chat")

    site.servers["chat"] = plain
    with site.paused(f"[ ! -e /etc/systemd/system/{SOCKET} ]") as process:
        os.killpg(process.pid, signal.SIGKILL)
    log = machine.root / "var/log/llamastead/guard.log"
    assert wait_for(lambda: log.exists() and log.read_text(), "the guard").endswith("proven.\n")
    log.unlink()
    site.machine.wait_until_stopped("chat")

    site.deploy().succeeds()
    assert f":{chat['port']}/v1" in converge(site, file="tasks/rollback.py").text
    assert site.deploy().succeeds().changed == []
    assert "Paris" in site.ask("chat")

    site.servers["chat"] = chat | {"enabled": False}
    site.converge()
    assert not complete(chat["port"])
    assert "wants" not in extra_units(site)
    site.servers = {"other": chat}
    converge(site, "other")
    assert "idle-chat" not in extra_units(site)


@pytest.mark.slow
def test_bench_tune_and_a_deep_status_work_on_an_idle_server(site):
    site.servers["chat"]["idle_stop"] = "1s"
    converge(site)
    site.folder.llamastead("bench", "--depth", "16", "--tokens", "8").succeeds()
    site.machine.wait_until_stopped("chat")
    assert site.status("--deep")["servers"]["chat"]["deep"]["context"] != "failed"
    site.machine.wait_until_stopped("chat")
    site.folder.client("opencode").succeeds()
    assert is_stopped(site)
    ran = site.folder.llamastead("tune", "chat", "--yes", "--budget", "20s")
    assert 'server "chat": starting again' in ran.text
    site.machine.wait_until_stopped("chat")
    assert "Paris" in site.ask("chat")


@pytest.mark.slow
def test_a_swap_group_wakes_with_tls_a_key_and_a_prefix(site):
    site.machine.sh(f"{CERTIFY.format('idle')} && chmod 644 key.pem")
    pair(site, idle_stop="1s", api_key={"env": "PAIR_KEY"}, listen="::1")
    for member in site.servers.values():
        member["args"] |= {"api-prefix": "/llm", "ssl-cert-file": "/srv/tls/cert.pem"}
        member["args"] |= {"ssl-key-file": "/srv/tls/key.pem"}
    converge(site, "pair")
    assert [each["idle"] for each in site.status()["servers"].values()] == [True, True]
    body = json.dumps({"model": "code", "prompt": "Hi", "n_predict": 1})
    url = f"https://[::1]:{site.servers['chat']['port']}/llm/completion"
    ask = f"curl -gks -o /dev/null -w %{{http_code}} -d '{body}' {url}"
    assert site.machine.sh(f"{ask} -H 'Authorization: Bearer {KEY}'") == "200"
    assert site.machine.sh(ask) == "401"
    site.machine.wait_until_stopped("pair")
    assert "llama-server" not in site.machine.sh("ps -eo comm")


def check_in_docker(site):
    # The first deploy installs the engine, and finds no registry on the host's own loopback.
    absent = f"127.0.0.1:{free_port()}/base"
    site.settings = {"llama_runtime": "docker", "llama_docker_base": absent}
    site.deploy().fails("could not be pulled")
    import_base(site.machine)
    del site.settings["llama_docker_base"]
    site.servers["chat"]["idle_stop"] = "2s"
    converge(site)
    assert not site.machine.sh("docker ps --all --quiet")
    assert site.status()["problems"] == []
    assert "Paris" in site.ask("chat")
    wait_for(lambda: site.machine.unit("chat", "ActiveState") != "active", "it to begin to stop")
    assert "Paris" in site.ask("chat")
    site.task("uninstall").succeeds()
    assert not extra_units(site)


@pytest.mark.slow
def test_it_works_in_docker_and_an_uninstall_leaves_nothing(tmp_path, lab_hub, lab_upstream):
    with Machine("docker", nesting=True) as machine:
        site = Site(machine, Folder(tmp_path / "folder"), lab_hub, lab_upstream, {"chat": server()})
        check_in_docker(site)


@pytest.mark.slow
@pytest.mark.parametrize("fresh", ["bookworm"], indirect=True)
def test_it_works_with_the_systemd_of_debian_12(fresh):
    test_no_request_is_lost_to_a_stop_a_crash_or_a_reboot(fresh)
