"""Settings, survey and pins in; every decision and every refusal out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from llamastead.base.problems import Problem, Refused
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import HostPin, Lock
from llamastead.planning.build.builder import Order, choose_toolchain, on_the_builder, plan_order
from llamastead.planning.build.docker_image import Docker, plan_docker
from llamastead.planning.build.llama_cpp import Build, plan_build
from llamastead.planning.capacity import auto, free_space, shortfall
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.caches import limit_caches
from llamastead.planning.capacity.demand import Knowledge
from llamastead.planning.decision import Decision
from llamastead.planning.gateway.plan import GatewayInputs, GatewayPlan, packages_for, plan_gateway
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.gpu.stack import Stack, choose_stack
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.guests import hypervisor, passthrough
from llamastead.planning.guests.hypervisor import GuestHosts, Guests
from llamastead.planning.hardware.cards import Card
from llamastead.planning.hardware.system import System, check_system
from llamastead.planning.models.files import ModelFile, check_mounts, plan_files
from llamastead.planning.package_manager import Candidates, package_manager
from llamastead.planning.packages import Packages, plan_packages
from llamastead.planning.servers import removal
from llamastead.planning.servers.command_line import added_options
from llamastead.planning.servers.idle import inner_port_clashes
from llamastead.planning.servers.named_files import FolderHashes
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.steps import known_failures, plan_server, remarks
from llamastead.planning.servers.stored import displaced, held, restored, shared_ports
from llamastead.planning.servers.swap_group import heaviest, joint_intent, plan_group
from llamastead.planning.workers import links
from llamastead.planning.workers.offers import Present, Workers, gather
from llamastead.planning.workers.worker import WorkerPlan, plan_worker
from llamastead.settings.host import Settings
from llamastead.settings.secrets import secrets_of
from llamastead.settings.server import Server
from llamastead.settings.swap_groups import unit_of


@dataclass
class Plan:
    """With problems, it holds what was settled before them, and must not be carried out."""

    system: System = field(default_factory=dict)
    stack: Stack = field(default_factory=Stack)
    build: Build | None = None
    order: Order | None = None  # for its builder
    docker: Docker | None = None
    budget: Budget | None = None
    packages: Packages = field(default_factory=Packages)
    servers: list[ServerPlan] = field(default_factory=list)  # one for each unit
    retired: list[str] = field(default_factory=list)
    # A rollback has put others in their place.
    parked: list[ServerPlan] = field(default_factory=list)
    intent: str = ""  # of all servers together
    decisions: list[Decision] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Each stops only the switching of its server. What comes before that may be its cure.
    blockers: dict[str, Problem] = field(default_factory=dict)
    worker: WorkerPlan | None = None  # this host as one
    workers: Workers = field(default_factory=dict)  # its servers'
    link_files: Mapping[str, str] = field(default_factory=dict)
    gateway: GatewayPlan | None = None
    removes_gateway: bool = False
    guests: Guests = field(default_factory=Guests)
    is_hypervisor: bool = False
    waits: bool = False  # for its hypervisor, and is made after that

    @property
    def cards(self) -> tuple[Card, ...]:
        return self.stack.hardware.cards

    @property
    def driver(self) -> Driver:
        return self.stack.driver

    @property
    def cuda(self) -> Cuda | None:
        return self.stack.cuda

    @property
    def models(self) -> list[ServerPlan]:
        """One for each entry of the settings: a swap group's members stand in its place."""
        return [model for server in self.servers for model in server.models]

    @property
    def files(self) -> list[ModelFile]:
        return list({f.path: f for server in self.servers for f in server.files.all}.values())

    def note(self, findings: list[Decision | Problem]) -> None:
        self.decisions += [finding for finding in findings if isinstance(finding, Decision)]
        self.problems += dict.fromkeys(f for f in findings if isinstance(f, Problem))


def waiting_for(hypervisor: str) -> Plan:
    choice = f"plan it once {hypervisor} has made its changes"
    reason = "what this guest needs depends on those changes; the same run then deploys it"
    return Plan(waits=True, decisions=[Decision("guest", choice, reason)])


def make_plan(
    settings: Settings,
    survey: Survey,
    pins: Lock,
    keys: Mapping[str, str],
    check_space: bool = True,
    *,
    locked: HostPin | None = None,
    candidates: Candidates | None = None,
    guest_hosts: GuestHosts | None = None,
    known: Knowledge | None = None,
    check_fit: bool = True,
    gateway: GatewayInputs | None = None,
    folder_files: FolderHashes | None = None,
    builder: Survey | Refused | None = None,
    workers: Workers | None = None,
) -> Plan:
    """Without `guest_hosts` or `gateway`, those are left out: not every task is concerned."""
    if gateway is None:
        settings = settings.model_copy(update={"llama_gateway": None})
    plan = Plan(is_hypervisor=bool(settings.guests or guest_hosts))
    try:
        _plan_platform(plan, settings, survey, pins, locked, candidates or {}, guest_hosts, builder)
    except Refused as refused:
        plan.problems += refused.problems
        return plan
    known, plan.workers = known or Knowledge(), workers or {}
    unready = any(isinstance(each, Present) and not each.is_ready for each in plan.workers.values())
    pending = bool(plan.driver.driver_source or plan.stack.driver_fault or unready)
    lent = gather(settings, survey, plan.build.source.commit if plan.build else "", workers)
    plan.budget = Budget(settings, survey, pins, plan.stack.hardware, known, lent)
    servers, settled = auto.settle(plan.budget, pending)
    if plan.budget.unpinned and any(old.hold for old in survey.servers.deployed.values()):
        # "auto" must go by what a rolled-back neighbour really takes.
        first = replace(plan, servers=[], decisions=[], problems=[])
        _plan_servers(first, settings, servers, survey, pins, keys, folder_files or {})
        plan.budget = Budget(settings, survey, pins, plan.stack.hardware, known, lent)
        plan.budget.hold(first.servers)
        again, settled = auto.settle(plan.budget, pending)
        kept = {model.name for model in first.models if model.hold}
        servers |= {name: server for name, server in again.items() if name not in kept}
    plan.note(settled if check_fit else [])
    _plan_servers(plan, settings, servers, survey, pins, keys, folder_files or {})
    _plan_workers(plan, settings, survey)
    if gateway and not plan.problems:
        _plan_gateway(plan, settings, survey, gateway)
    if check_space:
        disks = free_space.check_disks(
            survey, settings, plan.system, plan.packages, plan.build, plan.files, plan.docker
        )
        plan.note([*disks, *free_space.check_memory(survey, [*map(heaviest, plan.servers)])])
    starting = any(server.action in ("start", "install") for server in plan.servers)
    if check_fit and starting and not plan.problems:
        plan.budget.hold(plan.servers)
        plan.note([*shortfall.check(plan.budget), *links.check_caches(plan.budget, plan.workers)])
    return plan


def _plan_platform(
    plan: Plan,
    settings: Settings,
    survey: Survey,
    pins: Lock,
    locked: HostPin | None,
    candidates: Candidates,
    guest_hosts: GuestHosts | None,
    builder: Survey | Refused | None,
) -> None:
    plan.system = check_system(settings, survey)
    check_mounts(settings, survey)
    hypervisor.check_kind(settings, survey)
    promised = hypervisor.cards_of_machines(settings, survey)
    plan.decisions += hypervisor.sharing(survey, guest_hosts or {})
    survey = passthrough.without(survey, [*promised, *hypervisor.held_by_others(settings, survey)])
    source = pins.llama_cpp[settings.llama_repo][settings.llama_ref] if settings.served else None
    stack_with = partial(
        choose_stack, settings, survey, plan.system, locked, candidates, pins.installers
    )
    chain = None
    if source and settings.llama_builder:
        pinned = locked.cuda if locked else None
        chain = choose_toolchain(settings, survey, plan.system, source, pinned, builder, stack_with)
    plan.stack = stack_with(chain)
    plan.decisions += plan.stack.decisions
    if plan.stack.problems:
        raise Refused.over(plan.stack.problems)
    if guest_hosts is not None:
        nvidia = plan.stack.hardware.nvidia
        plan.guests = hypervisor.plan_guests(settings, survey, guest_hosts, promised, nvidia)
        plan.note([*plan.guests.decisions, *plan.guests.problems])
        plan.note([*hypervisor.check_stranding(plan.driver, settings, survey, guest_hosts)])

    if source:
        plan.build = plan_build(settings, survey, plan.system, source, plan.stack, chain)
        plan.decisions += plan.build.decisions
        if chain and chain.survey is builder and plan.build.is_needed(settings):
            plan.order = plan_order(plan.build, plan.stack, survey, chain)
            plan.note(list(on_the_builder(plan.order, chain)))
        if settings.llama_runtime == "docker" and settings.llama_servers:
            plan.docker = plan_docker(settings, survey, plan.system, plan.stack, plan.build)
            plan.decisions += plan.docker.decisions
    else:
        plan.decisions.append(Decision("build", "none", '"llama_servers" is empty'))

    named = package_manager(plan.system).data
    has_workers = any(server.workers for server in settings.llama_servers.values())
    for_workers = named["worker"] if settings.roles.main else named["link"] * has_workers
    plan.packages = plan_packages(
        settings.nvidia_driver,
        survey,
        plan.system,
        plan.stack,
        plan.build,
        plan.docker,
        (*plan.guests.packages, *packages_for(settings, survey, plan.system), *for_workers),
    )
    if removes := plan.packages.removes:
        choice = f"remove {', '.join(removes)}"
        plan.decisions.append(
            Decision("packages", choice, "they belong to the old driver", warning=True)
        )
    if missing := plan.packages.missing:
        plan.decisions.append(
            Decision("packages", f"install {', '.join(missing)}", "the steps above need them")
        )


def _plan_servers(
    plan: Plan,
    settings: Settings,
    servers: Mapping[str, Server],
    survey: Survey,
    pins: Lock,
    keys: Mapping[str, str],
    folder_files: FolderHashes,
) -> None:
    assert plan.budget
    limits = limit_caches(plan.budget, plan.build.options if plan.build else None)
    units: dict[str, list[ServerPlan]] = {}
    for name, server in servers.items():
        assert plan.build
        try:
            planned = plan_server(
                name,
                server,
                plan_files(server, settings, survey, pins),
                keys.get(name, ""),
                survey=survey,
                build=plan.build,
                hardware=plan.stack.hardware,
                systemd=settings.llama_runtime != "none",
                docker=plan.docker,
                written=settings.llama_servers[name],
                accepts_cards=settings.llama_accept_cards,
                folder_files=folder_files,
                added=(
                    *limits.get(name, ()),
                    *added_options(plan.budget.demands.get(name), plan.build.options),
                ),
                secrets=keys.get(secrets_of(name), ""),
                workers=links.links_of(plan.budget.demands.get(name), plan.budget.lent),
            )
            units.setdefault(unit_of(name, server), []).append(planned)
        except Refused as refused:
            plan.problems += refused.about(f'server "{name}"').problems
    for name, members in units.items():
        assert plan.build
        planned, grouped = members[0], bool(members[0].settings.swap_group)
        try:
            if grouped:
                planned = plan_group(name, members, survey, plan.build, plan.docker)
            plan.servers.append(planned)
        except Refused as refused:
            subject = "swap group" if grouped else "server"
            plan.problems += refused.about(f'{subject} "{name}"').problems
    plan.intent = f"all {joint_intent(plan.servers)}"
    if not settings.llama_retry:
        _keep_rollbacks(plan, survey)
    staying = {unit_of(name, server) for name, server in settings.llama_servers.items()}
    staying |= {server.name for server in plan.servers}
    plan.retired = sorted(
        survey.servers.deployed.keys() - (staying - {s.name for s in plan.parked})
    )
    plan.decisions += [file.decision for file in plan.files]
    placed = (s for s in plan.models if s.hold or s.name not in plan.budget.lent.unplaced)
    plan.decisions += [server.decision for server in placed]
    for planned in plan.models:
        plan.decisions += remarks(planned, plan.build.options if plan.build else None)
    plan.problems += shared_ports({s.name: s.settings.port for s in plan.servers if s.runs})
    plan.problems += inner_port_clashes(plan.servers)
    if not settings.llama_retry:
        plan.blockers = dict(known_failures(plan.servers, survey))
    plan.blockers |= {server.name: server.bad_file for server in plan.servers if server.bad_file}
    plan.decisions += [removal.decision(name, plan.servers, survey) for name in plan.retired]
    plan.decisions += [
        Decision(
            f'server "{server.name}"',
            "leave it out",
            "a rollback restored the server that it had replaced",
            True,
        )
        for server in plan.parked
    ]
    if not plan.problems:
        plan.problems += removal.shed_drop_ins(plan.servers, survey)


def _plan_workers(plan: Plan, settings: Settings, survey: Survey) -> None:
    assert plan.budget
    plan.link_files, lent = links.link_files(settings, survey, plan.workers), plan.budget.lent
    for server in plan.servers:
        doubt = lent.doubts.get(server.name) if server.action != "keep" else None
        if problem := doubt if server.hold else lent.unplaced.get(server.name, doubt):
            plan.blockers[server.name] = problem
    if settings.roles.main and plan.build:
        try:
            plan.worker = plan_worker(
                settings, survey, plan.stack.hardware, plan.build, plan.budget
            )
            plan.decisions += plan.worker.decisions
        except Refused as refused:
            plan.problems += refused.problems
    elif survey.worker.files:
        reason = 'no server has this host in its "workers"'
        plan.decisions.append(Decision("worker", "remove it", reason, warning=True))


def _plan_gateway(plan: Plan, settings: Settings, survey: Survey, inputs: GatewayInputs) -> None:
    if settings.llama_gateway:
        try:
            plan.gateway, findings = plan_gateway(settings, survey, inputs, plan.servers)
            plan.note(findings)
        except Refused as refused:
            plan.problems += refused.problems
    elif survey.gateway.installed:
        plan.removes_gateway = True
        reason = 'the settings no longer have "llama_gateway"'
        plan.decisions.append(Decision("gateway", "remove it", reason, warning=True))


def _keep_rollbacks(plan: Plan, survey: Survey) -> None:
    wanted = {server.name: server for server in plan.servers}
    units = dict(wanted)
    for name, old in survey.servers.deployed.items():
        hold, planned = old.hold, wanted.get(name)
        # A hold from a release that did not look into named files has no "+".
        own = (planned.intent, planned.intent.partition("+")[0]) if planned else ()
        try:
            if hold and planned and hold.intent in (*own, plan.intent):
                units[name] = held(planned, hold, survey)
            elif hold and hold.intent == plan.intent and name in survey.servers.removals:
                units[name] = restored(
                    name, hold, survey.servers.removals[name], plan.servers, survey
                )
        except Refused as refused:
            plan.problems += refused.about(f'server "{name}"').problems
    plan.parked = displaced(list(units.values()), survey, plan.intent)
    plan.servers = [server for server in units.values() if server not in plan.parked]
