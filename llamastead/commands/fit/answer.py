"""Whether a model fits, with how much context, and what would."""

from dataclasses import dataclass, replace
from itertools import chain

from llamastead.data.tables import table
from llamastead.memory import search
from llamastead.memory.choices import Choices
from llamastead.memory.estimate import MIB, Estimate, Model, context_of, estimate
from llamastead.memory.split import Device, shared_out
from llamastead.planning.capacity.free_space import SPARE_RAM


@dataclass(frozen=True)
class Machine:
    cards: tuple[int, ...]
    ram: int | None
    reserve: int
    workers: tuple[tuple[Device, ...], ...] = ()  # with all of each device's memory as its space

    @property
    def devices(self) -> list[Device]:
        """In the order in which they take the layers."""
        return [*chain(*self.workers), *(Device(whole, False) for whole in self.cards)]

    @property
    def vram(self) -> tuple[int, ...]:
        return tuple(device.space for device in self.devices)

    @property
    def names(self) -> list[str]:
        lent = [
            f"W{number} {'RAM' if device.is_ram else f'GPU {n}'}"
            for number, devices in enumerate(self.workers, 1)
            for n, device in enumerate(devices)
        ]
        return [*lent, *(f"GPU {n}" for n in range(len(self.cards)))]

    def shared_out(self, model: Model, choices: Choices) -> Choices:
        """As a deploy would split it."""
        if not self.workers:
            return choices
        spaces = [replace(d, space=d.space - _taken(d) - self._kept(d)) for d in self.devices]
        own_ram = None if self.cards or not self.ram else self.ram - SPARE_RAM - self.ram // 8
        return shared_out(self._placed(model), choices, spaces, own_ram)

    def estimate(self, model: Model, choices: Choices) -> Estimate:
        result = estimate(self._placed(model), self.shared_out(model, choices), self.vram)
        for use, device in zip(result.cards, self.devices, strict=True):
            use.overhead += _taken(device)
        return result

    def _placed(self, model: Model) -> Model:
        return replace(model, projector_is_last=bool(self.workers and self.cards))

    def _kept(self, device: Device) -> int:
        return 0 if device.is_ram else self.reserve

    def holds(self, result: Estimate, growth: bool = False) -> bool:
        cards = zip(result.cards, self.devices, strict=True)
        in_ram = result.host.total + result.growth * growth
        return all(use.total + self._kept(each) <= each.space for use, each in cards) and (
            self.ram is None or in_ram + SPARE_RAM <= self.ram
        )

    def fits(self, model: Model, choices: Choices) -> bool:
        """Less the caches that grow in RAM, which can always be made smaller."""
        return self.holds(self.estimate(model, choices))


def _taken(device: Device) -> int:
    """By its driver, or by the system."""
    return SPARE_RAM if device.is_ram else int(table("memory")["driver_reserve"]) * MIB


@dataclass(frozen=True)
class Answer:
    name: str
    model: Model
    choices: Choices
    estimate: Estimate
    fits: bool | None  # None: it cannot be estimated
    max_context: int | None
    by_cache_type: dict[str, int]
    nearest: list[str]


def answer(
    name: str, model: Model, choices: Choices, machine: Machine, quants: dict[str, int]
) -> Answer:
    choices = settled(model, choices, machine)
    result = machine.estimate(model, choices)
    if result.unknown:
        fits = None if machine.holds(result) else False
        return Answer(name, model, choices, result, fits, None, {}, [])
    fits = machine.holds(result)
    kinds = search.CACHE_TYPES if choices.flash_attention else search.CACHE_TYPES[:1]
    by_type = {
        kind: search.largest_context(
            model, replace(choices, type_k=kind, type_v=kind), machine.fits
        )
        for kind in kinds
    }
    nearest = []
    if not fits:
        nearest = search.nearest(model, choices, machine.fits, list(quants.items()))
    elif machine.ram and not machine.holds(result, growth=True):
        nearest = [
            search.cache_advice(result, machine.ram - SPARE_RAM - result.host.total, choices)
        ]
    longest = search.largest_context(model, choices, machine.fits)
    return Answer(name, model, choices, result, fits, longest, by_type, nearest)


def settled(model: Model, choices: Choices, machine: Machine) -> Choices:
    """As llama.cpp would settle what was left to it, and we what was left to us."""
    if machine.estimate(model, choices).unknown:
        return replace(choices, context=context_of(model.shape, choices))
    if choices.layers is None:
        choices = replace(choices, layers=search.most_layers(model, choices, machine.fits) or 0)
    choices = search.resolve(model, choices, machine.fits)
    if choices.context is None:
        choices = search.resolve(model, replace(choices, auto=frozenset(["context"])), machine.fits)
    return replace(choices, context=context_of(model.shape, choices))
