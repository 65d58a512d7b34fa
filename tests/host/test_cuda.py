"""Real drivers and CUDA, for a GTX 1060 that is only a few files in sysfs."""

import re

import pytest

from tests.lab import cache, drivers
from tests.lab.cards import load_driver_at_boot, load_driver_now, show_card

pytestmark = pytest.mark.slow


@pytest.fixture
def site(fresh):
    show_card(fresh.machine, "1c03")
    return fresh


def assert_nothing_is_served(machine):
    assert machine.host.process.filter(comm="llama-server") == []
    assert machine.sh("find /etc/systemd/system -name 'llama-*'") == ""


def assert_built_for_the_card_alone(machine):
    library = "/opt/llamastead/builds/*/libggml-cuda.so"
    assert set(re.findall(r"sm_\d+", machine.sh(f"cuobjdump --list-elf {library}"))) == {"sm_61"}
    assert ".ptx" not in machine.sh(f"cuobjdump --list-ptx {library} 2>&1; true")


def test_a_bare_host_gets_driver_cuda_and_build_and_then_waits_for_its_reboot(site, vendors):
    machine, host = site.machine, site.machine.host
    machine.sh("apt-get update && apt-get install -y --no-install-recommends linux-image-amd64")
    kernel = machine.sh("ls /lib/modules")
    sources = machine.sh("cat /etc/apt/sources.list")
    boot = machine.boot_id()

    site.deploy().fails("it is not loaded", "a reboot is needed", '"allow_reboot"')
    assert machine.sh("cat /etc/apt/sources.list") == sources
    assert host.package("nvidia-kernel-dkms").version.startswith("550.")
    assert not host.package("xserver-xorg-video-nvidia").is_installed
    assert f"{kernel}, x86_64: installed" in machine.sh("dkms status")
    assert "blacklist nouveau" in machine.sh("modprobe --showconfig")
    for module in ("nvidia", "nvidia-uvm"):
        assert "nvidia-current" in machine.sh(f"modprobe --show-depends -S {kernel} {module}")
    assert_built_for_the_card_alone(machine)
    assert machine.sh("ls /var/lib/llamastead/models/*").endswith(".gguf")
    assert_nothing_is_served(machine)

    before = machine.snapshot()
    assert site.deploy().fails("it is not loaded").changed == []
    assert (machine.snapshot(), machine.boot_id()) == (before, boot)

    # With consent it reboots and carries on. The driver then seems loaded, but CUDA finds no card.
    load_driver_at_boot(machine)
    site.settings["allow_reboot"] = True
    site.deploy().fails("rebooting", "invalid device: CUDA0", "cannot see the card")
    assert machine.boot_id() != boot
    assert_nothing_is_served(machine)

    # A driver that a reboot did not load gets no second reboot.
    machine.sh("rm /lab/driver-version")
    machine.reboot()
    boot = machine.boot_id()
    site.deploy().fails("it is not loaded", "dmesg")
    assert machine.boot_id() == boot

    # A named driver takes Debian's away, and leaves its toolkit, and so the build, as they are.
    replace_with_the_installer(site, vendors)
    assert host.package("nvidia-cuda-toolkit").is_installed
    assert site.folder.plan()["box"]["cuda"] == {"version": "12.4", "source": "debian"}


def replace_with_the_installer(site, vendors):
    vendors.installer("580.173.02")
    vendors.trust_installer("580.173.02")
    site.settings["nvidia_driver"] = 580
    site.save().converge(site.machine, "tasks/packages.py")
    left = site.machine.sh("dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\\n'")
    assert re.findall(r"(?m)^ii +(\S*(?:nv|cuda)\S*) 5\d\d\.", left) == []
    assert re.fullmatch(r"(nvidia/580.173.02, .*: installed\n?)+", site.machine.sh("dkms status"))


@pytest.mark.parametrize("fresh", ["bookworm"], indirect=True)
def test_debian_12_gets_its_own_driver_and_later_nvidias(site, vendors):
    machine, host = site.machine, site.machine.host
    site.servers, site.settings["nvidia_driver"] = {}, "install"
    site.deploy().fails("neither headers nor a module", "Nothing was installed")  # it has no kernel
    machine.sh("apt-get install -y --no-install-recommends linux-image-amd64")
    site.save().converge(machine, "tasks/packages.py")
    assert host.package("nvidia-kernel-dkms").version.startswith("535.")
    assert machine.sh("dkms status").endswith("installed")
    assert "llamastead-nouveau" in machine.sh("lsinitramfs /boot/initrd.img-*")
    site.deploy(file="tasks/driver.py").fails("a reboot is needed")

    # This apt checks signatures with another program than Debian 13's does.
    vendors.repository("debian12", drivers.nvidias_for_debian("580.173.02"))
    site.settings["nvidia_driver"] = 580
    site.deploy(file="tasks/packages.py").fails("is not signed by the key EB693B30")
    assert host.package("nvidia-kernel-dkms").version.startswith("535.")
    vendors.trust_key()
    site.save().converge(machine, "tasks/packages.py")
    versions = machine.sh(
        "dpkg-query -W -f '${db:Status-Abbrev} ${Version}\\n' '*nvidia*' libcuda1"
    )
    assert set(re.findall(r"(?m)^ii +(5\d\d)\.", versions)) == {"580"}


def test_a_working_driver_from_elsewhere_is_left_wholly_alone(site):
    machine = site.machine
    load_driver_now(machine, "580.173.02")
    # Its library, where NVIDIA's own installer puts it: Debian's, unpacked without dpkg knowing.
    machine.sh(
        "cd /tmp && sed 's/ main$/ non-free/' /etc/apt/sources.list >other.list && mkdir lists && "
        "apt='apt-get -o Dir::Etc::sourcelist=/tmp/other.list -o Dir::State::lists=/tmp/lists' && "
        "$apt update && $apt download libcuda1 && dpkg -x libcuda1*.deb x && "
        "cp -L $(find x -name libcuda.so.1 | head -n 1) /usr/lib/x86_64-linux-gnu/ && ldconfig"
    )
    library = "stat -c '%i %Z' /usr/lib/x86_64-linux-gnu/libcuda.so.1"
    before = machine.sh(library)

    site.deploy().fails("keep 580.173.02", "invalid device: CUDA0")
    assert_built_for_the_card_alone(machine)
    installed = machine.sh("dpkg-query -W -f '${Package}\\n'").split()
    assert not {"libcuda1", "libnvidia-ml1", "nvidia-installer-cleanup", "dkms"} & set(installed)
    assert machine.sh(library) == before
    assert site.deploy().fails("invalid device: CUDA0").changed == []
    assert_nothing_is_served(machine)

    # Only the user's word puts a host with a card on the CPU.
    site.servers["chat"]["gpus"] = []
    assert "On the CPU" in site.converge().text


def test_pascal_on_proxmox_9_builds_with_cuda_12_9_from_archives(fresh, vendors):
    machine, toolkit = fresh.machine, cache.cuda_toolkit()
    vendors.be_proxmox("1c03")
    vendors.installer("580.173.02", libcuda=toolkit / "lib/stubs/libcuda.so")
    vendors.trust_installer("580.173.02")
    vendors.archives("12.9", toolkit=toolkit)
    vendors.trust_archives("12.9")
    fresh.save().converge(machine, "tasks/packages.py")

    # As NVIDIA ships it, the header cannot be compiled against this glibc. That is found at once.
    header = "/opt/llamastead/tools/cuda-12.9.1-sinpi-cospi/include/crt/math_functions.h"
    mended = (machine.root / header[1:]).read_bytes()
    machine.write(header, (toolkit / "include/crt/math_functions.h").read_bytes())
    fresh.deploy().fails("cannot compile one small file", "exception specification", "clash")
    assert "Configuring" not in machine.sh("cat /var/log/llamastead/build-*")
    machine.write(header, mended)

    fresh.deploy().fails("a reboot is needed")
    record = machine.sh("cat /opt/llamastead/builds/*/build.json")
    assert "-DCMAKE_CUDA_ARCHITECTURES=61-real" in record
    linked = machine.sh("ldd /opt/llamastead/builds/*/libggml-cuda.so")
    assert re.search(r"libcublas.so.12 => /opt/llamastead/tools/cuda-12.9", linked)
    assert fresh.deploy().fails("a reboot is needed").changed == []

    fresh.settings["allow_reboot"] = True
    fresh.deploy().fails("rebooting", "invalid device: CUDA0", "llama.cpp sees no GPU")
    assert_nothing_is_served(machine)
