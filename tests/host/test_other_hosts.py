"""Hosts that are not a plain Debian with one good card."""

import pytest

from tests.lab.cards import show_card
from tests.lab.waiting import wait_for
from tests.lab.wsl import show_wsl

pytestmark = pytest.mark.slow

LMDE = """\
PRETTY_NAME="LMDE 7 (gigi)"
VERSION_ID="7"
VERSION_CODENAME=gigi
ID=linuxmint
ID_LIKE=debian
DEBIAN_CODENAME=trixie
"""


def test_lmde_serves_and_its_first_build_has_full_priority(fresh):
    machine = fresh.machine
    machine.write("/usr/lib/os-release", LMDE)
    assert "LMDE" in machine.sh("cat /etc/os-release")
    process = fresh.start()
    look = "job=$(cat /run/llamastead/jobs/build*/pid) && ps -o ni=,cgroup= -p $job --ppid $job"
    said = wait_for(
        lambda: (rows := machine.host.run(look).stdout.splitlines())[1:] and rows, "the build"
    )
    assert [row.split()[0] for row in said if row.split()[0] == "19" or "/run-" in row] == []
    assert process.wait() == 0
    assert fresh.converge().changed == []
    assert "Paris" in fresh.ask("chat")


def test_wsl_gets_cuda_with_the_driver_of_windows(fresh):
    show_wsl(fresh.machine)
    fresh.save()
    plan = fresh.folder.plan()["box"]
    assert (plan["problems"], plan["driver"]["action"]) == ([], "keep")
    assert (plan["build"]["backends"], plan["build"]["cuda_architectures"]) == (["cuda"], ["86"])


def test_an_old_card_on_a_desktop_loses_nouveau_only_with_consent(fresh):
    show_card(fresh.machine, "128b")
    show_card(fresh.machine, "2204", bus=2)
    fresh.machine.sh("ln -s ../drivers/nouveau /lab/pci/0000:01:00.0/driver")
    fresh.machine.write("/etc/systemd/system/display-manager.service", "")
    fresh.deploy().fails("10de:128b", "would lose its driver, nouveau", "nvidia_disable_old_cards")
    fresh.settings["nvidia_disable_old_cards"] = True
    fresh.save()
    plan = fresh.folder.plan()["box"]
    assert (plan["problems"], plan["driver"]["action"]) == ([], "install")
    assert plan["build"]["cuda_architectures"] == ["86"]


def test_an_integrated_gpu_is_checked_against_its_gtt_limit(fresh):
    show_card(fresh.machine, "1586", vendor="1002")
    for name in ("vram", "gtt"):
        fresh.machine.write(f"/lab/pci/0000:01:00.0/mem_info_{name}_total", f"{2**26}\n")
    fresh.settings["llama_backends"] = ["vulkan"]
    fresh.deploy("--dry").fails("AMD integrated GPU", '"ttm.pages_limit=262144"')
