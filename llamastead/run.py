"""The public API: `deploy()`, `task(NAME)` and `configure()`.

The first two are pyinfra deploys, and take its global arguments, such as `_if`. Settings are in
the inventory's data, where the `llamastead` commands find them too.
"""

from collections.abc import Callable

from pyinfra.api.deploy import deploy as pyinfra_deploy
from pyinfra.api.host import Host
from pyinfra.context import ctx_host, ctx_state

from llamastead.base.problems import Refused, did_you_mean
from llamastead.operations.step import refusing
from llamastead.pyinfra_ext.internals import at_position, global_argument
from llamastead.session.preparing import prepare
from llamastead.session.run import Run
from llamastead.tasks import DEPLOY, TASKS, steps_of

__all__ = ["configure", "deploy", "task"]


def _deploy(function: Callable[..., None]) -> Callable[..., object]:
    """pyinfra's own annotation allows no positional argument."""
    return pyinfra_deploy("llamastead")(function)


@_deploy
def deploy() -> None:
    """Takes the host to its servers, running and proven."""
    _add(*DEPLOY)


@_deploy
def task(task: str, /) -> None:
    """Adds one task, such as "build" or "rollback", and the tasks that it needs."""
    _add(task)


def configure() -> None:
    """For config.py, which pyinfra reads before it connects, and even if no host matches."""
    Run.of(ctx_state.get()).configure()


def _add(*names: str) -> None:
    host: Host = ctx_host.get()
    run = Run.of(host.state)
    run.start()
    run.serves_guests |= "guests" in names
    # One that may be skipped does not count as done for the next call.
    done = set(run.hosts[host].tasks) if global_argument(host, "_if") else run.hosts[host].tasks

    if host not in host.state.failed_hosts:
        with refusing(host):
            if (first := TASKS.get(names[0])) is None:
                fix = f"{did_you_mean(names[0], TASKS)}There are: {', '.join(TASKS)}."
                raise Refused(f'there is no task "{names[0]}".', fix)
            deployment = prepare(host, first.kind, first.adding)
            for number, name in enumerate(names):
                for position, title, step in steps_of(deployment, name, done):
                    with at_position(host, number, *position):
                        step.add(deployment, title)
