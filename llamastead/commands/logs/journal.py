"""One unit's journal, read in pages. A cursor joins them, so no entry is lost or read twice."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from llamastead.commands.logs.entries import Entry, parse_entries
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell

PAGE = 5000
WAIT_SECONDS = 60


@dataclass(frozen=True)
class Page:
    entries: list[Entry]  # oldest first
    context: Entry | None


@dataclass(frozen=True)
class Journal:
    shell: Shell
    unit: str

    def backwards(self, leave_out: str, context: str) -> Iterator[Page]:
        """Newest first. The newest entry is there even if its JSON matches `leave_out`.

        A page's context is the last entry before it that has the text `context`.
        """
        cursor = ""
        while True:
            text = script(
                "journal_before",
                self._options(cursor),
                count=PAGE,
                leave_out=leave_out or "^$",
                context=context,
            )
            found = self._read(text)
            entries = [entry for entry in found[:PAGE] if entry.cursor != cursor]
            yield Page(entries[::-1], next(iter(found[PAGE:]), None))
            if len(found) < PAGE:
                return
            cursor = entries[-1].cursor

    def onwards(self, cursor: str) -> Iterator[list[Entry]]:
        """Those after `cursor` as they are written, for ever."""
        anchors = self.shell.must("find this connection", script("lease_anchors")).text.split()
        anchor = self.shell.must("find this connection", script("lease_anchors", anchors)).text
        # In a guest, no process stands for the connection. A short wait ends soon by itself.
        connection = anchor.strip().partition(":")[0]
        seconds = WAIT_SECONDS if connection else 2
        while True:
            text = script(
                "journal_after",
                self._options(cursor),
                count=PAGE,
                cursor=cursor,
                seconds=seconds,
                connection=connection,
            )
            found = self._read(text)
            if entries := [entry for entry in found if entry.cursor != cursor]:
                cursor = entries[-1].cursor
                yield entries
            else:
                time.sleep(0.2)

    def _options(self, cursor: str) -> list[str]:
        options = ["--quiet", "--all", "--output=json", "--output-fields=MESSAGE"]
        # --after-cursor may skip an entry, once the cursor's own has been deleted.
        return [*options, f"--unit={self.unit}", *[f"--cursor={cursor}"] * bool(cursor)]

    def _read(self, text: str) -> list[Entry]:
        return parse_entries(self.shell.must("read the log", text).text)
