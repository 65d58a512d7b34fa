"""What a stored launcher starts. It is all that is left of the settings behind it."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

from llamastead.data.tables import column, table
from llamastead.formats.device_names import (
    UsedCard,
    outer_names,
    renamed_variables,
    renamed_words,
)
from llamastead.formats.preset import read_preset
from llamastead.formats.quants import shard_paths
from llamastead.settings.args import Option, Options, value_of

FILE_FLAGS = ("--model", "--mmproj", "--model-draft")
_PRESET = "llamastead_preset="
_CARD = re.compile(r"(?m)^# (\w+) is card (\d{1,3}), at ([\da-f:.]+)(?:, ([\w-]+))?$")


@dataclass(frozen=True)
class Launch:
    """With its devices under the names that the user knows."""

    program: str
    args: tuple[str, ...]
    options: Options
    shown: Mapping[str, tuple[str, ...]]  # as in a Placement
    env: Mapping[str, str] = field(default_factory=dict)
    members: Mapping[str, "Launch"] = field(default_factory=dict)  # what a router starts
    cards: tuple[UsedCard, ...] = ()

    @property
    def build(self) -> str:
        return posixpath.dirname(self.program)

    def paths(self, flag: str) -> list[str]:
        path = value_of(self.options, flag)
        return list(shard_paths(path)) if path else []

    @property
    def files(self) -> list[str]:
        launches = self.members.values() or [self]
        return [path for each in launches for flag in FILE_FLAGS for path in each.paths(flag)]


def words_of(options: Iterable[Option]) -> tuple[str, ...]:
    return tuple(word for option in options for word in (option.flag, *option.values))


def renamed_options(options: Iterable[Option], names: Mapping[str, str]) -> Options:
    return tuple(replace(o, values=renamed_words(words_of([o]), names)[1:]) for o in options)


def parse_launcher(text: str) -> Launch | None:
    """None for one that is not as templates/launch.sh.j2 makes them."""
    try:
        # shlex reads an escaped line break as a word.
        words = [word for word in shlex.split(text, comments=True) if word != "\n"]
        start = words.index("exec")
        preset = next((word for word in reversed(words[:start]) if word.startswith(_PRESET)), "")
        if words[start + 1 :][:1] == ["3<$llamastead_file"]:
            start = words.index("exec", start + 1)
        program, *given, _ = words[start + 1 :]
    except ValueError:
        return None
    head = text.partition("\nexport ")[0]
    used = tuple(UsedCard(int(n), at, device, uuid) for device, n, at, uuid in _CARD.findall(head))
    args = renamed_words(given, outer_names(used))
    groups: list[list[str]] = []
    for word in args:
        if re.match(r"--?[A-Za-z]", word) or not groups:
            groups.append([])
        groups[-1].append(word)
    options = tuple(Option(flag, tuple(values)) for flag, *values in groups)
    shown = {
        backend: tuple(found[1].split())
        for backend, pattern in column("backends", "in_launcher").items()
        if (found := re.search(pattern, text))
    }
    exported = (word for before, word in pairwise(words[:start]) if before == "export")
    env = dict(word.partition("=")[::2] for word in exported if "=" in word)
    env = renamed_variables(env, outer_names(used))
    for backend in shown:
        env.pop(table("backends")[backend]["variable"], None)
    launch = Launch(program, args, options, shown, env, {}, used)
    members = {} if launch.files else _members(launch, preset.removeprefix(_PRESET))
    has_models = all(each.files for each in members.values() or [launch])
    if not (has_models and (value_of(options, "--port") or "").isdecimal()):
        return None
    return replace(launch, members=members)


def _members(router: Launch, preset: str) -> dict[str, Launch]:
    """Each as the server that its clients see."""
    shared = [option for option in router.options if not option.flag.startswith("--models-")]
    members = {}
    for name, own in read_preset(preset).items():
        options = (
            *renamed_options(own, outer_names(router.cards)),
            Option("--alias", (name,)),
            *shared,
        )
        members[name] = replace(router, args=words_of(options), options=options)
    return members
