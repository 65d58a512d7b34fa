"""How `llamastead fit` shows its answer: bars and a table, or JSON."""

import json
from dataclasses import asdict
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from llamastead.base.problems import printable, size
from llamastead.commands.fit.answer import Answer, Machine, QuantAnswer
from llamastead.memory.estimate import MIB, Use

_BAR = 48
_CONTEXT_PARTS = ("kv", "recurrent", "compute")
# Each part's label, its letter in a bar, and its colour.
_PARTS = {
    "weights": ("Weights", "W", "blue"),
    "kv": ("KV cache", "K", "green"),
    "recurrent": ("Recurrent state", "R", "cyan"),
    "compute": ("Compute", "C", "yellow"),
    "overhead": ("Overhead", "O", "magenta"),
    "prompt_cache": ("Prompt cache, at most", "P", "white"),
    "checkpoints": ("Checkpoints, at most", "S", "bright_black"),
}
_ESTIMATE = "This is an estimate. Compute can be off by a fifth, or by 150 MiB."


def _mib(count: int) -> float:
    return round(count / MIB, 2)


def _columns(answer: Answer, space: Machine) -> list[tuple[str, dict[str, int], int | None]]:
    result = answer.estimate
    growth = {"prompt_cache": result.prompt_cache, "checkpoints": result.checkpoints}
    cards = zip(result.cards, space.vram, strict=True)
    return [
        *((f"GPU {n}", asdict(use), whole) for n, (use, whole) in enumerate(cards)),
        ("RAM", asdict(result.host) | growth, space.ram),
    ]


def as_data(answer: Answer, space: Machine) -> dict[str, Any]:
    result = answer.estimate

    def figures(use: Use) -> dict[str, float | None]:
        untold = _CONTEXT_PARTS if result.unknown else ()
        return {name: None if name in untold else _mib(n) for name, n in asdict(use).items()}

    extra = {
        name: _mib(getattr(result, name)) for name in ("prompt_cache", "checkpoints", "locked")
    }
    return {
        "fits": answer.fits,
        "max_context": answer.max_context,
        "max_context_by_type": answer.by_cache_type,
        "ctx_size": answer.choices.context,
        "n_cpu_moe": min(answer.choices.cpu_moe, len(answer.model.shape.layers)),
        "architecture": answer.model.shape.architecture,
        "gpus": [figures(use) for use in result.cards],
        "host": figures(result.host) | extra,
        "nearest": answer.nearest,
        "unknown": list(dict.fromkeys(result.unknown)),
        "notes": [*result.notes, _ESTIMATE],
    }


def print_answer(answer: Answer, space: Machine, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(as_data(answer, space), indent=2))
        return
    console, result, choices = _console(), answer.estimate, answer.choices
    settings = [f"{choices.context} tokens", f"{choices.slots} slot(s)"]
    settings.append(f"KV {'/'.join(dict.fromkeys((choices.type_k, choices.type_v)))}")
    layers = len(answer.model.shape.layers)
    settings += [f"n-cpu-moe {min(choices.cpu_moe, layers)}"] * bool(
        choices.cpu_moe or "cpu_moe" in choices.auto
    )
    if choices.layers is not None and choices.layers <= layers:
        settings.append(f"{choices.layers} layers on the GPU")
    console.print(
        printable(f"{answer.name} ({answer.model.shape.architecture}): {', '.join(settings)}\n")
    )

    columns = _columns(answer, space)
    for name, parts, whole in columns:
        console.print(Text.assemble(f"{name:6}", _bar(parts, whole)))
    table = Table(box=None, pad_edge=False)
    table.add_column("\nMiB")
    for name, _, _ in columns:
        table.add_column(f"\n{name}", justify="right")
    for key, (label, letter, _) in _PARTS.items():
        cells = (f"{parts[key] / MIB:,.1f}" if key in parts else "" for _, parts, _ in columns)
        untold = result.unknown and key in (*_CONTEXT_PARTS, "checkpoints")
        table.add_row(f"{letter} {label}", *(["?"] * len(columns) if untold else cells))
    table.add_row(
        "Total", *(f"{sum(parts.values()) / MIB:,.1f}" for _, parts, _ in columns), style="bold"
    )
    table.add_row(
        "Free", *(f"{(w - sum(p.values())) / MIB:,.1f}" if w else "" for _, p, w in columns)
    )
    console.print(table)

    lines = [""]
    if result.locked:
        lines.append(f"mlock pins {size(result.locked)} of RAM.")
    if answer.by_cache_type:
        largest = (f"{kind} {count or 'none'}" for kind, count in answer.by_cache_type.items())
        lines.append(f"The largest context, by KV type: {', '.join(largest)}.")
    lines += [
        f"Its caches and compute cannot be told: {why}." for why in dict.fromkeys(result.unknown)
    ]
    lines += [*result.notes, _verdict(answer, space), *(f"  {each}" for each in answer.nearest)]
    console.print(printable("\n".join([*lines, _ESTIMATE])))


def _verdict(answer: Answer, space: Machine) -> str:
    if answer.fits is None:
        return "Its weights fit. Whether the rest does is not known."
    if answer.fits and answer.nearest:
        return "It fits at first, but its caches can outgrow the RAM. With this, they cannot:"
    if not answer.fits:
        return "It does not fit." + " Any one of these would:" * bool(answer.nearest)
    reserve = f", with {size(space.reserve)} of VRAM kept free" * bool(space.vram and space.reserve)
    return f"It fits{reserve}." + " RAM was not checked: give --ram." * (space.ram is None)


def _bar(parts: dict[str, int], whole: int | None) -> Text:
    total = sum(parts.values())
    scale, bar, done = _BAR / max(whole or 0, total, 1), Text("["), 0
    for key, count in parts.items():
        _, letter, colour = _PARTS[key]
        bar.append(letter * (round((done + count) * scale) - round(done * scale)), colour)
        done += count
    bar.append("." * (_BAR - round(total * scale)) + f"] {size(total)}")
    return bar.append(
        f" of {size(whole)}" if whole else "", "red" if whole and total > whole else None
    )


def print_quants(answers: dict[str, QuantAnswer], as_json: bool) -> None:
    if as_json:
        rows = {
            name: {"size": a.size, "fits": a.fits, "max_context": a.max_context}
            | {"n_cpu_moe": a.cpu_moe, "remark": a.remark}
            for name, a in answers.items()
        }
        click.echo(
            json.dumps({"fits": any(a.fits for a in answers.values()), "quants": rows}, indent=2)
        )
        return
    table = Table("Quant", "Size", "Fits", "Largest context", "", box=None, pad_edge=False)
    for name, each in answers.items():
        verdict = {True: "yes", False: "no", None: "?"}[each.fits]
        remark = each.remark
        if each.cpu_moe is not None:
            remark = f"{'with' if each.fits else 'it would, with'} n-cpu-moe {each.cpu_moe}"
        cells = (name, size(each.size), verdict, str(each.max_context or ""), remark)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    console = _console()
    console.print(table)
    console.print(_ESTIMATE)


def _console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000
    return console
