"""Files that no package manager checks for us, each pinned by size and SHA-256."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llamastead.base import layout


@dataclass(frozen=True)
class Download:
    url: str
    size: int
    sha256: str  # empty until the lock file has it
    other_url: str = ""
    lock_key: str = ""  # its release, for an installer whose hash is the lock file's to keep

    @classmethod
    def of(cls, url: str, row: Mapping[str, Any]) -> "Download":
        return cls(url, row["size"], row["sha256"])

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def path(self) -> str:
        return f"{layout.DOWNLOADS}/{self.name}"


@dataclass(frozen=True)
class Tool:
    """Archives that are unpacked into one folder of ours."""

    folder: str
    archives: tuple[Download, ...]
    patches: tuple[str, ...] = ()  # functions in CUDA's headers that get noexcept
