"""What a build's own llama-fit-params says, as corrections to our estimate.

That tool knows no unified cache, draft or projector. So it is asked about the rest, and what it
finds more or less than we do for that is carried over to the whole.
"""

import bisect
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from llamastead.memory.choices import ALL, Choices
from llamastead.memory.estimate import HOST, MIB, Model, Use, context_of, estimate
from llamastead.memory.shape import Shape


@dataclass(frozen=True)
class Measure:
    asked: Choices
    figures: tuple[tuple[int, int, int], ...]  # weights, context and compute; of RAM last


def askable(shape: Shape, choices: Choices) -> Choices:
    context = context_of(shape, choices)
    return replace(
        choices, context=context, unified=False, speculation=(), moe_cache=0, auto=frozenset()
    )


def tool_arguments(asked: Choices, devices: Sequence[str], layers: int) -> list[str]:
    options: dict[str, object] = {
        "--fit-print": "on",
        "--device": ",".join(devices) or "none",
        "--ctx-size": asked.context,
        "--parallel": asked.slots,
        "--batch-size": asked.ubatch,
        "--ubatch-size": asked.ubatch,
        "--cache-type-k": asked.type_k,
        "--cache-type-v": asked.type_v,
        "--flash-attn": "auto" if asked.flash_attention else "off",
        "--n-gpu-layers": ALL if asked.layers is None else asked.layers,
        "--split-mode": asked.split_mode,
        "--main-gpu": asked.main_gpu,
        # Of two rules for a tensor, the first holds.
        "--override-tensor": ",".join(map("=".join, asked.overrides)) or None,
        "--n-cpu-moe": min(asked.cpu_moe, layers) or None,
        "--n-cpu-ffn": min(asked.cpu_ffn, layers) or None,
        "--tensor-split": ",".join(map(str, asked.split)) or None,
    }
    words = [word for flag, v in options.items() if v is not None for word in (flag, str(v))]
    return words + ["--swa-full"] * asked.swa_full + ["--no-kv-offload"] * (not asked.kv_offload)


def parse_measure(text: str, asked: Choices, cards: int) -> Measure | None:
    rows = re.findall(r"(?m)^\S+ (\d{1,9}) (\d{1,9}) (\d{1,9}) *$", text)
    figures = tuple((int(a) * MIB, int(b) * MIB, int(c) * MIB) for a, b, c in rows)
    return Measure(asked, figures) if len(figures) == cards + 1 else None


def corrections(
    shape: Shape, measures: Sequence[Measure], choices: Choices, vram: Sequence[int]
) -> dict[int, Use]:
    """Between two contexts that were measured, or beyond them, on the line through the two."""
    context = context_of(shape, choices)
    # Of several for one context, the one whose experts are placed most alike.
    alike = sorted(measures, key=lambda each: -abs(each.asked.cpu_moe - choices.cpu_moe))
    by_context = {each.asked.context or 0: each for each in alike}
    points = sorted(by_context)
    if len(points) == 1:
        found = _corrections(shape, alike[-1], vram)
    else:
        above = min(max(bisect.bisect_left(points, context), 1), len(points) - 1)
        low, high = points[above - 1 : above + 1]
        less, more = (_corrections(shape, by_context[n], vram) for n in (low, high))
        found = {}
        for place in less:
            parts = zip(astuple(less[place]), astuple(more[place]), strict=True)
            found[place] = Use(*(a + (b - a) * (context - low) // (high - low) for a, b in parts))
    if shape.unknown and choices.unified:
        # The tool gives each slot a part of the context, and its mask is as much smaller.
        mask = 2 * choices.ubatch * (context - context // choices.slots)
        found = {place: use + Use(compute=mask) for place, use in found.items()}
    return found


def _corrections(shape: Shape, measure: Measure, vram: Sequence[int]) -> dict[int, Use]:
    def beyond_rounding(theirs: int, ours: int) -> int:
        return theirs - ours if abs(theirs - ours) > max(ours // 100, MIB) else 0

    result = estimate(Model(shape), measure.asked, vram)
    # The tool keeps a whole batch's logits, and a server does not. Below those it says nothing.
    logits = measure.asked.ubatch * shape.vocabulary * 4
    found = {}
    for place, (weights, context, compute) in zip(
        [*range(len(vram)), HOST], measure.figures, strict=True
    ):
        ours = result.on(place)
        found[place] = Use(
            weights=beyond_rounding(weights, ours.weights),
            kv=beyond_rounding(context, result.context_on(place)),
            compute=beyond_rounding(compute, ours.compute) if compute > 1.3 * logits else 0,
        )
    return found
