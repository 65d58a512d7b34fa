"""Which lines of a log are routine, and which member of a swap group each is from. Pure."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from llamastead.commands.logs.entries import Entry
from llamastead.data.tables import table

_TAG = r"\[ *([0-9]+)\] "
_INFO = r"([0-9.]+ )?I "


@dataclass(frozen=True)
class Line:
    time: float
    text: str
    member: str | None = None


def routine_in_json() -> str:
    """For grep on the host, so that a month of routine lines is not sent here."""
    text = '"' + _routine(tab=r"\\t")
    # Compose puts an escape sequence before each line, which the journal then gives as bytes.
    idle = ", ?".join(map(str, table("log_lines")["idle"].encode()))
    return rf'"MESSAGE" ?: ?({text}|\[[0-9, ]*, ?{idle} ?\])'


def spawn_text() -> str:
    return str(table("log_lines")["router"]["spawns"])


@cache
def _routine(tab: str) -> str:
    known = table("log_lines")
    starts = (
        rf"{_INFO}{source} +[^ :]+: (id +[0-9]+ \| task -?[0-9]+ \|)? *({'|'.join(texts)})"
        for source, texts in known["routine"].items()
    )
    return f"({_TAG})?({'|'.join(starts)}|{tab}({'|'.join(known['sampler'])}) = )"


@dataclass
class Sieve:
    """It must be given entries in their order: the router says only once which port is whose."""

    member: str | None = None  # show only this one's lines, and the trouble of its group
    everything: bool = False
    _ports: dict[str, str] = field(default_factory=dict)
    _newest: str | None = None

    def lines(self, entries: Iterable[Entry]) -> list[Line]:
        each = (self._line(e.time, text) for e in entries for text in e.text.split("\n"))
        return [line for line in each if line]

    def _line(self, time: float, text: str) -> Line | None:
        if not self.everything and re.match(_routine("\t"), text):
            return None
        if (tag := re.match(_TAG, text)) and (owner := self._ports.get(tag[1])):
            return Line(time, text[tag.end() :], owner) if self.member in (None, owner) else None
        # A tag whose owner the journal no longer has stays as it is, and is shown for any member.
        about = self._subject(text) if re.match(_INFO, text) else None
        return None if self.member and about not in (None, self.member) else Line(time, text)

    def _subject(self, text: str) -> str | None:
        """The member that a line of the router's own is about."""
        if spawned := re.search(rf"{spawn_text()}(\S+) on port (\d+)", text):
            self._newest = self._ports[spawned[2]] = spawned[1]
        if re.search(table("log_lines")["router"]["arguments"], text):
            return self._newest
        named = re.search(r"\bname=(\S+)", text)
        return named[1] if named else None
