"""Looks at one host. It changes nothing there, and only --deep wakes an idle server."""

import posixpath
import time
from contextlib import ExitStack
from dataclasses import replace

from llamastead.base.problems import Problem, Refused
from llamastead.commands.status import deep, symptoms
from llamastead.commands.status.drift import drift
from llamastead.commands.status.findings import CardStatus, Finding, HostStatus, ServerStatus
from llamastead.commands.status.gateway import check_gateway
from llamastead.commands.status.workers import check_workers
from llamastead.facts import procfs
from llamastead.facts.health import CardFigures, HostHealth, parse_health
from llamastead.operations import watch
from llamastead.operations.proof.evidence import gather_evidence, prove_model, wait_until_healthy
from llamastead.operations.proof.worker_proof import faults, losses
from llamastead.output.client_url import client_url_of
from llamastead.planning.capacity.demand import places_of
from llamastead.planning.proof.checks import load_log_of
from llamastead.planning.servers.server import ServerPlan, role_of
from llamastead.remote.api import Api
from llamastead.remote.awake import kept_awake
from llamastead.remote.scripts import script
from llamastead.session.inspection import Inspection
from llamastead.settings.args import value_of
from llamastead.settings.server import Server

STALL_SECONDS = 300  # a batch of a prompt, on a slow CPU
_KINDS = {"chat": "chat", "embed": "embedding", "rerank": "rerank"}
_BUSY = "it is busy"
_AT_REST = ("sleeping", "unloaded", "idle")
_DOWN = ("stopped", "loading", "hung")


class _Stalled(Refused):
    pass


def check(host: Inspection, deeply: bool) -> HostStatus:
    survey, plan = host.survey, host.plan
    loaded = survey.driver.module.version if survey.driver.module else None
    status = HostStatus(
        driver=loaded or (None if plan.driver.driver_source else plan.driver.version)
    )
    status.findings += drift(plan, survey)
    units: dict[str, ServerPlan] = {}
    for name in (name for name, old in survey.servers.deployed.items() if old.generation):
        try:
            units[name] = host.installed(name)
        except Refused as refused:
            status.findings += [Finding("drift", problem, name) for problem in refused.problems]
    # Before any question, which would bring its memory back from swap.
    signs = host.shell.must("read its vital signs", script("host_health", units, cards="")).sections
    at_work: set[str] = set()
    for unit in units.values():
        with ExitStack() as stack:
            seen = _woken(host, status, unit, stack) if deeply else unit
            for model in seen.models:
                if _check_model(host, status, seen, model, deeply):
                    at_work |= {*places_of(model.settings, model.placement, plan.stack.hardware)}
    # Not from the plan, which has no servers until the lock file has their pins.
    for name, server in host.settings.llama_servers.items():
        status.servers.setdefault(
            name, ServerStatus("not deployed", _address(host, server), kind=_KINDS[role_of(server)])
        )

    # Last, since a card that idles may narrow its link.
    if cards := " ".join(card.address for card in plan.cards):
        signs |= host.shell.must("read its cards", script("host_health", cards=cards)).sections
    health = parse_health(signs)
    for unit in units.values():
        _add_symptoms(host, status, unit, health)
    status.findings += symptoms.of_host(plan, survey, health, at_work)
    status.notes += symptoms.idle_links(plan, health, at_work)
    for card in plan.cards:
        figures = health.cards.get(card.address, CardFigures(None, None, None))
        link = health.links.get(card.address)
        lanes = (link.lanes, link.most) if link else (None, None)
        status.gpus.append(CardStatus(card.address, card.name, figures.used, figures.total, *lanes))
    check_gateway(host, status)
    check_workers(host, status)
    if not plan.problems and watch.is_outdated(host):
        problem = Problem(
            "the service that restarts hung servers is missing or outdated.",
            "Deploy to install it.",
        )
        status.findings.append(Finding("drift", problem))
    if survey.records.last_lease == "busy":
        status.notes.append("A deploy, bench or tune is running on this host.")
    return status


def _woken(host: Inspection, status: HostStatus, unit: ServerPlan, stack: ExitStack) -> ServerPlan:
    """A swap group is left idle, since its members would be unloaded anyway."""
    old = unit.installed
    assert old
    if not old.listening or old.failed or old.hung or (old.idle and unit.members):
        return unit
    try:
        stack.enter_context(kept_awake(host.shell, unit))
        wait_until_healthy(host, unit.name)
    except Refused as refused:
        status.findings += [Finding("down", problem, unit.name) for problem in refused.problems]
        return replace(unit, installed=replace(old, active=False, healthy=False, failed=True))
    return replace(unit, installed=replace(old, active=True, healthy=True))


def _address(host: Inspection, server: Server) -> str:
    return client_url_of(host.host, server, host.survey.guest.address).url


def _should_run(host: Inspection, unit: ServerPlan) -> bool:
    assert unit.installed
    planned = next((each for each in host.plan.servers if each.name == unit.name), None)
    return (
        unit.installed.at_boot if planned is None else planned.runs and bool(unit.generation.unit)
    )


def _add_symptoms(
    host: Inspection, status: HostStatus, unit: ServerPlan, health: HostHealth
) -> None:
    signs, first = health.units[unit.name], status.servers[unit.models[0].name]
    if first.state in ("disabled", "installed") and not signs.state.startswith("auto-restart"):
        return
    status.findings += symptoms.of_unit(unit.name, signs, health.has_run_out)
    first.notes += symptoms.restart_note(signs)
    assert unit.installed
    # A wake is no fault, and one that --deep has just seen fail is reported already.
    is_waking = unit.installed.listening and not (unit.installed.failed or unit.installed.hung)
    if (
        first.state in _DOWN
        and not is_waking
        and not (unit.installed.healthy or symptoms.is_looping(signs))
    ):
        problem = symptoms.why_down(
            unit.name, signs, first.state, host.survey.records.last_lease == "busy"
        )
        status.findings.append(Finding("down", problem, unit.name))


def _check_model(
    host: Inspection, status: HostStatus, unit: ServerPlan, model: ServerPlan, deeply: bool
) -> bool:
    """Whether it has just been at work."""
    old = model.installed
    assert old
    build = posixpath.dirname(model.program)
    source = host.survey.builds.sources.get(build)
    api = Api.of(host.shell, model, loads=False)
    shown = status.servers[model.name] = ServerStatus(
        _state(api, model, _should_run(host, unit)),
        _address(host, model.settings),
        healthy=old.healthy,
        commit=source.commit if source else None,
        build=str(source or posixpath.basename(build)),
        model=posixpath.basename(model.files.weights[0].path),
        context=old.proof.context if old.proof else None,
        locked_mib=0 if model.group else old.locked >> 20,
        swap_group=model.group,
        kind=_KINDS[model.role],
        workers=[link.worker for link in model.placement.workers],
        notes=["It is rolled back."] * bool(old.hold),
    )
    if shown.state not in ("disabled", "installed"):
        lost = faults(host.shell, model, starts=shown.state not in ("serving", *_AT_REST))
        status.findings += [Finding("worker", problem, model.name) for problem in lost]
        minutes = symptoms.LOOP_SECONDS // 60
        earlier = [] if lost else losses(host.shell, model, minutes)[-1:]
        shown.notes += [f"In the last {minutes} minutes, it logged: {line}" for line in earlier]
    if shown.state == "idle":
        shown.idle = shown.healthy = True
    if shown.state == "failed":
        shown.healthy = False
        problem = Problem(
            "it last ended with an error: it failed to load, crashed, or was killed.",
            f'"llamastead logs {model.name}" says why. The next request tries it again.',
        )
        status.findings.append(Finding("down", problem, model.name))
    if shown.state != "serving":
        return False
    excuse = ""
    try:
        _prove(host, unit, model, shown, excuse := _why_not_ask(api, model, deeply))
        problems = deep.try_all(api, model, shown) if deeply else []
        found = [Finding("deep", problem, model.name) for problem in problems]
    except _Stalled as stalled:
        shown.state, found = "hung", [Finding("down", stalled.problems[0], model.name)]
    except Refused as refused:
        found = [Finding("proof", problem, model.name) for problem in refused.problems]
    # It may have gone to sleep, or given way to another member, while we looked.
    if found and (state := _state(api, model, True)) in _AT_REST:
        shown.state, shown.idle, shown.deep, found = state, state == "idle", {}, []
    status.findings += found
    return shown.proven and (excuse == _BUSY if excuse else bool(model.settings.known_answer))


def _state(api: Api, model: ServerPlan, should_run: bool) -> str:
    """Asks only what a sleeping server answers in its sleep."""
    assert model.installed
    if model.installed.idle:
        return "idle"
    if not model.installed.active:
        return "stopped" if should_run else "disabled" if model.generation.unit else "installed"
    if model.installed.hung:
        return "hung"
    if model.settings.idle_stop:
        # It may have stopped or finished loading since the survey.
        code = replace(api, routed=False).ask("/health", seconds=10).code
        if code != 200:
            return "loading" if code else "idle"
    elif not model.installed.healthy:
        alone = replace(api, routed=False)
        code = alone.ask("/health", seconds=10).code
        # In Docker, nothing listens until the container has started. Workers are dialled first too.
        is_early = not model.installed.sockets or model.placement.workers
        return "loading" if code in (200, 503) or is_early else "hung"
    if not model.group:
        return "sleeping" if api.ask("/props").at("is_sleeping") else "serving"
    listed = replace(api, routed=False).ask("/v1/models").at("data")
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and entry.get("id") == model.name:
            said = entry.get("status") or {}
            states = {"loaded": "serving", "sleeping": "sleeping", "loading": "loading"}
            return "failed" if said.get("failed") else states.get(said.get("value", ""), "unloaded")
    return "serving"  # its proof says what is wrong


def _why_not_ask(api: Api, model: ServerPlan, deeply: bool) -> str:
    idle = value_of(model.settings.args, "--sleep-idle-seconds")
    if idle not in (None, "-1") and not deeply:
        return "a request would delay its sleep"
    if model.settings.idle_stop and not deeply:
        return "it may stop for being idle at any moment"
    return _BUSY if not deeply and _is_busy(api, model) else ""


def _is_busy(api: Api, model: ServerPlan) -> bool:
    """Its health and its properties come from other threads, which a stuck card does not stop."""
    first = slots = api.slots()
    deadline = time.monotonic() + STALL_SECONDS
    while slots.count and slots.busy == slots.count:
        if slots.progress and slots.progress != first.progress:
            return True
        if time.monotonic() > deadline:
            raise _Stalled(
                f"it runs, and has done no work for {STALL_SECONDS // 60} minutes.",
                f'Run "llamastead restart {model.name}". Check "dmesg" on the host for GPU errors.',
            )
        time.sleep(1)
        slots = api.slots()
    return False


def _prove(
    host: Inspection, unit: ServerPlan, model: ServerPlan, shown: ServerStatus, excuse: str
) -> None:
    if excuse:
        model = replace(model, settings=model.settings.model_copy(update={"known_answer": None}))
        shown.notes.append(f"Its answer was not checked, since {excuse}.")
    evidence = gather_evidence(host, model, loads=False, disturbs=not excuse)
    shown.locked_mib = procfs.kilobytes(evidence.get("status", ""), "VmLck") >> 20
    shown.devices = [*model.placement.lent, *load_log_of(model, evidence).devices]
    proof = prove_model(host, unit, model, evidence, loads=False, disturbs=not excuse)
    shown.proven, shown.devices, shown.context = True, proof.devices, proof.context
