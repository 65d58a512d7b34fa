"""Takes out of a report whatever would tell whose machines these are, or open them."""

import getpass
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyinfra.api.host import Host

from llamastead.problems import Refused, printable
from llamastead.settings.host import read_settings
from llamastead.settings.secrets import Secret, read_secret
from llamastead.tables import table

_SHAPES = {
    r"\b[a-z][a-z0-9+]*://[^\s\"')]+": "[url]",
    r"[\w.-]+@[\w.-]+": "[user@host]",
    r"\bhf_\w{8,}|\bsk-[\w-]{8,}|(?<=Bearer )\S+": "[secret]",
    r"\b(GPU|MIG)-[\da-f][\da-f-]+": "[uuid]",
    r"\b[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.\d\b": "[slot]",
    r"(?<![\w.])(\d{1,3}\.){3}\d{1,3}(?![\w-]|\.\d)": "[address]",
    r"(?<![\w:])(?=[\da-f:]*::|([\da-f]{1,4}:){5})[\da-f:]{3,}(%\w+)?(?![\w:])": "[address]",
    r"\b([\w-]+\.)+(lan|local|home|internal|arpa|com|net|org|io|dev)\b(?![.\w-]\w)": "[host]",
    r"(?<=/home/)[^/\s]+": "[user]",
}
_COMMON = {"root", "localhost", "@local", "llamastead"}  # they tell nothing, and are in our words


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
            privacy.names |= {host.name, *re.split(r"[/:@]", host.name.rpartition("/")[2])}
            for key, value in data.items():
                if re.search(r"password|token|ssh_key", key) and isinstance(value, str):
                    privacy.secrets.add(value)
                elif key in ("ssh_hostname", "ssh_user"):
                    privacy.names.add(str(value))
                elif key in ("llama_repo", "llama_hub", "llama_proxy"):
                    privacy.names |= {
                        *re.findall(r"(?:://|@|^)([\w.-]+)(?![\w.-]*://)", str(value))
                    }
            with suppress(Refused):
                for server in read_settings(data, folder).llama_servers.values():
                    privacy.secrets |= {v for k, v in server.env.items() if not is_plain(k, v)}
                    for name, secret in server.env.items():
                        with suppress(Refused):
                            if isinstance(secret, Secret):
                                privacy.secrets.add(read_secret(name, secret, folder))
                    with suppress(Refused):
                        privacy.secrets.add(server.api_key.read(folder) if server.api_key else "")
        return privacy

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
                text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "[name]", text)
        return printable(text)


def is_plain(name: str, value: str) -> bool:
    """Whether an option's or a variable's value is a setting, and nothing of the user's own."""
    rules = table("options")["shown_in_reports"]
    if re.fullmatch(rules["free"], name):
        return True
    return bool(re.fullmatch(rules["names"], name) and re.fullmatch(rules["values"], value))
