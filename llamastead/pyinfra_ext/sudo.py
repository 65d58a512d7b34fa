"""Runs commands as root, with any sudo password on standard input.

pyinfra's own way shows the password in ps, needs a /tmp that it can write and execute in, and
knows that a password is wanted only from sudo's English.
"""

import shlex
from collections.abc import Callable, Mapping
from getpass import getpass
from typing import Any

from pyinfra.api.command import StringCommand
from pyinfra.api.host import Host
from pyinfra.connectors.util import CommandOutput, extract_control_arguments, make_unix_command

from llamastead.base.problems import Refused, quoted_lines

Run = Callable[..., tuple[bool, CommandOutput]]  # as a connector's run_shell_command

_PROMPTED = "prompted_sudo_password"  # where pyinfra keeps it, so that nobody is asked twice
_MARK = "llamastead-input"
# A login script may print anything before it, with or without a newline.
_IS_ROOT = f'[ "$(id -u)" = 0 ] && echo && echo {_MARK}'
# sudo may not have read the password, which must then not reach the command.
# No "$": under sudo -i, a login shell would expand it. sed -u reads no further than it must.
_SKIP = f"sed -un '/^{_MARK}/q'; "
_FLAGS = {"_use_sudo_login": "-i", "_preserve_sudo_env": "-E"}


class Root:
    def __init__(self, host: Host, run: Run, arguments: Mapping[str, Any]) -> None:
        """`arguments` are pyinfra's global ones, such as _sudo_password."""
        self._run, self._password = run, ""
        self._arguments = {key: value for key, value in arguments.items() if "sudo" not in key}
        self._sudo: list[str] = []
        if not arguments.get("_sudo") and self._is_root()[0]:
            return
        flags = [flag for key, flag in _FLAGS.items() if arguments.get(key)]
        flags += ["-u", user] if (user := arguments.get("_sudo_user")) else []
        self._sudo = ["sudo", "-H", *flags, "-n"]
        is_root, said = self._is_root()
        if not is_root and self._run(StringCommand("command -v sudo"))[0]:
            self._password = str(arguments.get("_sudo_password") or _ask_for_password(host))
            self._sudo = ["sudo", "-H", *flags, "-k", "-S", "-p", ""]
            is_root, said = self._is_root()
        if not is_root:
            raise Refused(
                f"this user cannot become root:{quoted_lines(said[-3:])}",
                "Connect as root, or as a user who may use sudo. Check any sudo password.",
            )

    def run(self, command: Any, after: str = "", **extra: Any) -> tuple[bool, CommandOutput]:
        arguments: Any = self._arguments | extra
        if not self._sudo:
            return self._run(StringCommand(command), **arguments)
        control: Any = extract_control_arguments(arguments)
        inner = make_unix_command(StringCommand(command), **arguments).get_raw_value()
        if self._password:
            given = control.get("_stdin") or []
            lines = given.readlines() if hasattr(given, "readlines") else given
            lines = [lines] if isinstance(lines, str) else lines
            # After a wrong password, sudo would try each further line as another.
            control["_stdin"] = [self._password, *([_MARK, *lines] if lines else [])]
            inner = _SKIP + inner
        words = shlex.join([*self._sudo, "sh", "-c", inner])
        return self._run(StringCommand(words + after), **control)

    def _is_root(self) -> tuple[bool, list[str]]:
        # Were it to fail, pyinfra would prompt for a password and try again.
        output = self.run(_IS_ROOT, "; true")[1]
        return _MARK in output.stdout_lines, output.stderr_lines or output.stdout_lines


def _ask_for_password(host: Host) -> str:
    try:
        if not host.connector_data.get(_PROMPTED):
            host.connector_data[_PROMPTED] = getpass(f"{host.print_prefix}sudo password: ")
    except EOFError:
        raise Refused(
            "this user cannot become root: sudo wants a password, and there is no terminal to "
            "ask on.",
            'Connect as root, give the user NOPASSWD, or set "_sudo_password".',
        ) from None
    return str(host.connector_data[_PROMPTED])
