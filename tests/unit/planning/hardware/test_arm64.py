"""arm64 hosts: a Raspberry Pi, a server with a card, and a DGX Spark."""

from dataclasses import replace

import pytest

from tests.unit.hosts import GIB, cards, packages, plan, refusal, system, toolkit, working
from tests.unit.planning.capacity.test_budget import DENSE, option, planned, said
from tests.unit.planning.test_builder import target

PI_4 = "fp asimd evtstrm crc32 cpuid"
PI_5 = f"{PI_4} aes pmull sha1 sha2 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"
GB10 = f"{PI_5} jscvt fcma sha3 sve sve2 i8mm bf16 paca pacg bti"


def arm(flags=PI_5):
    return {"machine": "aarch64", "cpu-flags": flags}


def spark(gib=120):
    return (
        system("Ubuntu 24.04")
        | arm(GB10)
        | working("580.95.05", "2e12", "12.1")
        | toolkit("13.0")
        | {"vram": "00000000:01:00.0, [N/A], GPU-1", "meminfo": f"MemTotal: {gib << 20} kB"}
    )


def test_a_build_is_named_for_its_instructions_alone():
    folders = [plan(arm(flags)).build.folder for flags in (PI_4, PI_5, GB10)]
    assert len({*folders, plan({"cpu-flags": ""}).build.folder}) == 4
    assert plan(arm(f"{PI_5} ssbs")).build.folder == folders[1]


def test_amds_memory_encryption_is_not_taken_for_arms_matrix_instructions():
    assert (
        plan({"cpu-flags": "avx sme smep"}).build.folder == plan({"cpu-flags": "avx"}).build.folder
    )


def test_a_32_bit_system_on_a_64_bit_kernel_is_refused():
    assert "Install its 64-bit edition" in refusal(arm() | {"traits": "systemd 32-bit"})


def test_an_amd_card_gets_vulkan():
    result = plan(arm() | {"pci": "0001:01:00.0 0x030000 0x1002 0x744c amdgpu group=render"})
    assert (result.problems, result.build.backends) == ([], ("vulkan",))
    assert "mesa-vulkan-drivers" in result.packages.missing


def test_a_spark_keeps_its_driver_and_toolkit_and_downloads_neither():
    result = plan(spark())
    assert (result.problems, result.driver.action) == ([], "keep")
    assert (result.cuda.nvcc, result.build.architectures) == (
        "/usr/local/cuda-13.0/bin/nvcc",
        ("121",),
    )
    assert result.packages.downloads == () and result.packages.nvidia_repository is None


def test_a_sparks_gpu_takes_from_its_ram():
    assert not planned(spark(), args="-c 131072").problems
    short = planned(spark(12), args="-c 131072")
    assert "the integrated GPU takes" in said(short) and "ttm" not in said(short)
    small, large = (option(planned(spark(n), args="-c auto"), "--ctx-size") for n in (12, 120))
    assert 4096 < small < large


@pytest.mark.parametrize("entries", [[{}], [{}, {}], [{}, {}, {}], [{}, {"gpus": []}]])
def test_on_a_spark_auto_shares_the_ram_and_leaves_the_caches_theirs(entries):
    servers = dict(zip("abc", entries, strict=False))
    result = planned(spark(), replace(DENSE, trained_context=2**20), servers=servers)
    assert not result.problems
    assert 60 * GIB < result.budget.needs(result.budget.running)["RAM"] < 112 * GIB
    assert not any("--cache-ram" in server.args for server in result.servers)


def test_a_jetsons_gpu_has_no_address_and_is_used_with_cuda():
    listed = {"nvidia-smi": "[N/A], [N/A], 8.7, 540.4.0, Orin (nvgpu)"}
    result = plan(system("Ubuntu 22.04") | arm() | listed | toolkit("12.6"))
    assert (result.problems, result.build.architectures) == ([], ("87",))
    assert "0: Orin (nvgpu), compute capability 8.7" in [each.choice for each in result.decisions]


@pytest.mark.parametrize(
    ("host", "advice"),
    [
        (arm() | working("550.163.01") | toolkit("13.0"), "Update the driver as the machine's"),
        (arm() | cards("2b85") | packages("nvidia-kernel-dkms"), "Update the driver as the"),
        (spark() | system("Ubuntu 22.04"), "Install CUDA 12.9"),
    ],
)
def test_no_advice_leads_to_a_setting_that_is_refused(host, advice):
    assert advice in refusal(host) and "nvidia_driver" not in refusal(host)


@pytest.mark.parametrize(
    ("host", "advice"), [({}, 'Set "nvidia_driver" to a newer'), (arm(), "Update the driver as")]
)
def test_a_driver_too_old_to_describe_its_card_gets_advice_that_works_there(host, advice):
    too_old = {"nvidia-smi": 'Field "compute_cap" is not a valid field to query.'}
    fault = plan(working("580.65.06") | toolkit("13.0") | host | too_old).stack.driver_fault
    assert f"too old for CUDA 12. {advice}" in fault.problem.fix


def test_docker_gets_the_container_toolkit_for_arm64():
    host = spark() | {"disk /var/lib/docker": "2049 26214400 4096 writable"}
    (source,) = plan(host, llama_runtime="docker").packages.toolkit_repository.files.values()
    assert "arch=arm64" in source and "/stable/deb/arm64 /" in source


NO_TOOLKIT = arm() | working("580.95.05")
HALF_INSTALLED = arm() | cards("2204") | packages("nvidia-kernel-dkms") | toolkit("12.4", "/usr")


@pytest.mark.parametrize(
    ("host", "settings", "cause"),
    [
        (arm() | cards("2204"), {}, "has no driver, and llamastead installs none on arm64"),
        (spark(), {"nvidia_driver": 595}, '"nvidia_driver" asks for another driver'),
        (spark(), {"nvidia_module": "proprietary"}, '"nvidia_module" asks for another driver'),
        (NO_TOOLKIT, {}, "toolkit: none is installed"),
        (spark(), {"nvidia_cuda": "13.3"}, "no CUDA 13.3 is installed"),
        (spark() | system("Ubuntu 22.04"), {}, "needs CMake 3.25"),
    ],
)
def test_what_would_need_nvidias_x86_files_is_refused(host, settings, cause):
    assert cause in refusal(host, **settings)


def test_a_half_installed_driver_is_not_finished_with_x86_packages():
    assert plan(HALF_INSTALLED | {"machine": "x86_64"}).driver.action == "install"
    assert plan(HALF_INSTALLED).driver.action == "keep"


@pytest.mark.parametrize(
    ("flags", "march"),
    [
        (PI_4, "armv8-a"),
        (PI_5, "armv8.2-a+dotprod+fp16"),
        (GB10, "armv8.2-a+dotprod+fp16+i8mm+sve+sve2"),
    ],
)
def test_a_builder_compiles_for_the_targets_extensions(flags, march):
    cmake = target(arm(flags), arm(GB10)).build.cmake
    assert {"-DGGML_NATIVE=OFF", f"-DGGML_CPU_ARM_ARCH={march}"} <= {*cmake}


def test_a_builder_must_have_the_same_kind_of_processor_and_a_toolkit_of_its_own():
    assert "is an x86_64 machine, and cannot compile" in said(target(arm(), {}))
    assert "none is installed" in said(target(NO_TOOLKIT, arm()))
    assert not target(NO_TOOLKIT, arm() | toolkit("13.0")).problems
