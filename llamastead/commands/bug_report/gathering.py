"""One host as a report describes it. It changes nothing there."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base.problems import Refused, size
from llamastead.commands.bug_report.privacy import Privacy, is_plain
from llamastead.commands.hosts import CannotConnect
from llamastead.commands.status.checkup import check
from llamastead.commands.status.findings import HostStatus, ServerStatus
from llamastead.planning.servers.server import ServerPlan
from llamastead.remote.scripts import script
from llamastead.session.inspection import Inspection, inspect


@dataclass(frozen=True)
class CardReport:
    name: str
    pci_id: str
    compute_capability: str | None
    vram_mib: int | None
    estimate_mib: int | None  # of the servers that are loaded
    used_mib: int | None


@dataclass(frozen=True)
class ServerReport:
    name: str
    state: str
    proven: bool
    model: str
    llama_cpp: str | None
    args: str
    estimate_mib: int | None  # on its cards
    proof: list[str]


@dataclass
class HostReport:
    facts: dict[str, str] = field(default_factory=dict)
    gpus: list[CardReport] = field(default_factory=list)
    servers: list[ServerReport] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def failed(refused: Refused) -> HostReport:
    # SSH's own words may name any host on the way there.
    is_ssh = isinstance(refused, CannotConnect)
    return HostReport(errors=["cannot connect."] if is_ssh else [*map(str, refused.problems)])


def gather(host: Host, folder: Path, privacy: Privacy) -> HostReport:
    seen = inspect(host, folder)
    status = check(seen, deeply=False)
    with suppress(Refused):  # status has the cause
        seen.weigh(with_build=True)
    plan, survey = seen.plan, seen.survey
    unbuilt = plan.build and not plan.build.present
    build = posixpath.basename(plan.build.folder) if plan.build and unbuilt else ""
    privacy.secrets |= {survey.records.owner.place} if survey.records.owner else set()
    more = seen.shell.must(
        "describe the host", script("describe", survey.driver.dkms_logs, build=build)
    )
    privacy.names |= {*more["names"].split()}

    errors = [str(finding) for finding in status.findings]
    errors += [
        f'server "{folder.split("/")[-2]}" failed in an earlier deploy: {failure.cause}'
        for folder, failure in survey.servers.failures.items()
    ]
    errors += [f"The last build's log:\n{more['build']}"] * bool(more["build"])
    errors += [f"The driver's build log:\n{more['dkms']}"] * bool(more["dkms"])
    errors += [f"The kernel's log:\n{more['kernel']}"] * bool(more["kernel"])
    planned = {server.name: server for server in plan.models}
    return HostReport(
        _facts(seen, more["cpu"]),
        _cards(seen, status),
        [_server(seen, n, shown, planned.get(n)) for n, shown in status.servers.items()],
        errors,
    )


def _facts(seen: Inspection, cpu: str) -> dict[str, str]:
    survey, plan = seen.survey, seen.plan
    driver, cuda, build = plan.driver, plan.cuda, plan.build
    facts = {
        "System": f"{survey.os.name}, kernel {survey.kernels.running}",
        "Container": survey.os.container,
        "Processor": f"{cpu}, {survey.cpu.cores} cores, {size(survey.memory.total)} of RAM",
        "Runtime": seen.settings.llama_runtime,
        "Driver": driver.version
        and f"{driver.version}, {driver.module or 'unknown'} module, source: {driver.source}"
        + ("" if driver.working else ", not running"),
        "CUDA": cuda and f"{cuda.version}, source: {cuda.source}",
        "Build": build
        and f"llama.cpp {build.source}, {' and '.join(build.backends)}"
        + ("" if build.present else ", not built"),
        "CMake options": build and " ".join(map(_cmake_option, build.cmake)),
    }
    return {name: str(value) for name, value in facts.items() if value}


def _cmake_option(option: str) -> str:
    name, _, value = option.partition("=")
    is_ours = re.match(r"-D(CMAKE_|GGML_|LLAMA_|BUILD_|CUDA)", name)
    return option if is_ours or not value else f"{name}=…"


def _estimate(seen: Inspection, name: str) -> dict[str, int]:
    """In MiB, by the card's address."""
    demand = seen.plan.budget.demands.get(name) if seen.plan.budget else None
    if not (demand and demand.model) or (result := demand.estimate()).unknown:
        return {}
    return {
        key: use.total >> 20 for key, use in demand.uses(result).items() if key in demand.places
    }


def _cards(seen: Inspection, status: HostStatus) -> list[CardReport]:
    loaded = [_estimate(seen, n) for n, each in status.servers.items() if each.state == "serving"]
    return [
        CardReport(
            card.name,
            card.pci_id,
            card.capability,
            shown.vram_mib,
            sum(each.get(card.address, 0) for each in loaded) or None,
            shown.vram_used_mib,
        )
        for card, shown in zip(seen.plan.cards, status.gpus, strict=True)
    ]


def _server(
    seen: Inspection, name: str, shown: ServerStatus, planned: ServerPlan | None
) -> ServerReport:
    proof = planned.installed.proof if planned and planned.installed else None
    lines = []
    if shown.state == "serving":
        layers = f" ({proof.layers} layers)" if proof and proof.layers else ""
        lines.append(
            f"On {', '.join(shown.devices) or 'the CPU'}{layers}, {shown.context} tokens per "
            f"request, {shown.locked_mib} MiB locked in memory."
        )
    return ServerReport(
        name,
        shown.state,
        shown.proven,
        shown.model or (posixpath.basename(planned.files.weights[0].name) if planned else ""),
        shown.build,
        " ".join(_words(planned)) if planned else "",
        sum(_estimate(seen, name).values()) or None,
        [*lines, *(proof.notes if proof else ()), *shown.notes],
    )


def _words(server: ServerPlan) -> list[str]:
    words = [f"{k}={v if is_plain(k, v) else '…'}" for k, v in server.settings.env.items()]
    for option in server.options or server.settings.args:
        words += [option.flag, *(v if is_plain(option.flag, v) else "…" for v in option.values)]
    return words
