"""Turns a generator over the plan into a pyinfra operation that fails one host, in our words."""

from collections.abc import Callable, Generator, Iterator
from typing import Protocol

from pyinfra.api.command import FunctionCommand, PyinfraCommand
from pyinfra.api.host import Host
from pyinfra.api.operation import operation
from pyinfra.api.state import State

from llamastead.base.problems import Refused
from llamastead.operations.resuming import resume
from llamastead.output import report
from llamastead.run import check_twins, current_deployment
from llamastead.session import outcomes, rolling
from llamastead.session.deployment import Deployment

Change = Callable[[], object]  # to call at execution
Changes = Iterator[Change]


class Step(Protocol):
    def __call__(self, *, name: str, rolls: bool = False) -> None:
        """One that `rolls` interrupts service, so "llama_rolling" has hosts take it in turn."""


def step(
    changes: Callable[[Deployment], Changes],
    *,
    touches_host: bool = True,
    replans: bool = True,
    resumes: bool = True,
) -> Step:
    """pyinfra runs `changes` to list what would change, and again to do it. It must only read.

    A guest that waits for its hypervisor is planned at the first step that `resumes`.
    """

    def checked(deployment: Deployment, rolls: bool) -> Changes:
        if deployment.waits_for and resumes and deployment.host.state.is_executing:
            resume(deployment)
        elif deployment.waits_for and resumes:
            yield from [lambda: None] * touches_host  # so that it is listed as one that may change
            return
        if deployment.plan.problems:
            raise Refused.over(deployment.plan.problems)
        check_twins(deployment)
        for change in changes(deployment):
            if rolls:
                rolling.wait_for_earlier(deployment.host)
            if touches_host and deployment.host.state.is_executing and deployment.take_lease():
                yield from checked(deployment, rolls)
                return
            yield change

    @operation()
    def commands(deployment: Deployment, rolls: bool) -> Generator[PyinfraCommand, None, None]:
        changed = False
        try:
            for change in checked(deployment, rolls):
                changed = True
                yield FunctionCommand(_attempt, (change,), {})
        except Refused as refused:
            yield FunctionCommand(_fail, (refused,), {})
        if changed and replans and deployment.host.state.is_executing:
            deployment.changed()

    def add(*, name: str, rolls: bool = False) -> None:
        deployment = current_deployment()
        added = commands(deployment=deployment, rolls=rolls, name=name)
        if not touches_host:
            outcomes.note_harmless(added)

    return add


def controller_step(changes: Callable[[Deployment], Changes]) -> Step:
    return step(changes, touches_host=False, replans=False)


# pyinfra heeds a function's False only if its parameters have these two names.
def _attempt(state: State, host: Host, change: Callable[[], object]) -> bool:
    try:
        change()
    except Refused as refused:
        return _fail(state, host, refused)
    return True


def _fail(state: State, host: Host, refused: Refused) -> bool:
    report.problems(host, refused.problems)
    return False
