"""Systems built on ours, WSL, and an old card beside a good one."""

import pytest

from tests.unit.hosts import cards, kernel, packages, plan, refusal, survey, system, working


def release(own, like, version, codename, more=""):
    return {
        "os-release": f'PRETTY_NAME="{own} {version}"\nID={own}\nID_LIKE="{like}"\n'
        f'VERSION_ID="{version}"\nVERSION_CODENAME={codename}\n{more}'
    }


MINT = release("linuxmint", "ubuntu debian", "22", "wilma", "UBUNTU_CODENAME=noble")
POP = release("pop", "ubuntu debian", "22.04", "jammy", "UBUNTU_CODENAME=jammy")
POP_HOST = system("Ubuntu 22.04") | kernel("6.12.10-76061203-generic") | POP
WSL = {
    "kernel": "6.6.87.2-microsoft-standard-WSL2",
    "installed-kernels": "",
    "container": "wsl",
    "pci": "5582:00:00.0 0x030200 0x1414 0x008e dxgkrnl",
}
WSL_CARD = WSL | {"nvidia-smi": "00000000:01:00.0, 0x250410DE, 8.6, 581.57, A card"}
PAIR = cards("128b", "2204", driver="nouveau")
DESKTOP = {"traits": "systemd display-manager"}


@pytest.mark.parametrize(
    ("derived", "base", "codename"),
    [
        (MINT, "Ubuntu 24.04", "noble"),
        (release("zorin", "ubuntu debian", "17", "jammy"), "Ubuntu 22.04", "jammy"),
        (
            release("linuxmint", "debian", "6", "faye", "DEBIAN_CODENAME=bookworm"),
            "Debian 12",
            "bookworm",
        ),
    ],
)
def test_a_derived_system_gets_what_its_base_gets(derived, base, codename):
    host = system(base) | cards("2204")
    theirs, ours = plan(host | derived), plan(host)
    assert not theirs.problems and theirs.driver.action == "install"
    assert (theirs.packages, theirs.build.folder) == (ours.packages, ours.build.folder)
    assert survey(derived).os.codename == codename  # by which apt's sources are found


@pytest.mark.parametrize(
    "sections",
    [
        release("linuxmint", "ubuntu debian", "20.3", "una", "UBUNTU_CODENAME=focal"),
        release("kali", "debian", "2026.1", "kali-rolling"),
        release("ubuntu", "debian", "25.10", "questing", "UBUNTU_CODENAME=questing"),
        release("other", "fedora", "13", "trixie"),
    ],
)
def test_a_system_with_no_base_of_ours_is_refused_by_its_own_name(sections):
    name = sections["os-release"].split('"')[1]
    assert f"{name} on x86_64 is not supported" in refusal(sections)


@pytest.mark.parametrize(("device", "ending"), [("2204", "-open"), ("1c03", "")])
def test_pop_os_gets_its_own_driver_packages(device, ending):
    wanted = plan(POP_HOST | cards(device) | DESKTOP).packages.for_driver
    assert {f"nvidia-dkms-580{ending}", f"nvidia-driver-580{ending}"} <= {*wanted}
    assert "linux-headers-generic" in wanted
    assert not [name for name in wanted if "server" in name]


def test_pop_os_keeps_the_driver_that_it_came_with():
    own = packages("nvidia-dkms-580-open", "nvidia-utils-580", version="580.82.09-1pop1")
    planned = plan(POP_HOST | working("580.82.09") | own)
    assert (planned.problems, planned.driver.action) == ([], "keep")


@pytest.mark.parametrize("name", ["Debian 13", "Ubuntu 24.04"])
@pytest.mark.parametrize("wanted", ["auto", "install", "keep", 581])
@pytest.mark.parametrize("container", ["wsl", ""])
def test_wsl_uses_the_card_and_gets_no_driver(name, wanted, container):
    planned = plan(system(name) | WSL_CARD | {"container": container}, nvidia_driver=wanted)
    assert (planned.problems, planned.driver.action) == ([], "keep")
    assert planned.build.backends == ("cuda",)
    assert not (planned.packages.for_driver or planned.stack.driver_files.changes)
    # Debian's toolkit would bring the driver's libraries with it.
    assert bool(planned.packages.placeholder) == (name == "Debian 13")


@pytest.mark.parametrize(
    ("sections", "settings", "phrase"),
    [
        (WSL_CARD, {"nvidia_driver": 595}, "belongs to Windows"),
        (WSL_CARD, {"llama_backends": ["vulkan"]}, "driver for WSL has no Vulkan"),
        (WSL_CARD | {"traits": ""}, {}, "/etc/wsl.conf"),
        (WSL, {"llama_backends": ["cuda"]}, "update its driver in Windows"),
        (WSL | {"nvidia-smi": "Failed to initialize NVML: GPU access blocked"}, {}, "blocked"),
    ],
)
def test_what_wsl_cannot_do_is_refused_with_its_own_fix(sections, settings, phrase):
    assert phrase in refusal(sections, **settings)


def test_wsl_without_a_card_says_why_the_cpu_serves():
    planned = plan(WSL)
    assert planned.build.backends == ("cpu",)
    assert any("driver in Windows" in decision.reason for decision in planned.decisions)


@pytest.mark.parametrize(
    ("sections", "settings"), [(PAIR, {}), (PAIR | DESKTOP, {"nvidia_disable_old_cards": True})]
)
def test_the_good_card_serves_beside_an_old_one(sections, settings):
    planned = plan(sections, **settings)
    assert (planned.problems, [card.pci_id for card in planned.cards]) == ([], ["10de:2204"])
    assert any(d.warning and "10de:128b" in d.choice for d in planned.decisions)


def test_a_desktop_is_asked_only_if_its_old_card_would_lose_a_driver():
    assert '"nvidia_disable_old_cards"' in refusal(PAIR | DESKTOP)
    assert not refusal(cards("128b", "2204") | DESKTOP)
    running = working("580.65.06")
    running["pci"] += "\n0000:02:00.0 0x030000 0x10de 0x128b nouveau"
    assert not refusal(running | DESKTOP)


def test_an_old_card_alone_is_refused():
    assert "Kepler or older" in refusal(cards("128b", "1180"))
