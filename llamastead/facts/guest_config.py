"""A guest's config file, Proxmox's or LXC's own, and the one edit that we make to its text."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

Entry = tuple[str, str]
_ENTRY = re.compile(r"\s*([A-Za-z][\w.-]*)\s*[:=]\s*(.*?)\s*", re.DOTALL)
CARD_NODES = ("/dev/nvidia", "/dev/dri")
_BRINGS_NODES = r"lxc\.(hook\.|mount\.(entry|fstab))|hookscript"
_NVIDIA_CARD = r"/dev/nvidia(\d+|\*)"


@dataclass(frozen=True)
class Config:
    """Only the main section is in force. Pending changes and snapshots follow it."""

    text: str

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return _entries(_split(self.text)[0])

    @cached_property
    def pending(self) -> dict[str, str]:
        """What changes at the next start. A key that goes has no value."""
        found = re.search(r"(?ims)^\[(?:pve:)?pending\]\s*?$(.*?)(?=^\[|\Z)", self.text)
        changes = dict(_entries(found[1].split("\n"))) if found else {}
        going = re.findall(r"[\w-]+", changes.pop("delete", ""))
        return changes | dict.fromkeys(going, "")

    @cached_property
    def options(self) -> dict[str, str]:
        """As they are from the next start on."""
        return {key: value for key, value in (dict(self.entries) | self.pending).items() if value}

    def all(self, key: str) -> list[str]:
        return [value for name, value in self.entries if name == key]

    def numbered(self, prefix: str) -> dict[str, str]:
        return {k: v for k, v in self.options.items() if re.fullmatch(rf"{prefix}\d+", k)}

    def free(self, prefix: str, taken: Iterable[str] = ()) -> str:
        used = {*dict(self.entries), *self.pending, *taken}
        return next(name for n in range(len(used) + 1) if (name := f"{prefix}{n}") not in used)

    @property
    def bound(self) -> list[str]:
        """The host's paths that raw lines mount."""
        sources = (entry.split()[0] for entry in self.all("lxc.mount.entry") if entry)
        return [source.rstrip("/") for source in sources]

    @property
    def bound_devices(self) -> list[str]:
        """Both ends of each raw line, since people make the nodes in a folder of their own."""
        return [path for ends in self._bound_ends for path in ends if path.startswith("/dev/")]

    @property
    def _bound_ends(self) -> list[list[str]]:
        entries = (entry.split()[:2] for entry in self.all("lxc.mount.entry"))
        return [[_plain(path.rpartition("/rootfs/")[2]) for path in ends] for ends in entries]

    @property
    def _bound_cards(self) -> list[str]:
        """The host's end counts first: its nvidia1 may be the container's nvidia0."""
        cards = (
            [path for path in ends if path.startswith(CARD_NODES)] for ends in self._bound_ends
        )
        return [paths[0] for paths in cards if paths]

    @property
    def has_nvidia_hook(self) -> bool:
        """LXC's own, which mounts the cards and the host's libraries at each start."""
        return any(hook.endswith("/hooks/nvidia") for hook in self.all("lxc.hook.mount"))

    @property
    def devices(self) -> list[str]:
        """It has "/dev/nvidia*" where the config does not say which of those cards."""
        passed = (fields(value, "path").get("path", "") for value in self.numbered("dev").values())
        paths = [path for path in map(_plain, passed) if path.startswith("/dev/")]
        paths += self._bound_cards
        if any(re.fullmatch(_NVIDIA_CARD, path) for path in paths):
            return paths
        # A hook, or the container itself, makes the nodes that these rules allow.
        rules = self.all("lxc.cgroup2.devices.allow") + self.all("lxc.cgroup.devices.allow")
        minors = re.findall(r"(?m)^c\s+195:(\d+|\*)\s", "\n".join(rules))
        if self.has_nvidia_hook:
            variables = "\n".join(self.all("lxc.environment"))
            chosen = re.findall(r"(?m)^NVIDIA_VISIBLE_DEVICES=(\d+(?:,\d+)*)$", variables)
            minors = chosen[-1].split(",") if chosen else ["*"]
        elif self.root_id() and not any(re.match(_BRINGS_NODES, key) for key, _ in self.entries):
            minors = []  # left over: an unprivileged container cannot make a node
        return paths + [f"/dev/nvidia{minor}" for minor in minors if minor not in ("254", "255")]

    @property
    def slots(self) -> set[str]:
        """The PCI slots that a virtual machine is given."""
        given = " ".join(
            fields(v, "host").get("host", "") for v in self.numbered("hostpci").values()
        )
        found = re.findall(r"(?:([\da-f]{4}):)?([\da-f]{2}:[\da-f]{2})", given.lower())
        return {f"{domain or '0000'}:{slot}" for domain, slot in found}

    @property
    def uses_nvidia(self) -> bool:
        return any(path.startswith("/dev/nvidia") for path in self.devices)

    def root_id(self) -> int:
        """The host's id of the container's root."""
        for line in self.all("lxc.idmap"):
            if found := re.fullmatch(r"u\s+0\s+(\d{1,10})\s+\d+", line):
                return int(found[1])
        return 100_000 if self.options.get("unprivileged") == "1" else 0


def _plain(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def fields(value: str, first: str = "") -> dict[str, str]:
    """One of Proxmox's lists, such as "/dev/nvidia0,mode=0666". `first` names a bare item."""
    pairs = (item.partition("=") for item in value.split(",") if item)
    return dict((key, rest) if equals else (first, key) for key, equals, rest in pairs)


def joined(values: dict[str, str], first: str = "") -> str:
    return ",".join(v if key == first else f"{key}={v}" for key, v in values.items())


def edited(text: str, wanted: Iterable[Entry], separator: str, single: Iterable[str] = ()) -> str:
    """With `wanted` in its main section, and every other line as it was.

    A key in `single` has one value, so a line with another is replaced. Any other key may repeat.
    """
    main, rest = _split(text)
    for key, value in wanted:
        line = f"{key}{separator}{value}\n"
        own = [n for n, each in enumerate(main) if [k for k, _ in _entries([each])] == [key]]
        if own and key in single:
            if _entries([main[own[-1]]]) != ((key, value),):
                main[own[-1]] = line  # the last one wins
        elif (key, value) not in _entries(main):
            end = max((n + 1 for n, each in enumerate(main) if each.strip()), default=0)
            if end and not main[end - 1].endswith("\n"):
                main[end - 1] += "\n"
            main.insert(end, line)
    return "".join(main + rest)


def _split(text: str) -> tuple[list[str], list[str]]:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    end = next((n for n, line in enumerate(lines) if line.startswith("[")), len(lines))
    return lines[:end], lines[end:]


def _entries(lines: Iterable[str]) -> tuple[Entry, ...]:
    return tuple((found[1], found[2]) for line in lines if (found := _ENTRY.fullmatch(line)))
