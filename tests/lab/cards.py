"""A card without a card: what sysfs and the driver would show."""

_CARD_UNIT = """\
[Unit]
DefaultDependencies=no
Before=sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -e /lab/card.sh

[Install]
WantedBy=sysinit.target
"""
# The driver "loads" at the first boot that finds /lab/driver-version.
_CARD_SCRIPT = """\
mount --bind /lab/pci /sys/bus/pci/devices
[ ! -e /lab/load-module.sh ] || sh /lab/load-module.sh
[ ! -e /lab/gpu ] || install -d -m 1777 /dev/lab-gpu
[ -e /lab/driver-version ] || exit 0
mount -t tmpfs tmpfs /proc/driver
install -D /lab/driver-version /proc/driver/nvidia/version
"""


def show_card(machine, device="1c03", vendor="10de", bus=1):
    """Also makes the host pass for bare metal. It lasts through reboots."""
    for function, (kind, number) in enumerate((("0x030000", device), ("0x040300", "10f1"))):
        for name, value in {
            "vendor": f"0x{vendor}",
            "device": f"0x{number}",
            "class": kind,
        }.items():
            machine.write(f"/lab/pci/0000:{bus:02x}:00.{function}/{name}", f"{value}\n")
    machine.write("/usr/local/bin/systemd-detect-virt", "#!/bin/sh\necho none\nexit 1\n", 0o755)
    machine.write("/lab/card.sh", _CARD_SCRIPT)
    machine.write("/etc/systemd/system/lab-card.service", _CARD_UNIT)
    machine.sh("systemctl daemon-reload && systemctl enable --now lab-card")


def show_module(machine, version):
    machine.write(
        "/lab/driver-version",
        f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {version}  Tue Apr  8 2025\n",
    )


def load_driver_at_boot(machine, version="550.163.01"):
    """From then on, a GTX 1060 answers nvidia-smi. Until then the real one runs, if installed."""
    show_module(machine, version)
    row = f"00000000:01:00.0, 0x1C0310DE, 6.1, {version}, NVIDIA GeForce GTX 1060 6GB"
    machine.write(
        "/usr/local/bin/nvidia-smi",
        f'#!/bin/sh\n[ -e /proc/driver/nvidia/version ] || exec /usr/bin/nvidia-smi "$@"\n'
        f"echo '{row}'\n",
        0o755,
    )


def load_driver_now(machine, version):
    load_driver_at_boot(machine, version)
    machine.sh("systemctl restart lab-card")


def install_stand_in(machine, package, **fields):
    """An empty package with the given control fields."""
    control = {"Package": package, "Version": "1", "Architecture": "all", "Maintainer": "lab"}
    lines = control | fields | {"Description": "a stand-in"}
    machine.write(
        f"/lab/{package}/DEBIAN/control", "".join(f"{k}: {v}\n" for k, v in lines.items())
    )
    machine.sh(f"dpkg-deb --build /lab/{package} && dpkg -i /lab/{package}.deb")
