"""Cards, driver, CUDA and packages."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.facts import nvidia
from llamastead.planning.driver import find_obstacle
from llamastead.planning.packages import check_simulation
from llamastead.problems import Refused
from tests.unit.hosts import cards, packages, plan, refusal, survey, toolkit, working

INSTALLED = packages("linux-headers-amd64", "nvidia-kernel-dkms", "libcuda1", "nvidia-smi")
MODULE_BUILT = {"kernels-with-module": "/lib/modules/6.12.9+deb13-amd64/modules.dep"}
NO_MODULE = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
MISMATCH = (
    "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 570.124"
)


@pytest.mark.parametrize(
    ("device", "architecture", "module"),
    [
        ("1380", "50", "proprietary"),
        ("13c2", "52", "proprietary"),
        ("15f8", "60", "proprietary"),
        ("1c03", "61", "proprietary"),
        ("1db4", "70", "proprietary"),
        ("1e04", "75", "open"),
        ("2204", "86", "open"),
        ("24dc", "86", "open"),
        ("2684", "89", "open"),
    ],
)
def test_a_card_gets_its_module_and_machine_code_for_itself_alone(device, architecture, module):
    planned = plan(cards(device))
    assert (planned.problems, planned.driver.action, planned.driver.module) == (
        [],
        "install",
        module,
    )
    assert f"-DCMAKE_CUDA_ARCHITECTURES={architecture}-real" in planned.build.cmake
    assert "-DCMAKE_CUDA_HOST_COMPILER=/usr/bin/g++-13" in planned.build.cmake
    assert planned.servers[0].placement.devices == ("CUDA0",)


def test_mixed_cards_share_the_module_that_drives_both():
    planned = plan(cards("2204", "1b38", "2204"))
    assert (planned.driver.module, planned.build.architectures) == ("proprietary", ("61", "86"))


def test_a_tesla_counts_and_an_audio_function_does_not():
    rows = "0000:05:00.0 0x030200 0x10de 0x1b38\n0000:05:00.1 0x040300 0x10de 0x10f1"
    assert [card.pci_id for card in plan({"pci": rows}).cards] == ["10de:1b38"]


@given(st.integers(1, 0xFFFF), st.sampled_from(["", "nouveau", "vfio-pci"]))
def test_a_host_with_any_nvidia_card_is_never_planned_for_the_cpu(device, driver):
    planned = plan(cards(f"{device:04x}", driver=driver))
    assert planned.problems or planned.build.backends == ("cuda",)


def test_another_makers_card_is_named_in_a_warning():
    planned = plan({"pci": "0000:03:00.0 0x030000 0x1002 0x744c amdgpu"})
    assert planned.build.backends == ("cpu",)
    assert ["1002:744c" in d.reason for d in planned.decisions if d.warning] == [True]


def test_the_user_may_choose_the_cpu():
    planned = plan(cards("1c03"), llama_backends=["cpu"])
    assert (planned.driver.action, planned.cuda, planned.build.backends) == ("none", None, ("cpu",))


def test_a_host_with_no_servers_gets_the_driver_alone():
    planned = plan(cards("1c03"), llama_servers={})
    assert (planned.driver.action, planned.cuda, planned.build) == ("install", None, None)


@pytest.mark.parametrize(
    ("sections", "settings", "phrase"),
    [
        (cards("1180"), {}, "Kepler or older"),
        (cards("2b85"), {}, "needs driver 570 or newer"),
        (cards("3100"), {}, '"nvidia_compute_capability"'),
        (cards("1c03", driver="vfio-pci"), {}, "held by vfio-pci"),
        (cards("1c03"), {"nvidia_driver": "keep"}, "has no driver"),
        (cards("1c03"), {"nvidia_driver": 580}, "installs only 550"),
        (cards("1c03"), {"nvidia_cuda": "12.9"}, "no suitable CUDA toolkit"),
        (cards("1c03") | {"container": "lxc"}, {}, "this is a container"),
        (cards("1c03") | {"traits": "systemd proxmox"}, {}, "not Proxmox VE"),
        (cards("1c03") | {"os-release": "ID=ubuntu\nVERSION_ID=24.04"}, {}, "only on Debian 13"),
        (
            cards("1c03") | {"installed-kernels": "vmlinuz-6.17.8+bpo-amd64"},
            {},
            "does not build for",
        ),
        (working("580.65.06"), {"nvidia_driver": "550"}, "does not replace"),
        (working("470.256.02"), {}, "needs driver 525.60.13"),
        (working("595.84", "2b85", "12.0") | toolkit("13.2"), {}, "miscompiles"),
        (working("595.84", "2b85", "12.0") | toolkit("12.9"), {}, "clash with glibc"),
        ({"server chat": "", "launcher chat": "--device CUDA0"}, {}, "was deployed on one"),
        (cards("1c03") | {"disk /boot": "7 100 4096 writable"}, {}, "120 MiB for a kernel"),
        ({"machine": "aarch64"}, {}, "not supported"),
        ({"traits": ""}, {}, "systemd is not running"),
    ],
)
def test_what_cannot_work_is_refused(sections, settings, phrase):
    assert phrase in refusal(sections, **settings)


def test_an_unknown_card_is_served_once_its_capability_is_known():
    assert plan(cards("2270"), nvidia_compute_capability="8.9").build.architectures == ("89",)
    assert plan(working("580.65.06", "2270", "8.9")).build.architectures == ("89",)


def test_a_desktop_keeps_its_display_and_a_server_stays_headless():
    assert "nvidia-driver" not in plan(cards("2204")).packages.missing
    for desktop in ({"traits": "systemd display-manager"}, packages("xserver-xorg-core")):
        assert "nvidia-driver" in plan(cards("2204") | desktop).packages.missing


def test_headers_follow_the_kernels_flavour():
    old, new = "6.12.9+deb13-cloud-amd64", "6.12.10+deb13-cloud-amd64"
    kernels = {"kernel": old, "installed-kernels": f"vmlinuz-{new}\nvmlinuz-{old}"}
    planned = plan(cards("1eb8") | kernels).packages
    assert "linux-headers-cloud-amd64" in planned.missing
    assert planned.if_offered == (f"linux-headers-{old}", f"linux-headers-{new}")


def test_a_half_installed_driver_is_finished_in_its_own_flavour():
    missing = plan(cards("2204") | packages("nvidia-kernel-dkms", state="iF")).packages.missing
    assert "nvidia-kernel-dkms" in missing
    assert "nvidia-open-kernel-dkms" not in missing


@pytest.mark.parametrize(
    "sections",
    [
        working("580.65.06"),
        working("550.163.01") | packages("nvidia-kernel-dkms", "libcuda1"),
        working("580.65.06") | {"nvidia-smi": MISMATCH},
        cards("2204") | {"nvidia-module": working("580.65.06")["nvidia-module"]},
        cards("2204") | {"traits": "systemd run-installer", "nvidia-smi": NO_MODULE},
        cards("2204") | packages("nvidia-kernel-open-dkms", version="595.84-1"),
    ],
)
def test_an_existing_driver_is_never_installed_over(sections):
    planned = plan(sections)
    assert (planned.problems, planned.driver.action, planned.driver.packages) == ([], "keep", ())


def test_the_newest_suitable_toolkit_is_reused():
    planned = plan(working("595.84") | toolkit("13.0") | toolkit("13.1") | toolkit("13.2"))
    assert (planned.cuda.nvcc, planned.packages.components) == ("/usr/local/cuda-13.1/bin/nvcc", ())
    assert plan(working("595.84", "1c03", "6.1") | toolkit("13.1")).cuda.version == "12.4"
    named = plan(
        working("595.84") | toolkit("13.0", "/opt/c") | toolkit("13.1"), nvidia_cuda="/opt/c"
    )
    assert named.cuda.nvcc == "/opt/c/bin/nvcc"


@pytest.mark.parametrize(
    ("sections", "phrase", "reboot"),
    [
        (
            MODULE_BUILT | {"traits": "systemd driver-installed-this-boot nouveau"},
            "nouveau holds",
            True,
        ),
        (MODULE_BUILT | working("550.163.01") | {"nvidia-smi": MISMATCH}, "reboot is needed", True),
        ({"traits": "systemd driver-installed-this-boot"}, "no module for the kernel", False),
        (
            MODULE_BUILT | {"traits": "systemd driver-installed-this-boot secure-boot"},
            "mokutil",
            False,
        ),
        (MODULE_BUILT, "dmesg", False),
        (working("550.163.01") | {"nvidia-smi": "No devices were found"}, "No devices were", False),
        (
            working("550.163.01") | {"nvidia-smi": MISMATCH, "container": "lxc"},
            "exactly that",
            False,
        ),
    ],
)
def test_a_reboot_is_called_for_only_where_it_cures(sections, phrase, reboot):
    sections = cards("1c03") | INSTALLED | {"nvidia-smi": NO_MODULE} | sections
    obstacle = find_obstacle(plan(sections).driver, survey(sections))
    assert phrase in str(obstacle.problem)
    assert obstacle.reboot_cures == reboot


def test_another_sources_mismatch_is_no_reason_to_reboot_into_a_kernel_without_a_module():
    sections = working("580.65.06") | {"nvidia-smi": MISMATCH}
    assert not find_obstacle(plan(sections).driver, survey(sections)).reboot_cures


def test_apt_may_add_the_toolkit_but_not_change_a_kept_driver():
    foreign = plan(working("580.65.06")).driver
    debians = plan(working("550.163.01") | INSTALLED).driver
    check_simulation("Inst nvidia-cuda-dev (12.4)\nInst libnvidia-ml-dev (12.4)", foreign)
    check_simulation("Inst libnvidia-ml1 (550.163.01-2 Debian:13.8/stable [amd64])", debians)
    for driver, line in (
        (foreign, "Inst libcuda1 (550.163.01-2 Debian:13.8/stable [amd64])"),
        (debians, "Inst libcuda1:amd64 [550.163.01-2] (550.170-1 Debian:13.9/stable [amd64])"),
    ):
        with pytest.raises(Refused, match="change the host's driver: libcuda1"):
            check_simulation(line, driver)


def test_module_versions_and_missing_fields_parse():
    closed = (
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  520.56.06  Thu Oct  6 21:38:55 UTC 2022"
    )
    assert nvidia.parse_module(closed) == nvidia.LoadedModule("520.56.06", "proprietary")
    assert nvidia.parse_module(working("595.84")["nvidia-module"]) == nvidia.LoadedModule(
        "595.84", "open"
    )
    (card,) = nvidia.parse_smi("[N/A], [N/A], [N/A], 580.126.09, NVIDIA GB10").cards
    assert (card.capability, card.driver, card.name) == (None, "580.126.09", "NVIDIA GB10")


@given(
    st.sampled_from(
        ["pci", "nvidia-smi", "nvidia-module", "packages", "os-release", "format", "meminfo"]
    ),
    st.text(),
)
def test_noise_from_a_host_gives_a_plan_or_a_refusal(section, noise):
    planned = plan(working("580.65.06") | {section: noise})
    assert planned.problems or planned.servers
