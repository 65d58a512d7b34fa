"""A host's operating system: its release, kernels, packages and accounts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from llamastead.base.versions import kernel_order
from llamastead.data.tables import table
from llamastead.facts import proxmox
from llamastead.facts.sections import Sections


@dataclass(frozen=True)
class OperatingSystem:
    id: str  # "debian 13", also for a system that is built on that
    own_id: str  # "linuxmint"
    name: str
    codename: str  # of the release in `id`
    machine: str
    container: str | None
    traits: frozenset[str]
    instance: str  # the same for two connections only if they reach one running system

    @classmethod
    def parse(cls, said: Sections) -> Self:
        pairs = re.findall(r"(?m)^(\w+)=(.*)$", said.text("os-release"))
        release = {key: value.strip("\"'\r") for key, value in pairs}
        node, container = proxmox.parse_version(said.text("proxmox")), said.text("container")
        base = _base(release)
        # systemd calls WSL a container. Where it is not installed, the kernel's name tells.
        if not container and "microsoft" in said.text("kernel").lower():
            container = "wsl"
        return cls(
            id=base or f"{release.get('ID', '')} {release.get('VERSION_ID', '')}",
            own_id=release.get("ID", ""),
            name=f"Proxmox VE {node}" if node else release.get("PRETTY_NAME", "an unknown system"),
            codename=table("systems")[base]["codename"]
            if base
            else release.get("VERSION_CODENAME", ""),
            machine=said.text("machine"),
            container=None if container in ("", "none") else container,
            traits=said.words("traits"),
            instance=said.text("instance"),
        )

    @property
    def is_wsl(self) -> bool:
        return self.container == "wsl"


def _base(release: Mapping[str, str]) -> str | None:
    """The system of ours that this one is built on. Its own VERSION_ID says nothing of that."""
    makers = release.get("ID_LIKE", "").split()
    for key, row in table("systems").items():
        maker = key.partition(" ")[0]
        codename = release.get(f"{maker.upper()}_CODENAME") or release.get("VERSION_CODENAME")
        if maker in makers and codename == row["codename"]:
            return str(key)
    return None


@dataclass(frozen=True)
class Kernels:
    running: str
    installed: tuple[str, ...]  # oldest first
    pinned: str | None
    with_module: frozenset[str]
    with_headers: frozenset[str]

    @classmethod
    def parse(cls, said: Sections) -> Self:
        def named_in(section: str) -> frozenset[str]:
            return frozenset(re.findall(r"/lib/modules/([^/]+)/", said.text(section)))

        kernels = [name.removeprefix("vmlinuz-") for name in said.text("installed-kernels").split()]
        return cls(
            running=said.text("kernel"),
            installed=tuple(sorted(kernels, key=kernel_order)),
            pinned=next((k for k in said.text("pinned-kernel").split() if k in kernels), None),
            with_module=named_in("kernels-with-module"),
            with_headers=named_in("kernels-with-headers"),
        )


@dataclass(frozen=True)
class Packages:
    installed: Mapping[str, str]  # fully, with their versions
    unfinished: Mapping[str, str]
    nvidia_sources: Mapping[str, str]  # apt's files that name a repository of NVIDIA's

    @classmethod
    def parse(cls, said: Sections) -> Self:
        rows = [line.split() for line in said.text("packages").splitlines()]
        rows = [row for row in rows if len(row) == 3 and len(row[0]) > 1]
        # dpkg's second letter: i is installed, W and t await triggers, n and c are gone.
        return cls(
            installed={name: version for state, name, version in rows if state[1] in "iWt"},
            unfinished={name: version for state, name, version in rows if state[1] in "HUF"},
            nvidia_sources=said.each("source"),
        )


@dataclass(frozen=True)
class Accounts:
    users: frozenset[str]
    groups: frozenset[str]
    service_groups: frozenset[str]
    service_ids: tuple[str, ...]  # its user's, then its groups', the primary one first

    @classmethod
    def parse(cls, said: Sections) -> Self:
        return cls(
            users=said.words("accounts"),
            groups=said.words("groups"),
            service_groups=said.words("service-groups"),
            service_ids=tuple(said.text("service-ids").split()),
        )
