"""A POSIX shell's commands and words, as guides print them."""

import re
from collections.abc import Iterator

from llamastead.commands.importing.pasted import (
    BLANK,
    DASHES,
    DOUBLE_QUOTES,
    SINGLE_QUOTES,
    with_hyphens,
)
from llamastead.commands.importing.scope import REFERENCE, Scope
from llamastead.commands.importing.words import (
    ITEM,
    Statement,
    Word,
    items_of,
    unclosed_quote,
    unknown,
)

PLACEHOLDER = r"<[^\s<>][^<>\n]{0,80}(?<![\s\d&])>"
DECLARING = ("export", "declare", "typeset", "readonly", "local")
OWN_ARGUMENTS = "The script's own arguments are left out."

_BETWEEN = re.compile(
    # Also the line continuations of cmd and PowerShell, and one whose line break was lost.
    rf"(?P<blank>{BLANK}+|[\\^`]{BLANK}*(?:\n(?:> )?|\Z)|\\{BLANK}|#[^\n]*)"
    r'|(?P<arguments>"?\$(?:[@*]|\{[@*]\})"?(?!\S))'
    r"|(?P<line>\n)"
    r'|(?P<items>"?\$\{(?P<array>\w+)\[[@*]\]\}"?(?![^\s;&|]))'
    rf"|(?P<redirection>(?:&|\d{{0,2}})(?:>>?|(?!{PLACEHOLDER})<)&?)"
    r"|(?P<end>[;&|]+)"
)
_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)+|\$\{[^{}]*\}|\$[\w@*#?!$({]|`(?!\s)[^`\n]*`"
_PIECE = re.compile(
    r"'(?P<single>[^']*)'"
    rf"|[{SINGLE_QUOTES}](?P<curly_single>[^'{SINGLE_QUOTES}]*)['{SINGLE_QUOTES}]"
    r'|"(?P<double>(?:\$\([^()]*\)|[^"\\]|\\.)*+)"'
    rf'|[{DOUBLE_QUOTES}](?P<curly_double>(?:[^"{DOUBLE_QUOTES}\\]|\\.)*)["{DOUBLE_QUOTES}]'
    rf"|\\(?!{BLANK}*\n)(?P<escaped>.)"
    rf"|(?P<reference>{REFERENCE})"
    rf"|(?P<unknown>{_SUBSTITUTION}|\$'(?:[^'\\]|\\.)*'|{PLACEHOLDER})"
    rf"""|(?P<plain>\([^\s()'"$`\\]*\)|[^\s'"{SINGLE_QUOTES}{DOUBLE_QUOTES}\\$`;&|<>(]+|[$(])""",
    re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(
    rf'\\(?P<escaped>[$`"\\\n{DOUBLE_QUOTES}])|(?P<kept>\\.)|(?P<reference>{REFERENCE})'
    rf"|{_SUBSTITUTION}|`",
    re.DOTALL,
)
_ASSIGNING = re.compile(r"\w+\+?=")
_ARRAY = re.compile(
    r"""(\w+\+?=)\(((?:(?<!\S)#.*|'[^']*'|"[^"]*"|\$\((?:[^()]|\([^()]*\))*+\)"""
    r"""|\\[\s\S]|[^()'"\\])*+)\)(?![^\s;&|])"""
)
_INDENT = re.compile(f"{BLANK}*")
_OPENS_BLOCK = ("then", "do", "else", "in", "{")


def statements(text: str, scope: Scope) -> Iterator[Statement]:
    """One at a time, so that each sees the variables which those before it have set."""
    words: list[Word] = []
    redirects = is_target = False
    after, at = "", 0
    margin = _indent(text, 0)
    while at < len(text):
        between = _BETWEEN.match(text, at)
        if (not words or words[0].text in DECLARING) and (array := _ARRAY.match(text, at)):
            items = (word.text for each in statements(array[2], scope) for word in each.words)
            words, at = [Word(array[1] + "".join(f"{ITEM}{item}" for item in items))], array.end()
            continue
        if not between:
            found, at = _words(text, at, scope)
            words += [] if is_target else found
            is_target = False
            continue
        at = between.end()
        if between["arguments"]:
            scope.notes.remarks.append(OWN_ARGUMENTS)
        elif between["items"]:
            words += items_of(scope.value(between["array"]))
        elif between["redirection"]:
            redirects = is_target = True
        elif between["end"] or (between["line"] and not _continues(text, at, margin, words)):
            if words:
                yield Statement(words, after, redirects)
                after = between["end"] or ""
            words, redirects, is_target = [], False, False
            margin = _indent(text, at) if between["line"] else margin
    if words:
        yield Statement(words, after, redirects)


def _indent(text: str, at: int) -> int:
    found = _INDENT.match(text, at)
    return len(found[0]) if found else 0


def _continues(text: str, at: int, margin: int, words: list[Word]) -> bool:
    """Guides leave backslashes out. No command begins with a dash, or further in than the last."""
    if not words or words[-1].text in _OPENS_BLOCK or re.fullmatch(r"[^(]*\)", words[0].text):
        return False
    indent = _indent(text, at)
    return text[at + indent : at + indent + 1] in f"-{DASHES}#\n" or indent > margin


def _words(text: str, start: int, scope: Scope) -> tuple[list[Word], int]:
    """A variable outside quotes may make several words of one, or none."""
    parts = []
    has_quotes = False
    is_assignment = _ASSIGNING.match(text, start)
    at = start
    while piece := _PIECE.match(text, at):
        kind = piece.lastgroup or ""
        part = piece[kind]
        if kind.endswith("double"):
            part = _in_double_quotes(part, scope)
        elif kind == "plain":
            part = with_hyphens(part, at == start)
        elif kind == "reference":
            part = _resolved(piece, scope)
            part = part if is_assignment else re.sub(r"\s+", "\0", part)
        elif kind == "unknown":
            part = unknown()
        has_quotes |= kind.endswith(("single", "double"))
        parts.append(part)
        at = piece.end()
    if at == start or text[at : at + 1] in ("'", '"'):
        raise unclosed_quote(text, at)
    quoted = text[start] in f"'\"{SINGLE_QUOTES}{DOUBLE_QUOTES}"
    return [Word(each, quoted) for each in "".join(parts).split("\0") if each or has_quotes], at


def _in_double_quotes(text: str, scope: Scope) -> str:
    def meaning(found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"].strip("\n")
        return _resolved(found, scope) if found["reference"] else found["kept"] or unknown()

    return _IN_DOUBLE_QUOTES.sub(meaning, text)


def _resolved(reference: re.Match[str], scope: Scope) -> str:
    def default(text: str) -> str:
        if quoted := re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", text):
            return quoted[1] or _in_double_quotes(quoted[2] or "", scope)
        return unknown() if re.search(r"""(?<!\\)['"]""", text) else _in_double_quotes(text, scope)

    return scope.resolve(reference, default)
