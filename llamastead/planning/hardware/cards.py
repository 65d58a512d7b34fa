"""A host's cards and what each needs, found with or without a driver."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from llamastead.base.problems import Refused
from llamastead.base.versions import numbers
from llamastead.data.tables import table
from llamastead.facts.pci import PciDevice
from llamastead.facts.survey import Survey
from llamastead.settings.host import Settings

NVIDIA = "10de"
FOR_THE_CPU = 'To serve from the CPU instead, set "llama_backends" to ["cpu"].'


@dataclass(frozen=True)
class Card:
    address: str
    pci_id: str
    name: str
    render_group: str | None = None
    integrated: bool = False
    driven: bool = True  # by a kernel driver
    # The rest is for NVIDIA's cards.
    capability: str | None = None
    modules: tuple[str, ...] = ()
    first_branch: int = 0
    last_branch: int | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.pci_id})"


def nvidia_cards(settings: Settings, survey: Survey) -> tuple[Card, ...]:
    """Without those that are too old."""
    listed = survey.driver.listed_cards
    found = [(c.address, c.pci_id, c.capability, c.name) for c in listed]
    found = [each for each in found if not is_too_old(each[1])]
    # In a container, sysfs also shows cards that were not passed in.
    if not found and not (listed and survey.os.container):
        on_bus = [device for device in _on_bus(survey) if not is_too_old(device.pci_id)]
        # A loaded module has already picked the cards that it can run.
        bound = [device for device in on_bus if device.driver == "nvidia"]
        found = [(device.address, device.pci_id, None, "") for device in bound or on_bus]
    forced = settings.nvidia_compute_capability
    for _, ids, own, _ in found:
        if forced and own and not can_run(own, forced):
            raise Refused(
                f'"nvidia_compute_capability" is {forced}, but the driver says that the card '
                f"{ids} has {own}, which cannot run code compiled for {forced}.",
                "Remove the setting.",
            )
    return tuple(_card(address, ids, forced or own, name) for address, ids, own, name in found)


def _on_bus(survey: Survey) -> list[PciDevice]:
    return [d for d in survey.cards.pci if d.vendor == NVIDIA and d.driver != "vfio-pci"]


def old_cards(survey: Survey) -> list[PciDevice]:
    """NVIDIA's that are Kepler or older."""
    return [device for device in _on_bus(survey) if is_too_old(device.pci_id)]


def too_old_to_use(pci_id: str) -> Refused:
    return Refused(
        f"the card {pci_id} is Kepler or older, which no current driver or CUDA supports.",
        f"Use a Maxwell card (GTX 750, GTX 900) or newer. {FOR_THE_CPU}",
    )


def can_run(card: str, code: str) -> bool:
    return numbers(card)[0] == numbers(code)[0] and numbers(card) >= numbers(code)


def idle_cards(survey: Survey, cards: tuple[Card, ...]) -> tuple[Card, ...]:
    """Cards that a working driver passes over, though another driver could run them."""
    seen = {card.address for card in cards} | {card.pci_id for card in cards}
    return tuple(
        _card(device.address, device.pci_id, None, "")
        for device in _on_bus(survey)
        if not (survey.os.container or seen & {device.address, device.pci_id})
        and generation_of(device.pci_id)
    )


def _within(pci_id: str, ranges: list[list[int]]) -> bool:
    return any(low <= int(pci_id.partition(":")[2], 16) <= high for low, high in ranges)


def is_too_old(pci_id: str) -> bool:
    """Of an NVIDIA card: whether it is Kepler or older."""
    return _within(pci_id, [[1, table("cards")["oldest_id"] - 1]])


def generation_of(pci_id: str) -> Mapping[str, Any] | None:
    return next((r for r in table("cards")["generations"] if _within(pci_id, r["ids"])), None)


def listing_fault(version: str, cards: tuple[Card, ...]) -> str | None:
    """Whether NVIDIA's list of supported cards lacks one, in that release or that whole branch."""
    given = numbers(version)
    if given[0] not in table("drivers")["branches"]:
        return None
    for card in cards:
        device = int(card.pci_id.partition(":")[2], 16)
        for since in (row["since"] for row in table("cards")["late"] if device in row["ids"]):
            own = next((numbers(first) for first in since if numbers(first)[0] == given[0]), None)
            if given < (own or numbers(since[-1]))[: len(given)]:
                return f"NVIDIA lists {card} only from driver {' and from '.join(since)} on"
    return None


def _card(address: str, pci_id: str, capability: str | None, name: str) -> Card:
    cards = table("cards")
    row = generation_of(pci_id)
    if row is None and capability is None:
        raise Refused(
            f"the card {pci_id} is not in llamastead's table of cards.",
            'Set "nvidia_compute_capability" to its value, which NVIDIA publishes, such as "8.9". '
            "Or install a driver that runs it, and the value that the driver reports is used.",
        )
    capability = capability or (row["capability"] if row else "0.0")
    ranked = sorted(cards["generations"], key=lambda r: numbers(r["capability"]))
    alike = [r for r in ranked if numbers(r["capability"]) <= numbers(capability)]
    if row and not alike:
        raise Refused(
            f"compute capability {capability} is Kepler or older, and {pci_id} is {row['name']}.",
            f'Remove "nvidia_compute_capability", or set it to "{row["capability"]}".',
        )
    if not alike:
        raise too_old_to_use(pci_id)
    newer = numbers(capability) > numbers(ranked[-1]["capability"])
    # The id tells which driver runs the card, whatever code is compiled for it.
    row = row or (cards["newer"] if newer else alike[-1])
    first, *last = row["branches"]
    return Card(
        address,
        pci_id,
        name or row["name"],
        integrated=_within(pci_id, cards["integrated"]),
        capability=capability,
        modules=tuple(row["modules"]),
        first_branch=first,
        last_branch=next(iter(last), None),
    )


def other_cards(survey: Survey) -> Iterator[Card]:
    for device in survey.cards.pci:
        vendor = table("cards")["other_vendors"].get(device.vendor)
        passed_in = device.render_group or not survey.os.container
        if (
            vendor
            and passed_in
            and device.driver != "vfio-pci"
            and not _matches(device, vendor.get("too_old", {}))
        ):
            integrated = device.in_processor or _matches(device, vendor["integrated"])
            name = f"{vendor['name']} {'integrated GPU' if integrated else 'card'}"
            yield Card(
                device.address,
                device.pci_id,
                name,
                device.render_group,
                integrated,
                bool(device.driver),
            )


def _matches(device: PciDevice, signs: Mapping[str, Any]) -> bool:
    return (
        device.address in signs.get("addresses", ())
        or device.driver in signs.get("drivers", ())
        or _within(device.pci_id, signs.get("ids", []))
    )
