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
_seen: Seen = {}


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "llamastead", f"headers-{_FORMAT}")


def cached(sha256: str | None) -> Header | None:
    """A damaged entry counts as none."""
    try:
        header = Header(**json.loads((cache_folder() / f"{sha256}.json").read_bytes()))
        sound = all(type(size) is int for size in header.tensors.values())
        return header if sha256 and sound and isinstance(header.values, dict) else None
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, RuntimeError):
        return None


def header_of(sha256: str | None, size: int, opened: Callable[[], Fetch]) -> Header:
    if header := cached(sha256):
        return header
    header = read_header(opened(), size, _seen)
    if sha256:
        with suppress(OSError, RuntimeError):  # it only saves time
            folder = cache_folder()
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f"{sha256}.{os.getpid()}.new"
            draft.write_text(json.dumps(asdict(header)))
            draft.replace(folder / f"{sha256}.json")
    return header


def local_header(path: Path) -> Header:
    if not path.is_file():
        raise Refused(f"{path} is no file.", "Check its path.")
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            return read_header(lambda start, end: os.pread(file.fileno(), end - start, start), size)
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}.", "Make it readable.") from None


def unreadable(name: object, error: NotGguf) -> Refused:
    return Refused(f"{name} cannot be used: {error}.", "Name a whole GGUF file of a model.")
