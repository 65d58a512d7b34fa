"""Results and comparisons, as tables and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from llamastead.base.problems import printable
from llamastead.commands.bench.comparison import METRICS, changes, differences, rows_of, slowdowns
from llamastead.commands.bench.results import Result

_STYLES = {"slower": "red", "faster": "green", "unsure": "yellow"}


def label(result: Result, beside: Iterable[Result] = ()) -> str:
    """What tells it from the others."""
    others = [other for other in beside if other is not result]
    if any((other.host, other.server) == (result.host, result.server) for other in others):
        return result.date.replace("T", " ").removesuffix("Z")
    same_host = all(other.host == result.host for other in others)
    return result.server if same_host else f"{result.host}: {result.server}"


def result_data(result: Result, price: float | None) -> dict[str, Any]:
    summary = [
        {
            "requests": row.requests,
            "depth": row.depth,
            **{metric: asdict(spread) for metric, spread in row.figures.items()},
            "ram_mib": row.ram_mib,
            "peak_vram_mib": row.peak_vram_mib,
            "watts": row.watts,
            "tokens_per_watt": row.tokens_per_watt,
            "cost_per_million": row.cost(price),
        }
        for row in rows_of(result)
    ]
    return {**result.model_dump(), "summary": summary}


def comparison_data(old: Result, new: Result) -> dict[str, Any]:
    return {
        "against": {"host": old.host, "server": old.server, "date": old.date},
        "differences": list(differences(old, new)),
        "changes": [asdict(change) | {"percent": change.percent} for change in changes(old, new)],
        "slowdown": bool(slowdowns(old, new)),
    }


def print_result(result: Result, price: float | None) -> None:
    rows = rows_of(result)
    columns: dict[str, list[object]] = {"Depth": [row.label for row in rows]}
    columns |= {title: [row.figures[metric] for row in rows] for metric, title in METRICS.items()}
    for title, figures, form in (
        ("RAM, MiB", [row.ram_mib for row in rows], "d"),
        ("Peak VRAM, MiB", [row.peak_vram_mib for row in rows], "d"),
        ("Watts", [row.watts for row in rows], ".0f"),
        ("t/s per watt", [row.tokens_per_watt for row in rows], ".3g"),
        ("Cost of 1M tokens", [row.cost(price) for row in rows], ".3g"),
    ):
        if any(figure is not None for figure in figures):
            columns[title] = ["" if figure is None else format(figure, form) for figure in figures]
    count = rows[0].figures["prompt_tps"].count
    say(
        f'{result.host}: "{result.server}", {result.model}, llama.cpp '
        f"{(result.commit or '?')[:12]}; mean ± standard deviation of {count} runs"
    )
    _print_table(list(columns), [(cells, None) for cells in zip(*columns.values(), strict=True)])
    if price is not None and not any(row.watts for row in rows):
        say("None of its cards reports its power draw, so the cost cannot be worked out.")


def print_comparison(old: Result, new: Result) -> None:
    found, names = list(changes(old, new)), [label(each, [old, new]) for each in (old, new)]
    differing = "; ".join(differences(old, new)) or "nothing"
    say(f"\n{names[1]} beside {names[0]}. What differs: {differing}.")
    if not found:
        say("They have no depth in common. Measure both with the same --depth.")
        return
    rows = [
        (
            (METRICS[c.metric], c.row, c.old, c.new, f"{c.percent:+.0f} %", c.verdict or "noise"),
            _STYLES.get(c.verdict),
        )
        for c in found
    ]
    _print_table(["", "Depth", *names, "Change", ""], rows)
    if any(change.verdict == "unsure" for change in found):
        say(
            'In the rows marked "unsure", the runs vary too much to compare. Use --runs 8, on an '
            "idle host."
        )
    if slowdowns(old, new):
        say(
            f'{new.host}: "{new.server}" has become slower, beyond the noise.\nIf the host was '
            "idle both times, undo the differences listed above. tasks/rollback.py undoes an "
            "update."
        )


def say(text: str) -> None:
    Console(highlight=False).print(Text(printable(text)), soft_wrap=True)


def _print_table(
    headings: Sequence[str], rows: Iterable[tuple[Sequence[object], str | None]]
) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)), justify="right", overflow="fold")
    for cells, style in rows:
        table.add_row(*(Text(str(cell)) for cell in cells), style=style)
    console.print(table)
