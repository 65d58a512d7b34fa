"""The command line of `llamastead client`."""

import sys
from pathlib import Path

import click

from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import load

KINDS = ("opencode", "continue", "open-webui", "env")


@click.command()
@click.argument("kind", type=click.Choice(KINDS, case_sensitive=False))
@reads_inventory
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--show-key", is_flag=True, help="Print the API key, not where to find it.")
def client(
    kind: str,
    inventory: Path,
    limit: tuple[str, ...],
    data: dict[str, str],
    as_json: bool,
    names: tuple[str, ...],
    show_key: bool,
) -> None:
    """Print a client's config for the deployed servers. Changes nothing.

    "env" is the OpenAI variables, for one server: eval "$(llamastead client env NAME)"
    """
    from llamastead.commands.clients.output import print_config

    hosts, folder = load(inventory, limit, data)
    sys.exit(print_config(kind, hosts, folder, names, show_key=show_key, as_json=as_json))
