"""Results as an SVG file: each figure against the depth, with its spread."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

from llamastead.base.problems import Refused, printable
from llamastead.commands.bench.comparison import METRICS, differences, rows_of
from llamastead.commands.bench.results import Result
from llamastead.commands.bench.view import label
from llamastead.planning.servers.unit import render

WIDTH, HEIGHT = 260, 220  # of one panel's axes
# Told apart with any kind of colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def write(path: Path, results: Sequence[Result]) -> Path:
    try:
        path.write_text(draw(results), encoding="utf-8")
    except OSError as error:
        raise Refused(
            f"{path} cannot be written: {error.strerror}.", "Choose another path."
        ) from None
    return path


def draw(results: Sequence[Result]) -> str:
    every = [rows_of(result) for result in results]
    places = sorted({(row.requests, row.depth, row.label) for rows in every for row in rows})
    across = {name: WIDTH * (n + 0.5) / len(places) for n, (*_, name) in enumerate(places)}
    colours = [_COLOURS[n % len(_COLOURS)] for n in range(len(results))]
    panels = []
    for metric, title in METRICS.items():
        spreads = [row.figures[metric] for rows in every for row in rows]
        step = _step(max(spread.mean + spread.deviation for spread in spreads))
        scale = HEIGHT / (5 * step)
        series = [
            [
                {
                    "x": round(across[row.label] + 5 * (n - (len(results) - 1) / 2), 1),
                    "y": round(HEIGHT - row.figures[metric].mean * scale, 1),
                    "reach": round(
                        min(row.figures[metric].deviation, row.figures[metric].mean) * scale, 1
                    ),
                    "alone": row.requests == 1,
                }
                for row in rows
            ]
            for n, rows in enumerate(every)
        ]
        ticks = {f"{step * n:g}": HEIGHT - HEIGHT * n / 5 for n in range(6)}
        panels.append({"title": title, "ticks": ticks, "series": series})
    legend = [
        printable(f"{label(each, results)}: {each.model}, llama.cpp {(each.commit or '?')[:12]}")
        for each in results
    ]
    differing = "; ".join(differences(*results)) if len(results) == 2 else ""
    caption = "Bars: one standard deviation." + f" What differs: {differing}" * bool(differing)
    return render(
        "bench.svg.j2",
        width=WIDTH,
        height=HEIGHT,
        panels=panels,
        across=across,
        colours=colours,
        legend=legend,
        caption=printable(textwrap.shorten(caption, 160)),
    )


def _step(most: float) -> float:
    """The round number of which five reach `most`."""
    power = 10.0 ** math.floor(math.log10(most / 5))
    return next(
        power * factor for factor in (1, 1.5, 2, 3, 4, 5, 8, 10, 20) if 5 * power * factor >= most
    )
