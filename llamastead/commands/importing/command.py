"""One start of llama-server: its options, and what surrounds it."""

import json
import re
from dataclasses import dataclass, field

from llamastead.base.problems import Refused
from llamastead.commands.importing.container import Container
from llamastead.commands.importing.pasted import DASHES, DOUBLE_QUOTES, with_hyphens
from llamastead.commands.importing.scope import Scope
from llamastead.commands.importing.words import UNKNOWN, Word, is_unknown, shown
from llamastead.data.tables import table
from llamastead.settings.args import FLAG, MAX_OPTIONS, read_flag
from llamastead.settings.option_names import is_short, long_name

SECRET_FLAG = re.compile(r"(api-?key|hf-?token|-token|password|secret|connect-code)$")

_YES, _NO = ("1", "true", "on", "enabled", "yes"), ("0", "false", "off", "disabled", "no")


@dataclass(frozen=True)
class Given:
    flag: str  # its long name
    values: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return " ".join(self.values)


@dataclass
class Command:
    scope: Scope
    options: list[Given]
    container: Container | None = None
    cards: list[str] | None = None  # NVIDIA's numbers or UUIDs, where it was shown only those
    keys: dict[str, object] = field(default_factory=dict)  # that no option stands for


def read_options(words: list[Word], scope: Scope) -> list[Given]:
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        name, equals, value = word.text.partition("=")
        if not word.quoted and name.startswith(tuple(f"-{DASHES}")):
            name = with_hyphens(name)
        flag, values = groups[-1] if groups else ("", [])
        room = _values_of(flag) - len(values) if flag else 0
        # A key may begin with a dash, and so may a value in quotes.
        is_text = word.quoted and not SECRET_FLAG.search(name.lower().replace("_", "-"))
        awaited = room > 0 and not values and (is_text or SECRET_FLAG.search(flag))
        # No word is shown: it may be a key.
        place = (
            f"after {flag}{' and its value' * bool(values)}" if flag else "before the first option"
        )
        if FLAG.fullmatch(name) and not awaited:
            groups.append((long_name(read_flag(name)), [value] * len(equals)))
        elif not awaited and _holds_options(name):
            raise Refused(
                f"the word {place} holds an option and more, which llama-server would refuse.",
                "Make each option and each value a word, or an item of the list, of its own.",
            )
        elif room > 0:
            values.append(_with_straight_quotes(name + equals + value))
        elif scope.lacks_file and UNKNOWN.fullmatch(word.text):
            scope.notes.to_fill_in.append(f"The options in {shown(word.text)} are left out.")
        elif is_unknown(word.text):
            raise Refused(
                f"the word {place} is a shell variable, a substitution or a placeholder, so "
                "its value is unknown.",
                "Write out the options that it holds, set it in an --env-file, or remove it.",
            )
        elif word.text:
            raise Refused(
                f"there is a word {place} that is not an option.",
                "Remove it, or put a value with spaces in quotes.",
            )
        if len(groups) > 2 * MAX_OPTIONS:
            raise Refused(f"it has more than {MAX_OPTIONS} options.", "Give one command.")
    return [option for flag, values in groups for option in _given(flag, values)]


def _given(flag: str, values: list[str]) -> list[Given]:
    is_switch = values and not _values_of(flag)  # as in --jinja=false
    return as_options(flag, values[0]) if is_switch else [Given(flag, tuple(values))]


def as_options(flag: str, value: str) -> list[Given]:
    """From a preset or a variable, in which a flag has a value too."""
    word = value.lower()
    is_switch = not _values_of(flag)
    # We do not know every flag, but no other option takes these two words.
    if not is_switch and (word not in ("true", "false") or flag in table("options")["on_off"]):
        return [Given(flag, (value,))]
    if word in (*_YES, ""):
        return [Given(flag)]
    if is_unknown(value):
        return [Given(flag, (value,))]
    if word not in _NO:
        raise Refused(f"{flag} has a value that is neither true nor false.", "Give one of those.")
    if flag in table("option_names")["switches"]["single"]:
        return []
    name = flag.removeprefix("--")
    return [Given(long_name(f"--{name[3:]}" if name.startswith("no-") else f"--no-{name}"))]


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _values_of(flag: str) -> int:
    names = table("option_names")
    paired, single = names["switches"]["paired"], names["switches"]["single"]
    if flag.replace("--no-", "--") in paired or flag in single:
        return 0
    return 1 + (flag in names["two_values"])


def _holds_options(word: str) -> bool:
    first, *rest = word.split(maxsplit=1) or [""]
    return bool(rest and FLAG.fullmatch(first) and (first.startswith("--") or is_short(first)))


def _with_straight_quotes(value: str) -> str:
    """Inside quotes, a curly one is text, unless the value is JSON only with straight ones."""
    straight = re.sub(f"[{DOUBLE_QUOTES}]", '"', value)
    return straight if value[:1] in "{[" and not is_json(value) and is_json(straight) else value
