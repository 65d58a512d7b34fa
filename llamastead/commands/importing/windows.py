"""The commands of cmd and PowerShell. Names of variables have no case there, so each gets one."""

import re
from collections.abc import Callable, Iterator

import mslex

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import is_json
from llamastead.commands.importing.pasted import DASHES, straightened
from llamastead.commands.importing.posix import OWN_ARGUMENTS, PLACEHOLDER
from llamastead.commands.importing.scope import Scope
from llamastead.commands.importing.words import (
    ITEM,
    Statement,
    Word,
    items_of,
    unclosed_quote,
    unknown,
)

MAX_BACKSLASHES = 100

Shell = Callable[[str, Scope], Iterator[Statement]]

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?<!\S)#[^\n]*""")
_POWERSHELL_LINE = re.compile(r"(?im)^[ \t]*+(PS [^>\n]{1,260}>|\$(env:)?\w+[ \t]*=|& +[\"'$.])")
_CMD_LINE = re.compile(r'(?im)^[ \t]*+(@?echo off|@?rem |@?set +"?\w+=|[a-z]:\\[^<>\n ]{0,260}>)')
_PROGRAM = re.compile(r"(?i)\.exe(?!\w)|(?<![^\s\"=])([a-z]:|\.{1,2})\\[\w(]|%[A-Z_]{2,}%")
# Not "Q4\_K\_M.gguf", which is how Markdown escapes a name.
_FILE = re.compile(r"(?i)\w\\[a-z0-9][\w.-]{0,255}\.(gguf|jinja2?|gbnf|json|txt|log)(?![\w.\\])")
# A continued line, also as the console echoes it, and an option that lost the sign above it.
_CONTINUED = re.compile(
    rf"(?:(?<=[ \t])`|\^)[ \t]*+(?:\n(?:More\? |>> )?|\Z)|(?<=\S)[ \t]*+\n\s*+(?=[-{DASHES}])"
)

_CMD_VARIABLE = re.compile(rf"%%|%\*|%~[a-z]*\d|%\d|%([A-Za-z_]\w*)(:[^%]*)?%|{PLACEHOLDER}")
_CMD_PIECE = re.compile(
    r'(?P<redirection>(?:(?<!\S)\d)?(?:>>?|<)(?:&\d|\s*(?:"[^"]*"|[^\s&|]*)))|(?P<end>[&|]+)'
    r'|"[^"]*"?|\^.|.'
)
_CMD_SET = re.compile(r'(?i)set\s+(/[ap]\s+)?(")?([A-Za-z_]\w*)=(.*)')

_NESTED = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
_PS_VARIABLE = rf"\$(?P<brace>\{{)?(?P<env>(?i:env):)?(?P<name>\w+)(?(brace)\}})|\${_NESTED}"
_PS_BETWEEN = re.compile(
    r"[ \t]+|[`^][ \t]*(?:\n(?:>> )?|\Z)|`[ \t]|<#.*?(?:#>|\Z)|#[^\n]*|&(?!&)"
    r"|\n(?:[ \t]*+(?:#[^\n]*)?\n){0,9}+[ \t]*+(?=-)"  # an option that lost the sign above it
    r"|(?P<redirection>[\d*]?>>?(?P<merged>&\d)?)|(?P<verbatim>--%[^\n|]*)"
    r"|[@$](?P<array>\w+)(?![^\s;|}])|(?P<end>\n|;|&&|\|\|?|[{}])",
    re.DOTALL,
)
_PS_ARRAY = re.compile(r"""[ \t]*@\(((?:#.*|'[^']*'|"(?:[^"`]|`.)*+"|[^()'"])*+)\)(?= *[;}#\n])""")
_PS_ITEM = re.compile(r"""[\s,]+|#.*|('(?:[^']|'')*+'|"(?:[^"`]|`.|"")*+"|[^\s,]+)""")
_PS_PIECE = re.compile(
    r"""'(?P<single>(?:[^']|'')*+)'|"(?P<double>(?:[^"`]|`.|"")*+)"|`(?P<escaped>[^\s])"""
    rf"|(?P<variable>{_PS_VARIABLE})|(?P<unknown>@?{_NESTED}|@\w+|{PLACEHOLDER})"
    r"""|(?P<plain>[^\s'"`$;&|>{}(]+|[$(])""",
    re.DOTALL,
)
_PS_IN_QUOTES = re.compile(rf'`(?P<escaped>.)|""|{_PS_VARIABLE}', re.DOTALL)
_PS_ASSIGNMENT = re.compile(r"(?i)(?:\[\w+\])?\$(env:)?([a-z_]\w*)[ \t]*([-+*/]?)=")
_NUMBER = re.compile(r"-?[\d.]+")
_PS_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def shell_of(text: str) -> Shell | None:
    """None for a POSIX shell."""
    if _POWERSHELL_LINE.search(text):
        return powershell
    if _CMD_LINE.search(text):
        return cmd
    bare = _QUOTED.sub(lambda found: found[0] if found[0][0] == "\\" else found[0][0], text)
    if re.search(r"(?m)[ \t]\\[ \t]*$", bare):
        return None
    if re.search(r"(?im)[ \t]`(?:[ \t]*$| +-)|\$env:", bare) or '{`"' in text:
        return powershell
    if re.search(r"(?m)[ \t]\^[ \t]*$", bare):
        return cmd
    if looks_like_windows(bare) or has_windows_path(bare) or re.search(r'(?i)\.exe"', text):
        return powershell if re.search(r"\s['$]", bare) else cmd  # cmd has neither
    return None


def looks_like_windows(command: str) -> bool:
    return _PROGRAM.search(command) is not None


def has_windows_path(command: str) -> bool:
    return _FILE.search(command) is not None


def split_arguments(line: str) -> list[str]:
    """As a program on Windows does. mslex's time grows with the square of a run of backslashes."""
    if "\\" * (MAX_BACKSLASHES + 1) in line:
        raise Refused(f"it has more than {MAX_BACKSLASHES} backslashes in a row.", "Remove them.")
    return mslex.split_ucrt(line)


def cmd(text: str, scope: Scope) -> Iterator[Statement]:
    delayed = "enabledelayedexpansion" in text.lower()
    text = re.sub(r"(?im)^[ \t]*+(@?rem\b|::|#).*", "", straightened(text))
    for line in _CONTINUED.sub(" ", text).split("\n"):
        line = re.sub(r"(?i)\A[a-z]:\\[^<>]*?(?<! )(?<! \d)>", "", line.strip()).lstrip("@ ")
        line = re.sub(r"!(\w+)!", r"%\1%", line) if delayed else line
        if line.startswith((")", ":")):  # a label may be reached from anywhere
            yield _statement("}")
        if re.match(r"(?i)(if|for)\s|[):]", line):
            for name in re.findall(r'(?i)\bset\s+(?:/[ap]\s+)?"?(\w+)=', line):
                yield _statement("export", f"{name.upper()}={unknown()}")
            if line.endswith("(") or line.startswith(":"):
                yield _statement("{")
            continue
        line = _CMD_VARIABLE.sub(lambda found: _cmd_value(found, scope), line)
        parts: list[str] = []
        redirects = False
        for piece in _CMD_PIECE.finditer(f"{line}\n&"):
            if piece["end"]:
                yield Statement(_cmd_words("".join(parts).strip()), redirects=redirects)
                parts, redirects = [], False
            elif piece["redirection"]:
                redirects = True
            else:
                parts.append(piece[0])
        if parts:
            raise unclosed_quote(text, max(text.find(line[-20:]), 0))


def _cmd_value(found: re.Match[str], scope: Scope) -> str:
    if found[0] == "%*":
        scope.notes.remarks.append(OWN_ARGUMENTS)
        return ""
    if found[1] and not found[2]:
        return scope.value(found[1].upper())
    return "%" if found[0] == "%%" else unknown()


def _cmd_words(command: str) -> list[Word]:
    if found := _CMD_SET.fullmatch(command):
        value = found[4].rpartition('"')[0] if found[2] else found[4]
        value = value if found[2] else mslex.strip_carets_like_cmd(value, check=False)
        name = found[3].upper()
        if not value and not found[1]:
            return [Word("unset"), Word(name)]
        return [Word("export"), Word(f"{name}={unknown() if found[1] else value}")]
    command = re.sub(r'(?i)\A(call|start(\s+"[^"]*")?(\s+/\w+)*)\s+', "", command)
    command = mslex.strip_carets_like_cmd(command, check=False)
    return [Word(word) for word in split_arguments(command)]


def powershell(text: str, scope: Scope) -> Iterator[Statement]:
    text = re.sub(r"(?m)^[ \t]*+PS [^>\n]{1,260}>", "", straightened(text)) + "\n"
    words: list[Word] = []
    assigning = None
    redirects = is_target = False
    at = 0
    while at < len(text):
        if not words and not assigning and (assigning := _PS_ASSIGNMENT.match(text, at)):
            at = assigning.end()
            if array := _PS_ARRAY.match(text, at):
                words, at = [_ps_array(array[1], scope)], array.end()
        elif not (between := _PS_BETWEEN.match(text, at)):
            word, at = _ps_word(text, at, scope)
            words += [] if is_target else [word]
            is_target = False
        else:
            at = between.end()
            if between["redirection"]:
                redirects, is_target = True, not between["merged"]
            elif between["array"]:
                value = _ps_variable(between["array"].lower(), scope)
                words += [] if is_target else [Word(value, True)] if assigning else items_of(value)
                is_target = False
            elif between["verbatim"]:
                words += map(Word, split_arguments(between["verbatim"][3:]))
            elif between["end"]:
                words = _assigned(assigning, words, scope) if assigning else words
                yield Statement(words, "", redirects)
                if between["end"] in "{}":
                    yield _statement(between["end"])
                words, assigning, redirects, is_target = [], None, False, False
    yield Statement(words, "", redirects)


def _assigned(target: re.Match[str], words: list[Word], scope: Scope) -> list[Word]:
    """Anything but one string or number is an expression, which only PowerShell can work out."""
    text = words[0].text if len(words) == 1 else unknown()
    is_literal = (len(words) == 1 and words[0].quoted) or _NUMBER.fullmatch(text)
    to_array = not target[1] and scope.known.get(target[2].lower(), "").startswith(ITEM)
    if target[3] == "+" and (text.startswith(ITEM) or (to_array and is_literal)):
        return [Word(f"{target[2].lower()}+={ITEM}{text.removeprefix(ITEM)}")]
    if target[3] or not is_literal:
        text = unknown()
    if target[1]:
        return [Word("export"), Word(f"{target[2].upper()}={text}")]
    return [Word(f"{target[2].lower()}={text}")]


def _ps_array(body: str, scope: Scope) -> Word:
    items = []
    for item in filter(None, _PS_ITEM.findall(body)):
        word, end = _ps_word(item, 0, scope) if item[0] in "'\"$" else (Word(item), len(item))
        if end < len(item) or not (word.quoted or _NUMBER.fullmatch(item)):
            return Word(unknown())
        items.append(ITEM + word.text)
    return Word("".join(items), quoted=True)


def _ps_variable(name: str, scope: Scope) -> str:
    if name == "args" and name not in scope.known:
        scope.notes.remarks.append(OWN_ARGUMENTS)
        return ""
    return scope.value(name)


def _ps_word(text: str, start: int, scope: Scope) -> tuple[Word, int]:
    def meaning(found: re.Match[str]) -> str:
        if found["escaped"]:
            return _PS_ESCAPES.get(found["escaped"], found["escaped"])
        if found["name"]:
            return scope.value(found["name"].upper() if found["env"] else found["name"].lower())
        return '"' if found[0] == '""' else unknown()

    parts = []
    at = start
    while piece := _PS_PIECE.match(text, at):
        at = piece.end()
        if piece["single"] is not None:
            parts.append(piece["single"].replace("''", "'"))
        elif piece["double"] is not None:
            parts.append(_PS_IN_QUOTES.sub(meaning, piece["double"]))
        elif piece["variable"] and text[at : at + 1] in (".", "["):  # a property, or an item
            parts.append(unknown())
        else:
            parts.append(piece["plain"] or meaning(piece))
    if at == start:
        raise unclosed_quote(text, start)
    word = "".join(parts)
    # Before PowerShell 7.3, a quote reached the program only with a backslash before it.
    if '\\"' in word and not is_json(word):
        word = word.replace('\\"', '"')
    return Word(word, text[start] in "'\"$"), at


def _statement(*words: str) -> Statement:
    return Statement([Word(word) for word in words])
