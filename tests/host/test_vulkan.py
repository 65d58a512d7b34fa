"""The real Vulkan back end, on Mesa's software driver."""

import json

import pytest

from tests.lab.cards import show_card

pytestmark = pytest.mark.slow

# The software device has no PCI address. This gives it the card's.
VULKANINFO = """#!/bin/sh
/usr/bin/vulkaninfo "$@" || exit
printf 'VkPhysicalDevicePCIBusInfoPropertiesEXT:\\n\\tpciDomain   = 0\\n\\tpciBus      = 26\\n'
printf '\\tpciDevice   = 0\\n\\tpciFunction = 0\\n'
"""


def measure_and_tune(site):
    """What amdgpu tells of a card is files in sysfs."""
    figures = {"mem_info_vram_used": 3 << 30, "mem_info_vram_total": 24 << 30}
    for name, figure in (figures | {"hwmon/hwmon3/power1_average": 120_000_000}).items():
        site.machine.write(f"/lab/pci/0000:1a:00.0/{name}", f"{figure}\n")
    status = site.status()
    assert (status["problems"], status["servers"]["chat"]["devices"]) == ([], ["Vulkan0"])
    assert status["gpus"][0]["vram_used_mib"] == 3072

    flags = ("--depth", "16", "--tokens", "8", "--price", "0.3", "--json")
    ran = site.folder.llamastead("bench", *flags).succeeds()
    row = json.loads(ran.stdout)["box"]["chat"]["summary"][0]
    assert (row["peak_vram_mib"], row["watts"]) == (3072, 120) and row["cost_per_million"] > 0

    ran = site.folder.llamastead("tune", "chat", "-y", "--goal", "generation", "--budget", "3m")
    assert "threads: current settings, generation" in ran.succeeds().stderr
    assert site.deploy().succeeds().changed == []


def test_an_amd_card_is_served_through_vulkan_and_never_by_a_substitute(fresh):
    machine, chat = fresh.machine, fresh.servers["chat"]
    show_card(machine, "744c", vendor="1002", bus=26)
    machine.sh("groupadd --system render")
    chat["args"] |= {"parallel": 1}

    # Mesa offers only its software device, which is not the card.
    fresh.deploy().fails("Vulkan does not list the card at 0000:1a:00.0", "vulkaninfo --summary")
    assert machine.host.process.filter(comm="llama-server") == []
    assert "render" in machine.host.user("llamastead").groups

    machine.write("/usr/local/bin/vulkaninfo", VULKANINFO, 0o755)
    ran = fresh.converge()
    assert "On Vulkan0 (31/31 layers)" in ran.text
    assert "software that runs on the CPU" in ran.text
    assert "Paris" in fresh.ask("chat")
    assert machine.locked_kib("chat") > 25_000
    assert machine.sh("find /var/cache/llamastead/servers/chat/.cache -type f | wc -l") != "0"

    measure_and_tune(fresh)

    # With no card at all, the device can be named by llama.cpp's own variable.
    machine.sh("rm -r /lab/pci/* /usr/local/bin/vulkaninfo")
    fresh.deploy().fails("no card for Vulkan can be seen, though a server here was deployed")
    fresh.settings["llama_backends"] = ["vulkan"]
    chat["env"] = {"GGML_VK_VISIBLE_DEVICES": 0}
    ran = fresh.converge()
    assert ran.changed == ["Start and prove the servers", "Record what is installed"]
    assert "On Vulkan0 (31/31 layers)" in ran.text
