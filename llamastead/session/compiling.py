"""A host as another's builder. Its own servers, cards and driver play no part in that."""

from pathlib import Path

from pyinfra.api.host import Host

from llamastead.facts.survey import Survey
from llamastead.planning.build.builder import Order, packages_for
from llamastead.planning.hardware.system import check_system
from llamastead.planning.plan import Plan
from llamastead.session.deployment import Deployment
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.validation import folded


class Compiling(Deployment):
    order: Order | None = None

    @staticmethod
    def _read_settings(host: Host, folder: Path) -> Settings:
        data, needed = host.data.dict(), ("llama_proxy", "llama_download_via")
        return read_settings({key: data[key] for key in data if folded(key) in needed})

    def _plan(self, survey: Survey, check_space: bool) -> Plan:
        plan = Plan(system=check_system(self.settings, survey))
        if self.order:
            plan.packages = packages_for(self.order, survey, plan.system)
        return plan
