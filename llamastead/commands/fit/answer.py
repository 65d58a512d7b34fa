"""Whether a model fits, with how much context, and what would."""

from dataclasses import dataclass, replace

from llamastead.base.problems import Refused
from llamastead.commands.fit.files import Finder
from llamastead.data.tables import table
from llamastead.memory import search
from llamastead.memory.choices import Choices
from llamastead.memory.estimate import MIB, Estimate, Model, context_of, estimate
from llamastead.planning.capacity.free_space import SPARE_RAM


@dataclass(frozen=True)
class Machine:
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


def answer(
    name: str, model: Model, choices: Choices, space: Machine, quants: dict[str, int]
) -> Answer:
    choices = _settled(model, choices, space)
    result = space.estimate(model, choices)
    if result.unknown:
        fits = None if space.holds(result) else False
        return Answer(name, model, choices, result, fits, None, {}, [])
    fits = space.holds(result)
    kinds = search.CACHE_TYPES if choices.flash_attention else search.CACHE_TYPES[:1]
    by_type = {
        kind: search.largest_context(model, replace(choices, type_k=kind, type_v=kind), space.fits)
        for kind in kinds
    }
    nearest = []
    if not fits:
        nearest = search.nearest(model, choices, space.fits, list(quants.items()))
    elif space.ram and not space.holds(result, growth=True):
        nearest = [search.cache_advice(result, space.ram - SPARE_RAM - result.host.total, choices)]
    longest = search.largest_context(model, choices, space.fits)
    return Answer(name, model, choices, result, fits, longest, by_type, nearest)


def _settled(model: Model, choices: Choices, space: Machine) -> Choices:
    """As llama.cpp would settle what was left to it, and we what was left to us."""
    if space.estimate(model, choices).unknown:
        return replace(choices, context=context_of(model.shape, choices))
    if choices.layers is None:
        choices = replace(choices, layers=search.most_layers(model, choices, space.fits) or 0)
    choices = search.resolve(model, choices, space.fits)
    if choices.context is None:
        choices = search.resolve(model, replace(choices, auto=frozenset(["context"])), space.fits)
    return replace(choices, context=context_of(model.shape, choices))


def each_quant(finder: Finder, space: Machine) -> dict[str, QuantAnswer]:
    answers = {}
    for quant, size in sorted(finder.quants().items(), key=lambda item: item[1]):
        try:
            model = finder.model(quant)
        except Refused as refused:
            if "cannot be used" not in refused.problems[0].cause:
                raise
            answers[quant] = QuantAnswer(size, None, None, None, refused.problems[0].cause)
            continue
        choices = _settled(model, finder.choices, space)
        result = space.estimate(model, choices)
        if result.unknown:
            fits = None if space.holds(result) else False
            answers[quant] = QuantAnswer(size, fits, None, None, result.unknown[0])
            continue
        fits, cpu_moe = space.holds(result), None
        if "cpu_moe" in finder.choices.auto and fits:
            cpu_moe = choices.cpu_moe
        elif not fits:
            cpu_moe = search.fewest_cpu_experts(model, choices, space.fits) or None
        answers[quant] = QuantAnswer(
            size, fits, search.largest_context(model, choices, space.fits), cpu_moe
        )
    if not answers:
        raise Refused(f"{finder.server.model} has no GGUF model.", "Name a repository that has.")
    return answers
