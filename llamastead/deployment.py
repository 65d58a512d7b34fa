"""One host's settings, pins and survey, and the plan that follows from them."""

from functools import cache
from pathlib import Path

from pyinfra.api.host import Host

from llamastead import ownership, project, tenancy
from llamastead.facts.survey import Survey, parse_survey
from llamastead.lock import Lock, read_lock
from llamastead.pins import Resolver
from llamastead.planning.guest_plan import Tenant, models_folder
from llamastead.planning.models import own_files
from llamastead.planning.named_files import paths_to_survey
from llamastead.planning.offers import Offers
from llamastead.planning.plan import Plan, make_plan, waiting_for
from llamastead.planning.system import check_system
from llamastead.problems import Problem, Refused
from llamastead.scripts import script
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.secrets import read_secrets, secrets_of
from llamastead.shell import Shell
from llamastead.sizing import Sizing
from llamastead.supply import Supply
from llamastead.turn import take_turn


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
        self.offers: Offers = {}
        self.shell = Shell(host)
        self.supply = Supply(host.name, self.settings, self.shell)
        recorded = resolver_for(folder).fitted.get(host.name, {})
        self._sizing = Sizing(host.name, self.shell, self.supply, recorded)
        self.started_jobs: set[str] = set()
        self.waits_for = waits_for
        self.has_served_guests = False
        self.instance = ""
        self._adding = adding
        self._named = tenancy.named_tenants(host, self.settings)
        self._is_shared_with = adding and tenancy.has_shared_folder(host)
        self._current: tuple[Survey, Plan] | None = None
        if not waits_for:
            self.arrive()

    def arrive(self) -> None:
        self.shell.check_entry()
        self._current = self._look_ahead() if self._adding else self._look()
        self.waits_for = None
        self.instance = self.survey.instance

    def tenants(self, survey: Survey) -> dict[str, Host]:
        """The hosts of the inventory that are its guests, by their ids."""
        return tenancy.recognised_tenants(self.host, survey.hypervisor) | self._named

    def is_to_change(self, host: Host) -> bool:
        """Whether `host` is a guest that this run changes, or whose driver it changes."""
        if self.waits_for:
            return False
        plan, keys = self.plan, [k for k, each in self.tenants(self.survey).items() if each is host]
        for_all = plan.driver.route or plan.stack.obstacle or plan.guests.vfio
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

    def take_turn(self) -> bool:
        """Before the first change. True if another run has been at work since the survey."""
        if self.shell.turn:
            return False
        seen = self.survey.last_turn
        if stale := take_turn(self.host, self.shell) != seen:
            self.changed()
        return stale

    def learn(self, offers: Offers) -> None:
        """Plans again with what apt turned out to have."""
        self.offers = {**self.offers, **offers}
        self._current = self.survey, self._plan(self.survey, check_room=True)

    def ask_the_build(self) -> None:
        """Plans again with what its llama-fit-params says of the servers' memory."""
        if self._sizing.measure_all(self.plan):
            self._current = self.survey, self._sized(self.survey, check_room=False)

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
        return survey, self._sized(survey, check_room=False)

    def _sized(self, survey: Survey, check_room: bool) -> Plan:
        plan = self._plan(survey, check_room)
        while self._adding and self._sizing.learn(plan):
            plan = self._plan(survey, check_room)
        return plan

    def _look_ahead(self) -> tuple[Survey, Plan]:
        """Once, before any change: later, part of the room that it counts is already used."""
        sections = self._sections()
        plan = self._plan(survey := parse_survey(sections), check_room=True)
        if missing := [file for file in plan.files if file.action == "fetch"]:
            survey = parse_survey(sections | self.supply.copies(missing))
            plan = self._plan(survey, check_room=True)
        if not plan.problems:
            findings = list(self.supply.look_ahead(plan))  # which also finds the files on the Hub
            plan = self._sized(survey, check_room=True)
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
                f"{key}\n{guest.models or '-'}\n{models_folder(self._tenant(key, self._named))}"
                for key, guest in settings.guests.items()
            ),
            serves="yes" if settings.llama_servers else "",
            shared="yes" if self._is_shared_with else "",
            firmware="yes" if any(guest.firmware for guest in settings.guests.values()) else "",
            power="yes" if settings.nvidia_power_limit else "",
        )
        return self.shell.must("survey the host", text).sections

    def _plan(self, survey: Survey, check_room: bool) -> Plan:
        plan = make_plan(
            self.settings,
            survey,
            self.pins,
            self._keys,
            check_room,
            locked=self._locked,
            offers=self.offers,
            tenants=self._tenants(survey) if self._adding else None,
            known=self._sizing.knowledge,
            check_fit=self._adding,
        )
        if foreign := list(ownership.problems(self.host, self.folder, self.settings, survey)):
            plan.problems, plan.decisions = foreign, []
        return plan

    def _tenants(self, survey: Survey) -> dict[str, Tenant]:
        hosts = self.tenants(survey)
        return {key: tenant for key in hosts if (tenant := self._tenant(key, hosts))}

    def _tenant(self, key: str, hosts: dict[str, Host]) -> Tenant | None:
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
        return Tenant(host.name, settings, pins, in_run)


class Departure(Deployment):
    """For leaving a host. Only a system or records that we do not know stand in the way."""

    def _read_settings(self) -> Settings:
        data = self.host.data.dict()
        return read_settings({key: data[key] for key in data if key.lower() != "llama_servers"})

    def _plan(self, survey: Survey, check_room: bool) -> Plan:
        foreign = ownership.problems(self.host, self.folder, self.settings, survey, leaving=True)
        return Plan(system=check_system(self.settings, survey), problems=list(foreign))
