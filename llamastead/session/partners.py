"""A host's builder and its servers' workers, as they stand in this run."""

from pyinfra.api.host import Host

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.survey import Survey
from llamastead.planning.workers.offers import Absent, Present, Workers
from llamastead.session.compiling import Compiling
from llamastead.session.deployment import Deployment
from llamastead.session.gateway_map import address_of
from llamastead.session.host_roles import workers_of
from llamastead.session.run import Run
from llamastead.session.worker_files import worker_changes
from llamastead.settings.host import read_settings


class Partners:
    def __init__(self, deployment: Deployment) -> None:
        self._own, self._run = deployment, Run.of(deployment.host.state)
        self._builder: Compiling | None = None

    def builder(self) -> Compiling:
        """It is first looked at when a build is missing."""
        if self._builder is None:
            host = self._own.host.inventory.hosts[self._own.settings.llama_builder or ""]
            _check_in_run(host, "that host", [host])
            builder = self._run.load(Compiling, host, self._own.folder, adding=False)
            # So that its survey looks for the toolkit that the target's settings name.
            toolkit = {"nvidia_cuda": self._own.settings.nvidia_cuda}
            builder.settings = builder.settings.model_copy(update=toolkit)
            builder.arrive()
            self._builder = builder
        return self._builder

    def builders_survey(self) -> Survey | Refused:
        try:
            return self.builder().survey
        except Refused as refused:
            return refused

    def worker(self, host: Host) -> Deployment:
        subject = f"its worker {host.name}"
        _check_in_run(host, subject, workers_of(self._own.host))
        found = self._run.hosts[host].deployment
        if isinstance(found, Deployment) and found.waits_for:
            raise Refused(
                f"{subject} is planned only once {found.waits_for.host.name} has made its changes.",
                "Deploy: the same run then goes on with this server.",
            )
        is_sound = isinstance(found, Deployment) and found.plan.worker and not found.plan.problems
        if not is_sound or self._run.outcomes.problems[host] or host in host.state.failed_hosts:
            raise Refused(f"{subject} has a problem of its own.", "Fix that first.")
        assert isinstance(found, Deployment)
        return found

    def workers(self) -> Workers:
        found: dict[str, Present | Absent] = {}
        for host in workers_of(self._own.host):
            try:
                found[host.name] = _present(self.worker(host))
            except Refused as refused:
                is_left_out = not host.state.is_host_in_limit(host)
                found[host.name] = Absent(refused.problems[0], is_left_out)
        return found


def _check_in_run(host: Host, subject: str, needed: list[Host]) -> None:
    if not host.state.is_host_in_limit(host):
        names = ",".join(each.name for each in needed if not host.state.is_host_in_limit(each))
        raise Refused(f"{subject} is not in this run.", f"Add {names} to --limit.")
    if not host.connected:
        raise Refused(
            f"{subject} cannot be reached.", f"Start {host.name}, and run the same command again."
        )


def _present(worker: Deployment) -> Present:
    plan, survey = worker.plan, worker.survey
    assert plan.worker and plan.build
    disk = survey.storage.disks.get(layout.CACHE)
    has_driver = not (plan.driver.driver_source or plan.stack.driver_fault)
    return Present(
        plan.worker.offers,
        _address(worker),
        worker.settings.llama_worker_port,
        survey.worker.key,
        survey.worker.authorized,
        plan.build.present and has_driver and worker_changes(worker) is None,
        (disk.free if disk else 0) + sum(survey.worker.caches.values()),
    )


def _address(worker: Deployment) -> str:
    host = worker.host
    given = worker.settings.llama_worker_address or address_of(host) or worker.survey.guest.address
    try:
        return read_settings({"llama_worker_address": given}).llama_worker_address or ""
    except Refused:
        raise Refused(
            f"the inventory has no address for its worker {host.name}.",
            'Set "llama_worker_address" for that host.',
        ) from None


def partners_of(deployment: Deployment) -> Partners:
    assert isinstance(deployment.partners, Partners)
    return deployment.partners
