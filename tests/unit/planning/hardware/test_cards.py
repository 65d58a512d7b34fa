"""Which cards are found, which back ends are built, and which cards each server uses."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.hosts import cards, packages, plan, refusal, system, toolkit, working

INTEL = "0000:00:02.0 0x030000 0x8086 0x9a60 i915 group=render"
APU = "0000:c1:00.0 0x030000 0x1002 0x1fff amdgpu group=render sensor=vddnb"
RADEON = "0000:03:00.0 0x030000 0x1002 0x744c amdgpu group=render sensor="
ARC = "0000:0a:00.0 0x030000 0x8086 0xe20b xe group=render"
GEFORCE = "0000:01:00.0 0x030000 0x10de 0x2204"
BOTH = ["cuda", "vulkan"]


def bus(*rows):
    return {"pci": "\n".join(rows)}


def test_a_tesla_counts_and_an_audio_function_does_not():
    rows = "0000:05:00.0 0x030200 0x10de 0x1b38\n0000:05:00.1 0x040300 0x10de 0x10f1"
    assert [card.pci_id for card in plan({"pci": rows}).cards] == ["10de:1b38"]


@given(st.integers(1, 0xFFFF), st.sampled_from(["", "nouveau", "vfio-pci"]))
def test_a_host_with_any_nvidia_card_is_never_planned_for_the_cpu(device, driver):
    planned = plan(cards(f"{device:04x}", driver=driver))
    assert planned.problems or planned.build.backends == ("cuda",)


def test_the_user_may_choose_the_cpu():
    planned = plan(cards("1c03"), llama_backends=["cpu"])
    assert (planned.driver.action, planned.cuda, planned.build.backends) == ("none", None, ("cpu",))


@pytest.mark.parametrize("wanted", ["install", 550])
def test_a_host_with_no_servers_gets_the_driver_alone_if_it_asks(wanted):
    planned = plan(cards("1c03"), llama_servers={}, nvidia_driver=wanted)
    assert (planned.driver.action, planned.cuda, planned.build) == ("install", None, None)


@pytest.mark.parametrize(
    ("sections", "backend"),
    [
        (bus(RADEON), "vulkan"),
        (bus(INTEL, ARC), "vulkan"),
        (bus(RADEON) | {"container": "lxc"}, "vulkan"),
        (bus(GEFORCE, RADEON), "cuda"),
        (bus("0000:03:00.0 0x030000 0x1002 0x744c"), "vulkan"),
        (bus("0000:03:00.0 0x030000 0x1002 0x744c") | {"server chat": ""}, "vulkan"),
        (
            bus("0000:03:00.0 0x030000 0x1002 0x744c")
            | {"server chat": "", "launcher chat": "exec"},
            "cpu",
        ),
        (bus(INTEL), "cpu"),
        (bus(APU), "cpu"),
        (bus("0000:c1:00.0 0x030000 0x1002 0x164e"), "cpu"),
        (bus("0000:01:03.0 0x030000 0x1002 0x515e"), "cpu"),  # a server's console
        (bus("0000:01:00.0 0x030000 0x1002 0x6779 radeon"), "cpu"),
        (bus("0000:03:00.0 0x030000 0x1002 0x744c amdgpu") | {"container": "lxc"}, "cpu"),
        (bus(RADEON) | system("Ubuntu 22.04"), "cpu"),
        (bus(RADEON) | system("Proxmox VE 8"), "cpu"),
    ],
)
def test_auto_serves_from_a_card_and_leaves_an_integrated_gpu_alone(sections, backend):
    build = plan(sections).build
    assert build.backends == (backend,)
    assert ("-DGGML_VULKAN=ON" in build.cmake) == (backend == "vulkan")


@pytest.mark.parametrize(
    ("rows", "backends", "server", "devices", "shown"),
    [
        ((INTEL, GEFORCE), BOTH, {}, "CUDA0", ""),
        ((INTEL, GEFORCE), BOTH, {"gpus": "All"}, "CUDA0", ""),
        ((INTEL, GEFORCE, RADEON), BOTH, {}, "CUDA0,Vulkan0", "03"),
        ((INTEL, GEFORCE, RADEON), BOTH, {"gpus": [2]}, "Vulkan0", "00"),
        ((INTEL, GEFORCE), BOTH, {"args": "--device Vulkan0"}, "Vulkan0", "01"),
        ((GEFORCE, RADEON), BOTH, {"args": "-ot exps=Vulkan1"}, "CUDA0,Vulkan1", "01 03"),
        ((INTEL, GEFORCE), ["vulkan"], {}, "Vulkan0", "01"),
        ((INTEL, RADEON, ARC), "auto", {}, "Vulkan0,Vulkan1", "03 0a"),
        ((INTEL, RADEON, ARC), "auto", {"gpus": [1, 0]}, "Vulkan0,Vulkan1", "0a 03"),
        ((RADEON,), "auto", {"gpus": []}, "none", ""),
        ((APU,), "VULKAN", {}, "Vulkan0", "c1"),
        ((), ["vulkan"], {"env": {"GGML_VK_VISIBLE_DEVICES": 0}}, "Vulkan0", ""),
        ((GEFORCE,), BOTH, {"env": {"GGML_VK_VISIBLE_DEVICES": 0}}, "Vulkan0", ""),
    ],
)
def test_each_card_is_used_once_and_an_integrated_gpu_only_by_choice(
    rows, backends, server, devices, shown
):
    (planned,) = plan(bus(*rows), server, llama_backends=backends).servers
    assert planned.args[planned.args.index("--device") + 1] == devices
    assert [address[5:7] for address in planned.placement.by_address.values()] == shown.split()
    assert ("GGML_DISABLE_VULKAN" in planned.generation.launcher) == ("Vulkan" not in devices)
    assert ("nvidia-smi" in planned.generation.unit) == (GEFORCE in rows and shown != "00")


def deployed(sections, **settings):
    launcher = plan(sections, **settings).servers[0].generation.launcher
    return {"server chat": "", "launcher chat": launcher}


@pytest.mark.parametrize(
    ("sections", "server", "backends", "phrase"),
    [
        (cards("1c03", driver="vfio-pci"), {}, "auto", "held by vfio-pci"),
        (deployed(bus(GEFORCE)) | bus(RADEON), {}, "auto", "was deployed on one"),
        (deployed(bus(RADEON)) | bus(INTEL), {}, "auto", "was deployed on one"),
        (deployed(bus(RADEON)) | bus(INTEL), {}, "vulkan", "0000:03:00.0 is gone"),
        (bus(RADEON), {}, BOTH, "asks for CUDA"),
        ({}, {}, "vulkan", "no card for Vulkan"),
        (bus(RADEON) | system("Ubuntu 22.04"), {}, "vulkan", "no shader compiler"),
        (bus(GEFORCE) | system("Debian 12"), {}, BOTH, "headers, 1.3.239, are too old"),
        (bus(GEFORCE), {"args": "-dev CUDA0,Vulkan0"}, BOTH, "are the same card"),
        (bus(GEFORCE), {"gpus": [1]}, BOTH, "asks for card 1"),
        (bus(GEFORCE), {"args": "-dev Vulkan0"}, "auto", "the cards are: CUDA0"),
        (working("595.84"), {}, "vulkan", "has no Vulkan driver"),
        ({"machine": "riscv64"}, {}, "auto", "not supported"),
        ({"traits": ""}, {}, "auto", "systemd is not running"),
    ],
)
def test_what_cannot_work_is_refused(sections, server, backends, phrase):
    assert phrase in refusal(sections, server, llama_backends=backends)


@pytest.mark.parametrize(
    ("sections", "drivers"),
    [
        (bus(RADEON), {"mesa-vulkan-drivers"}),
        (bus(GEFORCE), {"nvidia-vulkan-icd"}),
        (bus(GEFORCE, INTEL), {"nvidia-vulkan-icd", "mesa-vulkan-drivers"}),
        (bus(GEFORCE) | system("Proxmox VE 9"), {"nvidia-vulkan-icd"}),
        (bus(GEFORCE) | system("Ubuntu 24.04"), {"libnvidia-gl-580-server"}),
        (cards("1c03") | system("Proxmox VE 9"), set()),
        (working("595.84") | packages("libnvidia-compute-595"), {"libnvidia-gl-595"}),
        (working("595.84") | {"traits": "systemd nvidia-vulkan"}, set()),
    ],
)
def test_each_maker_gets_its_own_vulkan_driver(sections, drivers):
    planned = plan(sections, llama_backends=["vulkan"])
    missing = set(planned.packages.missing)
    assert {p for p in missing if p.endswith(("-icd", "-drivers")) or "nvidia-gl" in p} == drivers
    assert ("glslc" in missing, planned.cuda) == (True, None)


def vulkaninfo(*buses):
    """None is the software device, which has no address."""
    address = "\tpciDomain   = 0\n\tpciBus      = {}\n\tpciDevice   = 0\n\tpciFunction = 0\n"
    return "".join(
        f"GPU{n}:\n\tdeviceName = x\n" + ("" if number is None else address.format(number))
        for n, number in enumerate(buses)
    )


@pytest.mark.parametrize(
    ("buses", "expected"),
    [((3, 10), "0,1"), ((None, 10, 0, 3, 3), "3,1"), ((0, 10, None), None), ((), None)],
)
def test_the_launcher_finds_its_cards_in_any_order_or_does_not_start(tmp_path, buses, expected):
    launcher = plan(bus(RADEON, ARC)).servers[0].generation.launcher
    (tmp_path / "vulkaninfo").write_text(f"#!/bin/sh\necho '{vulkaninfo(*buses)}'")
    (tmp_path / "vulkaninfo").chmod(0o755)
    ran = subprocess.run(
        ["sh", "-c", launcher.partition("\nexec ")[0] + "\nprintenv GGML_VK_VISIBLE_DEVICES"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert (ran.stdout.strip() or None, ran.returncode) == (expected, 0 if expected else 1)
    assert ("does not list the card at 0000:03:00.0" in ran.stderr) == (expected is None)


@pytest.mark.parametrize(
    ("sections", "build", "intent"),
    [
        ({}, "cccccccccccc-cpu-92c696f2", "7d2a40a21467"),
        (cards("1c03"), "cccccccccccc-cuda-938c35ba", "bd87e589e0e9"),
        (working("595.84") | toolkit("13.1"), "cccccccccccc-cuda-292360ef", "d7773524dc97"),
    ],
)
def test_a_host_deployed_by_format_1_keeps_its_build_and_any_rollback(sections, build, intent):
    planned = plan(sections, {"mlock": True})
    assert planned.build.folder.rpartition("/")[2] == build
    assert planned.servers[0].intent == intent
