"""The command line of `llamastead logs`."""

import sys
from pathlib import Path

import click

from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import load

MOST_LINES = 100_000


@click.command()
@reads_inventory
@click.argument("names", nargs=-1, metavar="NAME")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines, until Ctrl-C.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0, MOST_LINES),
    metavar="N",
    help="Show the last N lines of each host. [1000, or 20 with --follow]",
)
@click.option("--all", "everything", is_flag=True, help="Also show each request's routine lines.")
def logs(
    inventory: Path,
    limit: tuple[str, ...],
    data: dict[str, str],
    as_json: bool,
    names: tuple[str, ...],
    follow: bool,
    lines: int | None,
    everything: bool,
) -> None:
    """Show a server's log.

    NAME is a server, a swap group or one of its members, or "gateway".
    """
    from llamastead.commands.logs.reading import Wanted, read, sources_of
    from llamastead.commands.logs.view import print_logs

    if len(names) != 1:
        raise click.UsageError("Give the NAME of one server.")
    hosts, folder = load(inventory, limit, data)
    # Enough to reach a failed start, behind the load log of the version that came back.
    usual = 20 if follow else 1000
    wanted = Wanted(usual if lines is None else lines, everything, follow)
    sources = sources_of(hosts, folder, names[0])
    places = [source.host.name for source in sources]
    sys.exit(print_logs(places, read(sources, wanted), follow, as_json))
