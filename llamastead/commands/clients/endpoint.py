"""What any client must know of one model that a host serves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from llamastead.commands.clients.timeout import Timeout
from llamastead.output.client_url import ClientUrl
from llamastead.planning.servers.server import Role
from llamastead.settings.api_key import KeySource

# Some clients want a key in any case, and would else send the user's own for OpenAI.
NO_KEY = "none"


@dataclass(frozen=True)
class Endpoint:
    host: str  # its own, or its gateway's
    name: str
    unit: str  # its own name, its swap group's, or "gateway"
    client_url: ClientUrl
    role: Role
    context: int  # of one slot
    answer: int  # the tokens to set aside for one
    vision: bool
    tools: bool
    timeout: Timeout
    key_source: KeySource | None = None  # a file's path is absolute
    key: str = field(default="", repr=False)  # empty if it cannot be read here
    hints: tuple[str, ...] = ()
    behind: tuple[str, ...] = ()  # the hosts that serve it, if this is a gateway's URL
    trusted_file: str = ""  # where the user is told to save a self-signed certificate

    @property
    def place(self) -> tuple[str, str, bool]:
        """The same for all the models of one URL."""
        return self.host, self.unit, bool(self.behind)

    @property
    def subject(self) -> str:
        return f'{self.host}: "{self.name}"'

    @property
    def variable(self) -> str:
        """For a client that cannot read the key from its file."""
        if self.key_source and self.key_source.kind == "env":
            return self.key_source.place
        return re.sub(r"[^A-Za-z0-9]+", "_", f"LLAMASTEAD_{self.host}_{self.unit}_KEY").upper()


def by_url(endpoints: Sequence[Endpoint]) -> dict[str, list[Endpoint]]:
    """The models behind each URL, under a name that is fit for an id."""
    units: dict[tuple[str, str, bool], list[Endpoint]] = {}
    for endpoint in endpoints:
        units.setdefault(endpoint.place, []).append(endpoint)
    named: dict[str, list[Endpoint]] = {}
    for (host, unit, _), models in units.items():
        name = re.sub(r"[^a-z0-9]+", "-", f"{host}-{unit}".lower()).strip("-")
        tries = (f"{name}{f'-{n}' * (n > 1)}" for n in count(1))
        named[next(each for each in tries if each not in named)] = models
    return named


def own_ports(places: Sequence[tuple[str, ClientUrl]]) -> list[ClientUrl]:
    """Two hosts may use one port, but their tunnels cannot both end on it here."""
    wanted = {client_url.port for _, client_url in places}
    taken = {client_url.port for host, client_url in places if host == "@local"}
    client_urls = []
    for _, client_url in places:
        if client_url.tunnel:
            if client_url.port in taken:
                ports = (*range(client_url.port, 65536), *range(1024, client_url.port))
                client_url = client_url.through(
                    next(p for p in ports if p not in wanted and p not in taken)
                )
            taken.add(client_url.port)
        client_urls.append(client_url)
    return client_urls


def with_own_ports(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    places = {each.place: (each.host, each.client_url) for each in endpoints}
    client_urls = dict(zip(places, own_ports(list(places.values())), strict=True))
    return [replace(each, client_url=client_urls[each.place]) for each in endpoints]
