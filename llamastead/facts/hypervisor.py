"""A Proxmox node or an LXC host: its guests, its storage, and what its IOMMU keeps apart."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.facts import procfs
from llamastead.facts.guest_config import Config
from llamastead.facts.sections import sections_of


@dataclass(frozen=True)
class Running:
    """What a guest has now, which its config may be ahead of."""

    memlock: int | None
    devices: frozenset[str]
    mounts: frozenset[str]
    edited: bool  # by us, since it started
    has_models: bool  # where a shared folder would be mounted
    systems: frozenset[str]  # as its files name it, such as "debian 13.1"


@dataclass(frozen=True)
class Folder:
    path: str  # with no links in it
    owner: int | None  # None: it is missing
    is_folder: bool
    empty: bool
    open_to_all: bool
    writers: frozenset[int]  # by its ACL


@dataclass(frozen=True)
class Function:
    """A device on the PCI bus."""

    address: str
    kind: str  # its class, such as 0300
    pci_id: str
    driver: str | None
    group: str | None

    @property
    def slot(self) -> str:
        return self.address.partition(".")[0]


@dataclass(frozen=True)
class Hypervisor:
    containers: Mapping[str, Config]
    machines: Mapping[str, Config]
    elsewhere: Mapping[str, str]  # the node of each guest in the cluster
    running: Mapping[str, Running]  # of the guests that the settings name, and VMs with a device
    folders: Mapping[str, Folder]  # by guest
    storages: Mapping[str, Mapping[str, int]]  # by content, the active ones with their free bytes
    kept_running: frozenset[str]  # the guests that HA starts whenever they are not running
    interfaces: tuple[str, ...]
    bridges: Mapping[str, tuple[str, ...]]  # each with its ports
    functions: tuple[Function, ...]
    command_line: tuple[str, ...]
    boot_files: Mapping[str, str]
    traits: frozenset[str]

    def holders(self, address: str) -> list[str]:
        """The virtual machines that have this card now, or take it at boot."""
        return [
            key
            for key, config in self.machines.items()
            if address.partition(".")[0] in config.slots
            and (key in self.running or config.options.get("onboot") == "1")
        ]

    def card_functions(self, address: str) -> list[Function]:
        """With its audio. In a processor, USB shares that slot, under another maker's id."""
        card = next((function for function in self.functions if function.address == address), None)
        return [
            function
            for function in self.functions
            if card and (function.slot, function.pci_id[:4]) == (card.slot, card.pci_id[:4])
        ]


def parse_hypervisor(sections: Mapping[str, str]) -> Hypervisor:
    def part(name: str) -> str:
        return sections.get(name, "").strip()

    def each(kind: str) -> dict[str, str]:
        return sections_of(kind, sections)

    rows = (line.split() for line in part("functions").splitlines())
    bridges = map(str.split, part("bridges").splitlines())
    return Hypervisor(
        containers={key: Config(text) for key, text in each("guest").items()},
        machines={key: Config(text) for key, text in each("vm").items()},
        elsewhere=dict(re.findall(r'"(\d+)" *: *\{[^{}]*"node" *: *"([^"]*)"', part("cluster"))),
        running={key: _running(text) for key, text in each("running").items()},
        folders={key: _folder(text) for key, text in each("shared").items()},
        storages={content: _storages(text) for content, text in each("storage").items()},
        kept_running=_kept_running(part("ha")),
        interfaces=tuple(part("interfaces").split()),
        bridges={row[0]: tuple(row[1:]) for row in bridges if row},
        functions=tuple(
            Function(row[0], row[1][2:6], f"{row[2][2:]}:{row[3][2:]}", *map(_named, row[4:]))
            for row in rows
            if len(row) == 6
        ),
        command_line=tuple(part("command-line").split()),
        boot_files=each("boot-file"),
        traits=frozenset(part("hypervisor-traits").split()),
    )


def _named(word: str) -> str | None:
    return word.partition("=")[2] or None


def _kept_running(resources: str) -> frozenset[str]:
    entries = re.findall(r"(?m)^(?:ct|vm):\s*(\d+)[ \t]*$((?:\n[ \t].*)*)", resources)
    other_state = r"(?m)^\s+state\s+(stopped|disabled|ignored)\s*$"
    return frozenset(key for key, body in entries if not re.search(other_state, body))


def _running(text: str) -> Running:
    def listed(kind: str) -> frozenset[str]:
        return frozenset(re.findall(rf"(?m)^{kind} (.*)$", text))

    lines = text.splitlines()
    return Running(
        procfs.memlock_limit(text),
        listed("device"),
        frozenset(
            re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
            for path in listed("mount")
        ),
        "edited" in lines,
        "has-models" in lines,
        listed("system"),
    )


def _folder(text: str) -> Folder:
    path, _, rest = text.partition("\n")
    found = re.search(r"(?m)^stat (\d+) (\d+) (.*)$", rest)
    return Folder(
        path,
        int(found[1]) if found else None,
        bool(found and found[3] == "directory"),
        "empty" in rest.splitlines(),
        bool(found and found[2].endswith("7")),
        frozenset(map(int, re.findall(r"(?m)^user:(\d+):rwx$", rest))),
    )


def _storages(text: str) -> dict[str, int]:
    """pvesm's columns are name, type, status, and the total, used and free KiB."""
    rows = (line.split() for line in text.splitlines())
    return {
        row[0]: int(row[5]) * 1024
        for row in rows
        if len(row) > 5 and row[2] == "active" and row[5].isdecimal()
    }
