"""bench and tune on a real server. How right their figures are is for benchmarks/ to say."""

import json
import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.host.test_swapping import pair
from tests.lab.site import server
from tests.lab.waiting import wait_for

SHORT = ("--depth", "16,48", "--tokens", "8")


def report(site, *command):
    ran = site.save().llamastead(*command, "--json")
    assert "Traceback" not in ran.text, ran.text
    return json.loads(ran.stdout)["box"], ran


def test_bench_keeps_uncached_runs_with_what_they_were_of_and_flags_a_slowdown(site):
    before = site.machine.snapshot()
    found, ran = report(site, "bench", *SHORT)
    chat = found["chat"]
    assert "differs from what is deployed" not in ran.succeeds().text
    assert [run["depth"] for run in chat["runs"]] == [16] * 3 + [48] * 3
    assert len(chat["concurrent"]) == 3
    assert chat["commit"] in site.folder.lock.read_text()
    assert chat["sha256"] in site.model_path("chat")
    assert chat["args"] == site.machine.arguments("chat")[1:]
    for run in chat["runs"]:
        assert run["ttft_ms"] > 0.9 * 1000 * run["depth"] / run["prompt_tps"]
        assert run["ram_mib"] > 138 and run["watts"] is None
    assert ElementTree.parse(chat["plot"]).getroot().tag.endswith("svg")

    kept = json.loads(Path(chat["file"]).read_text())
    for run in kept["runs"]:
        run["generation_tps"] = 10_000
    Path(chat["file"]).write_text(json.dumps(kept | {"commit": "0" * 40}))
    site.servers["chat"]["args"]["threads"] = 2
    site.save().llamastead("bench", *SHORT).fails(
        "slower, beyond the noise", "llama.cpp 000000", "differs from what is deployed"
    )
    site.folder.llamastead("bench", "--depth", "1k").fails('box: server "chat"', "gets 512 tokens")
    assert site.machine.snapshot() == before


def test_tune_asks_first_and_the_server_comes_back_when_it_is_killed(site):
    before = site.invocations()
    site.folder.llamastead("tune", "chat").fails("Pause chat on box?", "did not agree to pause")
    assert site.invocations() == before

    process = site.folder.start("llamastead", "tune", "inventory/home.py", "chat", "--yes")
    wait_for(site.running("llama-bench"), "a trial", 120)
    assert site.machine.unit("chat", "ActiveState") == "inactive"
    assert [each["kind"] for each in site.status()["findings"]] == ["down"]
    site.folder.client("env").fails("it is paused")
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    site.wait_until_healthy("chat")
    assert not site.running("llama-bench")()
    assert site.status()["problems"] == []


@pytest.mark.slow
def test_tune_mends_a_bad_thread_count_and_its_args_deploy(site):
    site.servers["chat"]["args"]["threads"] = 8 * os.cpu_count()
    site.deploy().succeeds()
    found, ran = report(site, "tune", "chat", "--yes", "--budget", "8m", "--allow", "kv-cache")
    ran.succeeds()
    assert found["chat"]["args"]["threads"] <= os.cpu_count()
    assert found["chat"]["args"]["ctx-size"] == 512
    assert site.deploy().succeeds().changed == []
    hasty = site.folder.llamastead("tune", "chat", "--yes", "--budget", "20s")
    assert "Raise --budget" in hasty.text and "Keep its settings" not in hasty.text
    site.servers["chat"]["args"] = found["chat"]["args"]
    assert "136 MiB locked" in site.converge().text


@pytest.mark.slow
def test_ctrl_c_brings_a_paused_group_back_and_its_members_are_measured_in_turn(site):
    pair(site, api_key={"env": "PAIR_KEY"})
    site.deploy().succeeds()
    process = site.folder.start("llamastead", "tune", "inventory/home.py", "code", "--yes")
    wait_for(site.running("llama-bench"), "a trial", 120)
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=200)[1]
    assert process.returncode == 1 and "Traceback" not in said, said
    assert 'server "pair": starting again' in said
    assert site.deploy().succeeds().changed == []

    ran = site.folder.llamastead("bench", "Chat", "code", *SHORT).succeeds()
    assert "code beside chat" in ran.stdout and "--ctx-size 512 to 768" in ran.stdout


@pytest.mark.slow
def test_a_disabled_server_is_measured_beside_the_others_or_in_their_place(site):
    env = {"OMP_DYNAMIC": "false", "MY_WORD": "sesame"}
    site.servers["spare"] = server(port=site.servers["chat"]["port"], enabled=False, env=env)
    site.deploy().succeeds()
    before = site.invocations()
    found, ran = report(site, "bench", "chat", "spare", *SHORT)
    assert found["spare"]["beside"]["against"]["server"] == "chat", ran.text
    assert found["spare"]["env"] == {"OMP_DYNAMIC": "false"}
    assert site.invocations() == before and not site.running("--alias spare")()

    # Our estimate now leaves no room for both.
    site.machine.sh("sed 's/^MemTotal:.*/MemTotal: 800000 kB/' /proc/meminfo >/run/meminfo")
    site.machine.sh("mount --bind /run/meminfo /proc/meminfo")
    try:
        site.folder.llamastead("bench", "spare", *SHORT).fails("Pause chat on box?")
        assert len(report(site, "bench", "spare", "--yes", *SHORT)[0]["spare"]["runs"]) == 6
    finally:
        site.machine.sh("umount /proc/meminfo")
    assert site.invocations()["chat"] != before["chat"] and "Paris" in site.ask("chat")
    assert site.deploy().succeeds().changed == []
