"""Pasted text as a shell's commands and words, less what a web page did to it."""

import re
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.settings.args import MAX_TEXT, UNPASSABLE
from llamastead.settings.option_names import is_short

DOUBLE_QUOTES = "\u201c\u201d\u201e\u201f\u2033"
_SINGLE_QUOTES = "\u2018\u2019\u201a\u201b\u2032"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_INVISIBLE = re.compile(r"[\u00ad\u200b\u2060\ufeff]|\x1b\[[0-9;]*m")  # also a terminal's colours
_BLANK = r"[^\S\n]"

_BETWEEN = re.compile(
    # Also the line continuations of cmd and PowerShell, and one whose line break was lost.
    rf"(?P<blank>{_BLANK}+|[\\^`]{_BLANK}*(?:\n(?:> )?|\Z)|\\{_BLANK}|#[^\n]*)"
    r"|(?P<line>\n)"
    r"|(?P<redirection>(?:&|\d{0,2})(?:>>?|<(?![^\s<>][^<>\n]{0,80}(?<![\s\d&])>))&?)"
    r"|(?P<end>[;&|]+)"
)
_PIECE = re.compile(
    r"'(?P<single>[^']*)'"
    rf"|[{_SINGLE_QUOTES}](?P<curly_single>[^'{_SINGLE_QUOTES}]*)['{_SINGLE_QUOTES}]"
    r'|"(?P<double>(?:[^"\\]|\\.)*)"'
    rf'|[{DOUBLE_QUOTES}](?P<curly_double>(?:[^"{DOUBLE_QUOTES}\\]|\\.)*)["{DOUBLE_QUOTES}]'
    rf"|\\(?!{_BLANK}*\n)(?P<escaped>.)"
    r"|(?P<unknown>\$\((?:[^()]|\([^()]*\))*\)+|\$\{[^{}]*\}|\$[\w@*#?!$'({]"
    r"|`(?!\s)[^`\n]*`|<[^\s<>][^<>\n]{0,80}(?<![\s\d&])>)"
    rf"""|(?P<plain>\([^\s()'"$`\\]*\)|[^\s'"{_SINGLE_QUOTES}{DOUBLE_QUOTES}\\$`;&|<>(]+|[$(])""",
    re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(rf'\\([$`"\\\n{DOUBLE_QUOTES}])|\\.|(`|\$[\w@*#?!$({{])', re.DOTALL)


@dataclass(frozen=True)
class Word:
    text: str
    # Only a shell or the reader knows its value: $NAME, $(...), `...` or <a placeholder>.
    unknown: bool = False
    quoted: bool = False  # from its first character


@dataclass(frozen=True)
class Script:
    commands: list[list[Word]]
    redirects: bool


def split_script(pasted: str) -> Script:
    text = _cleaned(pasted)
    commands: list[list[Word]] = [[]]
    redirects = is_target = False
    at = 0
    margin = _indent(text, 0)
    while at < len(text):
        between = _BETWEEN.match(text, at)
        if not between:
            word, at = _word(text, at)
            if not is_target:
                commands[-1].append(word)
            is_target = False
            continue
        at = between.end()
        if between["redirection"]:
            redirects = is_target = True
        elif between["end"] or (between["line"] and not _continues(text, at, margin, commands[-1])):
            commands.append([])
            is_target = False
            margin = _indent(text, at) if between["line"] else margin
    return Script([command for command in commands if command], redirects)


def _cleaned(pasted: str) -> str:
    if len(pasted) > MAX_TEXT:
        raise Refused(f"the text is longer than {MAX_TEXT} characters.", "Paste one command.")
    if UNPASSABLE.search(pasted):
        raise Refused("the text holds a NUL, or is not UTF-8.", "Paste the command as plain text.")
    text = re.sub(r"\r\n?", "\n", _INVISIBLE.sub("", pasted))
    text = re.sub(rf"(?m)^{_BLANK}*```\w*{_BLANK}*$", "", text)
    inline = re.fullmatch(r"`+([^`]+)`+", text.strip())
    return inline[1] if inline else text


def _indent(text: str, at: int) -> int:
    found = re.compile(f"{_BLANK}*").match(text, at)
    return len(found[0]) if found else 0


def _continues(text: str, at: int, margin: int, command: list[Word]) -> bool:
    """Guides leave backslashes out. No command begins with a dash, or further in than the last."""
    indent = _indent(text, at)
    first = text[at + indent : at + indent + 1]
    return bool(command) and (first in f"-{_DASHES}#\n" or indent > margin)


def _word(text: str, start: int) -> tuple[Word, int]:
    parts = []
    unknown = False
    at = start
    while piece := _PIECE.match(text, at):
        kind = piece.lastgroup or ""
        part = piece[kind]
        if kind.endswith("double"):
            unknown |= any(found[2] for found in _IN_DOUBLE_QUOTES.finditer(part))
            part = _IN_DOUBLE_QUOTES.sub(lambda e: e[1].strip("\n") if e[1] else e[0], part)
        elif kind == "plain":
            part = _with_hyphens(part, at == start)
        unknown |= kind == "unknown"
        parts.append(part)
        at = piece.end()
    if at == start:
        line = text.count("\n", 0, start) + 1
        raise Refused(f"line {line} has a quote that is never closed.", "Paste the whole command.")
    return Word("".join(parts), unknown, text[start] in f"'\"{_SINGLE_QUOTES}{DOUBLE_QUOTES}"), at


def _with_hyphens(plain: str, is_first: bool) -> str:
    """Editors make one dash of one hyphen or of two, so the name has to say which it was."""
    straight = re.sub(f"[{_DASHES}]", "-", plain)
    name = straight.lstrip("-")
    lead = plain[: len(plain) - len(name)]
    if is_first and lead.strip("-") and name[:1].isalpha():
        return f"-{name}" if is_short(f"-{name}") else f"--{name}"
    return straight
