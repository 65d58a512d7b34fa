"""The settings that fit: the largest context, the fewest experts in RAM, and the nearest others."""

import bisect
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from llamastead.base.problems import size
from llamastead.data.tables import table
from llamastead.memory.choices import Choices
from llamastead.memory.estimate import MIB, STEP, Estimate, Model, context_of

_T = TypeVar("_T")
Fits = Callable[[Model, Choices], bool]
CACHE_TYPES = ("f16", "q8_0", "q4_0")
_LONGEST = 2**20  # for a model that does not say what it was trained for


def last_fitting(candidates: Sequence[_T], fits: Callable[[_T], bool]) -> _T | None:
    """The last that fits, where all before it do."""
    count = bisect.bisect_left(candidates, True, key=lambda each: not fits(each))
    return candidates[count - 1] if count else None


def largest_context(model: Model, choices: Choices, fits: Fits) -> int:
    """0 if none does. No slot gets more than the model was trained for."""
    streams = 1 if choices.unified else choices.slots
    most = (model.shape.trained_context or _LONGEST) * streams
    steps = range(STEP * streams, max(most, STEP * streams) + 1, STEP * streams)
    return last_fitting(steps, lambda n: fits(model, replace(choices, context=n))) or 0


def fewest_cpu_experts(model: Model, choices: Choices, fits: Fits) -> int | None:
    # Not by halving: what relieves a card burdens the RAM, and two cards are relieved in turn.
    counts = range(len(model.shape.layers) + 1 if model.shape.has_experts else 1)
    return next((n for n in counts if fits(model, replace(choices, cpu_moe=n))), None)


def most_layers(model: Model, choices: Choices, fits: Fits) -> int | None:
    counts = range(len(model.shape.layers) + 1, -1, -1)
    return next((n for n in counts if fits(model, replace(choices, layers=n))), None)


def resolve(model: Model, choices: Choices, fits: Fits) -> Choices:
    """With numbers for "auto". The context comes first; where nothing fits, they ask the least."""
    if "context" in choices.auto:
        least = context_of(model.shape, choices)
        choices = replace(choices, context=max(largest_context(model, choices, fits), least))
    if "cpu_moe" in choices.auto:
        count = fewest_cpu_experts(model, choices, fits)
        every = len(model.shape.layers) * model.shape.has_experts
        choices = replace(choices, cpu_moe=every if count is None else count)
    return choices


def nearest(
    model: Model, choices: Choices, fits: Fits, quants: Sequence[tuple[str, int]] = ()
) -> list[str]:
    """Single changes that fit, as "args" spells them; or else the fewest together that do."""
    choices = replace(choices, context=context_of(model.shape, choices))
    found = [*_one_change(model, choices, fits), *_smaller_quant(model, choices, fits, quants)]
    if len(found) > 1:
        return found
    least = min(choices.context or 0, table("memory")["least_context"])
    made: list[str] = []
    for said, changed in (
        ('"parallel": 1', {"slots": 1, "unified": False}),
        (f'"ctx-size": {least}', {"context": least}),
    ):
        if (smaller := replace(choices, **changed)) != choices:
            made, choices = [*made, said], smaller
            if more := list(_one_change(model, choices, fits)):
                return [*found, *(" with ".join([", ".join(made), each]) for each in more[:2])]
    return found


def _one_change(model: Model, choices: Choices, fits: Fits) -> Iterator[str]:
    if choices.slots > 1 and fits(model, replace(choices, slots=1)):
        yield '"parallel": 1'
    if choices.mlock and choices.mapped and fits(model, replace(choices, mapped=False)):
        yield '"no-mmap": True'
    context = largest_context(model, choices, fits)
    if min(1024, choices.context or 0) <= context < (choices.context or 0):
        yield f'"ctx-size": {context}'
    for kind in CACHE_TYPES[1:] if choices.flash_attention else ():
        if fits(model, replace(choices, type_k=kind, type_v=kind)):
            yield f'"cache-type-k": "{kind}", "cache-type-v": "{kind}"'
            break
    if (count := fewest_cpu_experts(model, choices, fits)) and count != choices.cpu_moe:
        yield f'"n-cpu-moe": {count}'
    elif layers := most_layers(model, choices, fits):
        yield f'"n-gpu-layers": {layers}'


def _smaller_quant(
    model: Model, choices: Choices, fits: Fits, quants: Sequence[tuple[str, int]]
) -> Iterator[str]:
    def scaled(percent: int) -> bool:
        return fits(replace(model, shape=model.shape.scaled(percent / 100)), choices)

    if percent := last_fitting(range(20, 100), scaled):
        most = model.shape.size * percent // 100
        fitting = [(count, name) for name, count in quants if count <= most]
        if fitting:
            yield f"the quant {max(fitting)[1]} ({size(max(fitting)[0])})"
        elif not quants:
            yield f"a quant of at most {size(most)}"


def smaller_caches(
    result: Estimate,
    space: int,
    choices: Choices,
    free: Container[str] = ("cache_ram", "checkpoints"),
) -> Choices:
    """With the prompt cache and checkpoints that `space` bytes can take. Only the `free` change."""
    count, cache = choices.checkpoints, choices.cache_ram
    if "checkpoints" in free and result.checkpoints:
        for_cache = min(result.prompt_cache, space // 2 if "cache_ram" in free else space)
        count = count * min(max(space - for_cache, 0), result.checkpoints) // result.checkpoints
    if "cache_ram" in free:
        left = space - result.checkpoints * count // max(choices.checkpoints, 1)
        cache = min(max(left, 0), result.prompt_cache) // MIB * MIB
    return replace(choices, cache_ram=cache, checkpoints=count)


def cache_advice(result: Estimate, space: int, choices: Choices) -> str:
    """As "args" spells them."""
    less = smaller_caches(result, space, choices)
    said = [f'"cache-ram": {(less.cache_ram or 0) // MIB}']
    said += [f'"ctx-checkpoints": {less.checkpoints}'] * (less.checkpoints < choices.checkpoints)
    return ", ".join(said)
