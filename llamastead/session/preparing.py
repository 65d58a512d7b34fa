"""Loads, surveys and plans a host of a deploy, before any operation runs."""

import ast
from contextlib import suppress
from pathlib import Path

import pyinfra
from pyinfra.api.host import Host
from pyinfra.api.operation import OperationMeta

from llamastead.base import project
from llamastead.base.problems import Problem, Refused
from llamastead.output import report
from llamastead.planning.decision import Decision
from llamastead.planning.plan import Plan
from llamastead.pyinfra_ext import internals
from llamastead.session import guest_map, ownership
from llamastead.session.deployment import Deployment
from llamastead.session.host_roles import workers_of
from llamastead.session.partners import Partners
from llamastead.session.run import Run


def prepare(host: Host, kind: type[Deployment], adding: bool) -> Deployment:
    """A task that is not `adding` to the host goes ahead on a full disk, or with files gone."""
    run = Run.of(host.state)
    run.start()
    own = run.hosts[host]
    workers = [each for each in workers_of(host) if adding and each in host.state.active_hosts]
    for worker in workers:
        _surveyed(run, worker, Deployment, adding=True)
    # As a hypervisor, it may have been planned before its workers were.
    was_early = workers and own.deployment and not own.tasks
    deployment = _surveyed(run, host, kind, adding)
    if isinstance(deployment, Refused):
        raise deployment
    if was_early and deployment.instance:
        deployment.arrive()
    own.may_change |= _may_be_changed_first(deployment)
    if problems := deployment.plan.problems:
        if not (adding and own.may_change):
            announce(deployment)
            raise Refused.over(problems)
        choice = "check again after the earlier operations"
        show(deployment, [_warning("host", choice, problem) for problem in problems])
    announce(deployment, warnings_only=not host.state.print_noop_info)
    return deployment


def other_operations(deployment: Deployment) -> list[OperationMeta]:
    """Mostly the user's own. The survey knows nothing of what they change."""
    found = internals.operations_of(deployment.host)
    return [each for each in found if each not in deployment.known_operations]


def _may_be_changed_first(deployment: Deployment) -> bool:
    # With -y, pyinfra does not find out beforehand what will change.
    listing = deployment.host.state.check_for_changes
    return any(not listing or each.will_change for each in other_operations(deployment))


def announce(deployment: Deployment, warnings_only: bool = False) -> None:
    """Says those decisions of its plan that have not been said yet."""
    plan = deployment.plan
    blocked = [
        _warning("servers", "leave a server as it is", each) for each in plan.blockers.values()
    ]
    decisions = [*plan.decisions, *blocked] if deployment.adding else []
    show(deployment, [each for each in decisions if each.warning or not warnings_only])


def show(deployment: Deployment, decisions: list[Decision]) -> None:
    shown = Run.of(deployment.host.state).hosts[deployment.host].decisions_shown
    report.decisions(deployment.host, [each for each in decisions if each not in shown])
    shown.update(decisions)


def _warning(subject: str, choice: str, problem: Problem) -> Decision:
    return Decision(subject, choice, problem.cause.partition("\n")[0], warning=True)


def check_twins(deployment: Deployment) -> None:
    """Only once all hosts are surveyed is it known whether two of them are one machine."""
    host = deployment.host
    for other in (each.deployment for each in Run.of(host.state).hosts.values()):
        if not isinstance(other, Deployment) or not other.instance:
            continue
        if other.instance == deployment.instance and ownership.differ(host, other.host):
            raise Refused.over([ownership.same_machine(other.host.name)])


def _surveyed(run: Run, host: Host, kind: type[Deployment], adding: bool) -> Deployment | Refused:
    own = run.hosts[host]
    with own.loading:  # a hypervisor's is asked for by its guests too
        # What was planned for a prune or an uninstall lacks the checks that other tasks need.
        old = own.deployment
        if isinstance(old, Deployment) and (
            adding > old.adding or type(old) not in (kind, Deployment)
        ):
            own.replaced.append(old)
            own.deployment = None
        if own.deployment is None:
            try:
                own.deployment = deployment = run.load(kind, host, _folder(host), adding)
            except Refused as refused:
                own.deployment = refused
                return refused
            deployment.partners = Partners(deployment) if adding else None
            try:
                if hypervisor := _awaited(run, host):
                    deployment.wait_for(hypervisor)
                else:
                    deployment.arrive()
            except Refused as refused:
                deployment.plan = Plan(problems=list(refused.problems))
    return own.deployment


def _awaited(run: Run, host: Host) -> Deployment | None:
    for other in guest_map.possible_hypervisors(host) if run.serves_guests else []:
        if other in host.state.active_hosts:
            found = _surveyed(run, other, Deployment, adding=True)
            if not isinstance(found, Deployment):
                continue
            # Its plan is not final if the user's operations may yet cure a problem.
            is_open = found.plan.problems and _may_be_changed_first(found)
            if found.is_to_change(host) or (is_open and found.names_as_guest(host)):
                return found
    return None


def _folder(host: Host) -> Path:
    state = host.state
    cwd = Path(state.cwd or Path.cwd())
    files = filter(None, (state.current_deploy_filename, state.current_exec_filename))
    folder = project.folder_of_deploy([cwd / file for file in files], cwd)
    # From another folder, pyinfra misses group_data/, and servers named there would be removed.
    for path in sorted((folder / "group_data").glob("*.py")) if pyinfra.is_cli else []:
        if not internals.was_loaded(path) and _has_code(path):
            raise Refused(
                f"{path} was not read, since pyinfra runs in another folder.",
                f"Run it in {folder}, or add --chdir.",
            )
    return folder


def _has_code(path: Path) -> bool:
    with suppress(OSError, SyntaxError, ValueError):
        return bool(ast.parse(path.read_bytes()).body)
    return True
