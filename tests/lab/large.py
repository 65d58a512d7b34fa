"""Files of a model's size."""

import hashlib
import random

from tests.lab.hub import Blob

_BLOCK = 2**20


def blob(path, size):
    """No two blocks are alike, so a piece in the wrong place changes the hash."""
    noise, digest = random.Random(size).randbytes(_BLOCK), hashlib.sha256()
    with path.open("wb") as file:
        for start in range(0, size, _BLOCK):
            block = (start.to_bytes(8) + noise[8:])[: size - start]
            file.write(block)
            digest.update(block)
    return Blob(path, size, digest.hexdigest())


def hole(path, size):
    """Takes no disk, and has a made-up hash: for a download that is never finished."""
    with path.open("wb") as file:
        file.truncate(size)
    return Blob(path, size, hashlib.sha256(str(size).encode()).hexdigest())
