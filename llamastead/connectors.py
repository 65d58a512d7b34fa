"""pyinfra's connectors to a container through its hypervisor: @pct/NODE/101 and @lxc/HOST/NAME.

NODE is a host of the inventory, whose connection is used. Any other name is reached over SSH.
"""

import base64
import re
from collections.abc import Callable, Iterator
from io import IOBase
from typing import Any, ClassVar

from pyinfra.api.command import QuoteString, StringCommand
from pyinfra.api.exceptions import ConnectError, InventoryError
from pyinfra.api.host import Host
from pyinfra.api.output import echo
from pyinfra.api.state import State
from pyinfra.api.util import get_file_io
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.local import LocalConnector
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.util import (
    CommandOutput,
    extract_control_arguments,
    make_unix_command_for_host,
)

from llamastead.base.problems import Refused
from llamastead.pyinfra_ext.sudo import Root

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class GuestConnector(BaseConnector):
    handles_execution = True
    example: ClassVar[str]
    id_form: ClassVar[str]

    def __init__(self, state: State, host: Host) -> None:
        super().__init__(state, host)
        self.hypervisor, _, self.guest = host.name.split("/", 1)[1].rpartition("/")
        self.farewell: Callable[[], object] | None = None
        self.way: BaseConnector | None = None  # to its hypervisor
        self._root: Root | None = None

    def enter(self) -> list[str]:
        """The words before a command."""
        raise NotImplementedError

    @classmethod
    def make_names_data(cls, name: str) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
        prefix = cls.example.partition("/")[0]
        found = re.fullmatch(rf"(\S+)/({cls.id_form})/?", (name or "").strip(), re.ASCII)
        if not found:
            raise InventoryError(
                f"{prefix}/{name or ''} is not a valid name for a guest. Write it like "
                f"{cls.example}"
            )
        yield f"{prefix}/{found[1]}/{found[2]}", {}, [prefix]

    def connect(self) -> None:
        """The guest may not exist yet, so this reaches only its hypervisor."""
        node = self.host.inventory.hosts.get(self.hypervisor)
        if node:
            way = node.connector_cls(self.state, node)
        elif self.hypervisor == "@local":
            way = LocalConnector(self.state, self.host)
        else:
            way = SSHConnector(self.state, self.host)
            way.data["ssh_hostname"] = way.data["ssh_hostname"] or self.hypervisor
        way.connect()
        self.way = way
        password = (node or self.host).data.get("_sudo_password")
        try:
            self._root = Root(
                node or self.host, way.run_shell_command, {"_sudo_password": password}
            )
        except Refused as refused:
            raise ConnectError(f"on {self.hypervisor}, {refused}") from None

    def disconnect(self) -> None:
        farewell, self.farewell = self.farewell, None
        if farewell:
            farewell()
        if self.way:
            self.way.disconnect()

    def run_shell_command(
        self, command: Any, print_output: bool = False, print_input: bool = False, **arguments: Any
    ) -> tuple[bool, CommandOutput]:
        assert self._root
        given: Any = arguments
        control = extract_control_arguments(given)
        # It runs as root already, and a stock template has no sudo.
        if not arguments.get("_sudo_user"):
            arguments.pop("_sudo", None)
        inside = make_unix_command_for_host(self.state, self.host, command, **arguments)
        words = [*self.enter(), "env", "-i", f"PATH={_PATH}", "HOME=/root", "sh", "-c"]
        entered = StringCommand(*map(QuoteString, words), QuoteString(inside))
        # The hypervisor's connector would print under the hypervisor's name.
        if print_input:
            echo(f"{self.host.print_prefix}>>> {inside}", err=True)
        succeeded, output = self._root.run(entered, **control)
        for line in output.output_lines if print_output else ():
            echo(f"{self.host.print_prefix}{line}", err=True)
        return succeeded, output

    def put_file(
        self,
        filename_or_io: str | IOBase,
        remote_filename: str,
        remote_temp_filename: str | None = None,
        print_output: bool = False,
        print_input: bool = False,
        **arguments: Any,
    ) -> bool:
        with get_file_io(filename_or_io) as file:  # type: ignore[arg-type]
            content = file.read()
        lines = base64.encodebytes(content.encode() if isinstance(content, str) else content)
        command = StringCommand("base64 -d >", QuoteString(remote_filename))
        self._must(command, arguments | {"_stdin": [lines.decode()]})
        return True

    def get_file(
        self,
        remote_filename: str,
        filename_or_io: str | IOBase,
        remote_temp_filename: str | None = None,
        print_output: bool = False,
        print_input: bool = False,
        **arguments: Any,
    ) -> bool:
        output = self._must(StringCommand("base64 <", QuoteString(remote_filename)), arguments)
        with get_file_io(filename_or_io, "wb") as file:  # type: ignore[arg-type]
            file.write(base64.b64decode(output.stdout))
        return True

    def _must(self, command: StringCommand, arguments: dict[str, Any]) -> CommandOutput:
        succeeded, output = self.run_shell_command(command, **arguments)
        if not succeeded:
            raise OSError(output.stderr)
        return output


class PctConnector(GuestConnector):
    example = "@pct/NODE/101"
    id_form = r"[1-9]\d{2,8}"

    def enter(self) -> list[str]:
        return ["pct", "exec", self.guest, "--"]


class LxcConnector(GuestConnector):
    example = "@lxc/HOST/NAME"
    id_form = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"

    def enter(self) -> list[str]:
        return ["lxc-attach", "--name", self.guest, "--"]
