"""The command line of `llamastead tune`."""

import json
import re
from pathlib import Path

import click

from llamastead.base.problems import Refused, printable
from llamastead.commands.hosts import (
    connected,
    consent,
    load,
    reads_inventory,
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
@click.argument("name")
@click.option("--budget", default="15m", callback=_duration, help="The longest to search. [15m]")
@click.option(
    "--goal",
    type=click.Choice(["balanced", "generation", "prompt"], case_sensitive=False),
    default="balanced",
    help="Which speed counts. [balanced]",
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
    name: str,
    budget: float,
    goal: str,
    allow: tuple[str, ...],
    yes: bool,
) -> None:
    """Search for faster settings for one server, and print its new "args". Deploys nothing."""
    from llamastead.commands.tune import session
    from llamastead.session.inspection import Inspection

    hosts, folder = load(inventory, limit, data)
    found = [(h, n) for h, names in servers_named(hosts, folder, [name]).items() for n in names]
    if len(found) > 1:
        places = ", ".join(f'"{own}" on {host.name}' for host, own in found)
        raise Refused(
            f"it tunes one server, and there are {places}.",
            f"Choose one: --limit {found[0][0].name}",
        )
    host, name = found[0]
    show_progress()
    try:
        with connected(host):
            outcome = session.tune(
                Inspection(host, folder), name, budget, goal, allow, consent(yes)
            )
    except Refused as refused:
        raise refused.about(f'{host.name}: server "{name}"') from None
    if as_json:
        click.echo(json.dumps({host.name: {name: outcome.as_data()}}, indent=2))
    else:
        click.echo(printable("\n".join(outcome.lines(host.name, name))))
