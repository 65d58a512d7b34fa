"""A container, however it was described, and what its paths, ports and cards are on the host."""

import posixpath
import re
from dataclasses import dataclass, field

from llamastead.base.problems import Refused
from llamastead.commands.importing.scope import Notes
from llamastead.commands.importing.words import is_unknown, shown, unknown
from llamastead.settings.host import MAX_CARDS

_OURS = re.compile(r"(?i)(.*/)?llama[-._]?(cpp|server)(:[^/@]*)?(@.*)?")
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


@dataclass(frozen=True)
class Port:
    inner: str  # like `outer`, a number or a range
    outer: str = ""  # none lets Docker choose
    address: str = ""


@dataclass
class Container:
    image: str = ""
    entrypoint: list[str] | None = None
    command: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    ports: list[Port] = field(default_factory=list)
    # By the path inside: a path on the host, or none for what is kept by Docker.
    mounts: dict[str, str | None] = field(default_factory=dict)
    folder: str | None = None
    on_host_network: bool = False
    has_gpu: bool = False
    asks_for_cards: bool = False
    cards: list[str] | None = None
    left_out: list[str] = field(default_factory=list)

    @property
    def is_llama_cpp(self) -> bool:
        return _OURS.fullmatch(self.image) is not None

    def publish(self, spec: str) -> None:
        """[[ADDRESS:]OUTER:]INNER[/PROTOCOL]"""
        spec, _, protocol = spec.partition("/")
        rest, _, inner = spec.rpartition(":")
        address, _, outer = rest.rpartition(":")
        if protocol.lower() in ("", "tcp"):
            self.ports.append(Port(inner, outer, address.strip("[]")))

    def mount(self, target: str, source: str | None) -> None:
        self.mounts[posixpath.normpath(target)] = source

    def give_cards(self, which: str) -> None:
        """As NVIDIA_VISIBLE_DEVICES names them."""
        self.has_gpu = self.asks_for_cards = True
        if which not in ("all", "", "void", "none"):
            named = [card.strip().removeprefix("nvidia.com/gpu=") for card in which.split(",")]
            self.cards = None if "all" in named else [*(self.cards or []), *named]

    def give_count(self, count: str) -> None:
        """Docker takes the first so many."""
        number = int(count) if re.fullmatch(r"[0-9]{1,2}", count) else 0
        self.give_cards(",".join(map(str, range(min(number, MAX_CARDS)))))

    def give_device(self, device: str) -> None:
        if device.startswith("nvidia.com/gpu="):
            self.give_cards(device)
        self.has_gpu |= re.match(r"/dev/(dri|kfd|nvidia|dxg)|\w+\.com/gpu", device) is not None

    def host_path(self, path: str, folder: str | None) -> str | None:
        """None if the file is not on the host."""
        if is_unknown(path[:1]):
            return path
        # llama.cpp's images work in /app, and its older ones in /.
        for start in [folder] if folder else ["/app", "/"]:
            inner = posixpath.normpath(posixpath.join(start, path))
            around = [t for t in self.mounts if f"{inner}/".startswith(f"{t.rstrip('/')}/")]
            if around:
                target = max(around, key=len)
                source, rest = self.mounts[target], inner[len(target) :].lstrip("/")
                return source and (f"{source.rstrip('/')}/{rest}" if rest else source)
        return None

    def address(
        self, listen: str | None, port: str | None, notes: Notes
    ) -> tuple[str | None, str | None]:
        """Where the host's clients reached a server that listened there inside."""
        if self.on_host_network:
            return listen or ("0.0.0.0" if self.is_llama_cpp else None), port  # the image's default
        inner = port or "8080"
        found = [(each, outer) for each in self.ports if (outer := _outer(each, inner)) is not None]
        if not found and any(is_unknown(inner + each.inner) for each in self.ports):
            return None, unknown()
        if not found:
            notes.remarks.append(
                f"The container does not publish port {shown(inner)}, so the server listens on "
                "loopback, where no other container can reach it."
            )
            return None, port
        (first, outer), *others = found
        if others or len(self.ports) > len(found):
            notes.remarks.append("The other published ports are left out: a server has one.")
        if not outer:
            notes.remarks.append("Docker chose the port at each start. The entry has a fixed one.")
        if listen in ("127.0.0.1", "localhost", "::1"):  # no one outside could reach it
            return None, outer or port
        return first.address or "0.0.0.0", outer or port


def split_volume(spec: str) -> tuple[str, str]:
    """SOURCE:TARGET[:OPTIONS], or a target alone. A source on Windows has a colon of its own."""
    drive = spec[:2] if re.match(r"[A-Za-z]:(\\|/[^:]*:/)", spec) else ""
    source, colon, rest = spec[len(drive) :].partition(":")
    return (drive + source, rest.partition(":")[0]) if colon else ("", spec)


def is_host_path(source: str) -> bool:
    """Anything else is the name of a volume."""
    return bool(source) and not re.fullmatch(r"[A-Za-z0-9][\w.-]*", source)


def _outer(port: Port, inner: str) -> str | None:
    if port.inner == inner:
        return port.outer.partition("-")[0]
    inside, outside, wanted = (_PORTS.fullmatch(each) for each in (port.inner, port.outer, inner))
    if not inside and not is_unknown(port.inner):
        raise Refused(
            f'"{shown(port.inner)}" is published, but is not a port.',
            'Write a mapping such as "127.0.0.1:8080:8080".',
        )
    if not (inside and wanted and int(inside[1]) <= int(wanted[1]) <= int(inside[2] or inside[1])):
        return None
    return str(int(outside[1]) + int(wanted[1]) - int(inside[1])) if outside else port.outer
