"""With several_hosts.py, all that leans on pyinfra's private names, and so caps its version."""

import atexit
import os
import signal
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import gevent
import pyinfra_cli.cli
from pyinfra.api.arguments import CONNECTOR_ARGUMENT_KEYS, pop_global_arguments
from pyinfra.api.config import Config
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.state import BaseStateCallback, State
from pyinfra.api.util import PYINFRA_INSTALL_DIR
from pyinfra.connectors.util import clear_askpass_cache
from pyinfra.context import ctx_config, ctx_inventory, ctx_state
from pyinfra_cli.exceptions import CliError, UnexpectedExternalError
from pyinfra_cli.inventory import make_inventory
from pyinfra_cli.util import PYTHON_CODES, exec_file, parse_cli_arg

from llamastead.base.problems import Refused


def connector_arguments(host: Host) -> dict[str, Any]:
    """The user's own _sudo, _sudo_password and the like, which run_shell_command ignores."""
    arguments, _ = pop_global_arguments(host.state, host, {})
    return {key: value for key, value in arguments.items() if key in CONNECTOR_ARGUMENT_KEYS}


def include(path: Path) -> None:
    """local.include would put the file's whole path before each operation's name."""
    exec_file(str(path))


def was_loaded(path: Path) -> bool:
    return any(Path(loaded).resolve() == path.resolve() for loaded in PYTHON_CODES)


class _NoHostLeft(CliError, PyinfraError):  # type: ignore[misc]
    """As both, it passes through deploy files, and is shown without a file and line."""


def drop_host(host: Host) -> None:
    """Fails one host before any operation."""
    try:
        host.state.fail_hosts({host})
    except PyinfraError as error:
        raise _NoHostLeft(str(error)) from None


def reconnect(host: Host) -> bool:
    clear_askpass_cache(host)  # its helper file went with the reboot
    host.disconnect()
    host.connect(show_errors=False)
    return host.connected


class _RecordFailure(BaseStateCallback):
    @staticmethod
    def operation_host_error(state: State, host: Host, *_: Any, **__: Any) -> None:
        op_hash = host.executing_op_hash or ""
        if not state.get_op_data_for_host(host, op_hash).global_arguments["_ignore_errors"]:
            state.failed_hosts.add(host)


@cache
def count_every_failure(state: State) -> None:
    """Under --no-wait, pyinfra prints a traceback for a failed operation, then exits 0."""
    state.add_callback_handler(_RecordFailure())
    hub = gevent.get_hub()
    hub.NOT_ERROR = (*hub.NOT_ERROR, PyinfraError)


@cache
def order_operations_quickly() -> None:
    """pyinfra reads the source of every caller of an operation, and uses only the line numbers.

    That is most of this machine's work for a host with nothing to change.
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


@cache
def mend_exits(state: State) -> None:
    """pyinfra exits 0 after Ctrl-C and when no host matched, and crashes with no terminal."""

    def leave(message: str, code: int) -> None:
        os.write(sys.stderr.fileno(), f"\n{message}\n".encode())
        # An orderly exit would wait for the operation in progress.
        os._exit(code)

    def interrupted(number: int, _: object) -> None:
        going_on = (
            " Builds and downloads go on, and a host undoes a switch that was not yet proven. "
            "Run it again to finish."
        )
        leave("Interrupted." + going_on * bool(state.op_meta), 128 + number)

    def check_hosts() -> None:
        if state.current_deploy_filename and not state.activated_hosts:
            leave("No host was deployed. Check the inventory's path, and --limit.", 1)

    ask: Callable[[str], bool] = pyinfra_cli.cli._do_confirm

    def confirm(message: str) -> bool:
        try:
            return ask(message)
        except EOFError:
            raise CliError("there is no terminal to confirm on. Add -y.") from None

    signal.signal(signal.SIGINT, interrupted)
    signal.signal(signal.SIGTERM, interrupted)
    atexit.register(check_hosts)
    pyinfra_cli.cli._do_confirm = confirm


def load_hosts(
    inventory: Path, folder: Path, limit: tuple[str, ...], data: dict[str, str]
) -> list[Host]:
    """An inventory's hosts as pyinfra would see them from `folder`, not yet connected."""
    state, config = State(), Config()
    state.cwd = str(folder)
    ctx_state.set(state)
    ctx_config.set(config)
    sys.path.append(str(folder))
    sys.dont_write_bytecode = True
    overrides = {key: parse_cli_arg(value) for key, value in data.items()}
    try:
        if (folder / "config.py").is_file():
            exec_file(str(folder / "config.py"))
        hosts = make_inventory(str(inventory), override_data=overrides, cwd=str(folder))
        ctx_inventory.set(hosts)
        state.init(
            hosts, config, initial_limit=pyinfra_cli.cli._apply_inventory_limit(hosts, limit)
        )
    except UnexpectedExternalError as error:
        frames = traceback.extract_tb(error.exception.__traceback__)
        line = [frame.lineno for frame in frames if frame.filename == error.filename][-1]
        what = f"{type(error.exception).__name__}: {error.exception}"
        cause = f"{error.filename} fails in line {line}: {what}"
        raise Refused(cause, "Correct it.") from None
    except SyntaxError as error:
        cause = f"{error.filename} has an error in line {error.lineno}: {error.msg}"
        raise Refused(cause, "Correct it.") from None
    except (PyinfraError, OSError, ValueError, TypeError) as error:
        raise Refused(f"{inventory} cannot be loaded: {error}.", "Correct it.") from None
    chosen = [host for host in hosts if state.is_host_in_limit(host)]
    if not chosen:
        raise Refused(f"no host of {inventory} is selected.", "Check its lists, and --limit.")
    return chosen
