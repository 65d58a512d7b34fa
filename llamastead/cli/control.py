"""The command lines of `llamastead restart`, `stop` and `start`."""

import sys
from pathlib import Path
from typing import Literal

import click

from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import load, servers_named, show_progress

_SHARED = (
    "It leaves changed settings for the next deploy. Naming a member of a swap group acts on the "
    "whole group. Hosts go one at a time, and the first failure ends the run."
)


def _command(verb: Literal["restart", "stop", "start"], summary: str) -> click.Command:
    @click.command(verb, help=f"{summary}\n\n{_SHARED}")
    @reads_inventory
    @click.argument("names", nargs=-1, metavar="NAME...")
    def command(
        inventory: Path,
        limit: tuple[str, ...],
        data: dict[str, str],
        as_json: bool,
        names: tuple[str, ...],
    ) -> None:
        from llamastead.commands.control.rounds import go_round

        if not names:
            raise click.UsageError("Give the NAME of at least one server.")
        hosts, folder = load(inventory, limit, data)
        named = servers_named(hosts, folder, names, groups=True)
        show_progress()
        sys.exit(go_round(verb, named, folder, as_json))

    return command


restart = _command("restart", "Let servers finish their requests, restart and prove them.")
stop = _command(
    "stop",
    "Let servers finish their requests, and stop them.\n\nThey stay stopped until start, a deploy "
    'or a reboot. To keep one stopped for longer, give it "enabled": False and deploy.',
)
start = _command("start", "Start servers that are stopped, and prove them.")
