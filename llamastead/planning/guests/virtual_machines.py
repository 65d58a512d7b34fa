"""A virtual machine's card, CPU, memory and firmware."""

import re
from collections.abc import Sequence

from llamastead.base.problems import Refused, size
from llamastead.facts.guest_config import Config, fields, joined
from llamastead.facts.hypervisor import Hypervisor
from llamastead.facts.survey import Survey
from llamastead.planning.capacity.free_space import MIB
from llamastead.planning.guests.guest_plan import GuestPlan
from llamastead.planning.guests.resources import disks_of
from llamastead.planning.hardware.cards import NVIDIA
from llamastead.settings.guest import Guest

_BRIDGES = ("0600", "0604")  # vfio lets these share a group
_RAM_FOR_THE_NODE = 1024 * MIB
_YES = ("1", "on", "yes", "true")


def plan_machine(
    plan: GuestPlan, guest: Guest, cards: Sequence[str], survey: Survey, is_in_run: bool
) -> None:
    if guest.models or guest.create:
        raise Refused(
            'it is a virtual machine, and "models" and "create" are for containers.', "Remove them."
        )
    config, plan.cards = plan.config, list(cards)
    slots = {device.address.partition(".")[0] for device in survey.cards.pci}
    plan.gets_first_card = bool(cards) and slots.isdisjoint(config.slots)
    now, wanted = config.options, _firmware(plan, guest, survey)
    express = "q35" in (now | wanted).get("machine", "")
    for address in cards:
        _check_group(address, survey.hypervisor)
        slot = address.partition(".")[0]
        mapped = any("mapping=" in value for value in config.numbered("hostpci").values())
        if slot not in config.slots and mapped:
            raise Refused(
                "it has a mapped PCI device, which may be this card already.",
                'Remove "gpu" from its entry, or the mapping from the machine.',
            )
        if slot not in config.slots:
            own = survey.hypervisor.card_functions(address)
            alone = all(f in own for f in survey.hypervisor.functions if f.slot == slot)
            device = slot if alone else ";".join(function.address for function in own)
            wanted[config.free("hostpci", wanted)] = device + ",pcie=1" * express
    if cards and (now | wanted).get("bios") != "ovmf":
        reason = (
            "changing the firmware could stop it from booting, but a card with much memory may "
            "need OVMF"
        )
        plan.decide("leave it on SeaBIOS", reason, warning=True)

    # Proxmox's own CPU types hide AVX, and llama.cpp is built for what it sees.
    cpu = fields(now.get("cpu", ""), "cputype")
    if cpu.pop("cputype", None) != "host":
        wanted["cpu"] = joined({"": "host"} | cpu)
    if cards or guest.mlock:
        wanted["balloon"] = "0"
        _check_memory(now, survey)
    if guest.hugepages:
        wanted |= {"hugepages": guest.hugepages, "numa": "1"}
    plan.options = {key: value for key, value in wanted.items() if now.get(key) != value}
    if plan.options:
        words = " ".join(f"--{key} {value}" for key, value in plan.options.items())
        plan.decide(f"qm set {words}", "its settings in the inventory need this")

    ours = r"hostpci\d+|cpu|balloon|hugepages|numa"
    plan.pending += [*plan.options, *(key for key in config.pending if re.fullmatch(ours, key))]
    # Once it runs with the card, its own plan knows whether Secure Boot is still on.
    if plan.pending or not is_in_run or plan.id not in survey.hypervisor.running:
        _foresee_secure_boot(plan, survey)
    plan.settle_power(guest, survey.hypervisor, is_in_run)
    if plan.power and disks_of(config) and (risky := _pending_firmware(config)):
        raise Refused(
            f"a {plan.power} would apply its pending change of {risky}, which can stop an "
            "installed system from booting.",
            f'To drop that change, run "qm set {plan.id} --revert {risky}". To keep it, restart '
            "the machine yourself, and check at its console that it boots. Then deploy again.",
        )


def _foresee_secure_boot(plan: GuestPlan, survey: Survey) -> None:
    """Proxmox's interface enrols the keys by default. Only the machine knows if they count."""
    options = plan.config.options | plan.options
    disk = fields(options.get("efidisk0", ""), "file")
    enrolled = disk.get("efitype") == "4m" and disk.get("pre-enrolled-keys", "0").lower() in _YES
    nvidia = any(d.vendor == NVIDIA and d.address in plan.cards for d in survey.cards.pci)
    if nvidia and enrolled and options.get("bios") == "ovmf":
        reason = (
            "its EFI disk was made with enrolled keys, so an NVIDIA module that DKMS builds will "
            "not load, though Ubuntu's signed one does. If Secure Boot is still on, press Esc at "
            "the machine's console as it starts, and turn it off under Device Manager. Otherwise "
            "the deploy stops after it has built the module, and says how to enrol its key"
        )
        plan.decide("leave its Secure Boot as it is", reason, warning=True)


def _pending_firmware(config: Config) -> str:
    return ",".join(key for key in ("bios", "machine") if key in config.pending)


def _firmware(plan: GuestPlan, guest: Guest, survey: Survey) -> dict[str, str]:
    now, wanted = plan.config.options, {}
    if guest.firmware and now.get("bios") != "ovmf":
        wanted["bios"] = "ovmf"
    if guest.firmware and "q35" not in now.get("machine", ""):
        wanted["machine"] = "q35"
    if wanted and disks_of(plan.config):
        raise Refused(
            f'"firmware" would change its {" and ".join(wanted)}, and it has a disk. An installed '
            "system may then not boot, or lose its network card's name.",
            'Remove "firmware": most cards work without it. Or reinstall the machine, on q35 with '
            "OVMF.",
        )
    storages = survey.hypervisor.storages.get("images", {})
    if "bios" in wanted and "efidisk0" not in now and storages:
        # With keys enrolled, Secure Boot would reject the driver's module.
        storage = max(storages, key=lambda name: storages[name])
        wanted["efidisk0"] = f"{storage}:1,efitype=4m,pre-enrolled-keys=0"
    return wanted


def _check_group(address: str, node: Hypervisor) -> None:
    functions, own = node.functions, node.card_functions(address)
    card = next((function for function in functions if function.address == address), None)
    if card is None or card.group is None:
        return
    others = [
        f"{f.address} ({f.pci_id}, {f.driver or 'no driver'})"
        for f in functions
        if f.group == card.group and f not in own and f.kind not in _BRIDGES
        if f.driver not in ("vfio-pci", "pci-stub")
    ]
    if others:
        raise Refused(
            f"the card at {address} shares IOMMU group {card.group} with {', '.join(others)}. "
            "Passing the card would take those devices from the node too.",
            "Move the card to a slot that is wired to the CPU, or turn ACS on in the firmware. "
            "Or use a container, which needs no IOMMU.",
        )


def _check_memory(options: dict[str, str], survey: Survey) -> None:
    memory = fields(options.get("memory", ""), "current").get("current", "")
    if memory.isdecimal() and int(memory) * MIB + _RAM_FOR_THE_NODE > survey.memory.total:
        raise Refused(
            f"all of its {size(int(memory) * MIB)} of memory would be reserved permanently, and "
            f"this node has only {size(survey.memory.total)}.",
            f"Lower its memory, leaving the node at least {size(_RAM_FOR_THE_NODE)}.",
        )
