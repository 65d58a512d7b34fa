"""A host as the commands see it that report on it. They need neither the Hub nor the API keys."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base.problems import Problem, Refused
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import Lock
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.gpu.stack import choose_stack
from llamastead.planning.hardware.system import check_system
from llamastead.planning.plan import Plan
from llamastead.planning.servers.server import Generation, ServerPlan
from llamastead.planning.servers.stored import stored_plan
from llamastead.session.deployment import Deployment
from llamastead.session.run import Run
from llamastead.settings.host import Settings
from llamastead.settings.secrets import read_secrets, secrets_of
from llamastead.settings.swap_groups import unit_of
from llamastead.upstream.pins import Resolver


class Inspection(Deployment):
    needs_keys = False

    def _look_ahead(self) -> None:
        self.survey_again()

    def installed(self, unit: str) -> ServerPlan:
        """What that server or swap group runs now, whatever the settings say today."""
        old = self.survey.servers.deployed[unit]
        planned = next((server for server in self.plan.servers if server.name == unit), None)
        generation = Generation.of(unit, old)
        if planned and planned.generation == generation:
            return replace(planned, action="prove")
        question = old.proof.question if old.proof else ""
        stored = stored_plan(generation, question, self.survey, self.plan.files)
        return replace(stored, action="prove")

    def deployed(self, name: str, fix: str = "Deploy first.") -> ServerPlan:
        """A server or a member. Until a deploy, it may be in another unit than the settings say."""
        units, own = self.survey.servers.deployed, unit_of(name, self.settings.llama_servers[name])
        models = self.installed(own).models if own in units else []
        for unit in sorted(units.keys() - {own}):
            with suppress(Refused):
                models += self.installed(unit).models
        for model in (model for model in models if model.name == name):
            return model
        raise Refused("it is not deployed.", fix)

    def weigh(self, with_build: bool = False) -> Budget:
        """The host's budget, with all its models' headers read, and perhaps its build's word."""
        if budget := self.plan.budget:
            budget.want_headers(budget.demands.values())
            if self._sizing.learn(self.plan):
                self.plan = self._sized(self.survey, check_space=False)
        if with_build and self._sizing.measure_all(self.plan, checked_only=False):
            self.plan = self._sized(self.survey, check_space=False)
        if self.plan.budget is None:
            raise Refused.over(self.plan.problems)
        return self.plan.budget

    @staticmethod
    def _read_keys(settings: Settings, folder: Path) -> dict[str, str]:
        """The host has its own copies, so one that cron cannot read is only not compared."""
        keys = {}
        for name, server in settings.llama_servers.items():
            with suppress(Refused):
                keys[name] = server.api_key.read(folder) if server.api_key else ""
            with suppress(Refused):
                keys[secrets_of(name)] = read_secrets(server.env, folder)
        return keys

    @staticmethod
    def _find_pins(settings: Settings, resolver: Resolver) -> tuple[Lock, list[Problem]]:
        return resolver.find(settings.model_copy(update={"llama_locked": True}))

    def _look_up(self, settings: Settings) -> Lock:
        return self._find_pins(settings, self.resolver)[0]

    def _plan(self, survey: Survey, check_space: bool) -> Plan:
        if not self._inputs.unpinned:
            return super()._plan(survey, check_space)
        system = check_system(self.settings, survey)
        problems = [
            Problem(f"{cause}.", "Deploy, and commit the lock file.") if locked else problem
            for problem in self._inputs.unpinned
            for cause, locked, _ in [problem.cause.partition(', and "llama_locked"')]
        ]
        stack = choose_stack(self.settings, survey, system, self._locked, {}, self.pins.installers)
        return Plan(system=system, stack=stack, problems=problems)


def inspect(host: Host, folder: Path, adding: bool = True) -> Inspection:
    seen = Run.of(host.state).load(Inspection, host, folder, adding)
    seen.arrive()
    return seen
