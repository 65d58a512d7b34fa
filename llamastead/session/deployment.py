"""One host's settings, pins and survey, and the plan that follows from them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, Self, TypeVar

from pyinfra.api.host import Host
from pyinfra.api.operation import OperationMeta

from llamastead.base.problems import Problem, Refused
from llamastead.facts.survey import Survey, parse_survey
from llamastead.formats.lock_file import Lock
from llamastead.planning.gateway.plan import GatewayInputs
from llamastead.planning.guests.guest_plan import GuestHost, models_folder
from llamastead.planning.hardware.system import check_system
from llamastead.planning.models.files import own_files
from llamastead.planning.package_manager import Candidates
from llamastead.planning.plan import Plan, make_plan, waiting_for
from llamastead.planning.servers.named_files import paths_to_survey
from llamastead.planning.workers.offers import Workers
from llamastead.remote.lease import take_lease
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell
from llamastead.session import gateway_map, guest_map, ownership
from llamastead.session.folder_files import FolderFiles
from llamastead.session.foresight import foresee
from llamastead.session.host_roles import check_release, settings_of
from llamastead.session.model_sources import ModelSources
from llamastead.session.sizing import Sizing
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.secrets import read_secrets, secrets_of
from llamastead.upstream.pins import Resolver


@dataclass(frozen=True)
class Inputs:
    """What this machine knows of a host."""

    settings: Settings
    keys: dict[str, str]
    pins: Lock
    unpinned: list[Problem]
    gateway: GatewayInputs | None


class Others(Protocol):
    """Its builder and its servers' workers. Only a deploy and a plan ask them."""

    def builders_survey(self) -> Survey | Refused: ...

    def workers(self) -> Workers: ...


class Deployment:
    """`survey` and `plan` are as of the last look at the host. The first is `arrive`."""

    survey: Survey
    needs_keys = True

    def __init__(
        self, host: Host, folder: Path, inputs: Inputs, resolver: Resolver, token: str, adding: bool
    ) -> None:
        self.host, self.folder, self.resolver, self.adding = host, folder, resolver, adding
        self.settings, self.pins, self._inputs = inputs.settings, inputs.pins, inputs
        self.shell = Shell(host, token)
        self.model_sources = ModelSources(host.name, self.settings, self.shell)
        self.folder_files = FolderFiles(self.settings, folder)
        self.plan = Plan()
        self.is_outdated = False  # the host has changed since the survey
        self.candidates: Candidates = {}
        self.started_jobs: set[str] = set()
        self.waits_for: Deployment | None = None
        self.foreseen: dict[str, Plan] = {}  # of the guests that it is to create or give a card
        self.guests_step: OperationMeta | None = None
        # Its own steps, and the other operations whose changes the survey has caught up with.
        self.known_operations: set[OperationMeta] = set()
        self.instance = ""
        self.partners: Others | None = None
        recorded = resolver.fitted.get(host.name, {})
        self._sizing = Sizing(host.name, self.shell, self.model_sources, recorded)
        self._locked = resolver.hosts.get(host.name)
        self._named = guest_map.named_guest_hosts(host, self.settings)
        self._is_shared_with = adding and guest_map.has_shared_folder(host)

    @classmethod
    def load(cls, host: Host, folder: Path, resolver: Resolver, token: str, adding: bool) -> Self:
        settings = cls._read_settings(host, folder)
        keys = cls._read_keys(settings, folder)
        gateway = (
            gateway_map.read_inputs(host, settings, folder, cls.needs_keys) if adding else None
        )
        inputs = Inputs(settings, keys, *cls._find_pins(settings, resolver), gateway)
        return cls(host, folder, inputs, resolver, token, adding)

    def wait_for(self, hypervisor: "Deployment") -> None:
        self.waits_for, self.plan = hypervisor, waiting_for(hypervisor.host.name)
        if foreseen := hypervisor.foreseen.get(self.host.name):
            self.plan.decisions = foreseen.decisions

    def arrive(self) -> None:
        """The look before any change, which also checks the free space and asks the Hub."""
        self.shell.enter()
        if self.adding:
            self._look_ahead()
        else:
            self.survey_again()
        self.waits_for, self.is_outdated, self.instance = None, False, self.survey.os.instance

    def guest_hosts(self, survey: Survey) -> dict[str, Host]:
        """The hosts of the inventory that are its guests, by their ids."""
        return guest_map.recognised_guest_hosts(self.host, survey.hypervisor) | self._named

    def names_as_guest(self, host: Host) -> bool:
        return host in self._named.values()

    def is_to_change(self, host: Host) -> bool:
        """Whether `host` is a guest that this run changes, or whose driver it changes."""
        if self.waits_for or self.plan.problems:
            return False
        plan, keys = (
            self.plan,
            [k for k, each in self.guest_hosts(self.survey).items() if each is host],
        )
        for_all = plan.driver.driver_source or plan.stack.driver_fault or plan.guests.vfio
        own = any(guest.has_work for guest in plan.guests.each if guest.id in keys)
        return bool(keys and (for_all or own))

    def survey_again(self) -> None:
        """Surveys and plans again, so that what follows acts on what is really there."""
        self.survey, self.is_outdated = parse_survey(self._sections()), False
        self.plan = self._sized(self.survey, check_space=False)

    def take_lease(self) -> bool:
        """Before the first change. True if another run has been at work since the survey."""
        if self.shell.lease:
            return False
        seen = self.survey.records.last_lease
        if stale := take_lease(self.host, self.shell) != seen:
            self.survey_again()
        return stale

    def learn(self, candidates: Candidates) -> None:
        """Plans again with what apt turned out to have."""
        self.candidates = {**self.candidates, **candidates}
        self.plan = self._plan(self.survey, check_space=True)

    def ask_the_build(self) -> None:
        """Plans again with what its llama-fit-params says of the servers' memory."""
        if self._sizing.measure_all(self.plan):
            self.plan = self._sized(self.survey, check_space=False)

    @staticmethod
    def _read_settings(host: Host, folder: Path) -> Settings:
        ownership.check_groups(host)
        return settings_of(host, folder)

    @staticmethod
    def _read_keys(settings: Settings, folder: Path) -> dict[str, str]:
        keys = {}
        problems: list[Problem] = []
        for name, server in settings.llama_servers.items():
            try:
                if server.api_key:
                    keys[name] = server.api_key.read(folder)
                keys[secrets_of(name)] = read_secrets(server.env, folder)
            except Refused as refused:
                problems += refused.about(f'server "{name}"').problems
        if problems:
            raise Refused.over(problems)
        return keys

    @staticmethod
    def _find_pins(settings: Settings, resolver: Resolver) -> tuple[Lock, list[Problem]]:
        return resolver.pins_for(settings), []

    def _look_up(self, settings: Settings) -> Lock:
        return self.resolver.find(settings)[0]

    def _sized(self, survey: Survey, check_space: bool) -> Plan:
        plan = self._plan(survey, check_space)
        # A split over workers follows from the headers, whatever the task.
        splits = any(server.workers for server in self.settings.llama_servers.values())
        while (self.adding or splits) and self._sizing.learn(plan):
            plan = self._plan(survey, check_space)
        return plan

    def _look_ahead(self) -> None:
        """Only before any change: later, part of the space that it counts is already used."""
        sections = self._sections()
        plan = self._plan(survey := parse_survey(sections), check_space=True)
        if missing := [file for file in plan.files if file.action == "fetch"]:
            survey = parse_survey(sections | self.model_sources.copies(missing))
            plan = self._plan(survey, check_space=True)
        if not plan.problems:
            findings = list(
                self.model_sources.look_ahead(plan)
            )  # which also finds the files on the Hub
            plan = self._sized(survey, check_space=True)
            plan.note(findings)
        if plan.guests.each and not plan.problems:
            hosts = self._guest_hosts(survey)
            self.foreseen = foresee(self.shell, self.folder, self.resolver, survey, plan, hosts)
        self.survey, self.plan = survey, plan

    def _sections(self) -> dict[str, str]:
        settings, gateway = self.settings, self._inputs.gateway
        text = script(
            "survey",
            own_files(settings),
            named="\n".join(paths_to_survey(settings)),
            host_name=self.host.name,
            models_dir=settings.llama_models_dir,
            archive=settings.llama_model_archive or "",
            toolkit=settings.nvidia_cuda if settings.nvidia_cuda.startswith("/") else "",
            docker="yes" if settings.llama_runtime == "docker" else "",
            guests="\n".join(
                f"{key}\n{guest.models or '-'}\n{models_folder(self._guest_host(key, self._named))}"
                for key, guest in settings.guests.items()
            ),
            serves="yes" if settings.served else "",
            shared="yes" if self._is_shared_with else "",
            firmware="yes" if any(guest.firmware for guest in settings.guests.values()) else "",
            power="yes" if settings.nvidia_power_limit else "",
            gateway_hosts="\n".join(each.address for each in gateway.others) if gateway else "",
            gateway_tls="\n".join(gateway.tls_on_host) if gateway else "",
        )
        return self.shell.must("survey the host", text).sections

    def _plan(self, survey: Survey, check_space: bool) -> Plan:
        planned = partial(
            make_plan,
            self.settings,
            survey,
            self.pins,
            self._inputs.keys,
            check_space,
            locked=self._locked,
            candidates=self.candidates,
            guest_hosts=self._guest_hosts(survey) if self.adding else None,
            known=self._sizing.knowledge,
            check_fit=self.adding,
            gateway=self._inputs.gateway,
            folder_files=self.folder_files.hashes(survey, self.needs_keys),
            workers=self.partners.workers() if self.partners else None,
        )
        plan, settings = planned(), self.settings
        has_build = plan.build and not plan.build.is_needed(settings)
        if self.partners and settings.llama_builder and settings.served and not has_build:
            plan = planned(builder=self.partners.builders_survey())
        whose = (self.host, self.folder, settings, survey)
        if foreign := [*ownership.problems(*whose), *check_release(*whose)]:
            plan.problems, plan.decisions = foreign, []
        return plan

    def _guest_hosts(self, survey: Survey) -> dict[str, GuestHost]:
        hosts = self.guest_hosts(survey)
        return {key: guest_host for key in hosts if (guest_host := self._guest_host(key, hosts))}

    def _guest_host(self, key: str, hosts: dict[str, Host]) -> GuestHost | None:
        if key not in hosts:
            return None
        host, state = hosts[key], self.host.state
        named = key in self.settings.guests and self.adding
        try:
            settings = settings_of(host, self.folder)
            if state.is_host_in_limit(host):
                self._read_keys(settings, self.folder)
        except Refused as refused:
            # Its own run reports them. They stop this host only where they decide what it does.
            if named:
                raise Refused(
                    f"guest {key} is {host.name}, whose settings are invalid.",
                    "Fix that first: " + refused.problems[0].cause,
                ) from None
            return None
        pins = self._look_up(settings) if named else Lock()
        in_run = state.is_host_in_limit(host) and host not in state.failed_hosts
        return GuestHost(host.name, settings, pins, in_run)


Kind = TypeVar("Kind", bound=Deployment)


class Uninstallation(Deployment):
    """For leaving a host. Only a system or records that we do not know stand in the way."""

    @staticmethod
    def _read_settings(host: Host, folder: Path) -> Settings:
        data = host.data.dict()
        unneeded = ("llama_servers", "llama_gateway")
        return read_settings({key: data[key] for key in data if key.lower() not in unneeded})

    def _plan(self, survey: Survey, check_space: bool) -> Plan:
        foreign = ownership.problems(self.host, self.folder, self.settings, survey, leaving=True)
        return Plan(system=check_system(self.settings, survey), problems=list(foreign))
