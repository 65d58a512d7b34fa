"""After a suspend, CUDA is dead until nvidia_uvm is reloaded. Real systemd, a stand-in module."""

import pytest

from tests.lab import drivers
from tests.lab.cards import load_driver_now, show_card
from tests.lab.waiting import wait_for
from tests.unit import hosts

pytestmark = pytest.mark.slow
# Whoever uses the module holds a shared lock on this file.
UVM = "/lab/uvm/in-use"
DEAD = "/lab/uvm/dead"
PROGRAMS = {
    "lsmod": "echo 'nvidia_uvm 4096 0'",
    "rmmod": f'[ "$*" = nvidia_uvm ] && flock --nonblock {UVM} rm -f {DEAD}',
    "modprobe": "[ ! -e /lab/hangs ] || { echo yes >/lab/hangs; sleep 600; }",
    "nvidia-modprobe": "true",
}
SERVER = f"[ ! -e {DEAD} ] || exit 1\nexec flock --shared {UVM} sleep infinity"


def add_server(machine, name, command, **entry):
    """Our real unit, around a launcher that needs no build."""
    (planned,) = hosts.plan(
        hosts.working("580.173.02"), llama_servers={name: {"model": "o/r:Q8_0", **entry}}
    ).servers
    machine.write(f"/etc/systemd/system/llama-{name}.service", planned.generation.unit)
    machine.write(f"/opt/llamastead/bin/llama-{name}", f"#!/bin/sh\n{command}\n", 0o755)
    machine.sh(f"mkdir -p /opt/llamastead/servers/{name} && systemctl daemon-reload")


def test_the_servers_come_back_by_themselves_under_a_driver_that_is_not_ours(fresh):
    machine = fresh.machine
    show_card(machine)
    load_driver_now(machine, "580.173.02")
    machine.write("/usr/local/cuda-12.9/bin/nvcc", drivers.nvcc("12.9"), 0o755)
    fresh.converge("tasks/packages.py")

    machine.write(UVM, "")
    for name, text in PROGRAMS.items():
        machine.write(f"/usr/local/sbin/{name}", f"#!/bin/sh\n{text}\n", 0o755)
    machine.write(
        "/etc/systemd/system/systemd-suspend.service.d/lab.conf",
        f"[Service]\nExecStart=\nExecStart=touch {DEAD}\n",
    )
    machine.sh("useradd --system llamastead")
    add_server(machine, "chat", SERVER)
    add_server(machine, "off", SERVER)
    add_server(machine, "cpu", "exec sleep infinity", gpus=[])
    machine.sh("systemctl start llama-chat llama-cpu")
    on_cpu = machine.unit("cpu", "InvocationID")

    def suspend():
        before = machine.unit("chat", "InvocationID")
        machine.sh("systemctl start suspend.target")
        return lambda: machine.unit("chat", "InvocationID") not in (before, "")

    def serves():
        in_use = machine.host.run(f"flock --nonblock {UVM} true").failed
        return in_use and not machine.host.file(DEAD).exists

    for _ in range(2):
        wait_for(suspend(), "the server to start again", 60)
        wait_for(serves, "it to have CUDA", 60)

    # While another program holds the module, it cannot be reloaded. It is, once that has ended.
    machine.sh(f"systemd-run --unit=player flock --shared {UVM} sleep infinity")
    wait_for(suspend(), "the server to try again", 60)
    assert machine.host.file(DEAD).exists
    machine.sh("systemctl stop player")
    wait_for(serves, "the reload", 60)

    machine.write("/lab/hangs", "")
    restarted = suspend()
    wait_for((machine.root / "lab/hangs").read_text, "modprobe to hang", 60)
    machine.sh("rm /lab/hangs; systemctl kill --signal=KILL llamastead-wake")
    wait_for(restarted, "the server to start though the recovery was killed", 60)
    wait_for(serves, "it to have CUDA", 60)

    assert machine.unit("off", "ActiveState") == "inactive"
    assert machine.unit("cpu", "InvocationID") == on_cpu

    fresh.converge("tasks/uninstall.py")
    assert machine.sh("find /etc /opt -name '*llamastead*'") == ""
