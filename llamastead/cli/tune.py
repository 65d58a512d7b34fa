"""The command line of `llamastead tune`."""

import json
import re
from pathlib import Path

import click

from llamastead.base.problems import Refused, printable
from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import (
    connected,
    consent,
    load,
    servers_named,
    show_progress,
)

_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


def _duration(_: click.Context, __: click.Parameter, given: str) -> float:
    found = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) *(s|[a-z]+?)s?", given.strip().lower())
    seconds = float(found[1]) * _UNITS.get(found[2], 0) if found else 0
    if not 10 <= seconds <= 24 * 3600:
        raise click.BadParameter("give a time with its unit, from 10s to 24h, such as 15m")
    return seconds


@click.command()
@reads_inventory
@click.argument("names", nargs=-1, metavar="NAME")
@click.option(
    "--budget", default="15m", callback=_duration, help="Time limit for the search. [15m]"
)
@click.option(
    "--goal",
    type=click.Choice(["balanced", "generation", "prompt"], case_sensitive=False),
    default="balanced",
    help="Which speed to optimise. [balanced]",
)
@click.option(
    "--allow",
    multiple=True,
    type=click.Choice(["kv-cache", "context"], case_sensitive=False),
    help="Also try a q8_0 KV cache, or half the context.",
)
@click.option("-y", "--yes", is_flag=True, help="Pause the server without asking.")
def tune(
    inventory: Path,
    limit: tuple[str, ...],
    data: dict[str, str],
    as_json: bool,
    names: tuple[str, ...],
    budget: float,
    goal: str,
    allow: tuple[str, ...],
    yes: bool,
) -> None:
    """Search for faster settings for one server.

    It prints the server's new "args" for you to paste, and deploys nothing.
    """
    from llamastead.commands.tune import session
    from llamastead.session.inspection import inspect

    if len(names) != 1:
        raise click.UsageError("Give the NAME of one server.")
    hosts, folder = load(inventory, limit, data)
    found = [(h, n) for h, own in servers_named(hosts, folder, names).items() for n in own]
    if len(found) > 1:
        places = ", ".join(f'"{own}" on {host.name}' for host, own in found)
        raise Refused(
            f"tune works on one server at a time, but the name matches several: {places}.",
            f"Choose one: --limit {found[0][0].name}",
        )
    host, name = found[0]
    show_progress()
    try:
        with connected(host):
            outcome = session.tune(inspect(host, folder), name, budget, goal, allow, consent(yes))
    except Refused as refused:
        raise refused.about(f'{host.name}: server "{name}"') from None
    if as_json:
        click.echo(json.dumps({host.name: {name: outcome.as_data()}}, indent=2))
    else:
        click.echo(printable("\n".join(outcome.lines(host.name, name))))
