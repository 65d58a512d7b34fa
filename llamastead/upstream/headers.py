"""GGUF headers from wherever their files are. Those with a hash are kept on this machine."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from llamastead.base.problems import Refused
from llamastead.formats.gguf import Fetch, Header, NotGguf, Seen, read_header

_FORMAT = 1  # part of the folder's name, so that a release reads only what it understands


class Unreadable(Refused):
    """A file that is not a whole GGUF model."""


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "llamastead", f"headers-{_FORMAT}")


def _cached(sha256: str, seen: Seen) -> Header | None:
    """A damaged entry counts as none."""
    try:
        entry = json.loads((cache_folder() / f"{sha256}.json").read_bytes())
        known = {bytes.fromhex(mark): n for mark, n in entry.pop("vocabularies", {}).items()}
        header = Header(**entry)
        sizes = (*header.tensors.values(), *known.values())
        if all(type(n) is int and n >= 0 for n in sizes) and isinstance(header.values, dict):
            seen.update(known)
            return header
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, RuntimeError):
        pass
    return None


def header_of(
    sha256: str | None, size: int, opened: Callable[[], Fetch], seen: Seen | None = None
) -> Header:
    """Pass one `seen` for related files, and the vocabulary that they share is fetched once."""
    seen = {} if seen is None else seen
    if sha256 and (header := _cached(sha256, seen)):
        return header
    header = read_header(opened(), size, seen)
    if sha256:
        with suppress(OSError, RuntimeError):  # it only saves time
            folder = cache_folder()
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f"{sha256}.{os.getpid()}.new"
            known = {mark.hex(): length for mark, length in seen.items()}
            draft.write_text(json.dumps(asdict(header) | {"vocabularies": known}))
            draft.replace(folder / f"{sha256}.json")
    return header


def local_header(path: Path) -> Header:
    if not path.is_file():
        raise Refused(f"{path} is not a file on this machine.", "Check the path.")
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            return read_header(lambda start, end: os.pread(file.fileno(), end - start, start), size)
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}.", "Make it readable.") from None


def unreadable(name: object, error: NotGguf) -> Refused:
    return Unreadable(f"{name} cannot be used: {error}.", "Use a complete GGUF model file.")
