"""Pasted text, less what a web page, a terminal or a guide put around it."""

import re

from llamastead.base.problems import Refused
from llamastead.commands.importing.words import unknown
from llamastead.settings.args import UNPASSABLE
from llamastead.settings.option_names import is_short

MAX_PASTED = 250_000
DOUBLE_QUOTES = "\u201c\u201d\u201e\u201f\u2033"
SINGLE_QUOTES = "\u2018\u2019\u201a\u201b\u2032"
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
BLANK = r"[^\S\n]"

# Also a terminal's colours, and the sign with which old Windows editors end a file.
_INVISIBLE = re.compile(r"[\u00ad\u200b\u2060\ufeff]|\x1b\[[0-9;]*m|\x1a\s*\Z")
_PROMPT = r"(?:\(\S+\) )?(?:\[[^\s@]+@\S+ [^\]\n]*\]|[^\s@]+@[^\s$#%]+)"
_STRAIGHT = str.maketrans(dict.fromkeys(DOUBLE_QUOTES, '"') | dict.fromkeys(SINGLE_QUOTES, "'"))
_OPENING = re.compile(rf"(?<![^\s=\[,])[{DOUBLE_QUOTES}{SINGLE_QUOTES}]")
_MAX_DOCUMENTS = 20
_DOCUMENT = re.compile(r"""<<-?[ \t]*(['"\\]?)(\w+)['"]?[^\n]*\n""")
_IN_DOCUMENT = re.compile(r"\\([$`\\\n])|\$\{?(\w+)\}?|\$\([^()]*\)")


def checked(pasted: str) -> str:
    if len(pasted) > MAX_PASTED:
        raise Refused(
            f"the text is longer than {MAX_PASTED} characters.", "Give only the part for llama.cpp."
        )
    if UNPASSABLE.search(pasted):
        raise Refused("the text holds a NUL, or is not UTF-8.", "Save it as plain text in UTF-8.")
    return re.sub(r"\r\n?", "\n", _INVISIBLE.sub("", pasted))


def cleaned(pasted: str) -> str:
    """Every line keeps its number."""
    text = re.sub(rf"(?m)^{BLANK}*+```[\w-]*{BLANK}*$", "", checked(pasted))
    text = re.sub(rf"(?m)^{_PROMPT}[$#%](?: |$)", "$ ", text)
    text = re.sub(r"\n\$\s*\Z", "\n", text)
    text = re.sub(r"\A(\s*+)\$ (?:sudo )?(?:systemctl (?:--user )?)?cat [^<\n]*(?=\n)", r"\1", text)
    inline = re.fullmatch(r"`++([^`]+)`+", text.strip())
    return inline[1] if inline else text


def with_plain_spaces(text: str) -> str:
    return re.sub(r"[^\S\n\t]", " ", text)


def straightened(text: str) -> str:
    """A line with straight quotes was not typeset, so its curly ones are meant."""
    lines = with_plain_spaces(text).split("\n")
    return "\n".join(
        line.translate(_STRAIGHT) if _OPENING.search(line) and not {*"'\""} & {*line} else line
        for line in lines
    )


def with_hyphens(plain: str, is_first: bool = True) -> str:
    """Editors make one dash of one hyphen or of two, so the name has to say which it was."""
    straight = re.sub(f"[{DASHES}]", "-", plain)
    name = straight.lstrip("-")
    lead = plain[: len(plain) - len(name)]
    if is_first and lead.strip("-") and name[:1].isalpha():
        return f"-{name}" if is_short(f"-{name}") else f"--{name}"
    return straight


def here_documents(text: str) -> list[str]:
    """The files that a guide writes with "tee FILE <<EOF"."""
    documents: list[str] = []
    at = 0
    last_line = text.rfind("\n") + 1
    while len(documents) < _MAX_DOCUMENTS and (start := _DOCUMENT.search(text, at, last_line)):
        if not (end := re.compile(rf"(?m)^[ \t]*+{start[2]}[ \t]*$").search(text, start.end())):
            break
        body, at = text[start.end() : end.start()], end.end()
        body = body if start[1] else _IN_DOCUMENT.sub(_as_the_shell_writes, body)
        documents.append("\n" * text.count("\n", 0, start.end()) + body)
    return documents


def _as_the_shell_writes(found: re.Match[str]) -> str:
    return found[1].strip("\n") if found[1] else unknown(found[2] or "")
