"""`llamastead import`."""

import io
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import click
from dotenv.parser import parse_stream

from llamastead.base.problems import Refused, printable
from llamastead.commands.importing.pasted import MAX_PASTED, checked
from llamastead.commands.importing.reading import import_text
from llamastead.commands.importing.words import unknown
from llamastead.formats.python_literal import as_python


def print_entry(given: str, env_files: Sequence[Path], as_json: bool) -> None:
    imported = import_text(_text(given), {path.name: _variables(path) for path in env_files})
    click.echo(json.dumps(imported.entry, indent=2) if as_json else as_python(imported.entry))
    for remark in imported.remarks:
        click.echo(printable(f"Note: {remark}"), err=True)
    for gap in imported.to_fill_in:
        click.secho(printable(f"To fill in: {gap}"), err=True, fg="yellow")


def _text(given: str) -> str:
    if given == "-":
        return _standard_input()
    is_name = re.fullmatch(r"[^\s=]+", given) and not re.search(r"\A-|llama-server\Z", given)
    is_file = os.path.isfile(given)  # noqa: PTH113 (Path's raises on a long text)
    return _file(Path(given)) if is_name or is_file else given


def _standard_input() -> str:
    if sys.stdin is None:
        raise click.UsageError("Give a file, or the command in quotes.")
    if sys.stdin.isatty():
        click.echo("Paste the command or the file, then press Enter and Ctrl-D.", err=True)
    return _read(sys.stdin.buffer)


def _file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return _read(file)
    except OSError as error:
        raise Refused(
            f"{str(path)[:200]} cannot be read: {error.strerror}.",
            "Give a file on this machine, or a whole command in quotes.",
        ) from None


def _read(file: BinaryIO) -> str:
    # A character has at most four bytes, so what is cut off here is still too long.
    return file.read(4 * MAX_PASTED + 4).decode(errors="surrogateescape")


def _variables(path: Path) -> dict[str, str]:
    try:
        text = re.sub(r"(?m)^;.*", "", checked(_file(path)))  # a comment, for systemd
    except Refused as refused:
        raise refused.about("--env-file") from None
    variables: dict[str, str] = {}
    for line in parse_stream(io.StringIO(text)):
        if line.error or (line.key and (line.value is None or line.value.endswith("\\"))):
            raise Refused(
                f"line {line.original.line} of {path} is not NAME=value.",
                "Put a value of several lines in quotes, with no backslashes between them.",
            )
        if line.key and line.value is not None:
            # Compose and a shell would expand $NAME here, but systemd and docker run would not.
            value = line.value.replace("\\\n", "")
            variables[line.key] = re.sub(r"\$(?:\{[^{}]*\}|\w+|\()", unknown(), value)
    return variables
