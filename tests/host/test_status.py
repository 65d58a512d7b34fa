"""Each problem that status names, caused on purpose. test_real_kernel.py has those of memory."""

import ctypes
import json

import pytest

from tests.host.test_swapping import answer, pair, states
from tests.lab import cache
from tests.lab.cards import load_driver_now, show_card
from tests.lab.ports import free_port
from tests.lab.site import server
from tests.lab.waiting import wait_for


def finds(site, kind, *phrases, flags=()):
    """That problem, and no other kind."""
    found = site.status(*flags)
    assert {each["kind"] for each in found["findings"]} == {kind}, found["problems"]
    for phrase in phrases:
        assert phrase in "\n".join(found["problems"])
    assert all(each["fix"] for each in found["findings"])
    return found


def is_well(site, *flags):
    found = site.status(*flags)
    assert (found["ok"], found["problems"]) == (True, [])
    return found["servers"]


def test_a_healthy_host_has_no_problem_and_is_left_as_it_was(site):
    before = site.machine.snapshot(), site.folder.lock.read_bytes()
    site.hub.reset()
    chat = is_well(site)["chat"]
    assert (chat["healthy"], chat["proven"], chat["devices"]) == (True, True, [])
    assert chat["commit"] in site.folder.lock.read_text()
    assert chat["locked_mib"] == site.machine.locked_kib("chat") // 1024 > 130
    assert site.folder.llamastead("status", "--quiet").succeeds().text == ""

    site.others["gone"] = site.machine.ssh_data() | {"ssh_port": free_port()}
    url = f"http://127.0.0.1:{site.servers['chat']['port']}/v1"
    site.save().llamastead("status").fails(
        "gone: cannot connect", "box: ok", url, "Q8_0.gguf, llama.cpp v1.0.0", "136 MiB locked"
    )
    assert (site.machine.snapshot(), site.folder.lock.read_bytes()) == before


def test_drift_a_lost_lock_a_stop_and_a_restart_loop_are_found(site):
    machine = site.machine
    site.servers["chat"]["args"]["ctx-size"] = 256
    assert finds(site, "drift", "--ctx-size 256")["servers"]["chat"]["proven"]
    site.servers["chat"]["args"]["ctx-size"] = 512

    site.drop_in("chat", "AmbientCapabilities=\nLimitMEMLOCK=8M")
    machine.sh("systemctl restart llama-chat")
    site.wait_until_healthy("chat")
    assert finds(site, "proof", "limit is 8 MiB", "mine.conf")["servers"]["chat"]["locked_mib"] < 9

    machine.sh("systemctl stop llama-chat")
    assert not finds(site, "down", "llamastead start chat")["servers"]["chat"]["healthy"]
    assert machine.unit("chat", "ActiveState") == "inactive"

    broken = "ExecStart=/opt/llamastead/bin/llama-chat --model /etc/hostname"
    site.drop_in("chat", f"RestartSec=0.3\nExecStart=\n{broken}")
    machine.sh("systemctl start llama-chat")
    wait_for(lambda: int(machine.unit("chat", "NRestarts")) >= 3, "the loop")
    finds(site, "restarts", "restart loop", "complete GGUF file")

    site.drop_in("chat", "")
    machine.sh("systemctl restart llama-chat")
    site.wait_until_healthy("chat")
    is_well(site)


@pytest.mark.slow
def test_each_other_kind_of_drift_is_found_and_a_deploy_mends_it(site):
    machine, model = site.machine, site.model_path("chat")
    for change, phrase in (
        ("echo '# mine' >>/etc/systemd/system/llama-chat.service", "was edited on the host"),
        ("systemctl disable llama-chat", "would not start at boot"),
        (f"touch {model}", "has changed since it was verified"),
    ):
        machine.sh(change)
        finds(site, "drift", phrase)
        site.deploy().succeeds()
    is_well(site)

    chat = site.servers.pop("chat")
    site.servers["new"] = server()
    found = finds(site, "drift", 'server "new": it is not deployed', "no longer has it")
    assert found["servers"]["chat"]["proven"]
    site.servers = {"chat": chat | {"model": "lab/other:Q8_0"}}
    site.hub.reset()
    assert finds(site, "refused", "no pin for lab/other")["servers"]["chat"]["proven"]


def test_before_a_first_deploy_each_server_is_shown_as_not_deployed(bare):
    found = finds(bare, "refused", "Deploy, and commit the lock")
    assert found["servers"]["chat"]["state"] == "not deployed"
    assert not bare.folder.lock.exists()


@pytest.mark.slow
def test_a_hung_server_is_a_problem_and_one_crash_or_an_unread_key_is_none(site):
    site.folder.environment["CHAT_KEY"] = "sesame"
    site.servers["chat"]["api_key"] = {"env": "CHAT_KEY"}
    site.deploy().succeeds()
    site.folder.environment["CHAT_KEY"] = "another"
    finds(site, "drift", "its API key changed")
    del site.folder.environment["CHAT_KEY"]  # as under cron

    site.machine.sh("systemctl kill --signal=STOP llama-chat")
    finds(site, "down", "does not answer", "llamastead restart chat")
    site.machine.sh("systemctl kill --signal=CONT llama-chat")
    site.machine.sh("systemctl kill --signal=SEGV llama-chat")
    wait_for(lambda: site.machine.unit("chat", "NRestarts") == "1", "the restart")
    site.wait_until_healthy("chat")
    chat = is_well(site)["chat"]
    assert chat["proven"] and "restarted by itself 1 time" in chat["notes"][0]


@pytest.mark.slow
def test_a_busy_server_is_left_to_its_client_and_a_stuck_one_is_found(site):
    site.servers["chat"]["args"] |= {"parallel": 1, "ctx-size": 8192}
    site.deploy().succeeds()
    port = site.servers["chat"]["port"]
    body = json.dumps({"prompt": "Once", "n_predict": 8000, "ignore_eos": True, "stream": True})
    site.machine.sh(f"systemd-run -u client curl -s 127.0.0.1:{port}/completion -d '{body}'")
    assert "since it is busy" in is_well(site)["chat"]["notes"][0]

    # A card that hangs stops the thread that computes, and not those that answer /health.
    pid = int(cache.run("pgrep", "-f", f"llama-server .*--port {port}"))
    ptrace, attach, detach = ctypes.CDLL(None).ptrace, 16, 17
    assert ptrace(attach, pid, None, None) == 0
    try:
        assert finds(site, "down", "does not answer")["servers"]["chat"]["state"] == "hung"
    finally:
        ptrace(detach, pid, None, None)
        site.machine.sh("systemctl stop client")


@pytest.mark.slow
def test_no_sleeping_disabled_or_swapped_out_server_is_woken(site):
    site.servers["sleepy"] = server(args={"sleep-idle-seconds": 8})
    site.servers["off"] = server(enabled=False)
    pair(site)
    site.deploy().succeeds()
    props = f"curl -s 127.0.0.1:{site.servers['sleepy']['port']}/props"

    def sleeps():
        return json.loads(site.machine.sh(props))["is_sleeping"]

    # Asked again and again, as by cron, it still falls asleep.
    site.ask("sleepy")
    wait_for(lambda: is_well(site)["sleepy"]["state"] == "sleeping", "its sleep", 120)
    answer(site, "chat")
    found = is_well(site, "--deep")
    assert {name: each["state"] for name, each in found.items()} == {
        "sleepy": "sleeping",
        "off": "disabled",
        "chat": "serving",
        "code": "unloaded",
    }
    assert found["chat"]["proven"] and found["chat"]["locked_mib"] > 130
    assert sleeps() and states(site) == {"chat": "loaded", "code": "unloaded"}
    assert site.machine.unit("off", "ActiveState") == "inactive"


@pytest.mark.slow
def test_deep_tries_what_clients_need_and_names_what_fails(site):
    tried = is_well(site, "--deep")["chat"]["deep"]
    assert (tried["template"], tried["json"]) == ("ok", "ok")
    assert tried["tools"] == "not in its chat template"
    assert tried["context"].startswith("504 tokens")

    body = json.dumps({"prompt": "Once", "n_predict": 100, "ignore_eos": True})
    client = f"curl -s 127.0.0.1:{site.servers['chat']['port']}/completion -d '{body}'"
    site.machine.write("/srv/client", f"while :; do {client}; done\n")
    site.machine.sh("systemd-run -u clients sh -c 'sh /srv/client & sh /srv/client'")
    try:
        assert "a client's request" in is_well(site, "--deep")["chat"]["deep"]["context"]
    finally:
        site.machine.sh("systemctl stop clients && systemctl restart llama-chat")
    site.wait_until_healthy("chat")

    # A buffer that does not fit ends the server at a long prompt. Here a signal does.
    killer = "journalctl -f -n 0 -u llama-chat | grep -m 1 'n_tokens = 504'"
    site.machine.sh(
        f'systemd-run sh -c "{{ {killer}; }} | {{ read -r _; pkill -SEGV llama-server; }}"'
    )
    finds(site, "deep", "fails on a prompt of 504 tokens", '"ctx-size"', flags=["--deep"])

    forgetful = "{% for m in messages if m.role != 'assistant' %}<|im_start|>{{ m.role }}\n"
    forgetful += "{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    site.servers["chat"]["args"] |= {"chat-template": forgetful}
    site.deploy().succeeds()
    finds(site, "deep", "drops the assistant's message", flags=["--deep"])
    is_well(site)


@pytest.mark.slow
def test_deep_wants_a_whole_tool_call_and_whole_json(site):
    # This model was not taught tools, and calls one only after two examples.
    call = '<tool_call>\n{"name": "weather", "arguments": {"city": "CITY"}}\n</tool_call>'
    example = "<|im_start|>user\nWhat is the weather in CITY?<|im_end|>\n"
    example += f"<|im_start|>assistant\n{call}<|im_end|>\n"
    examples = "".join(example.replace("CITY", city) for city in ("Rome", "Oslo"))
    loop = "{%- for message in messages %}"
    template = (cache.source() / "models/templates/Qwen-Qwen2.5-7B-Instruct.jinja").read_text()
    taught = template.replace(loop, "{%- if tools %}" + examples + "{% endif %}" + loop)
    site.servers["chat"]["args"] |= {"chat-template": taught}
    site.deploy().succeeds()
    assert is_well(site, "--deep")["chat"]["deep"]["tools"] == "ok"

    site.servers["chat"]["known_answer"] = False
    site.servers["chat"]["args"] |= {"reverse-prompt": "city"}
    site.deploy().succeeds()
    finds(site, "deep", "asked for JSON", "asked to call a tool", flags=["--deep"])


@pytest.mark.slow
def test_deep_shows_a_real_projector_two_pictures(site):
    files = cache.vision_model()
    site.hub.publish("lab/SmolVLM", files)
    site.servers["chat"] |= {"model": "lab/smolvlm:Q8_0", "mmproj": True, "known_answer": False}
    site.servers["chat"]["args"] |= {"ctx-size": 2048, "threads": 2}
    site.deploy().succeeds()
    assert is_well(site, "--deep")["chat"]["deep"]["image"] == "ok"

    projector = next(path for name, path in files.items() if "mmproj" in name).read_bytes()
    site.machine.write("/srv/blind.gguf", projector[: 2**20].ljust(len(projector), b"\0"))
    site.servers["chat"]["mmproj"] = "/srv/blind.gguf"
    site.deploy().succeeds()
    finds(site, "deep", "picture, but did not name that colour", '"mmproj"', flags=["--deep"])


def test_a_pending_reboot_a_missing_module_and_a_narrow_link_are_found(fresh):
    """A host with a card and no server. Its kernels and its link are files."""
    machine, link = fresh.machine, "/lab/pci/0000:01:00.0/{}_link_width"
    fresh.servers = {}
    show_card(machine)
    load_driver_now(machine, "580.173.02")
    modules = "kernel/drivers/video/nvidia.ko:\n"
    machine.write(f"/lib/modules/{machine.sh('uname -r')}/modules.dep", modules)
    machine.write(link.format("max"), "16\n")
    machine.write(link.format("current"), "8\n")
    found = fresh.status()
    assert (found["problems"], found["driver"]) == ([], "580.173.02")
    assert [(gpu["lanes"], gpu["most_lanes"]) for gpu in found["gpus"]] == [(8, 16)]

    machine.write(link.format("current"), "1\n")
    assert "may widen under load" in fresh.status()["notes"][0]
    machine.write("/lab/pci/max_link_width", "1\n")
    finds(fresh, "pcie", "link of x1, although it supports x16")
    is_well(fresh, "--ignore", "PCIe")
    machine.write(link.format("current"), "16\n")

    machine.sh("echo libc6 >/run/reboot-required.pkgs; touch /run/reboot-required")
    finds(fresh, "reboot", "pending, for libc6")
    machine.sh("rm /run/reboot-required*")

    machine.write("/boot/vmlinuz-99.1.0-amd64", "")
    machine.sh("touch /run/systemd/system/made-at-each-reload.service")  # as netplan does
    finds(fresh, "module", "no module for the kernel 99.1.0", "dkms", flags=["--ignore", "reboot"])
    machine.write("/lib/modules/99.1.0-amd64/modules.dep", modules)
    finds(fresh, "reboot", "pending, for the kernel 99.1.0-amd64")
