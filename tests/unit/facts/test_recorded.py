"""Real programs' outputs: each parses, or gives its own diagnosis."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.facts import nvidia, proxmox
from llamastead.facts.devices import parse_devices
from llamastead.facts.driver_record import DriverRecord, parse_record
from llamastead.facts.pci import parse_pci
from llamastead.planning.apt.candidates import read_candidates
from tests.unit.hosts import MODULE_BUILT, RECORDINGS, cards, plan, refusal, survey, system, working

FOLDER = RECORDINGS / "platform"


def recorded(name):
    return (FOLDER / f"{name}.txt").read_text()


def test_queries_parse_whatever_their_columns():
    found = nvidia.parse_smi(recorded("smi-queries")).cards
    assert {(c.address, c.capability, c.driver, c.name) for c in found} == {
        ("", "7.0", "570.86.15", "NVIDIA TITAN V"),
        ("", "8.9", "570.86.15", "NVIDIA RTX 5880 Ada Generation"),
        ("0000:02:00.0", None, "580.173.02", "NVIDIA GeForce RTX 5060 Ti"),
        ("0000:03:00.0", None, "580.173.02", "NVIDIA GeForce RTX 5060 Ti"),
        ("", "6.0", "580.178.04", "Tesla P100-PCIE-16GB"),
    }


def test_a_missing_value_is_left_out():
    first, *rest = recorded("smi-missing-values").splitlines()
    assert nvidia.parse_rows(first, ("name", "memory", "driver")) == [
        {"name": "NVIDIA GB10", "driver": "580.126.09"}
    ]
    columns = ("total", "free", "used", "heat", "fan", "busy", "memory")
    rows = nvidia.parse_rows("\n".join(rest), columns)
    assert [(row["heat"], row.get("fan"), row["busy"]) for row in rows] == [("44", None, "0")] * 2
    power = nvidia.parse_power("00000000:01:00.0, 250.00 W, [N/A], [Unknown Error]")
    assert power == {"0000:01:00.0": nvidia.Power(250, None, None)}


@pytest.mark.parametrize(
    ("lines", "loaded", "phrase"),
    [
        (slice(0, 1), True, "too old for CUDA 12"),
        (slice(1, 2), False, "it is not loaded"),
        (slice(2, 4), True, "is not the one now installed: a reboot is needed"),
        (slice(4, 5), True, "restart the container"),
        (slice(5, 6), True, "did not initialise the card"),
    ],
)
def test_each_failure_of_nvidia_smi_has_its_own_diagnosis(lines, loaded, phrase):
    said = "\n".join(recorded("smi-failures").splitlines()[lines])
    host = working("580.65.06") if loaded else cards("2204") | {"traits": "systemd run-installer"}
    assert phrase in str(
        plan(host | MODULE_BUILT | {"nvidia-smi": said}).stack.driver_fault.problem
    )


def test_banners_parse_under_both_names_and_a_missing_libcuda_is_named():
    lines = recorded("smi-banners").splitlines()
    assert list(map(nvidia.parse_banner, lines)) == [
        nvidia.Banner("580.196.07", "13.0"),
        nvidia.Banner("580.196.07", None),
        nvidia.Banner("610.43.02", "13.3"),
    ]
    said = [refusal(working("580.196.07") | {"nvidia-banner": line}) for line in lines]
    assert ["has no libcuda" in each for each in said] == [False, True, False]


def test_the_devices_that_lspci_lists_are_known_by_id_and_class_alone():
    """We read the same numbers from sysfs, since lspci's names depend on the age of its list."""
    rows = re.findall(r"(?m)^(\S+) .*?\[(\w{4})\]: .*\[10de:(\w{4})\]", recorded("lspci"))
    found = [
        [card.capability for card in plan({"pci": f"0000:{at} 0x{kind}00 0x10de 0x{device}"}).cards]
        for at, kind, device in rows
    ]
    assert found == [["6.1"], ["8.6"], [], ["12.0"], [], ["12.0"], ["6.1"], ["8.6"]]


def test_module_versions_parse():
    lines = recorded("module-versions").splitlines()
    assert [nvidia.parse_module("\n".join(lines[n : n + 2])) for n in (0, 2)] == [
        nvidia.LoadedModule("565.57.01", "open"),
        nvidia.LoadedModule("520.56.06", "proprietary"),
    ]
    assert survey(working("595.84")).driver.module.version == "595.84"


def test_the_card_for_which_ubuntu_recommends_the_closed_driver_gets_the_open_one():
    device = re.search(r"v000010DEd0000(\w{4})", recorded("ubuntu-drivers"))[1]
    driver = plan(system("Ubuntu 24.04") | cards(device)).driver
    assert (driver.module, driver.branch) == ("open", 580)


def test_proxmox_and_dkms_parse():
    *nodes, dkms = recorded("proxmox-and-dkms").splitlines()
    assert list(map(proxmox.parse_version, nodes)) == ["9.0.11", "9.1.9", "9.2.21"]
    assert nvidia.parse_dkms(f"{dkms}\nnvidia-current/550.163.01: added\nzfs/2.3: added") == (
        nvidia.DkmsModule("580.196.07", "7.0.14-26-pve", "installed"),
        nvidia.DkmsModule("550.163.01", None, "added"),
    )


def test_device_lists_parse_among_log_lines():
    assert parse_devices(recorded("devices-cuda")) == {
        "CUDA0": "NVIDIA GeForce RTX 3080 Ti",
        "CUDA1": "NVIDIA RTX PRO 4000 Blackwell SFF Edition",
    }
    assert parse_devices(recorded("devices-vulkan")) == {"Vulkan0": "NVIDIA GeForce RTX 2060"}


def test_only_a_containers_main_section_gives_it_the_card():
    card, snapshots = recorded("container-card"), recorded("container-snapshot")
    guests = {"guest 101": card + snapshots, "guest 102": snapshots + card}
    guests |= {"guest 103": "dev0: /dev/nvidia0,mode=0666"}
    host = system("Proxmox VE 9") | working("595.84") | guests
    containers = survey(host).hypervisor.containers
    assert [key for key, config in containers.items() if config.uses_nvidia] == ["101", "103"]


@given(st.sampled_from(sorted(FOLDER.glob("*.txt"))), st.integers(0, 600), st.text(max_size=9))
def test_damaged_output_gives_sound_values_or_none(file, at, noise):
    text = file.read_text()
    text = text[:at] + noise + text[at + 2 :]
    assert all(card.driver[0].isdigit() for card in nvidia.parse_smi(text).cards)
    assert all((power.limit or 0) >= 0 for power in nvidia.parse_power(text).values())
    assert all(name in text for name in parse_devices(text).values())
    assert all(module.version in text for module in nvidia.parse_dkms(text))
    assert (parse_pci(text), parse_record(text), nvidia.parse_toolkit(text)) == ((), None, None)
    assert read_candidates(text, [("debian", "libcuda1")]) == {("debian", "libcuda1"): ()}


@given(st.builds(DriverRecord))
def test_a_driver_record_survives_the_host(record):
    assert parse_record(record.to_json()) == record
