"""`llama_gateway`: one address for many servers."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, InstanceOf

from llamastead.base.problems import Problem, Refused
from llamastead.settings.api_key import KeySource, parse_key_source
from llamastead.settings.model_name import host_path
from llamastead.settings.server import listen_address
from llamastead.settings.validation import (
    Strict,
    Text,
    Whole,
    boolean,
    fold_keys,
    folded,
    items,
    read_with,
    text,
    validate,
)

MAX_KEYS = 256
MAX_HOSTS = 64
UNNAMED_KEY = "default"
_NAMED = '{"laptop": {"env": NAME}, "phone": {"file": PATH}}'


@dataclass(frozen=True)
class TlsFiles:
    """A relative path is in the user's folder, and an absolute one on the host."""

    cert: str
    key: str


def _keys(value: object) -> dict[str, KeySource] | Literal[False]:
    if isinstance(value, Mapping | list | tuple) and not value:
        raise Refused("has no key.", "Give at least one, or False to let everybody in.")
    if isinstance(value, list | tuple):
        raise Refused("is a list.", f"Give each key a name: {_NAMED}.")
    if not isinstance(value, Mapping) or (
        len(value) == 1
        and all(
            folded(k) in ("env", "file") and not isinstance(v, Mapping) for k, v in value.items()
        )
    ):
        source = parse_key_source(value)
        return {UNNAMED_KEY: source} if source else False
    if len(value) > MAX_KEYS:
        raise Refused(f"has more than {MAX_KEYS} keys.", "Remove some.")
    keys = {}
    for name, entry in value.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w.@ -]{1,64}", name)):
            raise Refused(
                "has a key whose name cannot be written to the log.",
                'Use up to 64 letters, digits, spaces, ".", "@", "_" and "-".',
            )
        if not (isinstance(entry, Mapping) and (source := parse_key_source(entry))):
            raise Refused(
                f'does not say where to read the key "{name}".',
                f"Write {_NAMED}. To revoke a key, remove its line.",
            )
        keys[name] = source
    return keys


def _tls(value: object) -> TlsFiles | Literal["self-signed"] | None:
    if boolean(value) is False:
        return None
    if isinstance(value, str) and re.fullmatch(r"self[_ ]?signed", folded(value)):
        return "self-signed"
    if isinstance(value, Mapping) and (given := fold_keys(value)).keys() == {"cert", "key"}:
        return TlsFiles(_tls_path(given["cert"]), _tls_path(given["key"]))
    raise Refused("is not understood.", 'Use "self-signed", or {"cert": PATH, "key": PATH}.')


def _tls_path(value: object) -> str:
    if isinstance(value, str) and "-----BEGIN" in value:
        raise Refused("holds a file's content, not its path.", "Save it, and give that path.")
    path = text(str(value) if isinstance(value, Path) else value)
    if path.startswith("/") and "$" in path:
        raise Refused('has a "$" in a path, which nginx would read as a variable.', "Rename it.")
    return host_path(path) if path.startswith("/") else path


class Gateway(Strict):
    port: Annotated[Whole, Field(ge=1, le=65535)] = 8000
    listen: Annotated[str, read_with(listen_address)] = "127.0.0.1"
    api_key: Annotated[
        dict[str, InstanceOf[KeySource]] | Literal[False] | None, read_with(_keys)
    ] = None
    tls: Annotated[InstanceOf[TlsFiles] | Literal["self-signed"] | None, read_with(_tls)] = None
    hosts: Annotated[tuple[Text, ...] | None, read_with(items)] = None

    @property
    def on_loopback(self) -> bool:
        return ipaddress.ip_address(self.listen).is_loopback


def read_gateway(value: object) -> Gateway | None:
    value = boolean(value)
    if isinstance(value, bool):
        return Gateway() if value else None
    if not isinstance(value, Mapping):
        raise Refused(f"is of type {type(value).__name__}.", 'Give a dict: {"port": 8000}.')
    try:
        gateway = validate(Gateway, value, {})
    except Refused as refused:
        wrong = (Problem(f"is not valid: {p.cause}", p.fix) for p in refused.problems)
        raise Refused.over(wrong) from None
    if gateway.hosts is not None and not 0 < len(gateway.hosts) <= MAX_HOSTS:
        raise Refused(
            f'has {len(gateway.hosts)} "hosts".',
            f"Name 1 to {MAX_HOSTS} hosts or groups, or leave it out for this host alone.",
        )
    if not gateway.on_loopback and gateway.api_key is None:
        raise Refused(
            f"listens on {gateway.listen}, where others can reach it, and has no API key.",
            'Add "api_key": {"env": NAME} or {"file": PATH}; or False, to leave it open.',
        )
    return gateway
