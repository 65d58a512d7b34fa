"""What an earlier deploy left on a host: model files, servers, and the records of both."""

import json
import posixpath
import re
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, TypeVar

from llamastead.base.layout import HOST_FORMAT
from llamastead.facts.launch_record import Recorded
from llamastead.facts.procfs import kilobytes


@dataclass(frozen=True)
class HostFile:
    size: int
    modified: str
    sha256: str | None  # known only while the file is as it was when we hashed it
    recorded: str = ""  # its hash then


@dataclass(frozen=True)
class Access:
    """What the servers' user may do with a file."""

    real_path: str
    readable: bool
    reachable: bool  # through the folders above it


@dataclass(frozen=True)
class NamedFile:
    """One that an option names."""

    size: int
    modified: str
    sha256: str  # empty for a large one
    access: Access


@dataclass(frozen=True)
class Record:
    def to_json(self) -> str:
        return json.dumps({"format": HOST_FORMAT, **asdict(self)}, indent=2)


_Record = TypeVar("_Record", bound=Record)


@dataclass(frozen=True)
class Proof(Record):
    """What one start of one generation was shown to do."""

    generation: str
    invocation: str
    question: str
    answer: str | None
    devices: list[str]
    layers: str | None
    context: int
    host_weights: int
    locked: int
    notes: list[str]
    members: dict[str, Any] = field(default_factory=dict)  # a swap group's, each a proof's fields

    def of_member(self, name: str) -> "Proof | None":
        values = self.members.get(name) if isinstance(self.members, dict) else None
        return (
            parse_proof(json.dumps({"format": 0, **values})) if isinstance(values, dict) else None
        )


@dataclass(frozen=True)
class Failure(Record):
    """Why a generation was given up."""

    question: str
    cause: str


@dataclass(frozen=True)
class Hold(Record, Recorded):
    """A rollback: the generation that a server stays on, while its intent is the same."""

    intent: str
    left: str  # the generation that it came from
    launcher: str
    unit: str
    question: str
    compose: str = ""
    record: str = field(default="", compare=False)
    socket: str = ""
    proxy: str = ""

    def to_json(self) -> str:
        """Without the record, which is in the generation's folder."""
        left_out = ("record",) if self.socket else ("record", "socket", "proxy")
        values = {key: value for key, value in asdict(self).items() if key not in left_out}
        return json.dumps({"format": HOST_FORMAT, **values}, indent=2)


@dataclass(frozen=True)
class Removal(Record):
    """A server that left the settings. Its generations stay, for a rollback."""

    generation: str
    serving: bool
    successors: list[str]  # the units that took its place
    parked: bool = False  # it is in the settings, and a rollback has put another in its place
    outlived: bool = False  # a successor has gone too, and a new server has taken that one's name


@dataclass(frozen=True)
class Owner(Record):
    """Who deploys to this host."""

    folder: str  # its id
    host: str  # this one's name in that inventory
    place: str  # where that folder was, for people


@dataclass(frozen=True)
class InstalledServer(Recorded):
    generation: str | None
    launcher: str
    unit: str
    key: str | None  # its digest, mode and owners
    direct_port: int | None  # the one that llama-server itself binds
    active: bool  # its process runs
    at_boot: bool
    needs_restart: bool
    invocation: str
    healthy: bool
    locked: int
    sockets: frozenset[str]
    proof: Proof | None
    hold: Hold | None = None
    compose: str = ""
    secrets: str | None = None  # as `key`
    tls_changed: bool = False  # since its last switch
    sleeping: bool = False
    hung: bool = False
    record: str = ""
    socket: str = ""  # with "idle_stop", the text of its two other units
    proxy: str = ""
    listening: bool = False  # that socket
    failed: bool = False  # its last start or run, behind that socket

    @property
    def port(self) -> int | None:
        """The one that its clients use."""
        return self.launch.idle.port if self.launch and self.launch.idle else self.direct_port

    @property
    def idle(self) -> bool:
        return self.listening and not (self.active or self.failed)

    @property
    def available(self) -> bool:
        """It runs, or a request starts it."""
        return self.active or self.listening

    @property
    def serving(self) -> bool:
        """Or would be, had an interrupted run not stopped it."""
        return self.available or self.at_boot


def parse_file(text: str) -> HostFile:
    stamp, _, record = text.strip().partition("\n")
    recorded_stamp, _, sha256 = record.rpartition(" ")
    size, modified, *_ = *stamp.split(), "0", "0"
    known = sha256 if recorded_stamp == stamp and sha256 else None
    return HostFile(int(size), modified, known, sha256)


def parse_access(text: str) -> Access:
    real_path, *rights = text.split("\n")
    return Access(real_path, "readable" in rights, "reachable" in rights)


def parse_named(text: str, access: str) -> NamedFile:
    stamp, _, sha256 = text.strip().partition("\n")
    file = parse_file(stamp)
    return NamedFile(file.size, file.modified, sha256, parse_access(access))


def parse_server(
    properties: str,
    launcher: str,
    unit: str,
    proof: str,
    hold: str,
    compose: str,
    record: str,
    socket: str = "",
    proxy: str = "",
) -> InstalledServer:
    values = dict(line.partition("=")[::2] for line in properties.splitlines())
    port = re.match(r"\w+://[^/]*:(\d+)", values.get("Url", ""))
    held = parse_record(Hold, hold)
    active = values.get("ActiveState") == "active"
    return InstalledServer(
        generation=posixpath.basename(posixpath.dirname(values.get("Launcher", ""))) or None,
        launcher=launcher,
        unit=unit,
        key=values.get("Key"),
        direct_port=int(port[1]) if port else None,
        active=active,
        at_boot=values.get("SocketUnitFileState", values.get("UnitFileState")) == "enabled",
        needs_restart="Restart" in values,
        invocation=values.get("InvocationID", ""),
        healthy=values.get("Health") == "200" and "Hung" not in values,
        locked=kilobytes(properties, "VmLck"),
        sockets=frozenset(re.findall(r"\d+", values.get("Sockets", ""))),
        proof=parse_proof(proof),
        hold=held and replace(held, record=record),
        compose=compose,
        secrets=values.get("Secrets"),
        # The next wake reads the new files anyway.
        tls_changed="TlsChanged" in values and (active or not socket),
        sleeping="Sleeping" in values,
        hung="Hung" in values,
        record=record,
        socket=socket,
        proxy=proxy,
        listening=values.get("SocketActiveState") == "active",
        # A timeout is a stop that was slow.
        failed=values.get("Result", "success") not in ("success", "timeout"),
    )


def parse_record(kind: type[_Record], text: str) -> _Record | None:
    """A damaged record counts as none."""
    try:
        values = json.loads(text)
        del values["format"]  # the host's own version covers it
        record = kind(**values)
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    plain = [each for each in fields(record) if each.type in (int, str)]
    return record if all(type(getattr(record, f.name)) is f.type for f in plain) else None


def parse_proof(text: str) -> Proof | None:
    proof = parse_record(Proof, text)
    return proof if proof and re.fullmatch(r"[0-9a-f]+", proof.generation) else None
