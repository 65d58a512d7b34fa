"""Where the Hub has a pinned file today, and its bytes, as this machine gets them."""

import os
import re
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
from huggingface_hub import constants, get_session

from llamastead.base.problems import Refused, size
from llamastead.formats.gguf import Fetch, Header, NotGguf, Seen
from llamastead.formats.lock_file import FilePin
from llamastead.formats.quants import Group, IsDrafter, Listed, on_offer
from llamastead.memory.shape import shape_of
from llamastead.planning.models.files import ModelFile, Origin
from llamastead.upstream.headers import header_of
from llamastead.upstream.hub import Listing, UnknownRevision, list_repository
from llamastead.upstream.hub_client import TRIES, denial, headers_for, login, peek, reaching

RANGE = 2**28
_KEEP = 'Or, if you have a copy, add its folder to "llama_model_sources".'


@dataclass(frozen=True)
class Location:
    origin: Origin
    url: str
    token: str | None = field(repr=False, default=None)  # only if the Hub asked for one


def locate(file: ModelFile, origin: Origin) -> Location:
    """At the pinned commit, or else under any name at the branch. Never other bytes."""
    location, response = _ask(origin, origin.revisions[0], file.name)
    linked = re.search(r"[0-9a-f]{64}", response.headers.get("X-Linked-Etag", "").lower())
    if not response.is_error and (not linked or linked[0] == file.sha256):
        return location

    listing = _newest(origin, location.token)
    for listed in listing.files:
        if listed.sha256 == file.sha256:
            return _ask(origin, listing.commit, listed.path)[0]
    if now := next((listed for listed in listing.files if listed.path == file.name), None):
        raise Refused(
            f"{file.name} changed upstream: {origin.repo} now has {now.sha256[:12]} "
            f"({size(now.size)}) under that name, and the pinned {str(file.sha256)[:12]} is gone.",
            f'To use the new file, run "llamastead update INVENTORY SERVER --keep-llama". {_KEEP}',
        )
    offer = on_offer(listing.files, like=file.name) or "no similar file"
    raise Refused(
        f"{origin.repo} no longer has {file.name}. It now has: {offer}.",
        "Choose one of those in the server's settings, or run "
        f'"llamastead update INVENTORY SERVER --keep-llama". {_KEEP}',
    )


def _ask(origin: Origin, revision: str, path: str) -> tuple[Location, httpx2.Response]:
    url, token = origin.url(revision, path), None
    with reaching(origin.hub):
        response = peek(url, None)
        if response.status_code == 401 and (token := login()):
            response = peek(url, token)
    if response.is_error and response.status_code not in (404, 410):
        raise denial(origin.hub, origin.repo, response, token)
    return Location(origin, url, token), response


def _newest(origin: Origin, token: str | None) -> Listing:
    try:
        return list_repository(origin.hub, origin.repo, origin.revisions[1], token)
    except UnknownRevision:
        return list_repository(origin.hub, origin.repo, "main", token)


def cached_copies(file: ModelFile) -> list[Path]:
    """In this machine's Hugging Face cache, which names files by their hash."""
    blobs = Path(constants.HF_HUB_CACHE).glob(f"models--*/blobs/{file.sha256}")
    return [blob for blob in blobs if os.access(blob, os.R_OK) and blob.stat().st_size == file.size]


def read(location: Location, start: int, end: int, total: int) -> Generator[bytes, None, None]:
    """Those bytes of a file of `total`. Each range goes back to the Hub for a fresh signature."""
    failures = 0
    while start < end:
        before = start
        with reaching(location.origin.hub):
            try:
                for chunk in _range(location, start, end, total):
                    start += len(chunk)
                    yield chunk
                if start == before:
                    raise httpx2.ReadError("its reply was empty")
            except httpx2.TransportError:
                failures = 0 if start - before >= 2**16 else failures + 1
                if failures >= TRIES:
                    raise
                time.sleep(failures)


def fetcher(location: Location, total: int) -> Fetch:
    return lambda start, end: b"".join(read(location, start, end, total))


def hub_header(file: FilePin | Listed, origin: Origin, seen: Seen | None = None) -> Header:
    wanted = ModelFile(file.path, "", file.sha256, file.size, origin, "fetch")
    return header_of(
        file.sha256, file.size, lambda: fetcher(locate(wanted, origin), file.size), seen
    )


def drafter_test(hub: str, listing: Listing, seen: Seen | None = None) -> IsDrafter:
    def is_drafter(group: Group) -> bool | None:
        origin = Origin(hub, listing.repo, (listing.commit, "main"))
        if not all(re.fullmatch(r"[0-9a-f]{64}", file.sha256) for file in group):
            return None
        try:
            return shape_of([hub_header(file, origin, seen) for file in group]).is_drafter
        except NotGguf:
            return None

    return is_drafter


def _range(location: Location, start: int, end: int, total: int) -> Generator[bytes, None, None]:
    headers = headers_for(location.token) | {
        "Range": f"bytes={start}-{min(end, start + RANGE) - 1}"
    }
    with get_session().stream("GET", location.url, headers=headers) as response:
        if response.status_code == 403 and response.history:
            raise httpx2.ReadError("its download server refused the request (HTTP 403)")
        if response.is_error:
            raise denial(location.origin.hub, location.origin.repo, response, location.token)
        ranged = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        at = int(ranged[1]) if ranged else 0  # a server may ignore Range
        length = ranged[2] if ranged else response.headers.get("Content-Length", str(total))
        if at > start or length != str(total):
            raise httpx2.ReadError("it sent the wrong part of the file, or another file")
        for chunk in response.iter_raw():
            if wanted := chunk[max(start - at, 0) : end - at]:
                yield wanted
            at += len(chunk)
            if at >= end:
                return
