"""The NVIDIA cards to build for, found with or without a driver."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.problems import Refused
from llamastead.settings.host import Settings
from llamastead.tables import table
from llamastead.versions import numbers

NVIDIA = "10de"
_FOR_THE_CPU = 'To serve from the CPU instead, set "llama_backends" to ["cpu"].'


@dataclass(frozen=True)
class Card:
    address: str
    pci_id: str
    capability: str
    name: str
    open_module: bool
    first_driver: int

    def __str__(self) -> str:
        return f"{self.name} ({self.pci_id})"


def find_cards(settings: Settings, survey: Survey) -> tuple[tuple[Card, ...], list[Decision]]:
    """In PCI order, which the launcher makes CUDA's order too."""
    if settings.llama_backends == ("cpu",):
        return (), [Decision("cards", "none: the CPU serves", '"llama_backends" says so')]

    forced = settings.nvidia_compute_capability
    if survey.smi and survey.smi.cards:
        # In a container, sysfs also shows cards that were not passed in.
        found = [(c.address, c.pci_id, c.capability, c.name) for c in survey.smi.cards]
        source = "nvidia-smi lists it"
    else:
        on_bus = [device for device in survey.pci if device.vendor == NVIDIA]
        found = [(d.address, d.pci_id, None, "") for d in on_bus if d.driver != "vfio-pci"]
        source = "from its PCI id"
        if on_bus and not found:
            raise Refused(
                f"the card {on_bus[0].pci_id} is held by vfio-pci, for a virtual machine.",
                f"Deploy to that machine, or release the card. {_FOR_THE_CPU}",
            )
    cards = tuple(_card(address, ids, forced or own, name) for address, ids, own, name in found)
    if forced:
        source = '"nvidia_compute_capability" says so'
    decisions = [
        Decision("card", f"{card} at {card.address}, compute capability {card.capability}", source)
        for card in cards
    ]
    return cards, decisions or [_without_cards(settings, survey)]


def _without_cards(settings: Settings, survey: Survey) -> Decision:
    had_card = any("--device CUDA" in server.launcher for server in survey.servers.values())
    signs = {
        '"llama_backends" asks for CUDA': settings.llama_backends,
        "its driver is loaded": survey.module,
        "a server here was deployed on one": had_card and settings.llama_servers,
    }
    if why := next((sign for sign, present in signs.items() if present), None):
        raise Refused(
            f"no NVIDIA card can be seen, though {why}.",
            f"Check that the card is seated, or passed to this guest. {_FOR_THE_CPU}",
        )
    vendors = table("cards")["other_vendors"]
    others = [f"{vendors[d.vendor]} ({d.pci_id})" for d in survey.pci if d.vendor in vendors]
    if others:
        reason = f"this version drives NVIDIA cards only, and leaves {', '.join(others)} unused"
        return Decision("cards", "no NVIDIA GPU: the CPU serves", reason, warning=True)
    return Decision("cards", "no GPU: the CPU serves", "the PCI bus shows none")


def _card(address: str, pci_id: str, capability: str | None, name: str) -> Card:
    cards = table("cards")
    device = int(pci_id.partition(":")[2], 16)
    rows: list[Mapping[str, Any]] = cards["generations"]
    row = next((r for r in rows if any(low <= device <= high for low, high in r["ids"])), None)
    if row is None and capability is None and device >= cards["oldest_id"]:
        raise Refused(
            f"the card {pci_id} is not in our table.",
            'Set "nvidia_compute_capability" to its value, which NVIDIA publishes, such as "8.9".',
        )
    capability = capability or (row["capability"] if row else "0.0")
    alike = [r for r in rows if numbers(r["capability"]) <= numbers(capability)]
    if not alike or 0 < device < cards["oldest_id"]:
        raise Refused(
            f"the card {pci_id} is Kepler or older, which no current driver or CUDA supports.",
            f"Use a Maxwell card (GTX 750, GTX 900) or newer, without this one. {_FOR_THE_CPU}",
        )
    row = row or max(alike, key=lambda r: numbers(r["capability"]))
    return Card(address, pci_id, capability, name or row["name"], row["open"], row["driver"])
