"""Writes files into a folder, and replaces only those that are still as we wrote them."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from llamastead.base.problems import Refused

RECORD = ".llamastead.sha256"  # as sha256sum prints it
_LARGEST = 2**24  # far more than any that we write


def export(folder: Path, files: Mapping[str, str]) -> None:
    """A name that ends in .key is for its owner alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        recorded = {*(_read(folder / RECORD) or b"").decode(errors="replace").splitlines()}
        new = {_line(name, text.encode()) for name, text in files.items()}
        there = {name: _read(folder / name) for name in files}
        for name, old in there.items():
            if old is not None and _line(name, old) not in recorded | new:
                raise Refused(
                    f"{folder / name} was not written by llamastead, or was edited since, so "
                    "nothing was written.",
                    "Move it away, or give --out another folder.",
                )
        # Both versions count meanwhile, so that the next run finishes one that was cut short.
        _record(folder, recorded | new)
        for name, text in files.items():
            if there[name] != text.encode():
                _replace(folder / name, text, 0o600 if name.endswith(".key") else 0o644)
        _record(folder, {line for line in recorded if line.partition("  ")[2] not in files} | new)
    except OSError as error:
        raise Refused(
            f"cannot write to {folder}: {error.strerror}.",
            "Give --out a folder that you may write to.",
        ) from None


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _read(path: Path) -> bytes | None:
    """We write only plain files, so anything else reads as one that is not ours."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return b""
    except FileNotFoundError:
        return None
    with path.open("rb") as file:
        return file.read(_LARGEST)


def _record(folder: Path, lines: set[str]) -> None:
    text = "".join(f"{line}\n" for line in sorted(lines))
    if _read(folder / RECORD) != text.encode():
        _replace(folder / RECORD, text, 0o600)


def _replace(path: Path, text: str, mode: int) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode())
            os.fchmod(descriptor, mode)
            # The old one may have been given to the account that reads it.
            with suppress(FileNotFoundError, PermissionError):
                os.fchown(descriptor, path.lstat().st_uid, path.lstat().st_gid)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
