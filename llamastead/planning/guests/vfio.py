"""The node's own edits that free a card for a virtual machine: the IOMMU, and vfio-pci."""

from collections.abc import Sequence
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.hypervisor import Hypervisor
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import other_modules

_HEADER = "# Written by llamastead, to keep a card for a virtual machine.\n"
_OTHER_DRIVERS = ("amdgpu", "i915", "nvidia", "nvidiafb", "radeon", "snd_hda_intel", "xe")
_FIRMWARE = "Turn VT-d or AMD-Vi (IOMMU) on in the node's firmware."


@dataclass(frozen=True)
class Vfio:
    """The node must boot again before its card can be passed."""

    files: dict[str, str]  # still to be written
    refresh: str  # has them reach the boot loader; empty once they have
    decision: Decision


def plan_vfio(cards: Sequence[str], node: Hypervisor, may_edit: bool) -> Vfio | None:
    passed = [function for function in node.functions if function.address in cards]
    faults = [f"{f.driver} holds {f.address}" for f in passed if f.driver not in (None, "vfio-pci")]
    off = any(function.group is None for function in passed)
    if not (why := "; ".join([*["the IOMMU is off"] * off, *faults])):
        return None

    own = [function for address in cards for function in node.card_functions(address)]
    ids = sorted({function.pci_id for function in own})
    twins = [f for f in node.functions if f.pci_id in ids and f not in own]
    if twins := [f for f in twins if f.kind.startswith("03") and f.driver != "vfio-pci"]:
        raise Refused(
            f"{why}. vfio-pci takes all cards of one model, and so would bind {twins[0].address} "
            "too.",
            'Give both cards to virtual machines. Or, on the node, run "driverctl set-override '
            f'ADDRESS vfio-pci" for {", ".join(f.address for f in own)}, and deploy again.',
        )
    files, refresh = _edits(ids, node)
    if not may_edit:
        raise Refused(
            f"the card cannot be passed to a virtual machine: {why}.", _by_hand(files, refresh, off)
        )
    files = {path: text for path, text in files.items() if node.boot_files.get(path) != text}
    if files or "vfio-is-stale" in node.traits:
        choice = f"write {', '.join(files) or 'nothing more'}, run {refresh}, and reboot"
        return Vfio(files, refresh, Decision("vfio", choice, why, warning=True))
    if "vfio-edited-this-boot" in node.traits:
        return Vfio({}, "", Decision("vfio", "reboot", why, warning=True))
    raise Refused(
        f"the node has rebooted with our vfio settings, but still {why}.",
        _FIRMWARE
        if off
        else '"lspci -k" and "dmesg | grep -i vfio" show which driver bound the card first.',
    )


def _edits(ids: list[str], node: Hypervisor) -> tuple[dict[str, str], str]:
    drivers = sorted((*_OTHER_DRIVERS, *other_modules.modules()))
    order = "".join(f"softdep {name} pre: vfio-pci\n" for name in drivers)
    files = {
        layout.VFIO_OPTIONS: f"{_HEADER}options vfio-pci ids={','.join(ids)}\n{order}",
        layout.VFIO_MODULES: f"{_HEADER}vfio\nvfio_iommu_type1\nvfio_pci\n",
    }
    words = [*["intel_iommu=on"] * ("intel" in node.traits), "iommu=pt"]
    # GRUB names the kernel on its command line, and systemd-boot does not.
    by_grub = any(word.startswith("BOOT_IMAGE=") for word in node.command_line)
    if not by_grub and layout.KERNEL_CMDLINE in node.boot_files:
        line, _, rest = node.boot_files[layout.KERNEL_CMDLINE].partition("\n")
        missing = [word for word in words if word not in line.split()]
        files[layout.KERNEL_CMDLINE] = f"{' '.join([line.rstrip(), *missing])}\n{rest}"
        return files, "proxmox-boot-tool refresh"
    variable = "GRUB_CMDLINE_LINUX_DEFAULT"
    files[layout.VFIO_GRUB] = f'{_HEADER}{variable}="${variable} {" ".join(words)}"\n'
    return files, "proxmox-boot-tool refresh" if "boot-tool" in node.traits else "update-grub"


def _by_hand(files: dict[str, str], refresh: str, off: bool) -> str:
    lines = [
        *[_FIRMWARE] * off,
        'Set "proxmox_vfio" to True, and a deploy makes these edits. Or make them yourself:',
    ]
    for path, text in files.items():
        lines += [f"  {path}", *(f"    {line}" for line in text.removeprefix(_HEADER).splitlines())]
    return "\n".join(
        [*lines, f'Then run "update-initramfs -u -k all" and "{refresh}", and reboot.']
    )
