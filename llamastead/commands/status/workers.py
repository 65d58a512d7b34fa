"""A worker's own files, and those that link a host to its workers, against the plan."""

from llamastead.base.problems import Problem
from llamastead.commands.status.findings import Finding, HostStatus
from llamastead.session.inspection import Inspection
from llamastead.session.worker_files import link_changes, worker_changes


def check_workers(host: Inspection, status: HostStatus) -> None:
    plan, roles = host.plan, host.settings.roles
    if roles.main:
        names = ", ".join(f'"{name}"' for name in roles.lends_to)
        status.notes.append(f"It is a worker for {names} on {roles.main}.")
    if plan.problems:
        return
    has_build = plan.build and plan.build.present
    if plan.worker and not (has_build and worker_changes(host) is None):
        cause = "its worker is not set up, is outdated, or does not listen."
    elif host.survey.worker.files and not plan.worker:
        cause = 'it is still a worker, though no server has it in "workers".'
    elif any(link_changes(host).values()):
        cause = "the files that link it to its workers are missing or outdated."
    else:
        return
    status.findings.append(Finding("drift", Problem(cause, "Deploy.")))
