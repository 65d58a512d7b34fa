"""The words of a command, parts of which the text may leave unknown."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from llamastead.base.problems import Refused

# Unicode keeps these two for a program's own use. Between them stands a variable's name, if any.
# As part of the text, the mark survives each further splitting, such as that of "sh -c".
UNKNOWN = re.compile("\ufdd0(\\w*)\ufdd1")

ITEM = "\0"  # before each item of an array, in the value of its variable

_PIECE = re.compile(r"""(?P<blank>\s)|(?P<quote>['"])|(?P<escape>\\)|[^\s'"\\]+""")

# From the text after a backslash and the quote that is open: its meaning, and the length used.
Unescape = Callable[[str, str], tuple[str, int]]


@dataclass(frozen=True)
class Word:
    text: str
    quoted: bool = False  # in a shell, from its first character


@dataclass(frozen=True)
class Statement:
    """One command of a script. Every shell's are given in the words of a POSIX shell."""

    words: list[Word]
    after: str = ""  # the operator before it
    redirects: bool = False


def unknown(name: str = "") -> str:
    """Stands for what only a shell or the reader knows: $NAME, $(...) or <a placeholder>."""
    return f"\ufdd0{name}\ufdd1"


def is_unknown(text: str) -> bool:
    return "\ufdd0" in text


def items_of(value: str) -> list[Word]:
    return [Word(item) for item in value.removeprefix(ITEM).split(ITEM)] if value else []


def shown(text: str) -> str:
    return UNKNOWN.sub(lambda found: f"${found[1]}" if found[1] else "...", text)[:200]


def listed(names: list[str]) -> str:
    unique = [shown(name) for name in dict.fromkeys(names)]
    return ", ".join(unique[:40]) + f" and {len(unique) - 40} more" * (len(unique) > 40)


def unclosed_quote(text: str, at: int) -> Refused:
    line = text.count("\n", 0, at) + 1
    return Refused(f"line {line} has a quote that is never closed.", "Paste the whole command.")


def split_quoted(text: str, unescape: Unescape) -> list[str]:
    """For programs that split a command without a shell. They differ only in their backslashes."""
    words: list[list[str]] = []
    quote, in_word, at = "", False, 0
    while piece := _PIECE.match(text, at):
        part, at = piece[0], piece.end()
        # Between words, a backslash before a blank is a continuation that lost its line break.
        if not quote and (piece["blank"] or (part == "\\" and not in_word and _ends(text, at))):
            in_word = False
            continue
        if piece["quote"] and quote in ("", part):
            quote, part = "" if quote else part, ""
        elif piece["escape"]:
            part, length = unescape(text[at : at + 9], quote)
            at += length
        if not in_word:
            words.append([])
        words[-1].append(part)
        in_word = True
    if quote:
        raise Refused("it has a quote that is never closed.", "Paste all of it.")
    return ["".join(parts) for parts in words]


def _ends(text: str, at: int) -> bool:
    return not text[at : at + 1].strip()
