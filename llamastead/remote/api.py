"""A server's API, asked from its own host, so that loopback and the key stay there."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.facts.reply import Reply
from llamastead.planning.servers.server import ServerPlan, direct_url
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell


@dataclass(frozen=True)
class Slots:
    busy: int
    count: int  # 0 with /slots off
    progress: tuple[str, ...] = ()  # changes as their work goes on


@dataclass(frozen=True)
class Api:
    shell: Shell
    url: str
    key_file: str
    model: str
    routed: bool = False
    loads: bool = True  # whether a router may load the model for us

    @classmethod
    def of(cls, shell: Shell, server: ServerPlan, loads: bool = True) -> "Api":
        key_file = layout.key_file(server.generation.server) if server.keyed else ""
        address = direct_url(server.settings)
        return cls(shell, address, key_file, server.name, bool(server.group), loads)

    def address(self, path: str) -> str:
        query = f"?model={self.model}{'' if self.loads else '&autoload=false'}"
        return f"{self.url}{path}{query * self.routed}"

    def body(self, values: Mapping[str, object]) -> str:
        return json.dumps({"model": self.model, **values}, separators=(",", ":"))

    def ask(
        self, path: str, values: Mapping[str, object] | None = None, seconds: int = 60
    ) -> Reply:
        text = script(
            "request",
            url=self.address(path),
            key_file=self.key_file,
            body="" if values is None else self.body(values),
            seconds=seconds,
        )
        output = self.shell.must("ask the server", text, timeout=seconds + 120)
        return Reply(int(output["code"]) if output["code"].isdecimal() else 0, output.text)

    def slots(self) -> Slots:
        """This wakes a server that sleeps."""
        reply = self.ask("/slots", seconds=30)
        if not reply.code:  # older builds answer only between batches, and one may take long
            return Slots(1, 1)
        states = re.findall(r'"is_processing": *(true|false)', reply.text)
        counters = r'"(?:id_task|n_decoded|n_prompt_tokens_processed)": *(-?\d+)'
        return Slots(states.count("true"), len(states), tuple(re.findall(counters, reply.text)))
