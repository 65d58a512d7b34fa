"""A systemd service with its drop-ins, as `systemctl cat` prints it, or Podman's .container file.

Libraries for INI files know neither systemd's continued lines, nor its lists and quoting.
"""

import re
from collections.abc import Iterator

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import Command
from llamastead.commands.importing.scope import Scope
from llamastead.commands.importing.script import MAX_STATEMENTS, in_words, only
from llamastead.commands.importing.words import (
    Word,
    is_unknown,
    listed,
    split_quoted,
    unknown,
)
from llamastead.settings.api_key import VARIABLE

Section = dict[str, list[str]]  # each key's values since it was last reset

UNIT = re.compile(r"(?m)^[ \t]*+(\[(Service|Container)\][ \t]*$|ExecStart[ \t]*=)")

_READ = ("Environment", "EnvironmentFile", "ExecStart", "UnsetEnvironment", "WorkingDirectory")
_SETTING = re.compile(r"([A-Za-z][\w-]*)\s*=(.*)", re.DOTALL)
_CODE = re.compile(
    r"x([0-9a-fA-F]{2})|([0-3][0-7]{2})|(?:u|U0000)(?![dD][89a-fA-F])[0-9a-fA-F]{4}"
    r"|U000[1-9a-fA-F][0-9a-fA-F]{4}"
)
_ESCAPES = dict(zip("abfnrtvs\\\"'", "\a\b\f\n\r\t\v \\\"'", strict=True))
_AS_OPTIONS = {
    "AddDevice": "--device",
    "Entrypoint": "--entrypoint",
    "EnvironmentFile": "--env-file",
    "Mount": "--mount",
    "Network": "--network",
    "PublishPort": "--publish",
    "Secret": "--secret",
    "Volume": "--volume",
    "WorkingDir": "--workdir",
}


def read_unit(text: str, scope: Scope) -> Command | None:
    if len(re.findall(r"(?m)^# /\S+\.service$", text)) > 1:
        raise Refused("the text has several units.", "Import one at a time, with its drop-ins.")
    sections = read_sections(text)
    service, quadlet = sections.get("Service", {}), sections.get("Container", {})
    _set_up(service, scope)
    lines = [_quadlet(quadlet)] if quadlet else _command_lines(service)
    if len(lines) > MAX_STATEMENTS:
        raise Refused(f"it has more than {MAX_STATEMENTS} commands.", "Give the server's alone.")
    command = only([found for line in lines if (found := _started(line, scope))])
    left_out = [key for key, values in service.items() if values and key not in _READ]
    left_out += ["the other ExecStart"] * (len(lines) > 1)
    read = (*_AS_OPTIONS, "Environment", "Exec", "Image", "PodmanArgs")
    left_out += [key for key in quadlet if key not in read]
    left_out += [f"[{name}]" for name in sections if name not in ("Service", "Container")]
    if command and left_out:
        command.scope.notes.remarks.append(
            f"Left out of the unit, since a deploy writes its own: {listed(left_out)}."
        )
    return command


def read_sections(text: str) -> dict[str, Section]:
    sections: dict[str, Section] = {}
    name = ""
    has_header = re.search(r"(?m)^[ \t]*+\[(Service|Container)\]", text)
    for number, line in _lines(text):
        if header := re.fullmatch(r"\[([^\]]+)\]", line):
            name = header[1]
        elif (setting := _SETTING.fullmatch(line)) and (name or not has_header):
            section, value = sections.setdefault(name or "Service", {}), setting[2].strip()
            if value:
                section.setdefault(setting[1], []).append(value)
            else:
                section[setting[1]] = []
        elif name in ("Service", "Container") or line.startswith("-"):
            raise Refused(
                f"line {number} of the unit is not a setting, so systemd would ignore it.",
                "Remove it, or end the line above it with a backslash.",
            )
    return sections


def split_line(line: str) -> list[str]:
    """Its words, after systemd's unquoting and with its specifiers."""
    return [_specified(word) for word in split_quoted(line, _unescape)]


def _lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line.lstrip().startswith(("#", ";")):  # even between continued lines
            continue
        line = line.rstrip()
        if (len(line) - len(line.rstrip("\\"))) % 2:
            parts.append(line[:-1])
            continue
        if whole := " ".join([*parts, line]).strip():
            yield number - len(parts), whole
        parts = []


def _unescape(after: str, _: str) -> tuple[str, int]:
    """Also in single quotes. One that systemd does not know stays, as in blk\\.1."""
    if after[:1] in _ESCAPES:
        return _ESCAPES[after[0]], 1
    if not (code := _CODE.match(after)):
        return f"\\{after[:1]}", len(after[:1])
    number = int(code[2], 8) if code[2] else int(code[0][1:], 16)
    is_byte = number > 127 and (code[1] or code[2])
    return chr(number + 0xDC00 if is_byte else number), len(code[0])


def _specified(text: str) -> str:
    """Only the host knows what %h or %i is."""
    # Escapes may have given the bytes of a character one by one.
    text = text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return re.sub(
        r"%([%A-Za-z0-9])",
        lambda found: {"%": "%", "h": unknown("HOME")}.get(found[1]) or unknown(),
        text,
    )


def _words(section: Section, key: str) -> list[str]:
    try:
        return [word for line in section.get(key, []) for word in split_line(line)]
    except Refused as refused:
        raise refused.about(f"{key}=") from None


def _set_up(service: Section, scope: Scope) -> None:
    for word in _words(service, "Environment"):
        name, equals, value = word.partition("=")
        if not equals or not VARIABLE.fullmatch(name):
            raise Refused(
                "Environment= has a word that is not NAME=value, so systemd would ignore it.",
                'Put a value with spaces in quotes: Environment="NAME=a b". Or remove that word.',
            )
        scope.set(name, value)
    for path in service.get("EnvironmentFile", []):
        for name, value in scope.read_file(_specified(path.removeprefix("-"))).items():
            scope.set(name, value)
    for word in _words(service, "UnsetEnvironment"):
        name = word.partition("=")[0]
        if word in (name, f"{name}={scope.exported.get(name)}"):
            scope.exported.pop(name, None)
    for folder in service.get("WorkingDirectory", [])[-1:]:
        folder = _specified(folder.removeprefix("-"))
        scope.folder = folder if folder.startswith("/") and not is_unknown(folder) else None


def _command_lines(service: Section) -> list[list[str]]:
    lines: list[list[str]] = []
    for value in service.get("ExecStart", []):
        lines.append([])
        # A semicolon parts two commands only if it is a whole word, with no quotes.
        marked = re.sub(
            r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|(?<!\S)(\\?;)(?!\S)|\\.""",
            lambda found: {";": "\0", "\\;": ";"}.get(found[1], found[0]),
            value,
        )
        for word in _words({"ExecStart": [marked]}, "ExecStart"):
            if word == "\0":
                lines.append([])
            else:
                lines[-1].append(word)
    return [line for line in lines if line]


def _quadlet(section: Section) -> list[str]:
    """The command that Podman's generator writes for it."""
    words = ["podman", "run"]
    for key, option in _AS_OPTIONS.items():
        words += [
            f"{option}={_specified(value).removeprefix('-')}" for value in section.get(key, [])
        ]
    words += [f"--env={word}" for word in _words(section, "Environment")]
    words += _words(section, "PodmanArgs")
    last = {key: values[-1:] for key, values in section.items()}
    return [*words, *(_words(last, "Image") or [unknown()]), *_words(last, "Exec")]


def _started(line: list[str], scope: Scope) -> Command | None:
    program = line[0].lstrip("@-:+!|")
    prefix = line[0][: len(line[0]) - len(program)]
    arguments = line[2:] if "@" in prefix else line[1:]  # after @ comes the process's name
    if ":" not in prefix:
        arguments = [word for argument in arguments for word in _expanded(argument, scope)]
    words = [program, *arguments]
    # Since systemd 258, this prefix runs the line in a shell.
    words = ["sh", "-c", " ".join(words)] if "|" in prefix else words
    return in_words([Word(word) for word in words], scope)


def _expanded(word: str, scope: Scope) -> list[str]:
    """$NAME counts only as a whole word, and is split. ${NAME} counts anywhere, and is not."""
    if re.fullmatch(rf"\$({VARIABLE.pattern})", word):
        return split_quoted(scope.value(word[1:]), lambda after, _: (after[:1], len(after[:1])))
    if re.match(r"\$\w", word):  # systemd would drop $HOME/x, which its author did not mean
        return [unknown()]
    pattern = r"\$\$|\$\{(\w+)\}"
    return [re.sub(pattern, lambda found: scope.value(found[1]) if found[1] else "$", word)]
