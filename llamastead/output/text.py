"""Text that fits the terminal. A word is never broken, so that a path can be copied."""

import re
import shutil
import textwrap

from llamastead.base.problems import printable
from llamastead.planning.decision import Decision

_NARROWEST = 40
_HASH = re.compile(r"(?<=/)([0-9a-f]{8})[0-9a-f]{56}\b")


def width() -> int:
    """COLUMNS, or the terminal's, or 100 in a pipe."""
    return shutil.get_terminal_size((100, 24)).columns


def wrapped(text: str, columns: int, first: str = "", rest: str = "") -> list[str]:
    """An indented line is a quotation, or is to be pasted, so it stays whole."""
    lines: list[str] = []
    for line in printable(text).split("\n"):
        lead = rest if lines else first
        if line.startswith(" "):
            lines.append(lead + line)
        else:
            lines += textwrap.wrap(
                line,
                max(columns, _NARROWEST),
                initial_indent=lead,
                subsequent_indent=rest,
                break_long_words=False,
                break_on_hyphens=False,
            )
    return lines


def decision_lines(decision: Decision, columns: int, exact: bool = False) -> list[str]:
    head = "Warning: " * decision.warning + f"{decision.subject}: {decision.choice}"
    head, reason = (
        part if exact else _HASH.sub(r"\1...", part) for part in (head, decision.reason)
    )
    return [*wrapped(head, columns, "", "  "), *wrapped(reason, columns, "  Why: ", " " * 7)]
