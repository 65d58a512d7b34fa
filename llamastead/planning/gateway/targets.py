"""Which servers a gateway offers, and how it reaches each."""

import ipaddress
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from llamastead.base.problems import Problem, Refused
from llamastead.facts.gateway import GatewayFacts, Target
from llamastead.planning.decision import Decision
from llamastead.planning.servers.server import (
    ANY_ADDRESS,
    ServerPlan,
    direct_address,
    has_tls,
    role_of,
)
from llamastead.settings.args import value_of
from llamastead.settings.gateway import Gateway
from llamastead.settings.host import Settings
from llamastead.settings.model_name import HubModel
from llamastead.settings.server import Server
from llamastead.settings.swap_groups import unit_of

_A_KEY = '"api_key": {"env": NAME} or {"file": PATH}'


@dataclass(frozen=True)
class OtherHost:
    name: str
    address: str  # as the inventory has it; empty if that does not tell
    settings: Settings
    keys: Mapping[str, str] = field(repr=False)

    @property
    def servers(self) -> dict[str, Server]:
        return running(self.settings)


def running(settings: Settings) -> dict[str, Server]:
    each = settings.llama_servers.items() if settings.llama_runtime != "none" else ()
    return {name: server for name, server in each if server.enabled}


def own_targets(host: str, servers: Sequence[ServerPlan]) -> list[Target]:
    """From their plans, since a rollback may hold one on other settings."""
    return [
        _target(host, unit.name, model.name, model.settings, unit.keyed, None)
        for unit in servers
        for model in unit.models
        if unit.runs
    ]


def targets_on(host: OtherHost, facts: GatewayFacts) -> Iterator[Target]:
    for name, server in host.servers.items():
        try:
            address = _address(host, server, facts)
            check_keyed(server)
            yield _target(host.name, unit_of(name, server), name, server, True, address)
        except Refused as refused:
            raise refused.about(f'server "{name}" on {host.name}') from None


def check_keyed(server: Server) -> None:
    if not server.api_key:
        raise Refused(
            "a gateway on another host offers it, and it has no API key.",
            f"Give it {_A_KEY}. Only the gateway needs to know that key.",
        )


def _address(host: OtherHost, server: Server, facts: GatewayFacts) -> str:
    """A number, since nginx would not start while one name did not resolve."""
    if not (server.on_loopback or server.listen in ANY_ADDRESS):
        return server.listen
    routes = facts.installed and facts.installed.routes
    earlier = (
        (urlsplit(t.url).hostname for t in routes.targets if t.host == host.name) if routes else ()
    )
    address = facts.addresses.get(host.address) or next(iter(earlier), None)
    if server.on_loopback and not (address and ipaddress.ip_address(address).is_loopback):
        raise Refused(
            "it listens on loopback, where a gateway on another host cannot reach it.",
            f'Give it "listen": "0.0.0.0", and {_A_KEY}.',
        )
    if not address:
        why = f'this host cannot resolve "{host.address}"' if host.address else "it has no address"
        raise Refused(
            f"the gateway does not know where that host is, since {why}.",
            'Set the server\'s "listen" to the IP address of its host.',
        )
    return server.listen if server.on_loopback else address


def _target(
    host: str, unit: str, model: str, server: Server, keyed: bool, address: str | None
) -> Target:
    prefix = value_of(server.args, "--api-prefix") or ""
    if not re.fullmatch(r"(/[\w.~-]+)*", prefix, re.ASCII):
        raise Refused(
            f'the gateway cannot pass requests to the "api-prefix" of "{model}".',
            'Use one such as "/llm", of letters, digits, ".", "_" and "-".',
        )
    scheme = "https" if has_tls(server) else "http"

    def at(listen: str, port: int) -> str:
        place = address or ANY_ADDRESS.get(listen, listen)
        return f"{scheme}://{f'[{place}]' if ':' in place else place}:{port}{prefix}"

    urls = at(server.listen, server.port), at(*direct_address(server))
    idles = bool(server.idle_stop)
    return Target(host, unit, model, role_of(server), *urls, keyed, idles, address is None)


def check_openness(gateway: Gateway, targets: Sequence[Target]) -> Iterator[Problem]:
    """The gateway knows its servers' keys, so it must not give away what those protect."""
    keyed = [f'"{each.model}"' for each in targets if each.keyed]
    if keyed and not gateway.api_key and not (gateway.api_key is False and gateway.on_loopback):
        yield Problem(
            f"the gateway has no API key, so it would open {', '.join(dict.fromkeys(keyed))} to "
            "those who lack that server's key.",
            f'Give "llama_gateway" an {_A_KEY}.'
            + " Or False, to let every user of this host in." * gateway.on_loopback,
        )


def check_shared_names(hosts: Mapping[str, Mapping[str, Server]]) -> Iterator[Problem | Decision]:
    """Requests for a name go to any host that has it, so those must give the same answers."""
    first: dict[str, str] = {}
    for host, servers in hosts.items():
        for name, server in servers.items():
            other = first.setdefault(name, host)
            twin = hosts[other][name]
            if (role_of(server), _model(server)) == (role_of(twin), _model(twin)):
                continue
            cause = f'"{name}" is one model on {other} and another on {host}'
            if role_of(server) == role_of(twin) == "chat":
                yield Decision("gateway", f'balance "{name}" all the same', cause, warning=True)
            else:
                yield Problem(
                    f"{cause}, and the gateway would mix their answers.",
                    "Give both the same model and options, or give one of them another name.",
                )


def _model(server: Server) -> str:
    model = server.model
    return model.repo.lower() if isinstance(model, HubModel) else posixpath.basename(model)
