"""The servers of a text that names them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import Command
from llamastead.commands.importing.scope import Notes
from llamastead.commands.importing.words import listed, shown
from llamastead.settings.host import MAX_SERVERS

MAIN_GROUP = ""


@dataclass
class Servers:
    commands: dict[str, Command]
    notes: Notes
    # Where a proxy starts them on demand: each one's swap group, if it takes turns with others.
    groups: dict[str, str | None] | None = None


def each_server(
    names: Iterable[str], read: Callable[[str], Command | None], notes: Notes
) -> dict[str, Command]:
    commands, others = {}, []
    for name in names:
        try:
            command = read(name)
        except Refused as refused:
            raise about(refused, name) from None
        if command:
            commands[name] = command
        else:
            others.append(name)
        if len(commands) > MAX_SERVERS:
            raise Refused(f"it has more than {MAX_SERVERS} servers.", "Give those for one host.")
    if not commands:
        passed = f" It has: {listed(others)}." if others else ""
        raise Refused(
            f"nothing in the file is seen to run llama-server.{passed}",
            'If a script or an image of your own does, import its command, or begin "command" or '
            '"cmd" with "llama-server".',
        )
    if others:
        notes.remarks.append(f"Left out, as not seen to run llama-server: {listed(others)}.")
    return commands


def about(refused: Refused, name: str) -> Refused:
    return refused.about(f'"{shown(name)}"')
