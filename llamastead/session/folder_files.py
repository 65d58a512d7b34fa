"""The files in the user's folder that a host's servers name."""

import codecs
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from llamastead.base import layout
from llamastead.base.problems import Refused, size
from llamastead.facts.survey import Survey
from llamastead.formats.quants import shard_paths
from llamastead.planning.servers.named_files import FolderHashes, Reference, references
from llamastead.settings.host import Settings
from llamastead.settings.swap_groups import unit_of

LARGEST_BINARY = 256 * 2**20  # each run hashes it


@dataclass(frozen=True)
class FolderFile:
    reference: Reference
    folder: Path
    sha256: str
    is_secret: bool

    def content(self) -> bytes:
        """Read again, since few runs need it and it may be large."""
        content = _read(self.reference, self.folder)
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise Refused(
                f"{self.reference.name} has changed during this run.", "Run the same command again."
            )
        return content


class FolderFiles:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self.by_hash: dict[str, FolderFile] = {}
        self._found: dict[str, dict[Reference, str | Refused]] = {}  # by unit
        for name, server in settings.llama_servers.items():
            unit = unit_of(name, server)
            found = self._found.setdefault(unit, {})
            for each in references(unit, server):
                if each.in_folder and each not in found:
                    found[each] = self._add(each, folder)

    def _add(self, reference: Reference, folder: Path) -> str | Refused:
        try:
            content = _read(reference, folder)
        except Refused as refused:
            return refused
        sha256 = hashlib.sha256(content).hexdigest()
        same = self.by_hash.get(sha256)
        is_secret = reference.is_secret or has_private_key(content) or bool(same and same.is_secret)
        self.by_hash[sha256] = FolderFile(reference, folder, sha256, is_secret)
        return sha256

    def hashes(self, survey: Survey, needs_secrets: bool) -> FolderHashes:
        """Unless it `needs_secrets`, one that cannot be read is taken to be as it was deployed."""
        hashes = {}
        for unit, found in self._found.items():
            old = survey.servers.deployed.get(unit)
            deployed = old.launch.copies if old and old.launch and not needs_secrets else {}
            for each, result in found.items():
                is_spared = each.is_secret and isinstance(result, Refused)
                hashes[each] = deployed.get(each.name, result) if is_spared else result
        return hashes


def has_private_key(content: bytes) -> bool:
    return b"PRIVATE KEY-----" in content


def _read(reference: Reference, folder: Path) -> bytes:
    flag, name = reference.flag, reference.name
    if not name.isprintable() or "-----BEGIN" in name:  # so it is not repeated
        raise Refused(
            f"{flag} is given a file's content, or other text that is no path.",
            "Save it as a file in your folder, and give that path.",
        )
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path's raises on ~nobody)
    what = f"{str(path)[:300]}, which {flag} names"
    limit = layout.LARGEST_COPY if reference.is_text else LARGEST_BINARY
    on_host = "Put it on the host, and give its absolute path there."
    if len(shard_paths(name)) > 1:
        raise Refused(f"{what}, is one of several shards, which cannot be sent.", on_host)
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise Refused(f"{what}, is not a regular file.", "Give the path of a file.")
        if path.stat().st_size > limit:
            fix = "Check that it is the right file." if reference.is_text else on_host
            raise Refused(f"{what}, is larger than {size(limit)}.", fix)
        content = path.read_bytes()
    except FileNotFoundError:
        raise Refused(
            f"there is no file {what}.",
            "A relative path starts at your folder, on this machine. Put the file there, or give "
            f"its absolute path on the host, such as {reference.path[:300]}.",
        ) from None
    except OSError as error:
        raise Refused(f"{what}, cannot be read: {error.strerror}.", "Make it readable.") from None
    content = _cleaned(content) if reference.is_text else content
    if not content.strip():
        raise Refused(f"{what}, is empty.", "Check that it is the right file.")
    if reference.kind == "tls" and b"-----BEGIN " not in content:
        raise Refused(f"{what}, is not a PEM file.", 'Give one with a line "-----BEGIN ...".')
    return content


def _cleaned(text: bytes) -> bytes:
    """llama.cpp would put a byte order mark or a CR into each prompt."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16", errors="replace").encode()
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
