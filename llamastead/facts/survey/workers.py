"""What a host has as a worker, and of its servers' links to theirs."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from llamastead.base import layout
from llamastead.facts.sections import Sections


def _key(text: str) -> str:
    """It is written into another host's SSH files, so nothing else may come with it."""
    found = re.match(r"ssh-ed25519 [A-Za-z0-9+/]{68}(?!\S)", text)
    return found[0] if found else ""


@dataclass(frozen=True)
class WorkerFacts:
    files: Mapping[str, str]
    port: int | None  # that it listens on, now and after a boot
    key: str
    authorized: str  # the key that it lets in
    caches: Mapping[str, int]  # the bytes of each server's

    @property
    def generations(self) -> set[str]:
        paths = map(posixpath.split, self.files)
        return {name for folder, name in paths if folder == f"{layout.WORKER}/generations"}

    @property
    def launchers(self) -> list[str]:
        return [self.files[f"{layout.WORKER}/generations/{name}"] for name in self.generations]

    @classmethod
    def parse(cls, said: Sections) -> Self:
        state = said.text("worker-socket")
        is_on = {"ActiveState=active", "UnitFileState=enabled"} <= {*state.splitlines()}
        port = re.search(r"Listen=\S*:(\d+) ", state)
        caches = re.findall(r"(?m)^(\d+)\t.*/([^/]+)/$", said.text("worker-caches"))
        return cls(
            files=said.each("worker-file"),
            port=int(port[1]) if port and is_on else None,
            key=_key(said.text("worker-key")),
            authorized=_key(said.text("worker-authorized")),
            caches={name: int(count) for count, name in caches},
        )


@dataclass(frozen=True)
class LinkFacts:
    files: Mapping[str, str]
    key: str
    uses: frozenset[tuple[str, str]]  # a worker's folder and generation, that one of ours names

    @classmethod
    def parse(cls, said: Sections) -> Self:
        uses = frozenset(re.findall(r"(?m)^(\S+) (\S+)$", said.text("link-uses")))
        return cls(said.each("link-file"), _key(said.text("link-key")), uses)
