"""Takes out of a report whatever would tell whose machines these are, or open them."""

import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyinfra.api.host import Host

from llamastead.base.problems import Refused, printable
from llamastead.data.tables import table
from llamastead.session.gateway_map import address_of, gateway_of
from llamastead.session.ownership import servers_in
from llamastead.settings.gateway import UNNAMED_KEY, TlsFiles
from llamastead.settings.secrets import Secret, read_secret
from llamastead.settings.server import Server, read_server

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_SHAPES = {
    r"\b[a-z][a-z0-9+]*://[^\s\"')]+": "[url]",
    r"[\w.-]+@[\w.-]+": "[user@host]",
    r"\bhf_\w{8,}|\bsk-[\w-]{8,}|(?<=Bearer )\S+": "[secret]",
    r"\b(GPU|MIG)-[\da-f][\da-f-]+": "[uuid]",
    r"\b[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.\d\b": "[slot]",
    rf"(?<![\w.])({_OCTET}\.){{3}}{_OCTET}(?![\w-]|\.\d)": "[address]",
    r"(?<![\w:])(?=[\da-f:]*::|([\da-f]{1,4}:){5})[\da-f:]{3,}(%\w+)?(?![\w:])": "[address]",
    r"\b([\w-]+\.)+(lan|local|home|internal|arpa|com|net|org|io|dev)\b(?![.\w-]\w)": "[host]",
    r"(?<=/home/)[^/\s]+": "[user]",
    # Where our own messages quote the settings.
    r"(?<=since it changes): .*": ".",
    r"""(?<=\s)(?<!architecture: )'[^'\n]*'(?=[.,])""": "'…'",
}
_COMMON = {"root", "localhost", "@local", "llamastead"}  # they tell nothing, and are in our words
_OUR_WORDS = r"llama\.cpp|llama-(server|bench|fit-params)|(llama|nvidia|proxmox|lxc)_\w+"


@dataclass
class Privacy:
    secrets: set[str] = field(default_factory=set)  # wherever they stand
    names: set[str] = field(default_factory=set)  # as whole words

    @classmethod
    def of(cls, hosts: Iterable[Host], folder: Path) -> "Privacy":
        privacy = cls({str(folder)}, {socket.gethostname()})
        with suppress(OSError, KeyError):
            privacy.names.add(getpass.getuser())
        privacy.secrets |= {os.environ.get("HF_TOKEN", "")}
        for host in hosts:
            data = host.data.dict()
            privacy._add_name(host)
            with suppress(Refused):
                privacy._add_gateway(host, folder)
            for key, value in data.items():
                if re.search(r"password|token|ssh_key", key) and isinstance(value, str):
                    privacy.secrets.add(value)
                elif key in ("ssh_hostname", "ssh_user"):
                    privacy.names.add(str(value))
                elif key in ("llama_repo", "llama_hub", "llama_proxy"):
                    privacy.names |= {
                        *re.findall(r"(?:://|@|^)([\w.-]+)(?![\w.-]*://)", str(value))
                    }
            # One by one, since a fault in one must not lay the others open.
            entries = servers_in(data)
            for name, entry in entries.items() if isinstance(entries, Mapping) else ():
                with suppress(Refused):
                    privacy._add(read_server(name, entry, folder), folder)
        return privacy

    def _add_name(self, host: Host) -> None:
        self.names |= {host.name, *re.split(r"[/:@]", host.name.rpartition("/")[2])}

    def _add_gateway(self, host: Host, folder: Path) -> None:
        """Its messages name its keys' owners, and hosts that are outside --limit."""
        if not (gateway := gateway_of(host)):
            return
        keys = gateway.api_key or {}
        self.names |= {*keys, *(gateway.hosts or ())} - {UNNAMED_KEY}
        if isinstance(gateway.tls, TlsFiles):
            self.secrets |= {gateway.tls.cert, gateway.tls.key}
        for source in keys.values():
            with suppress(Refused):
                self.secrets.add(source.read(folder))
        for other in host.inventory:
            self._add_name(other)
            self.names.add(address_of(other))

    def _add(self, server: Server, folder: Path) -> None:
        given = [*server.env.items(), *((o.flag, v) for o in server.args for v in o.values)]
        # A short one would be found inside other words and numbers.
        for value in (value for name, value in given if not is_plain(name, value)):
            (self.secrets if len(value) > 5 else self.names).add(value)
        for name, value in server.env.items():
            with suppress(Refused):
                self.secrets.add(
                    read_secret(name, value, folder) if isinstance(value, Secret) else ""
                )
        self.secrets.add(server.api_key.read(folder) if server.api_key else "")

    def clean(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.clean(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.clean(each) for each in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        # One of a character or two would be found everywhere, and is no secret.
        for secret in sorted((s for s in self.secrets if len(s) > 2), key=len, reverse=True):
            text = text.replace(secret, "[private]")
        for pattern, instead in _SHAPES.items():
            text = re.sub(pattern, instead, text, flags=re.IGNORECASE)
        names = {part for name in self.names for part in (name, name.partition(".")[0])}
        for name in sorted(names - _COMMON, key=len, reverse=True):
            if re.search("[a-z]", name, re.IGNORECASE):
                pattern = rf"({_OUR_WORDS})|(?i:(?<![^\W_]){re.escape(name)}(?![^\W_]))"
                text = re.sub(pattern, lambda found: found[1] or "[name]", text)
        return printable(text)


def is_plain(name: str, value: str) -> bool:
    """Whether an option's or a variable's value is a setting, and nothing of the user's own."""
    rules = table("options")["shown_in_reports"]
    if re.fullmatch(rules["free"], name):
        return True
    return bool(re.fullmatch(rules["names"], name) and re.fullmatch(rules["values"], value))
