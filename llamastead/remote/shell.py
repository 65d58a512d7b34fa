"""Runs the scripts in scripts/ on a host, as root.

A script and its values travel on standard input, so no value is ever on a command line.
Output comes back in base64 after a boundary, since a login script may print anything before it.
"""

import base64
import secrets
from dataclasses import dataclass
from typing import Any

from gevent import Greenlet
from paramiko import SSHException
from pyinfra.api.host import Host
from pyinfra.connectors.util import CommandOutput

from llamastead.base.problems import Refused, quoted_lines
from llamastead.connectors import GuestConnector
from llamastead.facts.sections import sections_of
from llamastead.pyinfra_ext.internals import connector_arguments
from llamastead.pyinfra_ext.patches import leave_rekeying_to_sshd
from llamastead.pyinfra_ext.sudo import Root

# A shell that reads its script from standard input would swallow what follows it.
_FED = 'read -r script && eval "$(echo "$script" | base64 -d)" 3<&0; cat >/dev/null'
_LINE = 3 * 2**13  # needs no padding, and fits one SSH packet


class ConnectionLost(Refused):
    def __init__(self, detail: str, what: str = "the host stopped answering") -> None:
        super().__init__(
            f"{what} ({detail}).",
            "Run the same command again. Builds and downloads keep running on the host, and the "
            "next run picks them up. If a server's new settings were not yet proven, the host "
            "restores the previous ones by itself.",
        )


@dataclass(frozen=True)
class Output:
    text: str  # what came before the first `section`
    sections: dict[str, str]

    @property
    def ok(self) -> bool:
        return self.sections["exit"].strip() == "0"

    def __getitem__(self, name: str) -> str:
        return self.sections.get(name, "").strip()

    def each(self, kind: str) -> dict[str, str]:
        return sections_of(kind, self.sections)

    @classmethod
    def parse(cls, raw: str, boundary: str) -> "Output":
        text, *parts = raw.split(f"\n{boundary} ")
        return cls(text, dict(part.partition("\n")[::2] for part in parts))


class Shell:
    def __init__(self, host: Host, token: str) -> None:
        self._host = host
        self.token = token  # the run's
        self.heartbeat: Greenlet | None = None
        self.lease = ""  # our token, once the host is ours to change
        self._arguments = connector_arguments(host)
        self._root: Root | None = None

    def enter(self) -> None:
        """Finds the way to root. A guest is entered as root, if its hypervisor can enter it."""
        way = self._host.connector
        leave_rekeying_to_sshd(way.way if isinstance(way, GuestConnector) else way)
        if not isinstance(self._host.connector, GuestConnector):
            self._root = self._root or Root(self._host, self._run, self._arguments)
        else:
            output = self._run("echo; id -u")[1]
            said = output.stderr_lines + output.stdout_lines
            if said[-1:] != ["0"]:
                raise Refused(
                    f"its hypervisor cannot run commands in it:{quoted_lines(said[-3:])}",
                    f"If {self._host.connector.hypervisor} has a problem of its own, or is not in "
                    "this run, fix that first. Otherwise check that this is the id of a running "
                    'container. In its entry on the hypervisor, "restart" lets a deploy start it, '
                    'and "create" lets a deploy create it.',
                )

    def run(self, text: str, timeout: int = 300, feed: bytes | None = None) -> Output:
        """The script finds `feed`, in base64, on descriptor 3."""
        boundary = secrets.token_hex(8)
        wrapped = (
            f"boundary={boundary}\nlease={self.lease}\n"
            "{ (\n" + text + "\n) </dev/null 2>&1; "
            'printf "\\n%s exit\\n%s" "$boundary" "$?"; } | { echo; echo "$boundary"; base64; }\n'
        )
        command, stdin = "sh -s", [wrapped]
        if feed is not None:
            command, stdin = _FED, [base64.b64encode(wrapped.encode()).decode()]
            stdin += [
                base64.b64encode(feed[n : n + _LINE]).decode() for n in range(0, len(feed), _LINE)
            ]
        lines = self._command(command, _stdin=stdin, _timeout=timeout)
        try:
            raw = base64.b64decode("".join(lines[lines.index(boundary) + 1 :]))
        except ValueError:
            raw = b""
        output = Output.parse(raw.decode(errors="replace"), boundary)
        if "exit" not in output.sections:
            raise ConnectionLost("its reply was cut short")
        if "lease-lost" in output.sections:
            raise ConnectionLost(
                "the host heard nothing from this run for too long",
                "this run lost its lease on the host",
            )
        return output

    def must(self, doing: str, text: str, timeout: int = 300, feed: bytes | None = None) -> Output:
        output = self.run(text, timeout, feed)
        if not output.ok:
            said = [
                line
                for name, part in output.sections.items()
                if name != "exit"
                for line in part.splitlines()
            ]
            raise Refused(
                f"could not {doing}:{quoted_lines([*output.text.splitlines(), *said][-6:])}",
                "Fix that error on the host, then run the same command again.",
            )
        return output

    def read(self, text: str, timeout: int = 300) -> bytes:
        """What a script writes, which need not be text. Long lines, since pyinfra reads by line."""
        boundary = secrets.token_hex(8)
        wrapped = f"(\n{text}\n) </dev/null | {{ echo; echo {boundary}; base64 -w {_LINE}; }}\n"
        lines = self._command("sh -s", _stdin=[wrapped], _timeout=timeout)
        try:
            return base64.b64decode("".join(lines[lines.index(boundary) + 1 :]))
        except ValueError:
            raise ConnectionLost("its reply was cut short") from None

    def login_environment(self) -> list[str]:
        """The variables of the host and of the user who logged in, which sudo drops."""
        return self._run("echo; cat /etc/environment; env")[1].stdout_lines

    def _command(self, command: str, **extra: Any) -> list[str]:
        if self._root:
            return self._root.run(command, **extra)[1].stdout_lines
        return self._run(command, **self._arguments | extra)[1].stdout_lines

    def _run(self, command: Any, **arguments: Any) -> tuple[bool, CommandOutput]:
        try:
            result: tuple[bool, CommandOutput] = self._host.run_shell_command(command, **arguments)
        except (OSError, EOFError, SSHException) as error:
            raise ConnectionLost(str(error) or type(error).__name__) from error
        return result
