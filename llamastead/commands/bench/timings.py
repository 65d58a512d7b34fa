"""One run's figures, from what timed.sh saw."""

import json
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.commands.bench.results import Run
from llamastead.facts.health import parse_figures
from llamastead.facts.reply import Reply
from llamastead.facts.sections import sections_of


@dataclass(frozen=True)
class _Timed:
    began: float
    first: float
    ended: float
    prompt_seconds: float
    generated: int
    generation_tps: float


def parse_run(sections: Mapping[str, str], depth: int, cards: Sequence[str]) -> Run:
    each = [_timed(text, depth) for text in sections_of("request", sections).values()]
    # Requests overlap on a server with several slots, and queue on one with a single slot.
    reading = _covered((one.first - one.prompt_seconds, one.first) for one in each)
    writing = _covered((one.first, one.ended) for one in each)
    together = sum(one.generated - 1 for one in each) / max(writing, 1e-6)
    vram, watts = [], []
    for at, text in sections_of("cards", sections).items():
        figures = [figure for address, figure in parse_figures(text) if address in cards]
        if figures and all(figure.used is not None for figure in figures):
            vram.append(sum(figure.used or 0 for figure in figures))
        generating = max(one.first for one in each) <= float(at) <= max(one.ended for one in each)
        if figures and generating and all(figure.watts for figure in figures):
            watts.append(sum(figure.watts or 0 for figure in figures))
    memory = sections.get("memory", "").strip()
    return Run(
        depth=depth,
        prompt_tps=_rounded(depth * len(each) / max(reading, 1e-6)),
        generation_tps=_rounded(each[0].generation_tps if len(each) == 1 else together),
        ttft_ms=_rounded(1000 * max(one.first - one.began for one in each)),
        ram_mib=int(memory) >> 10 if memory.isdecimal() else None,
        peak_vram_mib=max(vram, default=None),
        watts=_rounded(statistics.fmean(watts)) if watts else None,
    )


def _rounded(figure: float) -> float:
    return max(round(figure, 3), 0.001)


def _timed(text: str, depth: int) -> _Timed:
    times = {what: float(at) for what, at in re.findall(r"(?m)^(\w+) (\d+\.\d+)$", text)}
    try:
        timings = json.loads(re.findall(r'"timings":(\{[^}]*\})', text)[-1])
        timed = _Timed(
            times["began"],
            times["first"],
            times["ended"],
            timings["prompt_ms"] / 1000,
            int(timings["predicted_n"]),
            float(timings["predicted_per_second"]),
        )
        read = timings["prompt_n"]
    except (LookupError, ValueError, TypeError):
        said = re.sub(r"(?m)^(\w+ \d+\.\d+$|data: |error: )", "", text).strip()
        raise Refused(
            f"it did not finish a request with a prompt of {depth} tokens:{Reply(0, said)}",
            '"llamastead status --deep" checks it with long prompts.',
        ) from None
    if read != depth or timed.generated < 2:
        raise Refused(
            f"it read {read} of a prompt's {depth} tokens, and generated {timed.generated}, so "
            "its speed cannot be measured.",
            'Remove any "n-predict" from "args", or try a smaller --depth.',
        )
    return timed


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
