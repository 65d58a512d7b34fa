"""Every change that we make to pyinfra, each with the behaviour or the figure that needs it.

They are for pyinfra's command line and ours. A program that uses pyinfra's Python API gets none,
but for `keep_order` and `leave_rekeying_to_sshd`, which change only its own hosts.
"""

import atexit
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NoReturn

import gevent
import pyinfra.api.operations
import pyinfra_cli.cli
from paramiko import BufferedFile
from pyinfra.api.exceptions import ConnectError, PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.state import State
from pyinfra.api.util import PYINFRA_INSTALL_DIR
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.progress import progress_spinner
from pyinfra_cli.exceptions import CliError


def _leave(message: str, code: int) -> NoReturn:
    os.write(sys.stderr.fileno(), f"\n{message}\n".encode())
    os._exit(code)  # an orderly exit would wait for the operation in progress


def fail_when_interrupted(last_words: Callable[[], str]) -> None:
    """For "exit 0 means deployed and proven". pyinfra exits 0 after Ctrl-C."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: _leave(last_words(), 128 + number))


def leave_rekeying_to_sshd(connector: BaseConnector | None) -> None:
    """For builds and models that go through this machine.

    paramiko renews its keys after 512 MiB, and loses the connection if a command ends just then.
    sshd renews them too, and sends nothing else meanwhile.
    """
    client: Any = connector.client if isinstance(connector, SSHConnector) else None
    if transport := client and client.get_transport():
        transport.packetizer.REKEY_BYTES = 2**40


def fail_without_hosts(state: State) -> None:
    """For "exit 0 means deployed and proven". pyinfra exits 0 when no host matched."""

    def check() -> None:
        if state.current_deploy_filename and not state.activated_hosts:
            _leave("No host was deployed. Check the inventory's path, and --limit.", 1)

    atexit.register(check)


def confirm_without_traceback() -> None:
    """For "no traceback". With no terminal, pyinfra's question ends in an EOFError."""
    ask: Callable[[str], bool] = pyinfra_cli.cli._do_confirm

    def confirm(message: str) -> bool:
        try:
            return ask(message)
        except EOFError:
            raise CliError("there is no terminal to confirm on. Add -y.") from None

    pyinfra_cli.cli._do_confirm = confirm


@cache
def read_any_bytes() -> None:
    """For "a login script may print anything". One Latin-1 byte ends pyinfra's reader."""
    module: Any = sys.modules["pyinfra.connectors.util"]
    read_buffer = module.read_buffer

    def leniently(name: str, stream: Any, *rest: Any, **options: Any) -> None:
        if isinstance(stream, BufferedFile):
            stream._flags |= stream.FLAG_BINARY  # type: ignore[attr-defined]
        lines = (x if isinstance(x, str) else x.decode(errors="replace") for x in stream)
        read_buffer(name, lines, *rest, **options)

    module.read_buffer = leniently


@cache
def order_operations_quickly() -> None:
    """For the figure of a run with nothing to change.

    pyinfra reads the source of every caller of an operation, and uses only the line numbers.
    """
    module: Any = sys.modules["pyinfra.api.operation"]
    slowly: Callable[[State], list[int]] = module.get_operation_order_from_stack

    def line_numbers(state: State) -> list[int]:
        calls = [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(sys._getframe(1))]
        calls.reverse()
        files = [file for file, _ in calls]
        if state.current_deploy_filename not in files:
            return slowly(state)
        own = calls[files.index(state.current_deploy_filename) :]
        lines = (line for file, line in own if not file.startswith(PYINFRA_INSTALL_DIR))
        return [state.current_op_file_number, *lines]

    module.get_operation_order_from_stack = line_numbers


def go_on_after_failures(state: State, unreachable: Callable[[Host, str], object]) -> None:
    """For "one host's failure does not stop the others".

    Without -y, pyinfra asks after each failure. One host's missing key file ends any run. Under
    --no-wait, a failed operation prints a traceback.
    """
    connect_all = pyinfra_cli.cli.connect_all

    def fail_alone(host: Host) -> None:
        connect = host.connector.connect

        def noting() -> None:
            try:
                connect()
            except PyinfraError as error:
                unreachable(host, str(error))
                raise ConnectError(str(error)) from error

        host.connector.connect = noting  # type: ignore[method-assign]

    def connect_each(state: State) -> None:
        for host in state.inventory:
            fail_alone(host)
        connect_all(state)

    pyinfra_cli.cli.connect_all = connect_each
    pyinfra_cli.cli._set_fail_prompts = lambda state, config: None
    if state.should_raise_failed_hosts:  # the folder has no config.py, so we come late
        state.should_raise_failed_hosts = lambda _: False
    hub = gevent.get_hub()
    hub.NOT_ERROR = (*hub.NOT_ERROR, PyinfraError)


def on_orderly_end(note: Callable[[], object]) -> None:
    """For the summary of --dry, which may say "nothing to change" only of a whole list."""
    leave = pyinfra_cli.cli._exit

    def noting() -> None:
        note()
        leave()

    pyinfra_cli.cli._exit = noting


def keep_order(state: State, order: list[Host]) -> None:
    """For "hosts start in inventory order". pyinfra takes them in a set's order.

    So a rolling host may wait for any earlier one, and --parallel cannot deadlock the update.
    """

    def in_order() -> list[Host]:
        return [host for host in order if host in state.active_hosts]

    state.inventory.get_active_hosts = in_order  # type: ignore[method-assign]


def stop_serial_at_failure(hosts: Callable[[], Iterator[Host]]) -> None:
    """For "--serial stops at the first host that fails". pyinfra goes on to the next."""
    run_all = pyinfra.api.operations._run_host_ops

    def run_or_fail(state: State, host: Host, progress: object = None) -> None:
        try:
            run_all(state, host, progress)
        except Exception:
            state.failed_hosts.add(host)  # which --no-wait forgets, and others may wait for it
            raise

    def run_serially(state: State) -> None:
        for host in hosts():
            with progress_spinner([(host, key) for key in state.get_op_order()]) as progress:
                try:
                    run_or_fail(state, host, progress)
                except PyinfraError:
                    state.active_hosts.discard(host)

    pyinfra.api.operations._run_host_ops = run_or_fail
    pyinfra.api.operations._run_serial_ops = run_serially
