"""The INI file that tells llama.cpp's router each model's options."""

import re
from collections.abc import Mapping

from llamastead.base.problems import Refused
from llamastead.settings.args import Option, Options

# The format has no quoting: a value ends at the first of these, and loses the blanks around it.
_LOST = re.compile(r"[;#\r\n]|\A[ \t]|[ \t]\Z")
_LINE = re.compile(
    r"(?:\[(?P<section>[^\]]+)\]|(?P<key>[A-Za-z_][\w.-]*)[ \t]*=(?P<value>[^;#]*+))?"
    r"[ \t]*(?:[;#].*)?"
)
UNNAMED = "default"  # the router's name for what stands above the first section
_ALONE = 'or take the server out of its "swap_group".'


def check_options(options: Options) -> None:
    """Refuses what would reach the model in another form than on a command line."""
    seen = set()
    for option in options:
        if option.flag in seen:
            raise given_twice(option.flag, option.flag)
        seen.add(option.flag)
        if len(option.values) > 1:
            raise Refused(
                f"{option.flag} has {len(option.values)} values, but the swap group's router can "
                "pass on only one.",
                f"Quote them if they are one text, {_ALONE}",
            )
        if option.values and (lost := _LOST.search(option.values[0])):
            what = "a space or tab at one end" if lost[0] in " \t" else repr(lost[0])
            raise Refused(
                f"the value of {option.flag} has {what}, which a swap group's preset file cannot "
                "hold.",
                'Remove it, rename the file, or put the text in a file, as with "chat-template-'
                f'file"; {_ALONE}',
            )


def given_twice(flag: str, again: str) -> Refused:
    other = "" if flag == again else f", also as {again}"
    return Refused(
        f"{flag} is given twice{other}, and the swap group's router keeps only one.",
        f"Give it once, with commas if it takes a list, {_ALONE}",
    )


def read_preset(text: str) -> dict[str, dict[str, str]]:
    """As the router does. configparser would keep "a;b" whole, and merge a repeated section."""
    sections: dict[str, dict[str, str]] = {}
    name = UNNAMED
    for number, line in enumerate(text.split("\n"), 1):
        if not (found := _LINE.fullmatch(line.strip())):
            raise Refused(
                f'line {number} of the preset is neither "[name]" nor "option = value".',
                'Write an option without its dashes, and a flag as "jinja = true".',
            )
        if found["section"]:
            name = found["section"].strip()
            sections[name] = {}
        elif found["key"]:
            sections.setdefault(name, {})[found["key"]] = found["value"].strip(" \t")
    return sections


def write_preset(models: Mapping[str, Options]) -> str:
    return "\n".join(
        "".join([f"[{name}]\n", *map(_line, options)]) for name, options in models.items()
    )


def _line(option: Option) -> str:
    line = f"{option.flag.lstrip('-')} = {option.values[0] if option.values else 'true'}"
    # The line alone would not tell a flag from the text "true", or a short name from a long one.
    plain = option.values and option.flag.startswith("--")
    return f"{line}\n" if plain else f"{line} ; {option}\n"
