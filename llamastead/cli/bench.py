"""The command lines of `llamastead bench` and `compare`."""

import json
import math
import re
import sys
from pathlib import Path

import click

from llamastead.base.problems import Refused
from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import consent, load, servers_named, show_progress

MAX_DEPTH, MAX_DEPTHS = 2**21, 16
_RESULT = click.Path(exists=True, dir_okay=False, path_type=Path)


def _depths(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[int]:
    words = " ".join(given).replace(",", " ").lower().split()
    found = [re.fullmatch(r"([0-9]{1,8})(k?)", word) for word in words]
    depths = [int(each[1]) * (1024 if each[2] else 1) if each else 0 for each in found]
    if len(depths) > MAX_DEPTHS or not all(16 <= depth <= MAX_DEPTH for depth in depths):
        raise click.BadParameter(
            f"give up to {MAX_DEPTHS} numbers of tokens from 16 to 2048k, such as 512,4k"
        )
    return depths


def _price(_: click.Context, __: click.Parameter, given: float | None) -> float | None:
    if given is not None and not (math.isfinite(given) and given >= 0):
        raise click.BadParameter("give what a kWh costs, such as 0.30")
    return given


@click.command()
@reads_inventory
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--depth", multiple=True, callback=_depths, help="Prompt lengths, such as 512,4k.")
@click.option("--tokens", type=click.IntRange(8, 8192), help="Tokens to generate per run. [128]")
@click.option(
    "--runs", type=click.IntRange(3, 100), default=3, help="Runs at each prompt length. [3]"
)
@click.option(
    "--price", type=float, callback=_price, help="Price of a kWh, to work out the cost of tokens."
)
@click.option("--against", type=_RESULT, help="A saved result to compare with. [the latest]")
@click.option("-y", "--yes", is_flag=True, help="Pause other servers without asking.")
def bench(
    inventory: Path,
    limit: tuple[str, ...],
    data: dict[str, str],
    as_json: bool,
    names: tuple[str, ...],
    depth: list[int],
    tokens: int | None,
    runs: int,
    price: float | None,
    against: Path | None,
    yes: bool,
) -> None:
    """Measure how fast the servers are.

    It measures the named servers, or all that are enabled, and compares each with its last result.
    """
    from llamastead.commands.bench import results
    from llamastead.commands.bench.measuring import Method
    from llamastead.commands.bench.session import Session

    hosts, folder = load(inventory, limit, data)
    chosen = servers_named(hosts, folder, names) if names else {host: [] for host in hosts}
    old = results.read(against) if against else None
    session = Session(folder, Method(depth, tokens, runs), consent(yes), price, old, as_json)
    show_progress()
    # One by one, since two hosts may be guests that share a card.
    for host, own in chosen.items():
        session.visit(host, own)
    if names:
        session.side_by_side()
    if as_json:
        click.echo(json.dumps(session.data, indent=2))
    if not (session.measured or session.has_findings):
        raise Refused("no enabled server generates text.", "Name the one to measure.")
    sys.exit(session.has_findings)


@click.command()
@click.argument("old", type=_RESULT)
@click.argument("new", type=_RESULT)
@click.option(
    "--plot",
    "svg",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw both results in this SVG file.",
)
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def compare(old: Path, new: Path, svg: Path | None, as_json: bool) -> None:
    """Compare two results that bench has saved. Touches no host."""
    from llamastead.commands.bench import plot, results, view
    from llamastead.commands.bench.comparison import changes, slowdowns

    both = results.read(old), results.read(new)
    if svg and svg.suffix.lower() != ".svg":
        raise click.BadParameter("its name must end in .svg", param_hint="--plot")
    if svg:
        plot.write(svg, both)
    if as_json:
        click.echo(json.dumps(view.comparison_data(*both), indent=2))
    else:
        view.print_comparison(*both)
    sys.exit(bool(slowdowns(*both)) or not any(changes(*both)))
