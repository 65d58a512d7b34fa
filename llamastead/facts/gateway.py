"""A gateway's routes, as its generation records them, and the gateway that a host has."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

from llamastead.base.layout import HOST_FORMAT
from llamastead.facts.reply import as_object
from llamastead.facts.sections import Sections


def unit_id(host: str, unit: str) -> str:
    """Short, since it is part of a socket's path."""
    return hashlib.sha256(f"{host}/{unit}".encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Target:
    """One model on one host, as the gateway reaches it."""

    host: str
    unit: str
    model: str
    role: str
    url: str
    direct_url: str  # of llama-server itself, where asking wakes nothing
    keyed: bool
    idles: bool
    is_local: bool

    @property
    def id(self) -> str:
        return unit_id(self.host, self.unit)

    @property
    def is_member(self) -> bool:
        return self.unit != self.model

    @property
    def host_label(self) -> str:
        """Its host's name, fit for a URL and a header."""
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", self.host).strip("-.")[:100]
        return plain if plain == self.host else f"{plain}-{unit_id(self.host, '')[:6]}"

    @property
    def metrics_path(self) -> str:
        return f"/metrics/{self.host_label}/{self.model}"


@dataclass(frozen=True)
class Routes:
    """All that a gateway's config is made from."""

    listen: str
    port: int
    keyed: bool
    cert: str  # on the host; empty without TLS
    key: str
    offers_own_host: bool
    targets: tuple[Target, ...]

    @property
    def models(self) -> dict[str, list[Target]]:
        names = sorted({target.model for target in self.targets})
        return {name: [each for each in self.targets if each.model == name] for name in names}

    def url(self, address: str) -> str:
        host = f"[{address}]" if ":" in address else address
        return f"http{'s' * bool(self.cert)}://{host}:{self.port}"

    def to_json(self) -> str:
        return json.dumps({"format": HOST_FORMAT, **asdict(self)}, indent=2) + "\n"


def parse_routes(text: str) -> Routes | None:
    """A damaged record counts as none."""
    values = as_object(text)
    try:
        del values["format"]  # the host's own version covers it
        values["targets"] = tuple(Target(**each) for each in values["targets"])
        return Routes(**values)
    except (KeyError, TypeError):
        return None


@dataclass(frozen=True)
class InstalledGateway:
    files: Mapping[str, str]  # of its generation, by name
    unit: str
    secrets: Mapping[str, str]  # each file's digest, mode and owners, by name
    active: bool
    at_boot: bool
    running: str  # the generation that answers
    sockets: frozenset[str]
    tls_changed: bool
    proven: frozenset[str]

    @property
    def routes(self) -> Routes | None:
        return parse_routes(self.files.get("routes.json", ""))


@dataclass(frozen=True)
class GatewayFacts:
    installed: InstalledGateway | None
    addresses: Mapping[str, str]  # of the other hosts' names, as this host resolves them
    tls_files: frozenset[str]  # those of the named ones that exist

    @classmethod
    def parse(cls, said: Sections) -> Self:
        state = dict(line.partition("=")[::2] for line in said.lines("gateway"))
        installed = InstalledGateway(
            files=said.each("gateway-file"),
            unit=said.get("gateway-unit", ""),
            secrets=said.first_lines("gateway-secret"),
            active=state.get("ActiveState") == "active",
            at_boot=state.get("UnitFileState") == "enabled",
            running=str(as_object(said.text("gateway-health")).get("generation", "")),
            sockets=frozenset(re.findall(r"\d+", state.get("Sockets", ""))),
            tls_changed="TlsChanged" in state,
            proven=said.lines("gateway-proven"),
        )
        return cls(
            installed if "gateway" in said else None,
            said.first_lines("address"),
            said.lines("gateway-tls-files"),
        )
