"""What each server asks of a host's cards and RAM, and what they have to give."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from string import digits

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import FitPin
from llamastead.memory.choices import Choices
from llamastead.memory.estimate import MIB, Estimate, Model, Use, estimate
from llamastead.memory.measure import Measure, corrections
from llamastead.memory.shape import Shape
from llamastead.planning.hardware.cards import Card
from llamastead.planning.hardware.selection import Hardware
from llamastead.planning.models.files import ServerFiles
from llamastead.planning.servers.placement import Placement
from llamastead.settings.server import Server

RAM = "RAM"  # among the cards' addresses


@dataclass
class Knowledge:
    """What a plan needs, and cannot fetch. It says what it lacks, and is made again with it."""

    shapes: dict[str, Shape | Refused] = field(default_factory=dict)  # by its first file's path
    measures: dict[str, tuple[Measure, ...]] = field(default_factory=dict)  # by server
    unmeasured: set[str] = field(default_factory=set)  # servers that the build's tool fails on
    quants: dict[str, Mapping[str, int]] = field(default_factory=dict)  # by repository
    recorded: Mapping[str, FitPin] = field(default_factory=dict)  # by server


@dataclass(frozen=True)
class Capacity:
    label: str
    whole: int  # 0: it is not known
    taken: int  # by its driver, and as the user's reserve
    certain: bool  # else from our table, until the driver runs

    @property
    def space(self) -> int:
        return self.whole - self.taken


def lent_place(worker: str, place: str) -> str:
    return f"{worker}/{place}"


def is_ram(place: str) -> bool:
    return place.rpartition("/")[2] == RAM


def capacity_of(card: Card, survey: Survey, reserve: int) -> Capacity:
    known = table("memory")
    seen = survey.cards.vram.get(card.address, 0) * (not card.integrated)
    listed = known["vram"].get(card.pci_id, 0) * MIB
    taken = reserve + known["driver_reserve"] * MIB * bool(card.capability)
    return Capacity(f"{card} at {card.address}", seen or listed, taken, bool(seen))


def places_of(server: Server, placement: Placement, hardware: Hardware) -> tuple[str, ...]:
    """Each device's PCI address, or its own name where we cannot tell which card it is."""
    known = placement.addresses
    if not placement.cards:  # a stored launcher need not list them
        for backend in (each for each in hardware.used if each.by_uuid):
            with suppress(Refused):
                known = backend.devices(server, hardware.cards, {}) | known
    return tuple(known.get(device) or device for device in placement.devices)


@dataclass(frozen=True)
class Demand:
    name: str
    server: Server
    files: ServerFiles
    placement: Placement
    places: tuple[str, ...]
    vram: tuple[int, ...]
    choices: Choices
    group: str  # its swap group, of which one model is loaded at a time
    model: Model | None  # None until its headers are read
    measures: tuple[Measure, ...]
    lent: tuple[tuple[str, str], ...] = ()  # the worker and the device of each of its first places

    @property
    def labels(self) -> list[str]:
        return [*(f"{device} of {worker}" for worker, device in self.lent), *self.placement.devices]

    def estimate(self, model: Model | None = None, choices: Choices | None = None) -> Estimate:
        assert self.model
        choices = self._by_position(choices or self.choices)
        result = estimate(model or self.model, choices, self.vram)
        if self.measures:
            measures = [replace(m, asked=self._by_position(m.asked)) for m in self.measures]
            found = corrections(self.model.shape, measures, choices, self.vram)
            for place, more in found.items():
                result.add(place, more)
            result.unknown = [why for why in result.unknown if why != self.model.shape.unknown]
        return result

    def _by_position(self, choices: Choices) -> Choices:
        """An estimate numbers the server's own cards from 0, where "args" number the host's."""
        devices = enumerate(self.placement.devices, len(self.lent))
        own = {device.lower(): f"{device.rstrip(digits)}{n}" for n, device in devices}
        rules = tuple((pattern, own.get(to.lower(), "CPU")) for pattern, to in choices.overrides)
        return replace(choices, overrides=rules) if rules else choices

    def uses(self, result: Estimate) -> dict[str, Use]:
        """What it cannot do without. Weights that are mapped and not locked can be read again."""
        pageable = self.choices.mapped and not self.choices.mlock
        host = replace(result.host, weights=0) if pageable else result.host
        # What is left to llama.cpp to place goes where memory is free.
        cards = [] if self.choices.layers is None else zip(self.places, result.cards, strict=True)
        return {**dict(cards), RAM: host}

    def totals(self, result: Estimate, ram: int, generous: bool = False) -> dict[str, int]:
        """The `generous` figure has all of its weights, and space for its caches to grow."""
        totals = {key: use.total for key, use in self.uses(result).items()}
        if generous:
            totals[RAM] = result.host.total + min(result.growth, ram // 8)
        return totals
