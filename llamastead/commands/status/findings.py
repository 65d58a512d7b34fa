"""What status reports."""

from dataclasses import dataclass, field

from llamastead.base.problems import Problem

KINDS = (
    "unreachable",
    "refused",
    "drift",
    "down",
    "proof",
    "restarts",
    "stall",
    "oom",
    "swap",
    "driver",
    "module",
    "reboot",
    "pcie",
    "deep",
    "certificate",
    "worker",
)


@dataclass(frozen=True)
class Finding:
    kind: str
    problem: Problem
    server: str | None = None

    def __str__(self) -> str:
        return f'server "{self.server}": {self.problem}' if self.server else str(self.problem)


@dataclass
class ServerStatus:
    state: str
    url: str
    healthy: bool = False
    proven: bool = False
    idle: bool = False  # stopped by "idle_stop", until the next request
    commit: str | None = None
    build: str | None = None
    model: str | None = None
    devices: list[str] = field(default_factory=list)
    context: int | None = None
    locked_mib: int = 0
    swap_group: str | None = None
    kind: str = "chat"
    workers: list[str] = field(default_factory=list)
    deep: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CardStatus:
    address: str
    name: str
    vram_used_mib: int | None
    vram_mib: int | None
    lanes: int | None
    most_lanes: int | None


@dataclass
class GatewayStatus:
    url: str
    models: list[str]
    healthy: bool = False


@dataclass
class HostStatus:
    driver: str | None = None
    gpus: list[CardStatus] = field(default_factory=list)
    servers: dict[str, ServerStatus] = field(default_factory=dict)
    gateway: GatewayStatus | None = None
    findings: list[Finding] = field(default_factory=list)
    ignored: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
