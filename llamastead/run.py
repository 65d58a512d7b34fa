"""What deploy files call: `deploy()`, `task(NAME)`, and in a task, `planned()`."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gevent.lock import Semaphore
from pyinfra.api.host import Host
from pyinfra.api.state import State
from pyinfra.context import ctx_host, ctx_state

from llamastead.base import project
from llamastead.base.problems import Problem, Refused
from llamastead.output import report
from llamastead.planning.decision import Decision
from llamastead.planning.plan import Plan
from llamastead.pyinfra_ext import internals, several_hosts
from llamastead.session import guest_map, outcomes, ownership, rolling
from llamastead.session.deployment import Deployment, Uninstallation

_deployments: dict[Host, Deployment | None] = {}
_preparing: defaultdict[Host, Semaphore] = defaultdict(Semaphore)
_tasks_done: set[tuple[Host, str]] = set()
_guests_first: set[State] = set()


def configure() -> None:
    """For config.py, which pyinfra reads before it connects, and even if no host matches."""
    state = ctx_state.get()
    internals.mend_exits(state)
    if several_hosts.runs_deploy_files(state):
        outcomes.end_with_summary(state)


def deploy() -> None:
    internals.include(project.KIT / "deploy.py")


def task(name: str) -> None:
    """Adds tasks/NAME.py for the current host, once."""
    key = (_host(), name)
    if key not in _tasks_done:
        _tasks_done.add(key)
        internals.include(project.KIT / "tasks" / f"{name}.py")


def planned(*after: str, adding: bool = True) -> Plan | None:
    """The current host's plan, with the tasks `after` added first. None if it is refused.

    A task that is not `adding` to the host goes ahead on a full disk, and with files gone upstream.
    """
    deployment = _deployment(Deployment, _host(), adding)
    if deployment is None:
        return None
    for name in after:
        task(name)
    return deployment.plan


def guests_first() -> bool:
    """Whether the inventory has a hypervisor. A guest that it changes is then planned after it."""
    host = _host()
    _guests_first.add(host.state)
    return any(map(guest_map.is_hypervisor, host.inventory))


def leaving() -> bool:
    """As `planned`, for a task that needs no pins, no keys and no working card."""
    return _deployment(Uninstallation, _host(), adding=False) is not None


def _deployment(kind: type[Deployment], host: Host, adding: bool) -> Deployment | None:
    with _preparing[host]:  # a hypervisor's is asked for by its guests too
        if host not in _deployments:
            _deployments[host] = None
            _deployments[host] = _prepare(kind, host, adding)
    return _deployments[host]


def _awaited(host: Host) -> Deployment | None:
    if host.state not in _guests_first:
        return None
    others = (o for o in guest_map.possible_hypervisors(host) if o in host.state.active_hosts)
    hypervisors = (_deployment(Deployment, other, adding=True) for other in others)
    return next((each for each in hypervisors if each and each.is_to_change(host)), None)


def current_deployment() -> Deployment:
    deployment = _deployments[_host()]
    assert deployment, "a task must stop when planned() gives None"
    return deployment


def check_twins(deployment: Deployment) -> None:
    """Only once all hosts are surveyed is it known whether two of them are one machine."""
    host = deployment.host
    for other in filter(None, _deployments.values()):
        is_twin = deployment.instance and other.instance == deployment.instance
        if is_twin and ownership.differ(host, other.host):
            raise Refused.over([ownership.same_machine(other.host.name)])


def _host() -> Host:
    host: Host = ctx_host.get()
    return host


def _prepare(kind: type[Deployment], host: Host, adding: bool) -> Deployment | None:
    configure()
    internals.count_every_failure(host.state)
    internals.order_operations_quickly()
    rolling.set_order(host.state)
    with refusing(host):
        folder = project.folder_of_deploy(Path(host.state.current_deploy_filename or "deploy.py"))
        _check_group_data(folder)
        deployment = kind(host, folder, adding, _awaited(host))
        announce(deployment, adding)
        return deployment
    return None


def announce(deployment: Deployment, adding: bool = True) -> None:
    host, plan = deployment.host, deployment.plan
    report.decisions(host, plan.decisions if adding else [])
    if plan.problems:
        raise Refused.over(plan.problems)
    report.decisions(host, map(_as_warning, plan.blockers.values() if adding else []))


def _as_warning(problem: Problem) -> Decision:
    return Decision("servers", "leave one as it is", problem.cause.partition("\n")[0], True)


@contextmanager
def refusing(host: Host) -> Iterator[None]:
    """Before any operation, a refusal fails this host alone."""
    try:
        yield
    except Refused as refused:
        report.problems(host, refused.problems)
        internals.drop_host(host)


def _check_group_data(folder: Path) -> None:
    """From another folder, pyinfra misses group_data/, and servers named there would be removed."""
    for path in sorted((folder / "group_data").glob("*.py")):
        if not internals.was_loaded(path) and _has_code(path):
            raise Refused(
                f"{path} was not read, since pyinfra runs in another folder.",
                f"Run it in {folder}, or add --chdir.",
            )


def _has_code(path: Path) -> bool:
    try:
        return bool(ast.parse(path.read_bytes()).body)
    except (OSError, SyntaxError, ValueError):
        return True
