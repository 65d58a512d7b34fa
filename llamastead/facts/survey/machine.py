"""A host's CPU, memory and disks, within any limits of its container."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from llamastead.facts import procfs
from llamastead.facts.sections import Sections, count


@dataclass(frozen=True)
class Cpu:
    flags: frozenset[str]
    cores: int
    physical_cores: int  # that sysfs shows: in a container, its host's

    @classmethod
    def parse(cls, said: Sections) -> Self:
        cores = count(said.text("cores"))
        if quota := re.fullmatch(r"(\d+) ([1-9]\d*)", said.text("cpu-max")):
            cores = min(cores, math.ceil(int(quota[1]) / int(quota[2])))
        return cls(said.words("cpu-flags"), max(1, cores), count(said.text("physical-cores")))


@dataclass(frozen=True)
class Memory:
    total: int
    available: int
    memlock: int | None  # the hard limit that services inherit
    may_raise_limits: bool
    lockable: int | None  # what a service may lock, if anything limits it

    @classmethod
    def parse(cls, said: Sections, unprivileged: bool) -> Self:
        limit = int(said.text("memory-max")) if said.text("memory-max").isdecimal() else 2**63
        left = max(0, limit - sum(map(count, said.text("memory-in-use").split())))
        memlock = procfs.memlock_limit(said.text("init-limits"))
        rights = 0 if unprivileged else procfs.capabilities(said.text("init-status"), "CapBnd")
        return cls(
            total=min(procfs.kilobytes(said.text("meminfo"), "MemTotal"), limit),
            available=min(procfs.kilobytes(said.text("meminfo"), "MemAvailable"), left),
            memlock=memlock,
            may_raise_limits=bool(rights & procfs.CAP_SYS_RESOURCE),
            lockable=None if rights & (procfs.CAP_IPC_LOCK | procfs.CAP_SYS_RESOURCE) else memlock,
        )


@dataclass(frozen=True)
class Disk:
    device: str
    free: int
    writable: bool


@dataclass(frozen=True)
class Storage:
    disks: Mapping[str, Disk]  # none for a path that is no folder
    unmounted: Mapping[str, str]  # a folder of ours, and the mount point above it that is empty

    @classmethod
    def parse(cls, said: Sections) -> Self:
        disks = {
            path: Disk(found[1], int(found[2]) * int(found[3]), "writable" in text)
            for path, text in said.each("disk").items()
            if (found := re.match(r"(\d+) (\d+) (\d+)", text.strip()))
        }
        return cls(disks, said.first_lines("unmounted"))
