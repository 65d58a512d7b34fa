"""One host's settings, pins and survey, and the plan that follows from them."""

from functools import cache
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base import project
from llamastead.base.problems import Problem, Refused
from llamastead.facts.survey import Survey, parse_survey
from llamastead.formats.lock_file import Lock, read_lock
from llamastead.planning.apt.candidates import AptCandidates
from llamastead.planning.guests.guest_plan import GuestHost, models_folder
from llamastead.planning.hardware.system import check_system
from llamastead.planning.models.files import own_files
from llamastead.planning.plan import Plan, make_plan, waiting_for
from llamastead.planning.servers.named_files import paths_to_survey
from llamastead.remote.lease import take_lease
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell
from llamastead.session import guest_map, ownership
from llamastead.session.model_sources import ModelSources
from llamastead.session.sizing import Sizing
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.secrets import read_secrets, secrets_of
from llamastead.upstream.pins import Resolver


@cache
def resolver_for(folder: Path) -> Resolver:
    project.check_version(folder)
    return Resolver(read_lock(folder / project.LOCK_NAME))


class Deployment:
    def __init__(
        self, host: Host, folder: Path, adding: bool = True, waits_for: "Deployment | None" = None
    ) -> None:
        """A guest that `waits_for` its hypervisor is surveyed only when it is told to `arrive`."""
        self.host = host
        self.folder = folder
        self.settings = self._read_settings()
        self._keys = self._read_keys(self.settings)
        self.pins = self._find_pins()
        self._locked = resolver_for(folder).hosts.get(host.name)
        self.apt_candidates: AptCandidates = {}
        self.shell = Shell(host)
        self.model_sources = ModelSources(host.name, self.settings, self.shell)
        recorded = resolver_for(folder).fitted.get(host.name, {})
        self._sizing = Sizing(host.name, self.shell, self.model_sources, recorded)
        self.started_jobs: set[str] = set()
        self.waits_for = waits_for
        self.has_served_guests = False
        self.instance = ""
        self._adding = adding
        self._named = guest_map.named_guest_hosts(host, self.settings)
        self._is_shared_with = adding and guest_map.has_shared_folder(host)
        self._current: tuple[Survey, Plan] | None = None
        if not waits_for:
            self.arrive()

    def arrive(self) -> None:
        self.shell.check_entry()
        self._current = self._look_ahead() if self._adding else self._look()
        self.waits_for = None
        self.instance = self.survey.os.instance

    def guest_hosts(self, survey: Survey) -> dict[str, Host]:
        """The hosts of the inventory that are its guests, by their ids."""
        return guest_map.recognised_guest_hosts(self.host, survey.hypervisor) | self._named

    def is_to_change(self, host: Host) -> bool:
        """Whether `host` is a guest that this run changes, or whose driver it changes."""
        if self.waits_for:
            return False
        plan, keys = (
            self.plan,
            [k for k, each in self.guest_hosts(self.survey).items() if each is host],
        )
        for_all = plan.driver.driver_source or plan.stack.driver_fault or plan.guests.vfio
        own = any(guest.has_work for guest in plan.guests.each if guest.id in keys)
        return bool(keys and not plan.problems and (for_all or own))

    @property
    def survey(self) -> Survey:
        return self._fresh()[0]

    @property
    def plan(self) -> Plan:
        if self.waits_for:
            return waiting_for(self.waits_for.host.name)
        return self._fresh()[1]

    def changed(self) -> None:
        """The next step surveys and plans again, so that it acts on what is really there."""
        self._current = None

    def take_lease(self) -> bool:
        """Before the first change. True if another run has been at work since the survey."""
        if self.shell.lease:
            return False
        seen = self.survey.records.last_lease
        if stale := take_lease(self.host, self.shell) != seen:
            self.changed()
        return stale

    def learn(self, apt_candidates: AptCandidates) -> None:
        """Plans again with what apt turned out to have."""
        self.apt_candidates = {**self.apt_candidates, **apt_candidates}
        self._current = self.survey, self._plan(self.survey, check_space=True)

    def ask_the_build(self) -> None:
        """Plans again with what its llama-fit-params says of the servers' memory."""
        if self._sizing.measure_all(self.plan):
            self._current = self.survey, self._sized(self.survey, check_space=False)

    def _read_settings(self) -> Settings:
        ownership.check_groups(self.host)
        return read_settings(self.host.data.dict(), self.folder)

    def _read_keys(self, settings: Settings) -> dict[str, str]:
        keys = {}
        problems: list[Problem] = []
        for name, server in settings.llama_servers.items():
            try:
                if server.api_key:
                    keys[name] = server.api_key.read(self.folder)
                keys[secrets_of(name)] = read_secrets(server.env, self.folder)
            except Refused as refused:
                problems += refused.about(f'server "{name}"').problems
        if problems:
            raise Refused.over(problems)
        return keys

    def _look_up(self, settings: Settings) -> tuple[Lock, list[Problem]]:
        return resolver_for(self.folder).find(settings)

    def _find_pins(self) -> Lock:
        return resolver_for(self.folder).pins_for(self.settings)

    def _fresh(self) -> tuple[Survey, Plan]:
        self._current = self._current or self._look()
        return self._current

    def _look(self) -> tuple[Survey, Plan]:
        survey = parse_survey(self._sections())
        return survey, self._sized(survey, check_space=False)

    def _sized(self, survey: Survey, check_space: bool) -> Plan:
        plan = self._plan(survey, check_space)
        while self._adding and self._sizing.learn(plan):
            plan = self._plan(survey, check_space)
        return plan

    def _look_ahead(self) -> tuple[Survey, Plan]:
        """Once, before any change: later, part of the room that it counts is already used."""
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
        return survey, plan

    def _sections(self) -> dict[str, str]:
        settings = self.settings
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
            serves="yes" if settings.llama_servers else "",
            shared="yes" if self._is_shared_with else "",
            firmware="yes" if any(guest.firmware for guest in settings.guests.values()) else "",
            power="yes" if settings.nvidia_power_limit else "",
        )
        return self.shell.must("survey the host", text).sections

    def _plan(self, survey: Survey, check_space: bool) -> Plan:
        plan = make_plan(
            self.settings,
            survey,
            self.pins,
            self._keys,
            check_space,
            locked=self._locked,
            apt_candidates=self.apt_candidates,
            guest_hosts=self._guest_hosts(survey) if self._adding else None,
            known=self._sizing.knowledge,
            check_fit=self._adding,
        )
        if foreign := list(ownership.problems(self.host, self.folder, self.settings, survey)):
            plan.problems, plan.decisions = foreign, []
        return plan

    def _guest_hosts(self, survey: Survey) -> dict[str, GuestHost]:
        hosts = self.guest_hosts(survey)
        return {key: guest_host for key in hosts if (guest_host := self._guest_host(key, hosts))}

    def _guest_host(self, key: str, hosts: dict[str, Host]) -> GuestHost | None:
        if key not in hosts:
            return None
        host, state = hosts[key], self.host.state
        named = key in self.settings.guests and self._adding
        try:
            settings = read_settings(host.data.dict(), self.folder)
            if state.is_host_in_limit(host):
                self._read_keys(settings)
        except Refused as refused:
            # Its own run reports them. They stop this host only where they decide what it does.
            if named:
                raise Refused(
                    f"guest {key} is {host.name}, whose settings have a fault.",
                    "Mend that first: " + refused.problems[0].cause,
                ) from None
            return None
        pins = self._look_up(settings)[0] if named else Lock()
        in_run = state.is_host_in_limit(host) and host not in state.failed_hosts
        return GuestHost(host.name, settings, pins, in_run)


class Uninstallation(Deployment):
    """For leaving a host. Only a system or records that we do not know stand in the way."""

    def _read_settings(self) -> Settings:
        data = self.host.data.dict()
        return read_settings({key: data[key] for key in data if key.lower() != "llama_servers"})

    def _plan(self, survey: Survey, check_space: bool) -> Plan:
        foreign = ownership.problems(self.host, self.folder, self.settings, survey, leaving=True)
        return Plan(system=check_system(self.settings, survey), problems=list(foreign))
