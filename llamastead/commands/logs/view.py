"""Prints the lines of one or more hosts' logs."""

import heapq
import json
from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from llamastead.base.problems import Refused, printable
from llamastead.commands.logs.lines import Line


def print_logs(
    hosts: Sequence[str],
    read: Iterable[tuple[str, list[Line] | Refused]],
    follow: bool,
    as_json: bool,
) -> bool:
    """Whether any host failed."""
    width = max(map(len, hosts)) if len(hosts) > 1 else 0

    def show(lines: Sequence[tuple[str, Line]]) -> None:
        each = (_json(*pair) if as_json else _text(*pair, width) for pair in lines)
        click.echo("".join(f"{line}\n" for line in each), nl=False)

    failed = False
    pasts: list[list[tuple[str, Line]]] = []
    for host, found in read:
        if isinstance(found, Refused):
            failed = True
            click.echo(str(found.about(host)), err=True)
            continue
        lines = [(host, line) for line in found]
        if not lines and not follow:
            click.echo(
                f"{host}: no lines to show. A server has a log once systemd has started it.",
                err=True,
            )
        # A host that is slow to connect must not hold up the others.
        if follow:
            show(lines)
        else:
            pasts.append(lines)
    show(list(heapq.merge(*pasts, key=lambda pair: pair[1].time)))
    return failed


def _text(host: str, line: Line, width: int) -> str:
    origin = f"{printable(host):<{width}} | " if width else ""
    member = f"[{line.member}] " if line.member else ""
    return f"{origin}{datetime.fromtimestamp(line.time):%Y-%m-%d %H:%M:%S} {member}{line.text}"


def _json(host: str, line: Line) -> str:
    time = datetime.fromtimestamp(line.time).astimezone().isoformat(timespec="microseconds")
    return json.dumps({"host": host, "time": time, "member": line.member, "text": line.text})
