"""Real models take turns behind llama.cpp's router."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.images import import_base
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import REPO, Site, server
from tests.lab.waiting import wait_for

KEY = "sesame-0123456789"
WRONG = {"prompt": "Say hi.", "expect": "zebra"}
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


def pair(site, **both):
    """The server "chat" joins a group, on its own port, with a second one that names no port."""
    site.hub.publish("lab/split", {path.name: path for path in cache.shards()})
    site.folder.environment["PAIR_KEY"] = KEY
    code = server(model="lab/split:Q8_0", port=None, mlock=False, args={"ctx-size": 768})
    site.servers["chat"] |= {"swap_group": "pair", **both}
    site.servers["code"] = code | {"swap_group": "pair", **both}


def call(site, path, body=None, key=KEY):
    words = [f"http://127.0.0.1:{site.servers['chat']['port']}{path}"]
    words += ["-H", f"Authorization: Bearer {key}", *(["-d", json.dumps(body)] if body else [])]
    return json.loads(site.machine.host.run("curl -s" + " %s" * len(words), *words).stdout)


def answer(site, name):
    body = {"model": name, "messages": FRANCE, "temperature": 0, "max_tokens": 12}
    reply = call(site, "/v1/chat/completions", body)
    assert reply.get("model") == name, reply
    return reply["choices"][0]["message"]["content"]


def states(site):
    return {model["id"]: model["status"]["value"] for model in call(site, "/v1/models")["data"]}


def context(site, name):
    return call(site, f"/props?model={name}")["default_generation_settings"]["n_ctx"]


def child(site):
    """The one process that holds a model: its arguments, and the KiB that it has locked."""
    (pid,) = site.machine.sh("pgrep -f '[l]lama-server .*--alias'").split()
    arguments = site.machine.host.file(f"/proc/{pid}/cmdline").content_string.split("\0")
    return arguments, int(site.machine.sh(f"grep VmLck /proc/{pid}/status").split()[1])


def own_port_answers(site):
    """The loaded member's status for a request with no key."""
    arguments = child(site)[0]
    url = f"127.0.0.1:{arguments[arguments.index('--port') + 1]}/props"
    return site.machine.sh(f"curl -s -o /dev/null -w '%{{http_code}}' {url}")


def units(site):
    return site.machine.sh("cd /etc/systemd/system && echo llama-*.service").split()


def changes_nothing(site):
    before = site.machine.snapshot(), states(site)
    ran = site.deploy().succeeds()
    assert (ran.changed, (site.machine.snapshot(), states(site))) == ([], before)
    return ran


def test_two_models_swap_behind_one_port_and_each_is_proven(site):
    # A router that did download would find the lab's Hub, which has that repository.
    pair(site, api_key={"env": "PAIR_KEY"}, env={"HF_ENDPOINT": site.hub.url})
    said = site.converge().text
    assert units(site) == ["llama-pair.service"]
    chat, code = said.partition('box: "chat" serves at')[2].split('box: "code" serves at')
    assert "Paris" in chat and "512 tokens per request, 136 MiB locked" in chat
    assert "Paris" in code and "768 tokens per request, not locked" in code

    assert states(site) == {"chat": "unloaded", "code": "loaded"}
    assert child(site)[1] == 0
    assert "Paris" in answer(site, "chat")
    assert states(site) == {"chat": "loaded", "code": "unloaded"}
    assert child(site)[1] > 130_000
    changes_nothing(site)

    assert call(site, "/props?model=code", key="wrong")["error"]["code"] == 401
    site.hub.reset()
    assert "resolves no file" in call(site, "/models", {"model": REPO})["error"]["message"]
    assert site.hub.requests == []
    assert call(site, "/models?reload=1")["data"][1]["id"] == "code"


@pytest.mark.slow
def test_a_vision_model_swaps_with_a_text_model(site):
    pair(site)
    site.hub.publish("lab/eyes", cache.vision_model())
    site.servers["code"] |= {"model": "lab/eyes:Q8_0", "mmproj": "Q8_0", "mlock": True}
    site.servers["code"]["args"] |= {"ctx-size": 2048, "parallel": 1}  # for a picture
    site.converge()
    for name, sees in (("chat", False), ("code", True), ("chat", False)):
        assert "Paris" in answer(site, name)
        assert call(site, f"/props?model={name}")["modalities"]["vision"] == sees
        assert child(site)[1] > 130_000


@pytest.mark.slow
def test_text_reaches_the_model_as_written_and_the_records_show_each_member(site):
    pair(site, api_key={"env": "PAIR_KEY"})
    text = """[chat] = 'é' "$HOME" `id` \\n %s \\"""
    more = {"reasoning-budget-message": text, "tags": "", "warmup": False, "api-prefix": "/x"}
    site.servers["code"]["args"] |= more
    site.servers["chat"]["args"] |= {"api-prefix": "/x"}
    site.converge()
    arguments = child(site)[0]
    assert arguments[arguments.index("--reasoning-budget-message") + 1] == text
    assert "--no-warmup" in arguments

    planned = site.folder.plan()["box"]["servers"]
    assert {name: len(each["files"]) for name, each in planned.items()} == {"chat": 1, "code": 3}
    assert text in planned["code"]["args"]
    record = yaml.safe_load(site.machine.sh("cat /var/lib/llamastead/installed.yaml"))["servers"]
    assert {name: each["swap_group"] for name, each in record.items()} == dict.fromkeys(
        planned, "pair"
    )
    assert "--ctx-size 768" in record["code"]["options"]


@pytest.mark.slow
def test_an_idle_router_is_left_alone_and_one_that_restarted_is_proven_again(site):
    pair(site)
    site.converge()
    call(site, "/models/unload", {"model": "code"})
    wait_for(lambda: set(states(site).values()) == {"unloaded"}, "the unloading")
    assert "768 tokens per request" in changes_nothing(site).text

    site.machine.write(
        "/etc/systemd/system/llama-pair.service.d/low.conf",
        "[Service]\nLimitMEMLOCK=1M\nAmbientCapabilities=\n",
    )
    site.machine.sh("systemctl daemon-reload && systemctl restart llama-pair")
    site.deploy().fails('member "chat": it has locked 0 MiB', "llama-pair.service.d/low.conf")
    site.machine.sh("rm -r /etc/systemd/system/llama-pair.service.d")
    site.machine.reboot()
    assert "since its last proof" in site.converge().text


@pytest.mark.slow
def test_a_bad_member_stops_nothing_or_sends_the_whole_group_back(site):
    pair(site)
    site.servers["code"]["known_answer"] = WRONG
    site.deploy().fails('member "code"', 'did not say "zebra"', '"chat" is serving again')
    assert "Paris" in site.ask("chat")
    del site.servers["code"]["known_answer"]
    site.converge()

    before, good = site.machine.unit("pair", "InvocationID"), site.servers["code"]["args"]
    for args, phrase in (
        ({"ctx-sise": 1}, 'Did you mean "--ctx-size"'),
        ({"temp": 0, "temperature": 1}, "is given twice"),
        ({"reasoning-budget-message": "a; b"}, "cannot hold"),
    ):
        site.servers["code"]["args"] = good | args
        site.deploy().fails('server "code"', phrase)
    assert site.machine.unit("pair", "InvocationID") == before

    site.machine.write("/srv/broken.gguf", "no adapter")
    site.servers["code"]["args"] = good | {"lora": "/srv/broken.gguf"}
    site.deploy().fails("stopped while loading", "broken.gguf", '"pair" is serving again')
    site.deploy().fails("failed before")
    assert "Paris" in answer(site, "code")


@pytest.mark.slow
def test_a_member_that_fails_on_its_own_is_served_by_its_group_again(site):
    pair(site)
    site.converge()
    site.servers["code"] |= {"swap_group": None, "port": free_port(), "known_answer": WRONG}
    site.deploy().fails('did not say "zebra"', '"pair" is serving again, and proven')
    assert "Paris" in answer(site, "code")
    del site.servers["code"]["known_answer"]
    site.converge()
    assert list(states(site)) == ["chat"]
    assert "Paris" in site.ask("code")


@pytest.mark.slow
def test_a_group_rolls_back_and_keeps_and_repairs_its_members_files(site):
    pair(site, api_key={"env": "PAIR_KEY"})
    site.converge()
    shard = call(site, "/props?model=code")["model_path"]
    site.servers["code"]["model"] = site.servers["chat"]["model"]
    site.converge()
    assert '"pair" can go back to it' in site.converge("tasks/prune.py").text

    assert "It is rolled back" in site.converge("tasks/rollback.py").text
    changes_nothing(site)
    assert call(site, "/props?model=code")["model_path"] == shard

    site.servers["code"]["model"] = "lab/split:Q8_0"
    site.converge()
    site.machine.sh(f"printf rot | dd of={shard} bs=1 seek=40000000 conv=notrunc")
    assert '"pair" is restarted and proven' in site.task("verify").succeeds().text
    assert "Paris" in answer(site, "code")


@pytest.mark.slow
def test_the_guard_checks_every_member_of_the_group_that_it_puts_back(site):
    pair(site, api_key={"env": "PAIR_KEY"})
    site.servers["code"]["known_answer"] = False
    site.converge()
    site.servers["code"]["args"]["ctx-size"] = 1024
    log = site.machine.root / "var/log/llamastead/guard.log"
    log.unlink(missing_ok=True)
    before = site.machine.unit("pair", "InvocationID")
    with site.paused(
        f'[ "$(systemctl show --value -p InvocationID llama-pair)" != {before} ]'
    ) as run:
        assert context(site, "code") == 1024
        os.killpg(run.pid, signal.SIGKILL)
    said = wait_for(lambda: log.exists() and log.read_text(), "the guard")
    log.unlink()
    assert said.endswith(", and proven.\n"), said
    assert states(site) == {"chat": "unloaded", "code": "loaded"}
    assert context(site, "code") == 768
    assert "1024 tokens" in site.converge().text


@pytest.mark.slow
def test_a_request_is_finished_first_and_a_client_that_swaps_does_not_fail_the_proof(site):
    pair(site)
    site.servers["code"]["args"] |= {"ctx-size": 8192, "parallel": 1}
    site.converge()
    body = {"model": "code", "prompt": "Count: 1, 2,", "n_predict": 700, "ignore_eos": True}
    with ThreadPoolExecutor() as pool:
        long = pool.submit(call, site, "/completion", body)
        wait_for(lambda: call(site, "/slots?model=code")[0]["is_processing"], "the request")
        site.servers["chat"]["args"]["seed"] = 1
        assert "cut off" not in site.converge().text
        assert long.result()["tokens_predicted"] == 700

        site.machine.sh("systemctl restart llama-pair")
        deploy = pool.submit(site.converge)
        wait_for(site.running("llama-server .*--alias"), "the proof")
        while not deploy.done():
            assert "Paris" in answer(site, "code")
        assert "136 MiB locked" in deploy.result().text


@pytest.mark.slow
def test_members_leave_the_group_and_it_runs_by_hand_without_systemd(site):
    pair(site)
    site.servers["code"]["enabled"] = False
    site.converge()
    assert states(site) == {"chat": "loaded"}
    assert site.machine.unit("code", "ActiveState") == "inactive"

    del site.servers["code"]["enabled"]
    site.settings["llama_runtime"] = "none"
    assert "/opt/llamastead/bin/llama-pair" in site.converge().text
    assert units(site) == ["llama-*.service"]
    site.machine.sh("systemd-run --unit by-hand --uid nobody /opt/llamastead/bin/llama-pair")
    try:
        wait_for(lambda: "model name is missing" in site.ask("chat"), "its start")
        assert "Paris" in answer(site, "code")
    finally:
        site.machine.sh("systemctl stop by-hand")

    del site.settings["llama_runtime"]
    site.converge()
    del site.servers["code"], site.servers["chat"]["swap_group"]
    site.converge()
    assert units(site) == ["llama-chat.service"]
    assert "Paris" in site.ask("chat")


@pytest.mark.slow
def test_a_group_swaps_in_docker_and_is_uninstalled(tmp_path, lab_hub, lab_upstream):
    with Machine("swap-docker", nesting=True) as machine:
        site = Site(machine, Folder(tmp_path / "folder"), lab_hub, lab_upstream, {"chat": server()})
        pair(site, api_key={"env": "PAIR_KEY"})
        absent = f"127.0.0.1:{site.servers['chat']['port']}/base"
        site.settings = {"llama_runtime": "docker", "llama_docker_base": absent}
        site.deploy().fails("could not be pulled")  # by now it has an engine to import one into
        import_base(machine)
        del site.settings["llama_docker_base"]
        assert "136 MiB locked" in site.converge().text
        assert machine.sh("docker ps --format '{{.Names}}'") == "llama-pair"
        assert "Paris" in answer(site, "chat")
        assert child(site)[1] > 130_000
        changes_nothing(site)
        assert own_port_answers(site) == "401"

        site.servers["code"] |= {"known_answer": WRONG, "mlock": True}
        site.deploy().fails('did not say "zebra"', '"pair" is serving again, and proven')
        site.converge("tasks/uninstall.py")
        assert machine.sh("docker ps --all --quiet") == ""
        assert not machine.host.file("/opt/llamastead").exists
