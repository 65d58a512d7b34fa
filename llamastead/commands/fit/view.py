"""How `llamastead fit` shows its answer: bars and a table, or JSON."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from llamastead.base.problems import printable, size
from llamastead.commands.fit.answer import Answer, Machine
from llamastead.commands.fit.entry import Request
from llamastead.commands.fit.ranking import Quant, Setup, alternative, best
from llamastead.formats.python_literal import as_python
from llamastead.memory.estimate import MIB, Use
from llamastead.settings.host import VRAM_RESERVE

_BAR = 48
_BESIDE_BAR = 26  # columns, for its figures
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
_ESTIMATE = "This is an estimate: the compute buffers can be off by 20%, or by 150 MiB."
_NO_RAM = "RAM was not checked: add --ram SIZE."
_RUNS = {
    "gpu": "fully on the GPU",
    "experts_in_ram": "with experts in RAM",
    "partly_on_gpu": "partly on the CPU",
    "cpu": "on the CPU",
}
_WHY = {
    "gpu": "Fully on the GPU is the fastest way to run it.",
    "experts_in_ram": "Experts in RAM are slower than a model that is fully on the GPU.",
    "partly_on_gpu": "Expect it to be slow: a smaller model that fits the GPU is much faster.",
    "cpu": "On the CPU, the larger the quant, the slower it runs.",
}


def _mib(count: int) -> float:
    return round(count / MIB, 2)


def _columns(answer: Answer, machine: Machine) -> list[tuple[str, dict[str, int], int | None]]:
    result = answer.estimate
    growth = {"prompt_cache": result.prompt_cache, "checkpoints": result.checkpoints}
    cards = zip(machine.names, result.cards, machine.vram, strict=True)
    return [
        *((name, asdict(use), whole) for name, use, whole in cards),
        ("RAM", asdict(result.host) | growth, machine.ram),
    ]


def as_data(answer: Answer, machine: Machine) -> dict[str, Any]:
    result = answer.estimate

    def figures(use: Use) -> dict[str, float | None]:
        untold = _CONTEXT_PARTS if result.unknown else ()
        return {name: None if name in untold else _mib(n) for name, n in asdict(use).items()}

    lent = len(machine.devices) - len(machine.cards)
    split = machine.shared_out(answer.model, answer.choices).split
    shares = (figures(use) | {"layers": n} for use, n in zip_longest(result.cards, map(int, split)))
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
        "gpus": [figures(use) for use in result.cards[lent:]],
        **({"workers": [[next(shares) for _ in each] for each in machine.workers]} if lent else {}),
        "host": figures(result.host) | extra,
        "nearest": answer.nearest,
        "unknown": list(dict.fromkeys(result.unknown)),
        "notes": [*result.notes, _ESTIMATE],
    }


def print_answer(answer: Answer, request: Request, machine: Machine, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(as_data(answer, machine), indent=2))
        return
    console, result, choices = _console(), answer.estimate, answer.choices
    settings = [f"{choices.context} tokens", f"{choices.slots} slot" + "s" * (choices.slots > 1)]
    settings.append(f"KV cache {'/'.join(dict.fromkeys((choices.type_k, choices.type_v)))}")
    layers = len(answer.model.shape.layers)
    settings += [f"n-cpu-moe {min(choices.cpu_moe, layers)}"] * bool(
        choices.cpu_moe or "cpu_moe" in choices.auto
    )
    if choices.layers is not None and choices.layers <= layers:
        settings.append(f"{choices.layers} layers on the GPU")
    _say(console, f"{answer.name} ({answer.model.shape.architecture}): {', '.join(settings)}")
    _say(console, _hardware(request, machine), "")

    columns = _columns(answer, machine)
    margin = max(6, *(len(name) + 1 for name, _, _ in columns))
    width = max(min(_BAR, console.width - _BESIDE_BAR - margin), 8)
    for name, parts, whole in columns:
        console.print(Text.assemble(f"{name:{margin}}", _bar(parts, whole, width)))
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
    if machine.workers:
        split = machine.shared_out(answer.model, choices).split
        shares = [f"{n:g} on {name}" for n, name in zip(split, machine.names, strict=False)]
        shares += [f"{left:g} in RAM" for left in [layers + 1 - sum(split)] if left]
        lines.append(f"Layers, with the output as one: {', '.join(shares)}.")
    if result.locked:
        lines.append(f"The memory lock (mlock) holds {size(result.locked)} of RAM.")
    if answer.by_cache_type:
        largest = (f"{kind} {count or 'none'}" for kind, count in answer.by_cache_type.items())
        lines.append(f"Largest context by KV cache type: {', '.join(largest)}.")
    lines += [
        f"Cannot estimate the KV cache and compute buffers: {why}."
        for why in dict.fromkeys(result.unknown)
    ]
    lines += [*result.notes, _verdict(answer, machine), *(f"  {each}" for each in answer.nearest)]
    _say(console, *lines, _ESTIMATE)
    if answer.fits:
        _print_entry(console, request.entry_for(choices, answer.model), machine)


def _verdict(answer: Answer, machine: Machine) -> str:
    if answer.fits is None:
        return "The weights fit, but the whole model may not."
    if answer.fits and answer.nearest:
        return "It fits, but its caches can outgrow the RAM with use. To limit them, set:"
    if not answer.fits:
        return "It does not fit." + " Any one of these changes would make it fit:" * bool(
            answer.nearest
        )
    reserve = f", with {size(machine.reserve)} of VRAM kept free" * bool(
        machine.vram and machine.reserve
    )
    return f"It fits{reserve}." + f" {_NO_RAM}" * (machine.ram is None)


def _bar(parts: dict[str, int], whole: int | None, width: int) -> Text:
    total = sum(parts.values())
    scale, bar, done = width / max(whole or 0, total, 1), Text("["), 0
    for key, count in parts.items():
        _, letter, colour = _PARTS[key]
        bar.append(letter * (round((done + count) * scale) - round(done * scale)), colour)
        done += count
    bar.append("." * (width - round(total * scale)) + f"] {size(total)}")
    return bar.append(
        f" of {size(whole)}" if whole else "", "red" if whole and total > whole else None
    )


def _quants_as_data(quants: list[Quant], request: Request) -> dict[str, Any]:
    def setup(found: Setup | None) -> dict[str, object] | None:
        if found is None:
            return None
        numbers = {"ctx_size": found.choices.context, "n_cpu_moe": found.cpu_moe}
        return {"placement": found.placement, **numbers, "n_gpu_layers": found.gpu_layers}

    def pick(quant: Quant | None) -> dict[str, object] | None:
        return {"quant": quant.name, "server": _entry(quant, request)} if quant else None

    return {
        "fits": any(quant.fits for quant in quants),
        "best": pick(best(quants)),
        "alternative": pick(alternative(quants)),
        "quants": {
            q.name: {"size": q.size, "fits": q.fits, "max_context": q.max_context}
            | {"n_cpu_moe": q.cpu_moe, "remark": q.remark, "runs": setup(q.setup)}
            for q in quants
        },
    }


def _entry(quant: Quant, request: Request) -> dict[str, object]:
    assert quant.setup
    return request.entry_for(quant.setup.choices, quant.setup.model, quant.name)


def print_quants(quants: list[Quant], request: Request, machine: Machine, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(_quants_as_data(quants, request), indent=2))
        return
    console, chosen = _console(), best(quants)
    _say(console, str(request.finder.server.model), _hardware(request, machine), "")
    console.print(_table(quants, chosen))
    remarks = dict.fromkeys(quant.remark for quant in quants if quant.remark)
    _say(console, "", *(f"Cannot estimate: {why.rstrip('.')}." for why in remarks), _ESTIMATE)
    if machine.ram is None:
        _say(console, _NO_RAM)
    if chosen and chosen.setup:
        _say(console, "", f"Best: {_described(chosen)}.", _trade_off(chosen, alternative(quants)))
        _print_entry(console, _entry(chosen, request), machine)
    elif any(quant.fits is None for quant in quants):
        _say(console, "", "No quant is known to run on this hardware.")
    else:
        hint = ", or other llama-server options" * bool(request.finder.server.args)
        _say(console, "", f"No quant runs on this hardware. Try a smaller model{hint}.")


def _table(quants: list[Quant], chosen: Quant | None) -> Table:
    setups = [quant.setup for quant in quants]
    runs = [
        f"yes, {_RUNS[q.setup.placement]}" if q.setup else "unknown" if q.fits is None else "no"
        for q in quants
    ]
    columns: dict[str, Sequence[object]] = {
        "Quant": [quant.name + " (best)" * (quant is chosen) for quant in quants],
        "Size": [size(quant.size) for quant in quants],
        "Runs": runs,
        "Context": [s and s.choices.context for s in setups],
        "n-cpu-moe": [s and s.cpu_moe for s in setups],
        "GPU layers": [s and s.gpu_layers for s in setups],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    table = Table(box=None, pad_edge=False)
    for heading in shown:
        is_text = heading in ("Quant", "Runs")
        table.add_column(
            heading, justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold"
        )
    for quant, *cells in zip(quants, *shown.values(), strict=True):
        row = (Text(printable(str(cell or ""))) for cell in cells)
        table.add_row(*row, style="bold" if quant is chosen else None)
    return table


def _described(quant: Quant) -> str:
    assert quant.setup
    where, context = _RUNS[quant.setup.placement], quant.setup.choices.context
    return f"{quant.name} ({size(quant.size)}), {where}, at a context of {context}"


def _trade_off(chosen: Quant, other: Quant | None) -> str:
    assert chosen.setup
    why = _WHY[chosen.setup.placement]
    if other is None:
        return why
    if other.size < chosen.size:
        return f"{why} Faster, but less accurate: {_described(other)}."
    return f"{why} More accurate, but slower: {_described(other)}."


def _hardware(request: Request, machine: Machine) -> str:
    cards = f"{' + '.join(map(size, machine.cards))} of VRAM" if machine.cards else "no GPU"
    ram = f", {size(machine.ram)} of RAM" if machine.ram else ""
    profile = request.finder.server.profile
    workers = "".join(
        f" Worker W{number}: {' + '.join(size(device.space) for device in devices)} of "
        f"{'RAM' if devices[0].is_ram else 'VRAM'}."
        for number, devices in enumerate(machine.workers, 1)
    )
    return f"Hardware: {cards}{ram}.{workers}" + (f" Profile: {profile}." if profile else "")


def _print_entry(console: Console, entry: dict[str, object], machine: Machine) -> None:
    reserve = f', and set "llama_vram_reserve" to "{machine.reserve // MIB}MiB"'
    reserve *= machine.reserve != VRAM_RESERVE
    if machine.workers:
        entry = entry | {"workers": [f"W{n + 1}" for n in range(len(machine.workers))]}
        reserve += ", with the workers' own host names"
    _say(console, "", f'To deploy it, paste this into "llama_servers" in your inventory{reserve}:')
    click.echo(printable(f'\n"chat": {as_python(entry)},'))  # never wrapped: it is code


def _say(console: Console, *lines: str) -> None:
    """Wraps between words only, so that a name can be copied."""
    for line in lines:
        indent = "    " * line.startswith(" ")
        wrapper = textwrap.TextWrapper(
            console.width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        click.echo(wrapper.fill(printable(line)))


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)
