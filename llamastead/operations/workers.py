"""Sets a worker up, introduces it and its servers' host to each other, and tidies up after both."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.formats.links import folder_name
from llamastead.operations.step import Changes, Step
from llamastead.planning.workers.offers import Present
from llamastead.remote.scripts import script
from llamastead.session import preparing
from llamastead.session.deployment import Deployment
from llamastead.session.host_roles import workers_of
from llamastead.session.partners import partners_of
from llamastead.session.run import Run
from llamastead.session.worker_files import link_changes, worker_changes

_POLL_SECONDS = 0.1


def _write(
    deployment: Deployment,
    files: Mapping[str, str],
    keys: str = "",
    group: str = "",
    socket: str = "",
) -> None:
    words = [word for pair in files.items() for word in pair]
    text = script("worker_files", words, keys=keys, group=group, socket=socket)
    deployment.shell.must("write the files for the workers", text)


def _set_up(deployment: Deployment) -> Changes:
    if (changes := worker_changes(deployment)) is not None:
        yield lambda: _write(deployment, changes, layout.WORKER_KEYS, layout.WORKER_USER, "yes")


def _connect(deployment: Deployment) -> Changes:
    key, workers = deployment.survey.links.key, deployment.plan.workers.values()
    is_new = any(
        isinstance(each, Present) and not (each.is_ready and key and each.authorized == key)
        for each in workers
    )
    # One that waits for its hypervisor is planned only in the course of the run.
    runs = Run.of(deployment.host.state).hosts
    theirs = (runs[host].deployment for host in workers_of(deployment.host))
    waits = any(isinstance(each, Deployment) and each.waits_for for each in theirs)
    has_come = dict(deployment.plan.workers) != dict(partners_of(deployment).workers())
    if is_new or waits or has_come or any(link_changes(deployment).values()):
        yield lambda: _introduce(deployment)


def _introduce(deployment: Deployment) -> None:
    _wait_for_workers(deployment)
    _write(deployment, {}, layout.LINK_KEYS, layout.LINK_USER)
    for worker in _in_run(deployment):
        with suppress(Refused):  # its link then fails its check, which names it
            worker.survey_again()
    before = deployment.plan.decisions
    deployment.survey_again()
    preparing.show(deployment, [each for each in deployment.plan.decisions if each not in before])
    if deployment.plan.problems:
        raise Refused.over(deployment.plan.problems)
    _write(deployment, {path: text for path, text in link_changes(deployment).items() if text})
    deployment.survey_again()
    for worker in _in_run(deployment):
        if worker.survey.worker.authorized != (key := deployment.survey.links.key):
            with suppress(Refused):
                worker.take_lease()
                _write(worker, {f"{layout.WORKER_KEYS}/authorized": f"{key}\n"})
                worker.survey_again()


def _wait_for_workers(deployment: Deployment) -> None:
    """Under --no-wait, they may still be compiling."""
    state = deployment.host.state
    for host in workers_of(deployment.host):
        awaited, order = Run.of(state).hosts[host].added.get(set_up), Run.of(state).start().order
        while awaited and not awaited.is_complete() and host not in state.failed_hosts:
            if order.index(host) > order.index(deployment.host):  # it may be waiting for this one
                raise Refused(
                    f"its worker {host.name} comes after it, and is yet to be set up.",
                    "Deploy without --serial and --no-wait.",
                )
            time.sleep(_POLL_SECONDS)


def _in_run(deployment: Deployment) -> Iterator[Deployment]:
    for host in workers_of(deployment.host):
        with suppress(Refused):
            yield partners_of(deployment).worker(host)


def _tidy(deployment: Deployment) -> Changes:
    """A worker keeps the generations that its servers can still go back to."""
    if gone := {path: "" for path, text in link_changes(deployment).items() if not text}:
        yield lambda: _write(deployment, gone)
    for worker in _in_run(deployment):
        assert worker.plan.worker
        folder, offers = folder_name(worker.host.name), worker.plan.worker.offers.by_server
        needed = {name for each, name in deployment.survey.links.uses if each == folder}
        needed |= {offer.generation for offer in offers.values()}
        spent = worker.survey.worker.generations - needed
        if spent or worker.survey.worker.caches.keys() - offers.keys():
            yield partial(_trim, worker, sorted(spent))
    if deployment.survey.worker.files and not deployment.plan.worker:
        yield lambda: _remove(deployment)


def _trim(worker: Deployment, spent: list[str]) -> None:
    assert worker.plan.build
    servers = " ".join(worker.settings.roles.lends_to)
    text = script("worker_trim", spent, build=worker.plan.build.folder, servers=servers)
    worker.take_lease()
    worker.shell.must(f"delete old builds on {worker.host.name}", text)
    worker.survey_again()


def _remove(deployment: Deployment) -> None:
    output = deployment.shell.must("remove the worker", script("worker_remove"))
    if output["in-use"]:
        raise Refused(
            f'no server has it in "workers" any more, but "{output["in-use"]}" still has layers '
            "on it, so it stays a worker.",
            "Deploy that server's host, and then this one again.",
        )


def _is_concerned(deployment: Deployment) -> bool:
    """Both sides get each step, which is what keeps pyinfra from reordering them."""
    if any(server.workers for server in deployment.settings.served):
        return True
    survey = None if deployment.waits_for else deployment.survey
    return bool(survey and (survey.worker.files or survey.links.files))


set_up = Step(_set_up, concerns=_is_concerned)
connect = Step(_connect, concerns=_is_concerned)
tidy = Step(_tidy, concerns=_is_concerned)
