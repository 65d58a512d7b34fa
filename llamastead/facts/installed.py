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

    def to_json(self) -> str:
        """Without the record, which is in the generation's folder."""
        values = asdict(self)
        del values["record"]
        return json.dumps({"format": HOST_FORMAT, **values}, indent=2)


@dataclass(frozen=True)
class Removal(Record):
    """A server that left the settings. Its generations stay, for a rollback."""

    generation: str
    serving: bool
    successors: list[str]  # the units that took its place
    parked: bool = False  # it is in the settings, and a rollback has put another in its place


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
    port: int | None
    active: bool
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

    @property
    def serving(self) -> bool:
        """Or would be, had an interrupted run not stopped it."""
        return self.active or self.at_boot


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
    properties: str, launcher: str, unit: str, proof: str, hold: str, compose: str, record: str
) -> InstalledServer:
    values = dict(line.partition("=")[::2] for line in properties.splitlines())
    port = re.match(r"\w+://[^/]*:(\d+)", values.get("Url", ""))
    held = parse_record(Hold, hold)
    return InstalledServer(
        generation=posixpath.basename(posixpath.dirname(values.get("Launcher", ""))) or None,
        launcher=launcher,
        unit=unit,
        key=values.get("Key"),
        port=int(port[1]) if port else None,
        active=values.get("ActiveState") == "active",
        at_boot=values.get("UnitFileState") == "enabled",
        needs_restart="Restart" in values,
        invocation=values.get("InvocationID", ""),
        healthy=values.get("Health") == "200" and "Hung" not in values,
        locked=kilobytes(properties, "VmLck"),
        sockets=frozenset(re.findall(r"\d+", values.get("Sockets", ""))),
        proof=parse_proof(proof),
        hold=held and replace(held, record=record),
        compose=compose,
        secrets=values.get("Secrets"),
        tls_changed="TlsChanged" in values,
        sleeping="Sleeping" in values,
        hung="Hung" in values,
        record=record,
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
