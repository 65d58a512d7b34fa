"""Parses the entries that journalctl prints as JSON."""

import json
import re
from dataclasses import dataclass

from llamastead.base.problems import printable

_STYLE = re.compile(r"\x1b\[[0-9;]*[mK]")  # colours, and the "erase line" of Compose


@dataclass(frozen=True)
class Entry:
    cursor: str
    time: float
    text: str  # safe for a terminal. It may have several lines.


def parse_entries(text: str) -> list[Entry]:
    return [_entry(json.loads(line)) for line in text.split("\n") if line.startswith("{")]


def _entry(fields: dict[str, object]) -> Entry:
    message = fields.get("MESSAGE") or ""
    # Unprintable text comes as a list of bytes, and a field that was given twice as a list of both.
    parts = message if isinstance(message, list) and not isinstance(message[0], int) else [message]
    text = "\n".join(
        bytes(part).decode(errors="replace") if isinstance(part, list) else str(part)
        for part in parts
    )
    seconds = int(str(fields["__REALTIME_TIMESTAMP"])) / 1e6
    return Entry(str(fields["__CURSOR"]), seconds, printable(_STYLE.sub("", text)))
