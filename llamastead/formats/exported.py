"""What a builder says that a build consists of. The names become paths on another host."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.base.problems import Refused, quoted_lines, size

MAX_FILES, MAX_BYTES = 200, 16 * 2**30
_NAME = r"\w[\w.+-]{0,99}"
_OUR_OWN = {"manifest", "options", "build.json", "received"}


@dataclass(frozen=True)
class ExportedFile:
    sha256: str
    size: int
    name: str
    path: str  # on the builder


@dataclass(frozen=True)
class Exported:
    files: tuple[ExportedFile, ...]
    links: Mapping[str, str]


def parse_exported(files: str, links: str) -> Exported:
    rows = _rows(rf"([0-9a-f]{{64}}) (\d{{1,12}}) ({_NAME}) (/.*)", files)
    found = tuple(ExportedFile(a, int(b), c, d) for a, b, c, d in rows)
    pairs = _rows(rf"({_NAME}) ({_NAME})", links)
    names = [*(file.name for file in found), *(name for name, _ in pairs)]
    # A record is written beside its place first, as NAME.new.
    is_odd = any(name.removesuffix(".new") in _OUR_OWN for name in names)
    if is_odd or len({*names}) < len(names) or not {target for _, target in pairs} <= {*names}:
        raise _unusable("a name is repeated or reserved, or a link leads out of it")
    if len(names) > MAX_FILES or sum(file.size for file in found) > MAX_BYTES:
        raise _unusable(f"it has over {MAX_FILES} files, or over {size(MAX_BYTES)}")
    return Exported(found, {pair[0]: pair[1] for pair in pairs})


def _rows(pattern: str, text: str) -> list[tuple[str, ...]]:
    rows = []
    for line in text.splitlines():
        if not (found := re.fullmatch(pattern, line, re.ASCII)):
            raise _unusable(f"this is not one of its plain files:{quoted_lines([line])}")
        rows.append(found.groups())
    return rows


def _unusable(why: str) -> Refused:
    return Refused(f"its build cannot be copied: {why}.", 'Check "llama_cmake_args".')
