"""A server that is ended or hangs comes back. One that is slow, or asleep, is left alone."""

import json
import time

import pytest

from tests.lab.hanging import hung
from tests.lab.site import server
from tests.lab.waiting import wait_for

slow = pytest.mark.slow


def restarts(site, unit, before):
    wait_for(lambda: site.machine.unit(unit, "InvocationID") not in ("", before), "a restart")


def curl(site, path, *options):
    url = f"http://127.0.0.1:{site.servers['chat']['port']}{path}"
    return site.machine.host.run("curl -s" + " %s" * (len(options) + 1), url, *options).stdout


def test_it_comes_back_after_a_sigterm_and_after_a_hang_with_good_health(site):
    site.settings["llama_stall_seconds"] = 6
    site.converge()
    before = site.machine.unit("chat", "InvocationID")
    site.machine.sh("pkill -TERM llama-server")
    restarts(site, "chat", before)
    site.wait_until_healthy("chat")

    before = site.machine.unit("chat", "InvocationID")
    with hung(site.machine, "chat"):
        assert "ok" in curl(site, "/health")
        restarts(site, "chat", before)
    site.wait_until_healthy("chat")
    assert "Paris" in site.ask("chat")
    assert [each["kind"] for each in site.status()["findings"]] == ["stall"]
    site.machine.sh("systemctl restart llama-chat")
    site.wait_until_healthy("chat")
    assert site.status()["findings"] == []


@slow
def test_a_hang_in_the_middle_of_an_answer_is_a_stall_and_a_long_prompt_is_none(site):
    site.settings["llama_stall_seconds"] = 3
    site.servers["chat"]["args"] |= {"ctx-size": 4096, "parallel": 1, "batch-size": 4096}
    site.converge()
    before, began = site.machine.unit("chat", "InvocationID"), time.monotonic()
    body = json.dumps({"prompt": "one two three " * 1300, "n_predict": 1})
    assert json.loads(curl(site, "/completion", "-d", body))["tokens_evaluated"] > 3000
    assert time.monotonic() - began > 10 and site.machine.unit("chat", "InvocationID") == before

    url = f"127.0.0.1:{site.servers['chat']['port']}/completion"
    endless = json.dumps({"prompt": "Once", "ignore_eos": True})
    site.machine.host.run("systemd-run curl -s -d %s %s", endless, url)
    wait_for(lambda: "requests_processing 1" in curl(site, "/metrics"), "its work")
    with hung(site.machine, "chat"):
        restarts(site, "chat", before)


@slow
def test_neither_the_check_nor_a_deploy_keeps_a_locked_server_from_its_sleep(site):
    site.settings["llama_stall_seconds"] = 3
    site.servers["chat"]["args"]["sleep-idle-seconds"] = 8
    site.deploy().succeeds()
    before = site.invocations()

    def is_asleep():
        return json.loads(curl(site, "/props"))["is_sleeping"]

    wait_for(is_asleep, "its sleep", 30)
    time.sleep(8)
    assert site.deploy().succeeds().changed == []
    assert is_asleep() and site.invocations() == before


@slow
def test_a_hung_member_is_found_soon_by_status_and_restarted_by_a_deploy_or_the_check(site):
    site.servers["chat"]["swap_group"] = "pair"
    site.servers["code"] = server(swap_group="pair", port=None)
    site.settings["llama_stall_seconds"] = 0
    site.converge()
    assert not site.machine.host.file("/etc/systemd/system/llamastead-watch.service").exists
    with hung(site.machine, "code"):
        began = time.monotonic()
        assert site.status()["servers"]["code"]["state"] == "hung"
        assert time.monotonic() - began < 100
        assert "it hangs" in site.converge().text

    site.settings["llama_stall_seconds"] = 6
    site.converge()
    before = site.machine.unit("pair", "InvocationID")
    with hung(site.machine, "code"):
        restarts(site, "pair", before)


@slow
def test_one_servers_remembered_failure_holds_up_no_other(site):
    site.folder.environment["KEY"] = "first"
    keyed = {"api_key": {"env": "KEY"}}
    site.servers = {"chat": site.servers["chat"] | keyed, "code": server(**keyed), "fast": server()}
    site.deploy().succeeds()
    site.servers["chat"]["args"]["ctx-size"] = 768
    site.servers["chat"]["known_answer"] = {"prompt": "Say hi.", "expect": "zebra"}
    site.deploy().fails('did not say "zebra"')

    site.folder.environment["KEY"] = "second"
    site.machine.sh("systemctl stop llama-fast")
    site.deploy().fails("failed before")
    assert "Paris" in site.ask("fast") and site.option("chat", "--ctx-size") == "512"
    for name in ("chat", "code"):
        assert "Paris" in site.ask(name, "-H", "Authorization: Bearer second")
    before = site.machine.snapshot()
    site.deploy().fails("failed before")
    assert site.machine.snapshot() == before


@slow
def test_caches_that_nobody_limited_fit_the_ram_together(site):
    ram = int(site.machine.sh("grep MemTotal /proc/meminfo").split()[1]) >> 10
    site.servers |= {f"more{n}": server(mlock=False) for n in range(ram // 8192)}
    site.converge()
    limited = [name for name in site.servers if "--cache-ram" in site.machine.arguments(name)]
    limits = [int(site.option(name, "--cache-ram")) for name in limited]
    assert ram / 2 < sum(limits) + 8192 * (len(site.servers) - len(limited)) < ram - 512
    assert site.status()["problems"] == []
