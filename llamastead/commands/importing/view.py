"""`llamastead import`."""

import json
import sys

import click

from llamastead.base.problems import printable
from llamastead.commands.importing.entry import import_command
from llamastead.formats.python_literal import as_python
from llamastead.settings.args import MAX_TEXT


def print_entry(command: str, as_json: bool) -> None:
    imported = import_command(_standard_input() if command == "-" else command)
    click.echo(json.dumps(imported.entry, indent=2) if as_json else as_python(imported.entry))
    for remark in imported.remarks:
        click.echo(printable(f"Note: {remark}"), err=True)
    for gap in imported.to_fill_in:
        click.secho(printable(f"To fill in: {gap}"), err=True, fg="yellow")


def _standard_input() -> str:
    if sys.stdin is None:
        raise click.UsageError("Give the command, in quotes.")
    if sys.stdin.isatty():
        click.echo("Paste the command, then press Enter and Ctrl-D.", err=True)
    # A character has at most four bytes, so what is cut off here is still too long.
    return sys.stdin.buffer.read(4 * MAX_TEXT + 4).decode(errors="surrogateescape")
