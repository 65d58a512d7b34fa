"""A lab host as a Proxmox VE 9 node. Its tools are the stand-ins in pve/; its containers run."""

import json
import shlex
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from tests.lab import cache, drivers
from tests.lab.cards import install_stand_in, show_card
from tests.lab.machine import Machine
from tests.lab.waiting import wait_for

CONTAINER = """\
arch: amd64
cores: 2
features: nesting=1
hostname: ct{id}
memory: 4096
net0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:00:01,ip=dhcp,type=veth
onboot: 1
ostype: debian
rootfs: local-lvm:vm-{id}-disk-0,size=32G
swap: 512
unprivileged: 1
"""
_PROGRAMS = {
    "/usr/sbin/pct": "pct.main",
    "/usr/sbin/qm": "qm.main",
    "/usr/sbin/pvesm": "pvesm.main",
    "/usr/bin/pveam": "pveam.main",
    "/usr/bin/lxc-info": "lxc_info.main",
    "/usr/sbin/proxmox-boot-tool": "loaders.boot_tool",
    # Ahead of the real ones, which a driver's packages may bring.
    "/usr/local/sbin/update-grub": "loaders.update_grub",
    "/usr/local/sbin/update-initramfs": "loaders.update_initramfs",
    "/lab/bin/nvidia-modprobe": "nvidia.modprobe",
    "/lab/bin/nvidia-smi": "nvidia.smi",
    "/lab/bin/container": "container.main",
    "/lab/bin/boot": "boot.main",
    "/lab/bin/ha": "ha.main",
}
_LAUNCHER = (
    "#!/usr/bin/python3 -IS\nimport sys\nsys.path.insert(0, '/lab')\nimport pve.{}\npve.{}()\n"
)
_VERSION = '#!/bin/sh\necho "pve-manager/9.1.9/ee7bad0a3d1546c9 (running kernel: $(uname -r))"\n'
_STORAGES = """\
dir: local
\tpath /var/lib/vz
\tcontent iso,vztmpl,backup,import

lvmthin: local-lvm
\tthinpool data
\tvgname pve
\tcontent rootdir,images
"""
_GRUB = 'GRUB_DEFAULT=0\nGRUB_CMDLINE_LINUX_DEFAULT="quiet"\nGRUB_CMDLINE_LINUX=""\n'
# What Machine gives a host, and a container needs too.
_INHERITED = (
    "etc/resolv.conf",
    "etc/ssl/certs/ca-certificates.crt",
    "usr/local/share/ca-certificates/lab.crt",
    "etc/ccache.conf",
    "etc/dpkg/dpkg.cfg.d/lab",
    "etc/docker/daemon.json",
)
_MASKED = ("ssh.service", "ssh.socket", "apt-daily.timer", "apt-daily-upgrade.timer")


class Node:
    def __init__(self, machine, lxc_pve="6.0.5-3", pve_container="6.1.6"):
        """`machine` runs, with nesting. A `pve_container` of 5 acts as that of Proxmox VE 8."""
        self.machine = machine
        machine.sh(
            "apt-get update && apt-get install -y --no-install-recommends python3 systemd-container"
        )
        versions = {"lxc-pve": lxc_pve, "pve-container": pve_container, "pve-manager": "9.1.9"}
        for package, version in versions.items():
            install_stand_in(machine, package, Version=version)
        self._install_tools()
        self._make_template()
        machine.write("/etc/pve/storage.cfg", _STORAGES, 0o640)
        machine.sh(
            "cd /etc/pve && mkdir -p nodes/localhost/lxc nodes/localhost/qemu-server && "
            "ln -sfn nodes/localhost local && ln -sf nodes/localhost/* . && /lab/bin/boot list && "
            "mkdir -p /etc/modprobe.d /etc/modules-load.d /etc/default/grub.d /etc/kernel && "
            "systemd-tmpfiles --create lab-node.conf && systemctl enable lab-node pve-guests"
        )
        self._write_layout({}, {}, None)
        self.boot_loader("grub")

    def add_container(self, id, conf_text=None, start=True):
        self._add("lxc", id, conf_text or CONTAINER.format(id=id))
        self.machine.sh(f"/lab/bin/container unpack {id}")
        if start:
            self._start("pct", id)
            self.wait_for_boot(id)

    def add_vm(self, id, conf_text, running=False):
        self._add("qemu-server", id, conf_text)
        if running:
            self._start("qm", id)

    def manage(self, **states):
        """Puts guests under HA, as in `manage(ct101="started")`, and takes all others out."""
        entries = (f"{name[:2]}: {name[2:]}\n\tstate {state}\n\n" for name, state in states.items())
        self.machine.write("/etc/pve/ha/resources.cfg", "".join(entries), 0o640)

    def wait_for_boot(self, id):
        """`pct start` does not."""
        ask = f"pct exec {id} -- systemctl is-system-running --wait"
        wait_for(
            lambda: self.machine.host.run(ask).stdout.strip() in ("running", "degraded"),
            f"container {id} to boot",
        )

    def conf(self, id):
        (file,) = self.machine.root.glob(f"etc/pve/nodes/localhost/*/{id}.conf")
        return file.read_text()

    def root(self, id):
        """The container's files, as this machine sees them."""
        return self.machine.root / f"var/lib/lxc/{id}/rootfs"

    def inside(self, id, command):
        return self.machine.sh(f"pct exec {id} -- sh -c {shlex.quote(command)}")

    def starts(self, id):
        return (self.machine.root / "lab/node/starts").read_text().split().count(str(id))

    def calls(self):
        """Each command line that could change something, whether or not it then did."""
        return (self.machine.root / "lab/calls").read_text().splitlines()

    def snapshot(self, id):
        return Machine.snapshot(SimpleNamespace(sh=partial(self.inside, id)))

    def load_driver(self, version):
        """From no package. A node that has no card gets a GTX 1060."""
        machine = self.machine
        if not (machine.root / "lab/pci/0000:01:00.0").exists():
            show_card(machine)
        capability = machine.root / "lab/capability"
        if not capability.exists():
            capability.write_text("6.1")
        pascal = capability.read_text() == "6.1"
        name = "x86_64 Kernel Module" if pascal else "Open Kernel Module for x86_64"
        machine.write(
            "/lab/node/driver", f"NVRM version: NVIDIA UNIX {name}  {version}  Release Build\n"
        )
        machine.write("/usr/bin/nvidia-smi", drivers.program("nvidia-smi", version), 0o755)
        machine.sh("rm -rf /proc/driver/nvidia && /lab/bin/boot devices")

    def iommu(self, groups, devices=None, drivers=None, needs=None):
        """`groups` is as {14: ["0000:01:00.0", "0000:01:00.1"]}, and empty for no IOMMU.

        `devices` adds some, as {"0000:02:00.0": ("8086", "15f3", "020000")}: vendor, device, class.
        `drivers` names each address's usual one. `needs` is a word that the kernel's command line
        must have for the groups to appear.
        """
        for address, values in (devices or {}).items():
            for name, value in zip(("vendor", "device", "class"), values, strict=True):
                self.machine.write(f"/lab/pci/{address}/{name}", f"0x{value.removeprefix('0x')}\n")
        self._write_layout(groups, drivers or {}, needs)
        self.machine.sh("/lab/bin/boot devices")

    def boot_loader(self, name):
        """As if it had booted with "grub" or "systemd-boot". Either has /etc/default/grub."""
        machine = self.machine
        machine.write("/lab/node/loader", name)
        machine.write("/etc/default/grub", _GRUB)
        machine.sh("rm -f /etc/kernel/cmdline /etc/kernel/proxmox-boot-uuids")
        if name != "grub":
            machine.write("/etc/kernel/cmdline", "root=ZFS=rpool/ROOT/pve-1 boot=zfs\n")
            machine.write("/etc/kernel/proxmox-boot-uuids", "0A1B-2C3D\n")
        machine.sh("/lab/bin/boot loader kernel devices")

    def _write_layout(self, groups, drivers, needs):
        layout = {"groups": groups, "drivers": drivers, "needs": needs}
        self.machine.write("/lab/node/pci.json", json.dumps(layout))

    def _add(self, folder, id, text):
        path = f"/etc/pve/nodes/localhost/{folder}/{id}.conf"
        self.machine.write(path, text, 0o640)
        self.machine.sh(f"chgrp www-data {path} && /lab/bin/boot list")

    def _start(self, tool, id):
        """It counts as a start, but not as a call."""
        self.machine.sh(f"{tool} start {id} --skiplock && sed -i '$d' /lab/calls")

    def _install_tools(self):
        write = self.machine.write
        source = Path(__file__).parent / "pve"
        for file in source.glob("*.py"):
            write(f"/lab/pve/{file.name}", file.read_text())
        for file in source.glob("*.service"):
            write(f"/etc/systemd/system/{file.name}", file.read_text())
        for path, function in _PROGRAMS.items():
            write(path, _LAUNCHER.format(function.partition(".")[0], function), 0o755)
        write("/usr/bin/pveversion", _VERSION, 0o755)
        write("/usr/local/bin/systemd-detect-virt", "#!/bin/sh\necho none\nexit 1\n", 0o755)
        write("/etc/tmpfiles.d/lab-node.conf", "d /run/lock/lxc\nd /run/lock/qemu-server\n")
        write("/lab/uvm-major", "510\n")
        for path in ("/lab/calls", "/lab/node/starts", "/lab/node/next-modprobe"):
            write(path, "")

    def _make_template(self):
        template = self.machine.root / "lab/template"
        cache.run("cp", "-aT", "--reflink=auto", cache.root_file_system("trixie"), template)
        for path in _INHERITED:
            self.machine.write(f"/lab/template/{path}", (self.machine.root / path).read_bytes())
        for unit in _MASKED:
            (template / "etc/systemd/system" / unit).symlink_to("/dev/null")
