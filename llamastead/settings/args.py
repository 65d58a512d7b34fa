"""A server's `args`, from a dict or a pasted string, as a list of options."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.settings.option_names import is_short, long_name, spellings

MAX_OPTIONS = 500
MAX_TEXT = 100_000  # Linux passes no argument above 128 KiB
MAX_NESTING = 32
UNPASSABLE = re.compile("[\0\ud800-\udfff]")  # what no argument or variable can hold
FLAG = re.compile(r"--?[A-Za-z][A-Za-z0-9_.-]*")

_PROGRAM = re.compile(r"\A\s*(\S*/)?llama(-server| serve)(?=\s|\Z)")
_ASSIGNMENT = re.compile(
    r"\ufeff?(?:\s*#[^\n]*\n)*\s*"  # lines of comment may come first
    r"""([A-Za-z_][A-Za-z0-9_]*)=('[^']*'|"[^"\\]*"|[^\s'"\\]*)\s(?:\s*\\[ \t]*\r?\n)*"""
)
# A value such as ### is no comment, unless it begins a line.
_COMMENT = r"(?:^[ \t]*#|(?<=\s)(?:\\[ \t]+)?#(?=[ \t]))[^\n]*"
# Quoted text and escapes are matched too, so that a line break or # inside them is left alone.
_SKIPPED = re.compile(
    rf"""'[^']*'|"(?:[^"\\]|\\.)*"|(\\[ \t]*\r?\n|{_COMMENT})|\\[ \t]#|\\.""",
    re.DOTALL | re.MULTILINE,
)
# What sends a pasted command to the background or its log to a file, and what starts another.
# Inside a word, as in blk.(1|2) or <|im_end|>, these signs are text.
_OPERATORS = re.compile(
    r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|(?P<dropped>&\s*\Z|(?<!\S)(?:"""
    r"""[12&]?>>?(?:&[12]|[ \t]*(?:'[^']*'|"[^"]*"|[^-\s<>&|'"][^\s&|]*))"""
    r"|<[ \t]*/dev/null|\|&?[ \t]*tee\s[^;&|\n]*))"
    r"|(?<!\S)(?P<other>&&?|\|\|?|;)(?!\S)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Option:
    flag: str
    values: tuple[str, ...] = ()
    # Written as False. What that means depends on whether the build has an opposite flag.
    off: bool = False

    def __str__(self) -> str:
        return " ".join([self.flag, *self.values, *["False"] * self.off])


Options = tuple[Option, ...]


def parse_args(args: object) -> Options:
    if isinstance(args, str):
        options = tuple(_from_text(args))
    elif isinstance(args, Mapping):
        options = tuple(_from_item(k, v) for k, v in args.items() if v is not None)
    elif isinstance(args, tuple) and all(isinstance(option, Option) for option in args):
        options = args  # merged with a profile's
    else:
        raise Refused(
            f"is of type {type(args).__name__}.",
            'Give a dict, such as {"ctx-size": 8192}, or a string, such as "-c 8192".',
        )
    values = [value for option in options for value in option.values]
    if (
        len(options) > MAX_OPTIONS
        or sum(len(v.encode(errors="replace")) for v in values) > MAX_TEXT
    ):
        raise _too_big()
    if any(UNPASSABLE.search(value) for value in values):
        raise Refused("holds a NUL or an invalid character.", "Remove it.")
    return options


def split_variables(args: object) -> tuple[dict[str, str], object]:
    """A pasted command may begin with NAME=value."""
    variables = {}
    if isinstance(args, str) and len(args) <= MAX_TEXT:
        while found := _ASSIGNMENT.match(args):
            variables[found[1]] = "".join(shlex.split(found[2]))
            args = args[found.end() :]
    return variables, args


def removed_flags(args: object) -> list[str]:
    """The options that a dict sets to None, which takes them out of a profile."""
    items = args.items() if isinstance(args, Mapping) else ()
    return [read_flag(str(name).strip()) for name, value in items if value is None]


def value_of(options: Options, flag: str) -> str | None:
    """The value that llama-server will use: the last one given."""
    given = [option for option in options if option.flag == flag and not option.off]
    return " ".join(given[-1].values) if given else None


def as_number(text: str) -> int | float | str:
    """A number only if it is passed on as the same text, which 0xFF, 010 and 0.60 are not."""
    if not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18})?", text):
        return text
    number = float(text) if "." in text else int(text)
    return number if str(number) == text else text


def _too_big() -> Refused:
    return Refused(
        f"exceeds the limit of {MAX_OPTIONS} options, {MAX_TEXT} bytes or {MAX_NESTING} levels of "
        "nesting.",
        'Put long text in a file on the host, as with "chat-template-file".',
    )


def read_flag(written: str) -> str:
    flag = written
    if not flag.startswith("-"):
        flag = f"-{flag}" if is_short(f"-{flag}") else f"--{flag}"
    if not FLAG.fullmatch(flag):
        raise Refused(
            f"has a key that starts with {written.partition('=')[0].partition(' ')[0][:60]!r}, "
            "but is not just an option's name.",
            'Write the name and the value apart: {"ctx-size": 8192}.',
        )
    # Short names differ by case (-c, -C); long ones never do.
    if flag.startswith("--"):
        flag = flag.lower().replace("_", "-")
    return spellings().get(flag, flag)


def _from_item(name: object, value: object) -> Option:
    flag = read_flag(str(name).strip())
    if isinstance(value, bool):
        if long_name(flag) in table("options")["on_off"]:
            return Option(flag, ("on" if value else "off",))
        # Only a long name has an opposite.
        return Option(flag if value else long_name(flag), off=not value)
    _check_nesting(value)
    try:
        if isinstance(value, list | tuple):
            return Option(flag, (",".join(map(_text, value)),))
        return Option(flag, (_text(value),))
    except TypeError:
        raise Refused(
            f"gives {flag} a value of type {type(value).__name__}.",
            "Give text, a number, True, False, a list or a dict that JSON can hold.",
        ) from None


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _check_nesting(value: object) -> None:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            item
            for parent in level
            if isinstance(parent, dict | list | tuple)
            for item in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return
        if len(level) > MAX_TEXT:
            break
    raise _too_big()


def _as_a_shell_reads(found: re.Match[str]) -> str:
    """What shlex misreads: comments, an escaped line break, and \\$ or \\` in double quotes."""
    if found[0].startswith('"'):
        return re.sub(r"(?s)\\(.)", lambda e: e[1].strip() if e[1] in "$`\n" else e[0], found[0])
    return " " if found[1] else found[0]


def _without_operator(found: re.Match[str]) -> str:
    if found["other"]:
        raise Refused(
            f'has "{found["other"]}", with which a shell would start another command.',
            "Remove it and that command. If it is a value, put it in quotes.",
        )
    return " " if found["dropped"] else found[0]


def _from_text(text: str) -> Iterator[Option]:
    if len(text) > MAX_TEXT:
        raise _too_big()
    text = _SKIPPED.sub(_as_a_shell_reads, text.removeprefix("\ufeff"))
    text = _OPERATORS.sub(_without_operator, text)
    try:
        words = shlex.split(_PROGRAM.sub("", text))
    except ValueError as error:
        raise Refused(
            f"cannot be split into words: {str(error).lower()}.", "Quote it as for a shell."
        ) from None
    groups: list[list[str]] = []
    for word in words:
        name, equals, value = word.partition("=")
        if FLAG.fullmatch(word):
            groups.append([word])
        elif equals and name.startswith("--") and FLAG.fullmatch(name):
            groups.append([name, value])
        elif groups:
            groups[-1].append(word)
        else:
            raise Refused(
                f"starts with {name[:60]!r}, which is not an option.",
                'Start with an option, such as --ctx-size. Variables go in "env".',
            )
    for flag, *values in groups:
        yield Option(read_flag(flag), tuple(values))
