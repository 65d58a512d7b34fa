"""A week's update, and the ways in which it goes wrong."""

import re
import signal
import subprocess

import pytest
import yaml

from tests.lab import cache, gguf
from tests.lab.client import Client
from tests.lab.upstream import Upstream

pytestmark = pytest.mark.slow


def stopped_at(site):
    """On the monotonic clock, which the host shares with this machine."""
    return int(site.machine.unit("chat", "ActiveExitTimestampMonotonic")) / 1e6


def test_an_update_and_its_rollback_fail_a_client_only_during_their_restarts(site):
    with Upstream(cache.source("0.5.0"), "v0.5.0") as site.upstream:
        site.servers["chat"]["args"] |= {"defrag-thold": 0.1, "mmap": False}
        site.converge()
        assert "version: 0.5.0 " in site.version("chat")
        site.commit_lock()
        site.upstream.release(cache.source(), "v1.0.0")
        site.machine.sh(f"rm -rf /opt/llamastead/builds/{cache.COMMIT[:12]}*")

        with Client(site.servers["chat"]["port"]) as client:
            assert "-> v1.0.0" in site.folder.llamastead("update").succeeds().stdout
            ran = site.converge()
            assert "Build llama.cpp" in ran.changed
            assert "--defrag-thold 0.1 by leaving it out" in ran.text
            assert "version: 1.0.0 " in site.version("chat")
            restarts = [stopped_at(site)]
            site.commit_lock()

            site.hub.reset()
            ran = site.converge("tasks/rollback.py")
            assert "version: 0.5.0 " in site.version("chat")
            restarts.append(stopped_at(site))
            assert site.converge().changed == []
        assert len(client.outages) == 2
        for (last_answer, next_answer), stop in zip(client.outages, restarts, strict=True):
            assert stop - 2 < last_answer < next_answer < stop + 15

    # With upstream gone: the line that it printed makes the lock say what runs.
    assert "0.5.0" in site.machine.sh("llama-server --version 2>&1")
    before = site.invocations()
    command = re.search(r"To restore the lock file: (.*)", ran.text)[1]
    subprocess.run(command, shell=True, cwd=site.folder.path, check=True)
    assert "rolled back" not in site.converge().text
    assert site.invocations() == before

    cache.run("git", "-C", site.folder.path, "checkout", "HEAD", "--", "llamastead.lock")
    assert "Build llama.cpp" not in site.converge().changed
    assert "version: 1.0.0 " in site.version("chat")
    assert site.hub.requests == []


def test_a_commit_that_crashes_on_load_is_undone_and_not_tried_again(site, fork):
    site.commit_lock()
    source = fork.folder / "src/llama.cpp"
    line = "        ml.lazy.mode = params.lazy_mode;\n"
    source.write_text(source.read_text().replace(line, line + "*(volatile int *) 0 = 0;\n"))
    fork.commit(tag="v1.0.1")
    site.folder.llamastead("update").succeeds()

    ran = site.deploy().fails("status=11/SEGV", "serving again, and proven: llama.cpp v1.0.0")
    assert re.search(r"To restore the lock file: git checkout \w+ -- llamastead.lock", ran.text)
    assert "Paris" in site.ask("chat")
    assert cache.COMMIT[:7] in site.machine.sh("llama-server --version 2>&1")
    before = site.invocations()
    site.deploy().fails("failed before", "status=11/SEGV", "llama_retry")
    site.task("rollback").fails("no update to roll back", "llama_rollback_servers=chat")
    assert site.invocations() == before


def test_a_model_that_is_newer_than_the_build_stops_nothing(site):
    before = site.invocations()
    newer = cache.model().read_bytes().replace(gguf.string("llama"), gguf.string("qwen9"), 1)
    site.hub.publish("lab/next", {"next-Q8_0.gguf": newer})
    site.servers["chat"]["model"] = "lab/next:Q8_0"
    site.deploy().fails("unknown model architecture: 'qwen9'", "Update llama.cpp")
    assert site.invocations() == before
    assert "Paris" in site.ask("chat")


def test_an_update_that_is_killed_while_it_builds_or_downloads_is_finished(site, fork):
    for number, stage in enumerate(
        ("git .*fetch", "cmake -S", "ninja", "curl .*--show-error --fail")
    ):
        before = site.invocations()
        commit = fork.commit(tag=f"v1.1.{number}")
        site.folder.llamastead("update").succeeds()
        blob = site.sample(stage)
        site.hub.faults.bytes_per_second = 20_000
        site.interrupt(site.running(stage), signal.SIGKILL)
        site.hub.faults.bytes_per_second = None
        assert site.invocations()["chat"] == before["chat"]
        assert "Paris" in site.ask("chat")
        site.converge()
        assert commit[:7] in site.version("chat")
        assert site.holds(blob)


def test_the_web_chat_is_pinned_with_its_commit_or_the_api_serves_without_it(site, fork):
    commit = fork.commit(tag="v1.2.0", append={"NOTES": "chat"})
    fork.git("tag", "b12345")
    archive = cache.web_chat().read_bytes()
    path = site.hub.publish_chat(12345, archive)
    site.folder.llamastead("update").succeeds()
    lock = yaml.safe_load(site.folder.lock.read_text())
    pin = {"commit": commit, "tag": "v1.2.0", "build": 12345}
    assert lock["llama_cpp"][fork.url]["latest"] == pin | {
        "web_chat": cache.sha256(cache.web_chat())
    }

    site.hub.buckets[path] = archive + b"changed"
    said = site.converge().text
    assert "another SHA-256" in said
    assert "It has no web chat" in said
    assert "Paris" in site.ask("chat")

    site.hub.buckets[path] = archive
    site.folder.environment["CHAT_KEY"] = "key"
    site.servers["chat"]["api_key"] = {"env": "CHAT_KEY"}
    site.settings["llama_download_via"] = "controller"
    assert "no web chat" not in site.deploy("-y", "--data", "llama_retry=true").succeeds().text
    assert site.converge().changed == []
    assert f"version: 1.0.0 (build 12345, commit {commit[:7]})" in site.version("chat")

    # A browser has no key until the page has asked for it.
    get = f"curl -sf --compressed http://127.0.0.1:{site.servers['chat']['port']}/"
    entry = re.search(r"_app/immutable/entry/start[\w.-]+\.js", site.machine.sh(get))[0]
    packed = cache.run("tar", "-xzOf", cache.web_chat(), f"./{entry}")
    assert site.machine.sh(get + entry) == packed.strip()

    # The same lock gives a host that fetches it by itself the same build.
    program = site.machine.arguments("chat")[0]
    site.machine.sh(f"rm -r {program.rpartition('/')[0]}")
    del site.settings["llama_download_via"]
    site.converge()
    site.machine.sh("systemctl restart llama-chat")
    assert "no web chat" not in site.converge().text
    assert site.machine.arguments("chat")[0] == program
