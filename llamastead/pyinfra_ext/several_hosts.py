"""Mends how pyinfra goes through several hosts. As internals.py, it uses private names."""

from collections.abc import Callable

import click
import pyinfra.api.operations
import pyinfra_cli.cli
from pyinfra.api.exceptions import ConnectError, PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.state import State, StateStage
from pyinfra.progress import progress_spinner

_connect_errors: dict[Host, str] = {}
_ended_in_order: set[State] = set()


def runs_deploy_files(state: State) -> bool:
    """config.py is also read by "pyinfra INVENTORY exec", and by our own commands."""
    context = click.get_current_context(silent=True)
    given = context.params.get("operations") if context else None
    return bool(state.current_deploy_filename or (given and all(g.endswith(".py") for g in given)))


def hosts_of_run(state: State) -> list[Host]:
    if state.current_stage < StateStage.Connect:
        return []
    return [host for host in state.inventory if state.is_host_in_limit(host)]


def has_listed_changes(state: State) -> bool:
    return state.check_for_changes and state in _ended_in_order


def failure_of(host: Host) -> str:
    """As far as pyinfra knows it."""
    if host not in host.state.activated_hosts:
        return _connect_errors.get(host, "")
    for key, operation in host.state.ops[host].items():
        result = operation.operation_meta
        ignored = operation.global_arguments["_ignore_errors"]
        if not result.is_complete() or (result.did_error() and not ignored):
            return f'an error in "{", ".join(host.state.get_op_meta(key).names)}"'
    return "an error, shown above"


def go_on_after_failures(state: State) -> None:
    """Without -y, pyinfra asks after each failure. One host's missing key file ends any run."""
    connect_all, leave = pyinfra_cli.cli.connect_all, pyinfra_cli.cli._exit

    def connect_each(state: State) -> None:
        for host in state.inventory:
            _fail_alone(host)
        connect_all(state)

    def leave_in_order() -> None:
        _ended_in_order.add(state)
        leave()

    pyinfra_cli.cli.connect_all = connect_each
    pyinfra_cli.cli._exit = leave_in_order
    pyinfra_cli.cli._set_fail_prompts = lambda state, config: None
    if state.should_raise_failed_hosts:  # the folder has no config.py, so we come late
        state.should_raise_failed_hosts = lambda _: False


def _fail_alone(host: Host) -> None:
    connect = host.connector.connect

    def noting() -> None:
        try:
            connect()
        except PyinfraError as error:
            _connect_errors.setdefault(host, str(error))
            raise ConnectError(str(error)) from error

    host.connector.connect = noting  # type: ignore[method-assign]


def is_yet_to_run(other: Host, host: Host) -> bool:
    """Whether `other` has yet to finish the operation that `host` is in."""
    operation = host.state.ops[other].get(host.executing_op_hash or "")
    if not operation or other in host.state.failed_hosts:
        return False
    return not operation.operation_meta.is_complete()


def keep_order(state: State, order: list[Host], may_start: Callable[[Host], bool]) -> None:
    """pyinfra takes hosts in a set's order, and under --serial it goes on after a failure.

    Since hosts start in this order, one may wait for any earlier one, however few run at once.
    """
    run_all = pyinfra.api.operations._run_host_ops

    def in_order() -> list[Host]:
        return [host for host in order if host in state.active_hosts]

    def run_or_fail(state: State, host: Host, progress: object = None) -> None:
        try:
            run_all(state, host, progress)
        except Exception:
            state.failed_hosts.add(host)  # which --no-wait forgets, and others may wait for it
            raise

    def run_serially(state: State) -> None:
        for host in in_order():
            if may_start(host):
                with progress_spinner([(host, key) for key in state.get_op_order()]) as progress:
                    try:
                        run_or_fail(state, host, progress)
                    except PyinfraError:
                        state.active_hosts.discard(host)

    state.inventory.get_active_hosts = in_order  # type: ignore[method-assign]
    pyinfra.api.operations._run_host_ops = run_or_fail
    pyinfra.api.operations._run_serial_ops = run_serially
