"""What the node does as it boots. The arguments name the steps."""

import shutil
import subprocess
import sys
from pathlib import Path

from . import loaders, nvidia, pci
from .cli import STATE, Refused
from .container import Container
from .guest import listed, write_list
from .qm import Vm


def _cover(target, source):
    if Path(target).exists() and not Path(target).samefile(source):
        subprocess.run(["mount", "--bind", source, target], check=True)


def kernel():
    release = subprocess.check_output(["uname", "-r"], text=True).strip()
    image = f"BOOT_IMAGE=/boot/vmlinuz-{release}"
    if loaders.systemd_boot():
        image = rf"initrd=\EFI\proxmox\{release}\initrd.img-{release}"
    (STATE / "cmdline").write_text(f"{image} {(STATE / 'next-cmdline').read_text()}\n")
    shutil.copy(STATE / "next-modprobe", STATE / "modprobe")
    (STATE / "devices").write_text(Path("/proc/devices").read_text())
    for folder in (pci.DEVICES, pci.GROUPS, pci.UNITS):
        folder.mkdir(exist_ok=True)
    for name in ("eno1", "lo", "vmbr0/bridge", "vmbr0/brif/eno1"):
        (STATE / "net" / name).mkdir(parents=True, exist_ok=True)
    _cover("/sys/class/net", STATE / "net")
    _cover("/proc/cmdline", STATE / "cmdline")
    _cover("/proc/devices", STATE / "devices")
    _cover("/sys/bus/pci/devices", pci.DEVICES)
    _cover("/sys/kernel/iommu_groups", pci.GROUPS)
    _cover("/sys/class/iommu", pci.UNITS)


def devices():
    pci.lay_out()
    nvidia.show()
    for container in map(Container, listed()):
        if pid := container.pid():
            container.share_kernel(pid)


def guests():
    """As on a real node, a guest that does not start leaves only a line in the journal."""
    for vmid, kind in listed().items():
        guest = (Container if kind == "lxc" else Vm)(vmid)
        if guest.load().main.values.get("onboot") == "1" and not guest.running():
            print(f"Starting {guest.label} {vmid}")
            try:
                guest.start({})
            except Refused as error:
                print(f"Starting {guest.label} {vmid} failed: {error}")


def main():
    steps = {"loader": loaders.note_cmdline, "kernel": kernel, "devices": devices}
    steps |= {"list": write_list, "guests": guests}
    for name in sys.argv[1:]:
        steps[name]()
