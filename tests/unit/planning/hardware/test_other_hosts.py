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


GT_710 = "0000:01:00.0 0x030000 0x10de 0x128b"
RX_7900 = "0000:03:00.0 0x030000 0x1002 0x744c amdgpu group=render"
ON_470 = {"nvidia-module": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  470.256.02  Thu"}


def test_beside_an_old_card_an_integrated_gpu_or_the_cpu_serves_by_choice():
    host = {"pci": f"0000:00:02.0 0x030000 0x8086 0x9a60 i915 group=render\n{GT_710} nouveau"}
    assert "Kepler or older" in refusal(host)
    for backend, used in (("vulkan", ["8086:9a60"]), ("cpu", [])):
        planned = plan(host, llama_backends=[backend])
        assert (planned.problems, [card.pci_id for card in planned.cards]) == ([], used)


@pytest.mark.parametrize("settings", [{}, {"llama_backends": ["vulkan"]}])
@pytest.mark.parametrize(("driver", "more"), [("nouveau", {}), ("nvidia", ON_470)])
def test_an_amd_card_serves_beside_an_old_one_which_keeps_its_driver(driver, more, settings):
    planned = plan({"pci": f"{GT_710} {driver}\n{RX_7900}"} | more | DESKTOP, **settings)
    assert (planned.problems, [card.pci_id for card in planned.cards]) == ([], ["1002:744c"])
    assert planned.driver.action == "none"
    assert "leave 10de:128b at 0000:01:00.0 unused" in [d.choice for d in planned.decisions]


@pytest.mark.parametrize(
    ("other", "settings", "phrase"),
    [
        (RX_7900, {"llama_backends": ["cuda"]}, "Kepler or older"),
        ("0000:03:00.0 0x030000 0x10de 0x2204 vfio-pci", {}, "held by vfio-pci"),
    ],
)
def test_an_old_card_is_blamed_only_where_it_is_the_cause(other, settings, phrase):
    assert phrase in refusal({"pci": f"{GT_710} nouveau\n{other}"}, **settings)


@pytest.mark.parametrize(
    "said",
    [
        "00000000:01:00.0, 0x128B10DE, 3.5, 470.256.02, GT 710",
        'Field "compute_cap" is not a valid field to query.',
    ],
)
def test_a_new_card_that_the_old_cards_driver_passes_over_can_have_a_new_driver(said):
    pci = f"{GT_710} nvidia\n0000:02:00.0 0x030000 0x10de 0x2684 "
    host = system("Debian 12") | ON_470 | {"pci": pci, "nvidia-smi": said}
    assert '(10de:2684) needs driver 520 or newer.\nSet "nvidia_driver"' in refusal(host)
    planned = plan(host, nvidia_driver=580)
    assert (planned.problems, planned.driver.replaces) == ([], True)
    assert [card.pci_id for card in planned.cards] == ["10de:2684"]
    assert "nvidia-smi lists it" not in [decision.reason for decision in planned.decisions]


def test_an_old_driver_is_to_be_changed_where_it_belongs():
    in_wsl = refusal(WSL | {"nvidia-smi": "00000000:01:00.0, 0x250410DE, 8.6, 516.94, A card"})
    assert "Update the driver in Windows" in in_wsl and "nvidia_driver" not in in_wsl
    assert "the driver of its host" in refusal(working("510.108.03") | {"container": "docker"})
