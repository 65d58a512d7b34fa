"""What we need of pyinfra that it has only under private names. Nothing here changes it."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import pyinfra_cli.cli
from pyinfra.api.arguments import CONNECTOR_ARGUMENT_KEYS, pop_global_arguments
from pyinfra.api.config import Config
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.operation import OperationMeta
from pyinfra.api.state import BaseStateCallback, State, StateStage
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


def global_argument(host: Host, name: str) -> Any:
    """As the deploy in progress, the host's data or the config gives it."""
    return dict(pop_global_arguments(host.state, host, {})[0])[name]


def operations_of(host: Host) -> list[OperationMeta]:
    """In the order in which they were added."""
    return [each.operation_meta for each in host.state.ops[host].values()]


@contextmanager
def at_position(host: Host, *position: int) -> Iterator[None]:
    """As host.loop does: operations that one line adds are matched across hosts by this."""
    host.loop_position.extend(position)
    try:
        yield
    finally:
        del host.loop_position[-len(position) :]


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


class RecordFailure(BaseStateCallback):
    """Under --no-wait, pyinfra does not count a host whose operation failed, and exits 0."""

    @staticmethod
    def operation_host_error(state: State, host: Host, *_: Any, **__: Any) -> None:
        op_hash = host.executing_op_hash or ""
        if not state.get_op_data_for_host(host, op_hash).global_arguments["_ignore_errors"]:
            state.failed_hosts.add(host)


def runs_deploy_files(state: State) -> bool:
    """config.py is also read by "pyinfra INVENTORY exec"."""
    context = click.get_current_context(silent=True)
    given = context.params.get("operations") if context else None
    return bool(state.current_deploy_filename or (given and all(g.endswith(".py") for g in given)))


def hosts_of_run(state: State) -> list[Host]:
    if state.current_stage < StateStage.Connect and not state.activated_hosts:
        return []
    return [host for host in state.inventory if state.is_host_in_limit(host)]


def failure_of(host: Host) -> str:
    """As far as pyinfra knows it."""
    for key, operation in host.state.ops[host].items():
        result = operation.operation_meta
        ignored = operation.global_arguments["_ignore_errors"]
        if not result.is_complete() or (result.did_error() and not ignored):
            return f'an error in "{", ".join(host.state.get_op_meta(key).names)}"'
    return "an error, shown above"


def is_yet_to_run(other: Host, host: Host) -> bool:
    """Whether `other` has yet to finish the operation that `host` is in."""
    operation = host.state.ops[other].get(host.executing_op_hash or "")
    if not operation or other in host.state.failed_hosts:
        return False
    return not operation.operation_meta.is_complete()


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
        raise Refused(
            f"no host of {inventory} is selected.", "Check its lists of hosts, and --limit."
        )
    return chosen
