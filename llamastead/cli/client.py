"""The command line of `llamastead client`."""

import sys
from pathlib import Path

import click

from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import load

_PROGRAMS = ("opencode", "continue", "open-webui", "env")
KINDS = (*_PROGRAMS, "prometheus", "certificate")


@click.command()
@click.argument("kind", type=click.Choice(KINDS, case_sensitive=False))
@reads_inventory
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--show-key", is_flag=True, help="Print the API key, not where to find it.")
@click.option("--key", metavar="NAME", help="Which of the gateway's keys. Default: the first.")
@click.option("--direct", is_flag=True, help="Give the servers' own addresses, not the gateway's.")
@click.option("--rules", is_flag=True, help="For prometheus: print only the alert rules.")
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="For prometheus: write the config, rules, key and certificate into this folder.",
)
def client(
    kind: str,
    inventory: Path,
    limit: tuple[str, ...],
    data: dict[str, str],
    as_json: bool,
    names: tuple[str, ...],
    show_key: bool,
    key: str | None,
    direct: bool,
    rules: bool,
    out: Path | None,
) -> None:
    """Print a client's config for the deployed servers. Changes no host.

    A server that a gateway offers is given at the gateway's URL, with the gateway's key.

    \b
    "env" is the OpenAI variables: eval "$(llamastead client env NAME)"
    "prometheus" scrapes each server through the gateway, and has alert rules.
    "certificate" is the gateway's, as PEM.
    """
    from llamastead.commands.clients.output import print_config
    from llamastead.commands.clients.request import Request

    for what, is_given, kinds in (
        ("--key", key is not None, _PROGRAMS),
        ("--direct", direct, _PROGRAMS),
        ("--rules", rules, ("prometheus",)),
        ("--out", out, ("prometheus",)),
        ("--show-key", show_key, (*_PROGRAMS, "prometheus")),
        ("NAME", names, (*_PROGRAMS, "prometheus")),
    ):
        if is_given and kind not in kinds:
            raise click.UsageError(f"{what} is only for {', '.join(kinds)}.")
    if direct and key is not None:
        raise click.UsageError("--key names a key of the gateway, which --direct does not use.")
    if out and (rules or show_key):
        raise click.UsageError("--out prints nothing, so it takes no --rules or --show-key.")
    hosts, folder = load(inventory, limit, data)
    request = Request(kind, inventory, folder, hosts, names, show_key, key, direct, rules, out)
    sys.exit(print_config(request, as_json))
