"""The driver's route on Debian's real archive, up to where test_cuda.py takes over."""

import pytest

from tests.lab.cards import install_stand_in, load_driver_now, show_card


def test_a_card_is_planned_for_before_any_driver_exists(fresh):
    show_card(fresh.machine)
    before = fresh.machine.snapshot()
    plan = fresh.save().plan()["box"]
    assert [(gpu["pci_id"], gpu["compute_capability"]) for gpu in plan["gpus"]] == [
        ("10de:1c03", "6.1")
    ]
    assert plan["driver"] == {
        "action": "install",
        "branch": 550,
        "module": "proprietary",
        "source": "debian",
    }
    assert plan["cuda"] == {"version": "12.4", "source": "debian"}
    assert (plan["build"]["backends"], plan["build"]["cuda_architectures"]) == (["cuda"], ["61"])
    assert "nvidia-driver" not in plan["packages"]

    fresh.machine.sh("mv /usr/local/bin/systemd-detect-virt /run")
    fresh.deploy().fails("this is a container", '["cpu"]')
    fresh.machine.sh("mv /run/systemd-detect-virt /usr/local/bin")

    load_driver_now(fresh.machine, "580.173.02")
    plan = fresh.folder.plan()["box"]
    assert plan["driver"] == {
        "action": "keep",
        "branch": 580,
        "module": "proprietary",
        "source": "host",
    }
    assert [name for name in plan["packages"] if "nvidia" in name] == ["nvidia-cuda-toolkit"]
    assert {
        line for line in fresh.machine.snapshot() ^ before if "/usr/local/bin/" not in line
    } == set()


@pytest.mark.slow
@pytest.mark.parametrize("modern_sources", [False, True])
def test_an_install_that_would_remove_a_package_is_refused(fresh, modern_sources):
    machine = fresh.machine
    show_card(machine)
    install_stand_in(machine, "precious", Conflicts="libcuda1")
    if modern_sources:  # with Signed-By, which apt wants the same in every entry for an archive
        machine.sh("apt-get update && apt modernize-sources -y")
        assert "Signed-By" in machine.sh("cat /etc/apt/sources.list.d/*.sources")
    state = "dpkg -l; find /etc/apt -type f | sort | xargs sha256sum"
    before = machine.sh(state)
    # apt only learns of the conflict from non-free, so our sources file did its job.
    fresh.deploy().fails("apt would remove precious", "Nothing was installed")
    assert machine.sh(state) == before
