"""A server's link to one of its workers, as its generation records it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from llamastead.base import layout


def folder_name(worker: str) -> str:
    """Of the files that say how to reach it. A host's name may be any text."""
    return hashlib.sha256(worker.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Link:
    worker: str
    address: str  # on loopback, where the server finds it
    generation: str  # the worker's
    devices: tuple[str, ...]  # as the worker calls them: CUDA0, or CPU
    cache: str  # names the model files
    sizes: tuple[int, ...]  # of their tensors that a worker may keep

    @property
    def endpoint(self) -> str:
        return f"{self.address}:{layout.LINK_PORT}"

    @property
    def socket(self) -> str:
        return f"llamastead-link@{self.address}.socket"

    @property
    def folder(self) -> str:
        return folder_name(self.worker)

    @property
    def labels(self) -> list[str]:
        return [f"{device} of {self.worker}" for device in self.devices]


def rpc_devices(links: Iterable[Link]) -> list[str]:
    """llama.cpp numbers them through, from one worker to the next."""
    return [f"RPC{n}" for n in range(sum(len(link.devices) for link in links))]


def write_links(server: str, links: Sequence[Link]) -> str:
    """For the scripts of lib/links.sh."""
    return "".join(
        f"{link.address} {link.folder} {link.generation} {server} {link.cache} "
        f"{','.join(map(str, link.sizes)) or 0} {' '.join(link.worker.split())}\n"
        for link in links
    )
