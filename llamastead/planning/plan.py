"""Settings, survey and pins in; every decision and every refusal out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from llamastead import layout
from llamastead.facts.survey import Survey
from llamastead.lock import Lock
from llamastead.planning import room
from llamastead.planning.build import Build, plan_build
from llamastead.planning.cards import Card, find_cards
from llamastead.planning.cuda import Cuda, plan_cuda
from llamastead.planning.decision import Decision
from llamastead.planning.driver import NO_DRIVER, Driver, plan_driver
from llamastead.planning.models import ModelFile, plan_files
from llamastead.planning.packages import Packages, plan_packages
from llamastead.planning.servers import ServerPlan, plan_server, unlisted_options
from llamastead.planning.system import check_system
from llamastead.problems import Problem, Refused
from llamastead.settings.host import Settings


@dataclass
class Plan:
    """With problems, it holds what was settled before them, and must not be carried out."""

    cards: tuple[Card, ...] = ()
    driver: Driver = NO_DRIVER
    cuda: Cuda | None = None
    build: Build | None = None
    packages: Packages = field(default_factory=Packages)
    servers: list[ServerPlan] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def files(self) -> list[ModelFile]:
        return list({f.path: f for server in self.servers for f in server.files.all}.values())


def make_plan(
    settings: Settings, survey: Survey, pins: Lock, keys: Mapping[str, str], check_room: bool = True
) -> Plan:
    plan = Plan()
    try:
        _plan_platform(plan, settings, survey, pins)
    except Refused as refused:
        plan.problems += refused.problems
        return plan
    _plan_servers(plan, settings, survey, pins, keys)
    if check_room:
        disks = room.check_disks(
            survey, settings.llama_models_dir, plan.packages, plan.build, plan.files
        )
        findings = [*disks, *room.check_memory(survey, plan.servers)]
        plan.decisions += [finding for finding in findings if isinstance(finding, Decision)]
        plan.problems += [finding for finding in findings if isinstance(finding, Problem)]
    return plan


def _plan_platform(plan: Plan, settings: Settings, survey: Survey, pins: Lock) -> None:
    system = check_system(settings, survey)
    plan.cards, found = find_cards(settings, survey)
    plan.decisions += found
    plan.driver = plan_driver(settings, survey, system, plan.cards)
    if plan.cards:
        plan.decisions.append(plan.driver.decision)

    if settings.llama_servers:
        if plan.cards:
            plan.cuda = plan_cuda(settings, survey, system, plan.cards, plan.driver)
            plan.decisions.append(plan.cuda.decision)
        source = pins.llama_cpp[settings.llama_repo][settings.llama_ref]
        plan.build = plan_build(settings, survey, source, plan.cards, plan.cuda)
        plan.decisions.append(plan.build.decision)
    else:
        plan.decisions.append(Decision("build", "none", '"llama_servers" is empty'))

    plan.packages = plan_packages(survey, system, plan.driver, plan.cuda, plan.build)
    if missing := plan.packages.missing:
        plan.decisions.append(
            Decision("packages", f"install {', '.join(missing)}", "the steps above need them")
        )


def _plan_servers(
    plan: Plan, settings: Settings, survey: Survey, pins: Lock, keys: Mapping[str, str]
) -> None:
    for name, server in settings.llama_servers.items():
        assert plan.build
        try:
            plan.servers.append(
                plan_server(
                    name,
                    server,
                    plan_files(server, settings, survey, pins),
                    keys.get(name, ""),
                    survey=survey,
                    build=plan.build,
                    cards=plan.cards,
                    systemd=settings.llama_runtime == "systemd",
                )
            )
        except Refused as refused:
            plan.problems += refused.about(f'server "{name}"').problems
    plan.retired = sorted(survey.servers.keys() - settings.llama_servers.keys())
    plan.decisions += [file.decision for file in plan.files]
    plan.decisions += [server.decision for server in plan.servers]
    if plan.build and plan.build.options:
        plan.decisions += unlisted_options(plan.servers, plan.build.options)
    plan.decisions += [
        Decision(f'server "{name}"', f"remove {layout.unit_name(name)}", "it left the inventory")
        for name in plan.retired
    ]
