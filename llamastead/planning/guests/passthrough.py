"""Which device nodes give a container a card, and which cards are promised to whom."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.backends.backend import Backend
from llamastead.planning.hardware.cards import NVIDIA, Card
from llamastead.settings.guest import Guest
from llamastead.settings.host import Settings

NVIDIA_MAJOR = 195  # fixed, unlike that of nvidia-uvm


def own_node(address: str, survey: Survey) -> str | None:
    """The one node that belongs to this card alone."""
    nvidias = [d.address for d in survey.cards.pci if d.vendor == NVIDIA and d.driver != "vfio-pci"]
    if address in nvidias or address in survey.cards.minors:
        # Until the driver runs, the order on the bus is the best guess.
        minor = (
            survey.cards.minors[address]
            if address in survey.cards.minors
            else nvidias.index(address)
        )
        return f"/dev/nvidia{minor}"
    names = (device.render_node for device in survey.cards.pci if device.address == address)
    return next((f"/dev/dri/{name}" for name in names if name), None)


def nvidia_nodes(cards: Iterable[Card], survey: Survey, used: Iterable[Backend]) -> list[str]:
    own = [own_node(card.address, survey) or f"/dev/nvidia{n}" for n, card in enumerate(cards)]
    shared = ["ctl", "-uvm", "-uvm-tools", *["-modeset"] * any(b.nvidia_modeset for b in used)]
    return [*own, *(f"/dev/nvidia{name}" for name in shared)] if own else []


def chosen(guest: Guest, addresses: Sequence[str]) -> list[str]:
    """Those of the node's cards that "gpu" names by address."""
    found = []
    for wanted in guest.gpu if isinstance(guest.gpu, tuple) else ():
        address = next((each for each in addresses if each.startswith(wanted)), None)
        if address is None:
            raise Refused(
                f'its "gpu" is {wanted}, but the cards available to it are: '
                f"{', '.join(addresses) or 'none'}.",
                'Give one of those. "lspci -D" says which is which.',
            )
        found.append(address)
    return found


def cards_of_machine(guest: Guest, survey: Survey) -> list[str]:
    makers = {NVIDIA, *table("cards")["other_vendors"]}
    cards = [device for device in survey.cards.pci if device.vendor in makers]
    if guest.gpu is not True:
        return chosen(guest, [device.address for device in cards])
    # One on the root bus is in the processor, and likely the node's own display.
    discrete = [d for d in cards if not (d.in_processor or d.address.startswith("0000:00:"))]
    if len(discrete) != 1:
        raise Refused(
            f'its "gpu" is True, and this node has {len(discrete)} cards.',
            f"Give the address of one: {', '.join(d.address for d in cards)}."
            if cards
            else "Check that the card is seated.",
        )
    return [discrete[0].address]


def for_containers(settings: Settings, survey: Survey) -> bool:
    """Whether any is to have an NVIDIA card."""
    slots = {d.address.partition(".")[0] for d in survey.cards.pci if d.vendor == NVIDIA}
    return any(
        guest.gpu is True or slots & set(guest.gpu or ())
        for key, guest in settings.guests.items()
        if key not in survey.hypervisor.machines
    )


def without(survey: Survey, addresses: Iterable[str]) -> Survey:
    """The node as it is once those cards are a virtual machine's."""
    if not (gone := set(addresses)):
        return survey
    pci = tuple(replace(d, driver="vfio-pci") if d.address in gone else d for d in survey.cards.pci)
    smi = survey.driver.smi
    if smi:
        smi = replace(smi, cards=tuple(card for card in smi.cards if card.address not in gone))
    return replace(
        survey, cards=replace(survey.cards, pci=pci), driver=replace(survey.driver, smi=smi)
    )
