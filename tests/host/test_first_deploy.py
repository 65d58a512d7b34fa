import json
import subprocess

import pytest
import yaml

from tests.lab import cache
from tests.lab.checkout import copy_checkout
from tests.lab.machine import SUDO_USER
from tests.lab.site import FILE, REPO
from tests.lab.waiting import wait_for

WEIGHTS_KIB = 139_000


def test_it_ends_with_the_answer_the_url_and_a_curl_line_that_works(first_deploy, site):
    _, ran = first_deploy
    assert "no GPU: the CPU serves" in ran.text
    ending = ran.text.partition("Disconnecting")[2]
    assert "The capital of France is Paris." in ending
    assert f"http://127.0.0.1:{site.servers['chat']['port']}/v1" in ending
    reply = subprocess.run(ending.strip().splitlines()[-1], shell=True, capture_output=True)
    assert "Paris" in json.loads(reply.stdout)["choices"][0]["message"]["content"]


def test_the_server_is_unprivileged_on_loopback_with_its_weights_locked(site):
    machine, port = site.machine, site.servers["chat"]["port"]
    service = machine.host.service("llama-chat")
    assert service.is_running
    assert service.is_enabled
    assert machine.locked_kib("chat") > WEIGHTS_KIB
    process = machine.host.process.get(comm="llama-server")
    assert process.euid == machine.host.user("llamastead").uid != 0
    status = machine.sh(f"cat /proc/{process.pid}/status")
    assert "CapEff:\t0000000000004000" in status  # CAP_IPC_LOCK alone
    assert "NoNewPrivs:\t1" in status
    assert f" 0100007F:{port:04X} 00000000:0000 0A" in machine.sh("cat /proc/net/tcp")


def test_the_lock_pins_the_commit_and_the_bytes(first_deploy):
    lock = yaml.safe_load(first_deploy[0].folder.lock.read_text())
    assert lock["format"] == 5
    assert lock["llama_cpp"] == {
        first_deploy[0].upstream.url: {"latest": {"commit": cache.COMMIT, "tag": "v1.0.0"}}
    }
    model = cache.model()
    assert lock["models"][f"{REPO.lower()}:Q8_0"]["files"] == [
        {"path": FILE, "sha256": cache.sha256(model), "size": model.stat().st_size}
    ]


def test_the_build_is_read_only_and_holds_only_the_programs_we_need(site):
    machine = site.machine
    folder = machine.arguments("chat")[0].rpartition("/")[0]
    assert machine.sh(f"find {folder} ! -type l '(' -perm /222 -o ! -user root ')'") == ""
    programs = machine.sh(f"cd {folder} && ls llama*").split()
    assert programs == ["llama-bench", "llama-fit-params", "llama-server"]
    assert f"commit {cache.COMMIT[:7]}" in machine.sh(f"{folder}/llama-server --version 2>&1")
    owners = machine.sh("find /var/cache/llamastead/ccache -type f -printf '%u\\n' | sort -u")
    assert owners == "llamastead-build"


def test_a_run_that_asks_first_shows_no_changes_and_needs_no_network(site):
    site.settings["llama_hub"] = "http://127.0.0.1:1"
    ran = site.save().run("pyinfra", "inventory/home.py", "deploy.py", "--dry", "--json").succeeds()
    assert [op["names"] for op in json.loads(ran.stdout)["plan"] if op["hosts_with_change"]] == []
    asked = site.folder.run("pyinfra", "inventory/home.py", "deploy.py", answer="\n")
    assert asked.succeeds().changed == []


def test_the_server_answers_again_after_the_host_restarts(site):
    site.machine.reboot()
    wait_for(lambda: "Paris" in site.ask("chat"), "an answer")
    assert site.machine.locked_kib("chat") > WEIGHTS_KIB
    started = site.invocations()
    site.converge()
    assert site.invocations() == started


def test_the_server_is_restarted_when_it_crashes(site):
    before = site.invocations()
    site.machine.sh("systemctl kill --signal=KILL llama-chat")
    wait_for(lambda: site.invocations() != before and "Paris" in site.ask("chat"), "an answer")


@pytest.mark.slow
def test_make_deploy_does_it_all_from_inside_a_bare_host(fresh):
    machine = fresh.machine
    checkout = copy_checkout(machine.root / "srv/llamastead")
    (checkout / "inventory/home.py").write_text(f"gpu = [('@local', {fresh.data()!r})]\n")
    machine.sh(f"chown -R {SUDO_USER} /srv/llamastead && apt-get update && apt-get install -y make")
    command = f"cd /srv/llamastead && {machine.pip_environment()} make deploy ARGS=-y 2>&1"

    said = machine.host.check_output("runuser -u %s -- sh -c %s", SUDO_USER, command)
    assert "The capital of France is Paris." in said
    assert machine.locked_kib("chat") > WEIGHTS_KIB
    assert machine.host.file("/srv/llamastead/llamastead.lock").user == SUDO_USER

    before = machine.snapshot()
    # As root this time, whose own cache of model headers is no part of the host.
    assert "] Success" not in machine.sh(f"export XDG_CACHE_HOME=/var/tmp/cache; {command}")
    assert machine.snapshot() == before
