"""Whether a model fits, with how much context, and what would."""

from dataclasses import dataclass, replace

from llamastead.fit.files import Finder
from llamastead.memory import search
from llamastead.memory.choices import Choices
from llamastead.memory.estimate import MIB, Estimate, Model, context_of, estimate
from llamastead.planning.room import SPARE_RAM
from llamastead.problems import Refused
from llamastead.tables import table


@dataclass(frozen=True)
class Room:
    vram: tuple[int, ...]
    ram: int | None
    reserve: int

    def estimate(self, model: Model, choices: Choices) -> Estimate:
        result = estimate(model, choices, self.vram)
        for use in result.cards:
            use.overhead += table("memory")["driver_reserve"] * MIB
        return result

    def holds(self, result: Estimate, growth: bool = False) -> bool:
        cards = zip(result.cards, self.vram, strict=True)
        in_ram = result.host.total + result.growth * growth
        return all(use.total + self.reserve <= whole for use, whole in cards) and (
            self.ram is None or in_ram + SPARE_RAM <= self.ram
        )

    def fits(self, model: Model, choices: Choices) -> bool:
        """Less the caches that grow in RAM, which can always be made smaller."""
        return self.holds(self.estimate(model, choices))


@dataclass(frozen=True)
class Answer:
    name: str
    model: Model
    choices: Choices
    estimate: Estimate
    fits: bool | None  # None: it cannot be told
    max_context: int | None
    by_cache_type: dict[str, int]
    nearest: list[str]


@dataclass(frozen=True)
class QuantAnswer:
    size: int
    fits: bool | None
    max_context: int | None
    cpu_moe: int | None  # with which one that does not fit would
    remark: str = ""


def answer(name: str, model: Model, choices: Choices, room: Room, quants: dict[str, int]) -> Answer:
    choices = _settled(model, choices, room)
    result = room.estimate(model, choices)
    if result.unknown:
        fits = None if room.holds(result) else False
        return Answer(name, model, choices, result, fits, None, {}, [])
    fits = room.holds(result)
    kinds = search.CACHE_TYPES if choices.flash_attention else search.CACHE_TYPES[:1]
    by_type = {
        kind: search.largest_context(model, replace(choices, type_k=kind, type_v=kind), room.fits)
        for kind in kinds
    }
    nearest = []
    if not fits:
        nearest = search.nearest(model, choices, room.fits, list(quants.items()))
    elif room.ram and not room.holds(result, growth=True):
        nearest = [search.cache_advice(result, room.ram - SPARE_RAM - result.host.total, choices)]
    longest = search.largest_context(model, choices, room.fits)
    return Answer(name, model, choices, result, fits, longest, by_type, nearest)


def _settled(model: Model, choices: Choices, room: Room) -> Choices:
    """As llama.cpp would settle what was left to it, and we what was left to us."""
    if room.estimate(model, choices).unknown:
        return replace(choices, context=context_of(model.shape, choices))
    if choices.layers is None:
        choices = replace(choices, layers=search.most_layers(model, choices, room.fits) or 0)
    choices = search.resolve(model, choices, room.fits)
    if choices.context is None:
        choices = search.resolve(model, replace(choices, auto=frozenset(["context"])), room.fits)
    return replace(choices, context=context_of(model.shape, choices))


def each_quant(finder: Finder, room: Room) -> dict[str, QuantAnswer]:
    answers = {}
    for quant, size in sorted(finder.quants().items(), key=lambda item: item[1]):
        try:
            model = finder.model(quant)
        except Refused as refused:
            if "cannot be used" not in refused.problems[0].cause:
                raise
            answers[quant] = QuantAnswer(size, None, None, None, refused.problems[0].cause)
            continue
        choices = _settled(model, finder.choices, room)
        result = room.estimate(model, choices)
        if result.unknown:
            fits = None if room.holds(result) else False
            answers[quant] = QuantAnswer(size, fits, None, None, result.unknown[0])
            continue
        fits, cpu_moe = room.holds(result), None
        if "cpu_moe" in finder.choices.auto and fits:
            cpu_moe = choices.cpu_moe
        elif not fits:
            cpu_moe = search.fewest_cpu_experts(model, choices, room.fits) or None
        answers[quant] = QuantAnswer(
            size, fits, search.largest_context(model, choices, room.fits), cpu_moe
        )
    if not answers:
        raise Refused(f"{finder.server.model} has no GGUF model.", "Name a repository that has.")
    return answers
