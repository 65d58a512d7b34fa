"""An unprivileged LXC on a real kernel, under systemd and with Docker inside it."""

import pytest

from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.kernel import CONFIG, GUEST, SETTINGS, LxcHost
from tests.lab.site import Site, server
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.slow
NAME = f"@lxc/box/{GUEST}"
ROOT = f"/var/lib/lxc/{GUEST}/rootfs"
DROP_IN = "/etc/systemd/system/{}.service.d/lab.conf"
OVERRIDE = "/etc/llamastead/chat.compose.yaml"
LOW = "[Service]\nLimitMEMLOCK=8M\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory, lab_hub, lab_upstream):
    with LxcHost(lab_hub, lab_upstream) as machine:
        folder = Folder(tmp_path_factory.mktemp("kernel"))
        site = Site(machine, folder, lab_hub, lab_upstream, user="root")
        # The short question, since emulation takes a second for each token.
        chat = server(known_answer={"prompt": "The capital of France?", "expect": "Paris"})
        site.others = {NAME: SETTINGS | {"llama_servers": {"chat": chat}}}
        yield site


def converge(site, runtime):
    site.others[NAME]["llama_runtime"] = runtime
    site.settings["lxc_guests"] = {GUEST: {"mlock": True, "docker": True, "restart": True}}
    ran = site.deploy().succeeds()
    running = "pgrep -x llama-server; lxc-info -n box -pH"
    before = site.machine.sh(f"{running}; cat {CONFIG}")
    assert site.deploy().succeeds().changed == []
    assert site.machine.sh(f"{running}; cat {CONFIG}") == before

    # Measured from the hypervisor, where the server is one of the container's mapped users.
    status = site.machine.sh("cat /proc/$(pgrep -x llama-server)/status").splitlines()
    seen = {key: value.split() for key, _, value in (line.partition(":") for line in status)}
    assert int(seen["VmLck"][0]) * 1024 > 0.98 * cache.model().stat().st_size
    assert int(seen["Uid"][0]) > 100_000
    assert len(seen["NSpid"]) == (3 if runtime == "docker" else 2)
    return ran


def alone(site):
    """As if the hypervisor were not in the inventory: it would put the fault right."""
    return site.deploy("-y", "--limit", NAME)


def break_by_hand(site, path, content, restart, *phrases):
    machine = site.machine
    machine.write(ROOT + path, content)
    machine.inside(f"systemctl daemon-reload && systemctl restart {restart}")
    try:
        alone(site).fails(*phrases)
    finally:
        machine.inside(f"rm {path} && systemctl daemon-reload && systemctl restart {restart}")


def break_the_hypervisor(site):
    site.machine.sh(f"sed -i /prlimit/d {CONFIG}")
    site.machine.restart_guest()
    alone(site).fails("the hypervisor's memlock limit", "lxc.prlimit.memlock = unlimited")


def test_c4_under_systemd_it_is_locked_and_each_broken_layer_is_named(site):
    before = site.machine.sh(f"cat {CONFIG}")
    alone(site).fails("nesting is off", "lxc.apparmor.allow_nesting = 1")
    converge(site, "systemd")
    added = "\nlxc.apparmor.allow_nesting = 1\nlxc.prlimit.memlock = unlimited"
    assert site.machine.sh(f"cat {CONFIG}") == before + added

    unit = DROP_IN.format("llama-chat")
    break_by_hand(site, unit, LOW, "llama-chat", "from its systemd unit", unit)
    unlocked = "[Service]\nExecStart=\nExecStart=/opt/llamastead/bin/llama-chat --load-mode mmap\n"
    break_by_hand(site, unit, unlocked, "llama-chat", "llama.cpp did not ask to lock")
    break_the_hypervisor(site)


def test_c5_in_docker_it_is_locked_and_each_broken_layer_is_named(site):
    converge(site, "docker")
    low = "services: {server: {ulimits: {memlock: {soft: 8388608, hard: 8388608}}}}\n"
    break_by_hand(site, OVERRIDE, low, "llama-chat", "from its Docker container", OVERRIDE)
    unlocked = "services: {server: {command: [--load-mode, mmap]}}\n"
    break_by_hand(site, OVERRIDE, unlocked, "llama-chat", "llama.cpp did not ask to lock")
    engine = DROP_IN.format("containerd")
    break_by_hand(site, engine, LOW, "containerd docker", "Docker's engine may lock only 8 MiB")

    # Its unit now asks Docker for more than the container has. A deploy raises the limit first.
    break_the_hypervisor(site)
    converge(site, "docker")


def test_status_finds_real_swapping_and_a_real_oom_kill(site):
    machine, service = site.machine, "llama-chat.service"
    site.others[NAME]["llama_runtime"] = "systemd"
    site.others[NAME]["llama_servers"]["chat"] |= {"mlock": False, "known_answer": False}
    site.others[NAME]["llama_servers"]["chat"]["args"]["load-mode"] = "none"
    site.settings["lxc_guests"] = {GUEST: {"mlock": True, "docker": True, "restart": True}}
    site.deploy().succeeds()
    assert site.deploy().succeeds().changed == []

    def status():
        return site.folder.llamastead("status")

    status().succeeds()
    machine.sh("dd if=/dev/zero of=/swap bs=1M count=120 && chmod 600 /swap")
    machine.sh("mkswap /swap && swapon /swap")
    group = "/sys/fs/cgroup$(cut -d: -f3 /proc/$(pgrep -x llama-server)/cgroup)"
    machine.sh(
        f"echo 1G >{group}/memory.reclaim; grep VmSwap /proc/$(pgrep -x llama-server)/status"
    )
    assert "[oom]" not in status().fails("[swap]", "of its memory is in swap").text
    machine.sh("swapoff /swap && rm /swap")

    limit = f"systemctl set-property --runtime {service} MemoryMax="
    machine.inside(f"{limit}50M && {limit}infinity")
    wait_for(lambda: machine.inside(f"systemctl show --value -p NRestarts {service}") != "0", "it")
    status().fails("[oom]", "the kernel killed it for lack of memory", '"cache-ram"')


def test_the_card_and_a_shared_folder_reach_the_container_through_its_id_mapping(site):
    machine = site.machine
    # With anything mounted over the host's /proc or /sys, the container could not mount its own.
    card = "00000000:01:00.0, 0x1C0310DE, 6.1, 580.173.02, NVIDIA GeForce GTX 1060 6GB"
    machine.write("/usr/local/bin/nvidia-smi", f"#!/bin/sh\necho '{card}'\n", 0o755)
    nodes = {"nvidia0": "195 0", "nvidiactl": "195 255", "nvidia-uvm": "511 0"}
    for name, numbers in (nodes | {"nvidia-uvm-tools": "511 1"}).items():
        machine.sh(f"mknod -m 666 /dev/{name} c {numbers}")
    machine.write("/srv/models/mine.gguf", "")
    site.others[NAME] = {
        "llama_servers": {},
        "llama_models_dir": "/models",
        "llama_backends": "cpu",
    }
    entry = {"gpu": True, "mlock": True, "docker": True, "models": "/srv/models", "restart": True}
    site.settings["lxc_guests"] = {GUEST: entry}
    site.deploy().succeeds()
    assert site.deploy().succeeds().changed == []

    # With no driver behind them, that is as far as an open can get.
    opening = "setpriv --reuid llamastead --clear-groups cat /dev/nvidia0 /dev/nvidia-uvm /dev/null"
    said = machine.inside(f"{opening} 2>&1; true").splitlines()
    assert [line.rpartition(": ")[2] for line in said] == ["No such device or address"] * 2
    machine.inside("touch /models/new")
    assert machine.sh("stat -c %u /srv/models/new /srv/models/mine.gguf") == "100000\n0"
