"""What a launcher starts. On a host, it is all that is left of the settings behind it."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from llamastead.formats.device_names import UsedCard, renamed_words
from llamastead.formats.links import Link
from llamastead.formats.lora_options import Scaled, read_adapters
from llamastead.formats.quants import shard_paths
from llamastead.settings.args import Option, Options, value_of
from llamastead.settings.lora import LORA_FLAGS

FILE_FLAGS = ("--model", "--mmproj", "--model-draft")


@dataclass(frozen=True)
class IdleStop:
    """With this, the address and port in the options are only llama-server's own."""

    seconds: int
    listen: str
    port: int


@dataclass(frozen=True)
class Launch:
    """With its devices under the names that the user knows."""

    program: str
    options: Options
    env: Mapping[str, str]  # without secrets, and without the variables that `shown` stands for
    shown: Mapping[str, tuple[str, ...]]  # as in a Placement
    cards: tuple[UsedCard, ...]
    contents: Mapping[str, str]  # each of the user's files, with its `hashed` or `stamped`
    on_nvidia: bool
    needs_secrets: bool
    members: Mapping[str, "Launch"] = field(default_factory=dict)  # what a router starts
    idle: IdleStop | None = None
    workers: tuple[Link, ...] = ()

    @property
    def args(self) -> tuple[str, ...]:
        return words_of(self.options)

    @property
    def build(self) -> str:
        return posixpath.dirname(self.program)

    @property
    def models(self) -> list["Launch"]:
        """Itself, or a router's members."""
        return list(self.members.values()) or [self]

    def paths(self, flag: str) -> list[str]:
        path = value_of(self.options, flag)
        return list(shard_paths(path)) if path else []

    @property
    def files(self) -> list[str]:
        return [
            path
            for each in self.models
            for paths in (*map(each.paths, FILE_FLAGS), [path for path, _ in each.adapters])
            for path in paths
        ]

    @property
    def adapter_options(self) -> Options:
        """Those for "lora", which come after the model. Any from "args" come before it."""
        ours = dropwhile(lambda option: option.flag != "--model", self.options)
        return tuple(option for option in ours if option.flag in LORA_FLAGS)

    @property
    def adapters(self) -> list[Scaled]:
        return read_adapters(self.adapter_options)

    @property
    def copies(self) -> dict[str, str]:
        """The named files that it reads a copy of, with their hashes."""
        return {
            path: found[1]
            for path, content in self.contents.items()
            if (found := re.fullmatch(hashed("([0-9a-f]{64})"), content))
        }

    @property
    def sent(self) -> dict[str, str]:
        """Those of the `copies` that came from the user's folder."""
        return {name: sha256 for name, sha256 in self.copies.items() if not name.startswith("/")}

    @property
    def is_whole(self) -> bool:
        has_port = re.fullmatch(r"[0-9]{1,5}", value_of(self.options, "--port") or "")
        return bool(has_port) and all(each.paths("--model") for each in self.models)

    def with_members(self, own_options: Mapping[str, Options]) -> "Launch":
        """Each as the server that its clients see."""
        shared = [option for option in self.options if not option.flag.startswith("--models-")]
        members = {
            name: replace(self, options=(*own, Option("--alias", (name,)), *shared))
            for name, own in own_options.items()
        }
        return replace(self, members=members)


def hashed(sha256: str) -> str:
    return f"SHA-256 {sha256}"


def stamped(size: int, modified: str) -> str:
    return f"{size} bytes, modified at {modified}"


def words_of(options: Iterable[Option]) -> tuple[str, ...]:
    return tuple(word for option in options for word in (option.flag, *option.values))


def renamed_options(options: Iterable[Option], names: Mapping[str, str]) -> Options:
    return tuple(replace(o, values=renamed_words(words_of([o]), names)[1:]) for o in options)
