"""A gateway, asked from its own host."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from llamastead.facts.gateway import Routes
from llamastead.facts.reply import Reply
from llamastead.facts.sections import count
from llamastead.planning.gateway import config
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell

CLIENT_KEY = config.secret_path(config.CLIENT_KEY)
METRICS_KEY = config.secret_path(config.METRICS_KEY)


@dataclass(frozen=True)
class Request:
    path: str
    body: Mapping[str, object] | None = None
    key: str = field(default=CLIENT_KEY, repr=False)  # a key's file on the host, a header, or none
    socket: str = ""  # one of its own, to reach one server and no other


def ask(
    shell: Shell, routes: Routes, requests: Sequence[Request], seconds: int = 30, url: str = ""
) -> list[Reply]:
    """With a `url`, it asks there instead, as the gateway would."""
    words = [
        word
        for each in requests
        for word in (each.socket, each.key, each.path, json.dumps(each.body) if each.body else "")
    ]
    text = script("gateway_request", words, url=url or config.own_url(routes), seconds=seconds)
    output = shell.must("ask the gateway", text, timeout=seconds * len(requests) + 120)
    return [Reply(count(output[f"code {n}"]), output[f"reply {n}"]) for n in range(len(requests))]
