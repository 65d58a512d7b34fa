"""Brings a model file to a host that cannot reach the Hub, through this machine."""

import hashlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from llamastead.base.problems import Refused
from llamastead.facts.transfers import how_far
from llamastead.operations.jobs import POLL_SECONDS
from llamastead.output import report
from llamastead.planning.models.files import ModelFile
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment

BATCH = 2**24


def push(deployment: Deployment, file: ModelFile) -> None:
    """Completes its .part, which the host then verifies like any download."""
    from llamastead.upstream.hub_files import cached_copies, read

    cached = next((copy for copy in cached_copies(file) if _is_sound(deployment, copy)), None)
    began, first = time.monotonic(), _append(deployment, file, -1, b"")
    if cached:
        chunks = _from_disk(cached, first)
    else:
        chunks = read(deployment.model_sources.locate(file), first, file.size, file.size)

    rate, have, said_at = deployment.settings.llama_download_rate, first, 0.0
    samples = deque([(began, first)], maxlen=10)
    for batch in _batches(chunks, min(BATCH, rate or BATCH)):
        expected = have + len(batch)
        if (have := _append(deployment, file, have, batch)) != expected:
            raise Refused(
                f"something else writes to {file.path}.part.",
                "Wait for any other deploy to finish, then run the same command again.",
            )
        time.sleep(max(began + (have - first) / rate - time.monotonic(), 0) if rate else 0)
        samples.append((now := time.monotonic(), have))
        if not said_at or now - said_at > POLL_SECONDS:
            report.progress(deployment.host, f"{file.name}: pushed {how_far(samples, file.size)}")
            said_at = now


def _append(deployment: Deployment, file: ModelFile, offset: int, batch: bytes) -> int:
    text = script(
        "push", file=file.path, size=file.size, offset=offset, **deployment.model_sources.store
    )
    output = deployment.shell.must(f"push {file.name}", text, timeout=3600, feed=batch)
    return int(output["size"])


def _is_sound(deployment: Deployment, copy: Path) -> bool:
    digest = hashlib.sha256()
    for chunk in _from_disk(copy, 0):
        digest.update(chunk)
        time.sleep(0)  # lets the other hosts go on
    if digest.hexdigest() != copy.name:
        report.progress(deployment.host, f"{copy} is damaged, so it is not used.")
    return digest.hexdigest() == copy.name


def _from_disk(path: Path, start: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as source:
            source.seek(start)
            yield from iter(lambda: source.read(2**16), b"")
    except OSError as error:
        raise Refused(
            f"{path} cannot be read: {error.strerror}.", "Make it readable, or delete it."
        ) from None


def _batches(chunks: Iterable[bytes], least: int) -> Iterator[bytes]:
    batch = bytearray()
    for chunk in chunks:
        batch += chunk
        if len(batch) >= least:
            yield bytes(batch)
            batch.clear()
    if batch:
        yield bytes(batch)
