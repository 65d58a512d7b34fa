"""Turns a generator over the plan into a pyinfra operation that fails one host, in our words."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyinfra
from pyinfra.api.command import FunctionCommand, PyinfraCommand
from pyinfra.api.host import Host
from pyinfra.api.operation import operation
from pyinfra.api.state import State

from llamastead.base.problems import Refused
from llamastead.operations import diffs
from llamastead.operations.resuming import catch_up
from llamastead.pyinfra_ext import internals
from llamastead.remote.lease import end_lease
from llamastead.remote.shell import ConnectionLost
from llamastead.session import preparing
from llamastead.session.deployment import Deployment
from llamastead.session.run import Run

Change = Callable[[], object]  # to call at execution
Changes = Iterator[Change]
_Commands = Generator[PyinfraCommand, None, None]


@dataclass(frozen=True)
class Step:
    """pyinfra runs `changes` to list what would change, and again to do it. It must only read."""

    changes: Callable[[Deployment], Changes]
    touches_host: bool = True
    replans: bool = True  # the host is surveyed again after it
    resumes: bool = True  # a waiting guest is planned here: in all but the step that it waits for
    always: bool = False  # it is added even where nothing changes
    rolls: bool = False  # it interrupts service, so "llama_rolling" has hosts take it one by one
    concerns: Callable[[Deployment], bool] = lambda _: True  # other hosts are not shown it

    def add(self, deployment: Deployment, name: str) -> None:
        host = deployment.host
        run = Run.of(host.state)
        own = run.hosts[host]
        if pyinfra.is_cli and not self.concerns(deployment):
            return
        # Leaving idle steps out keeps a run short. The Python API matches hosts' steps by number.
        if pyinfra.is_cli and deployment.adding and not own.may_change:
            if self.has_work(deployment):
                own.may_change = self.touches_host
            elif not self.always:
                return
        if own.may_change or not pyinfra.is_cli:
            preparing.announce(deployment)
        added = _perform(step=self, deployment=deployment, name=name)
        if added in internals.operations_of(host):  # not so under _run_once
            own.steps.append(added)
            own.added[self] = added
            deployment.known_operations.add(added)
            if not self.resumes:
                deployment.guests_step = added
        if not self.touches_host:
            run.outcomes.on_this_machine.append(added)

    def has_work(self, deployment: Deployment) -> bool:
        try:
            return bool(deployment.waits_for or next(self.changes(deployment), None))
        except Refused:
            return True

    def checked(self, deployment: Deployment) -> Changes:
        host = deployment.host
        if not host.state.is_executing and (deployment.waits_for or deployment.plan.problems):
            # What it will do is known only once others have made their changes.
            yield from [lambda: None] * (self.touches_host and self.resumes)
            return
        if deployment.plan.problems:
            raise Refused.over(deployment.plan.problems)
        preparing.check_twins(deployment)
        for change in self.changes(deployment):
            diffs.show_planned(deployment)
            if self.rolls:
                Run.of(host.state).start().wait_for_earlier(host)
            if self.touches_host and host.state.is_executing and deployment.take_lease():
                yield from self.checked(deployment)
                return
            yield change


def step(changes: Callable[[Deployment], Changes]) -> Step:
    return Step(changes)


def controller_step(changes: Callable[[Deployment], Changes]) -> Step:
    return Step(changes, touches_host=False, replans=False)


def closing_step(changes: Callable[[Deployment], Changes]) -> Step:
    return Step(changes, touches_host=False, replans=False, always=True)


@operation()
def _perform(step: Step, deployment: Deployment) -> _Commands:
    host = deployment.host
    own, executing = Run.of(host.state).hosts[host], host.state.is_executing
    # _ignore_errors lets the user's operations go on. Ours build on each other.
    if own.failed_step not in (None, host.executing_op_hash):
        return
    if is_retry := bool(own.failed_step):  # pyinfra's _retries
        own.failed_step = None
        Run.of(host.state).outcomes.problems.pop(host, None)
    try:
        if executing:
            catch_up(deployment, step.resumes, is_retry)
        for change in step.checked(deployment):
            deployment.is_outdated |= executing and step.replans
            yield FunctionCommand(_attempt, (change,), {})
            deployment.is_outdated |= step.replans
    except Refused as refused:
        yield FunctionCommand(_fail, (refused,), {})
    else:
        if executing and all(each.is_complete() for each in own.steps[:-1]):
            _release(host)


# pyinfra heeds a function's False only if its parameters have these two names.
def _attempt(state: State, host: Host, change: Callable[[], object]) -> bool:
    own = Run.of(state).hosts[host]
    own.failed_step = host.executing_op_hash  # also if the error is none of ours
    try:
        change()
    except Refused as refused:
        return _fail(state, host, refused)
    own.failed_step = None
    return True


def _fail(state: State, host: Host, refused: Refused) -> bool:
    run = Run.of(state)
    run.hosts[host].failed_step = host.executing_op_hash
    seconds = dict(host.current_op_global_arguments or {}).get("_timeout")
    if (
        seconds
        and isinstance(refused, ConnectionLost)
        and isinstance(refused.__cause__, TimeoutError)
    ):
        refused = Refused(
            f"a step took longer than its _timeout of {seconds} s.",
            "Raise _timeout, or leave it out, and run the same command again.",
        )
    run.fail(host, refused.problems)
    _release(host)
    return False


def _release(host: Host) -> None:
    """The command line's lease ends with its connection. A program may keep that open."""
    own = Run.of(host.state).hosts[host]
    for deployment in (*own.replaced, own.deployment):
        if not pyinfra.is_cli and isinstance(deployment, Deployment):
            end_lease(deployment.shell)


@operation()
def _refuse(refused: Refused) -> _Commands:
    yield FunctionCommand(_fail, (refused,), {})


@contextmanager
def refusing(host: Host) -> Iterator[None]:
    """Before any operation, a refusal fails this host alone."""
    try:
        yield
    except Refused as refused:
        if any(internals.global_argument(host, name) for name in ("_if", "_ignore_errors")):
            _refuse(refused=refused, name="Check the host")  # pyinfra heeds those in an operation
        else:
            Run.of(host.state).fail(host, refused.problems)
            internals.drop_host(host)
