"""Which servers of an inventory are meant, and their endpoints from all hosts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base.problems import Problem, Refused
from llamastead.commands.clients.certificate import saved_at
from llamastead.commands.clients.endpoint import Endpoint, with_own_ports
from llamastead.commands.clients.findings import Findings
from llamastead.commands.clients.gateways import (
    DeployedGateway,
    Offers,
    offers_for,
    read_gateway,
    with_key,
)
from llamastead.commands.clients.request import Request
from llamastead.commands.clients.served import check_answers, endpoint_of
from llamastead.commands.hosts import servers_named, visit
from llamastead.planning.gateway.targets import running
from llamastead.session.inspection import inspect
from llamastead.settings.host import read_settings

Chosen = dict[Host, list[str]]
Server = tuple[Host, str]


@dataclass
class _Seen:
    endpoints: dict[Server, Endpoint] = field(default_factory=dict)
    # For each server: why it would not work today, with its own key and with a gateway's.
    faults: dict[Server, tuple[list[Problem], list[Problem]]] = field(default_factory=dict)
    gateways: dict[Host, DeployedGateway | None] = field(default_factory=dict)  # of those read


def gather(request: Request, found: Findings) -> list[Endpoint]:
    offers = {} if request.direct else offers_for(request.hosts)
    # A gateway's host stands for all that it offers.
    behind = (each for host in request.hosts for each in offers.get(host, ()))
    hosts = list(dict.fromkeys([*request.hosts, *behind]))
    chosen = _choose(hosts, request.folder, request.names, found)
    offers = {host: offered for host, offered in offers.items() if {*offered} & chosen.keys()}
    if request.key_name is not None and chosen and not offers:
        raise Refused(
            "--key names one of a gateway's keys, and no gateway offers these servers.",
            "Leave --key out.",
        )
    servers = [(host, name) for host, own in chosen.items() for name in own]
    if request.kind == "env" and not offers:
        _check_only_one(servers)
    seen = _look(_with_twins(chosen, offers, request.folder), offers, request, found)
    ways = {server: _ways_to(server, offers, seen, found) for server in servers}
    if request.kind == "env":
        _check_one_url(ways)
    endpoints: dict[tuple[Host, str, bool], Endpoint | None] = {}
    for (host, name), gateways in ways.items():
        for gateway in gateways:
            if gateway is None:
                endpoints[host, name, False] = seen.endpoints.get((host, name))
                found.problems += seen.faults.get((host, name), ([], []))[0]
            elif (gateway.host, name, True) not in endpoints:
                endpoints[gateway.host, name, True] = _through(gateway, name, seen, request, found)
    return with_own_ports([each for each in endpoints.values() if each])


def _choose(hosts: Sequence[Host], folder: Path, names: Sequence[str], found: Findings) -> Chosen:
    """Those named, or else all that a deploy starts. No host is contacted."""
    started: Chosen = {}
    for host in hosts:
        try:
            settings = read_settings(host.data.dict(), folder)
        except Refused as refused:
            found.problems += refused.about(host.name).problems
            continue
        started[host] = list(running(settings))
        found.hints += [
            f'{host.name}: "{name}" is left out: no deploy starts it.'
            for name in settings.llama_servers
            if name not in started[host] and not names
        ]
    if names and started:
        return servers_named(list(started), folder, names)
    if not any(started.values()) and not found.problems:
        raise Refused(
            "no selected host has a server that a deploy starts.",
            'Add or enable one in "llama_servers", or check --limit.',
        )
    return {host: own for host, own in started.items() if own}


def _with_twins(chosen: Chosen, offers: Offers, folder: Path) -> Chosen:
    """A gateway sends a name's requests to any host that has it, whatever --limit says."""
    wider = {host: list(own) for host, own in chosen.items()}
    for offered in offers.values():
        names = {name for host in offered for name in chosen.get(host, ())}
        for host in (host for host in offered if host not in chosen):
            with suppress(Refused):
                own = running(read_settings(host.data.dict(), folder))
                if twins := [name for name in own if name in names]:
                    wider[host] = list(dict.fromkeys([*wider.get(host, ()), *twins]))
    return wider


def _look(chosen: Chosen, offers: Offers, request: Request, found: Findings) -> _Seen:
    seen = _Seen()

    def read(host: Host) -> Findings:
        inspection, own = inspect(host, request.folder, adding=False), Findings()

        def fault(endpoint: Endpoint) -> list[Problem]:
            try:
                check_answers(inspection, endpoint)
            except Refused as refused:
                return list(refused.about(f'{host.name}: server "{endpoint.name}"').problems)
            return []

        for name in chosen.get(host, ()):
            try:
                seen.endpoints[host, name] = endpoint = endpoint_of(inspection, name)
                seen.faults[host, name] = fault(endpoint), fault(replace(endpoint, key=""))
            except Refused as refused:
                own.problems += refused.about(f'{host.name}: server "{name}"').problems
        if host in offers:
            gateway = read_gateway(inspection, own)
            seen.gateways[host] = gateway and with_key(gateway, inspection, request.key_name, own)
        return own

    for host, outcome in visit(list(dict.fromkeys([*chosen, *offers])), read).items():
        if isinstance(outcome, Refused):
            found.problems += outcome.about(host.name).problems
        else:
            found.hints += outcome.hints
            found.problems += outcome.problems
    return seen


def _ways_to(
    server: Server, offers: Offers, seen: _Seen, found: Findings
) -> list[DeployedGateway | None]:
    """The gateways that offer it, or None for its own address."""
    host, name = server
    meant = [each for each, offered in offers.items() if host in offered]
    deployed = (seen.gateways.get(each) for each in meant)
    if ways := [each for each in deployed if each and each.offers(host, name)]:
        return [*ways]
    unread = [each for each in meant if each not in seen.gateways]
    if server in seen.endpoints:
        found.hints += [
            f"The servers behind the gateway on {each.name} are left out. "
            "--direct gives their own addresses."
            for each in unread
        ] or [
            f'{host.name}: "{name}" is given at its own address, since the gateway on '
            f"{each.name} does not offer it until that host is deployed."
            for each in meant
        ]
    return [] if unread else [None]


def _through(
    gateway: DeployedGateway, name: str, seen: _Seen, request: Request, found: Findings
) -> Endpoint | None:
    """What holds whichever of its hosts a request goes to."""
    hosts = tuple(target.host for target in gateway.routes.models[name])
    servers = [(gateway.host.inventory.hosts.get(host), name) for host in hosts]
    known = [(host, name) for host, name in servers if host and (host, name) in seen.endpoints]
    if not (twins := [seen.endpoints[server] for server in known]):
        return None
    found.problems += [problem for server in known for problem in seen.faults[server][1]]
    # Only the gateway needs a server's own key.
    hints = [hint for each in twins for hint in each.hints if not hint.startswith("its API key")]
    if unknown := [host for host in hosts if host not in {each.host for each in twins}]:
        hints.append(f"its context and timeout take no account of {', '.join(unknown)}.")
    elif len({each.context for each in twins}) > 1:
        sizes = ", ".join(f"{each.context} on {each.host}" for each in twins)
        hints.append(f"it gets the smallest of its hosts' contexts: {sizes}.")
    certificate = gateway.certificate
    if certificate:
        found.hints += [f"{gateway.host.name}: {hint}" for hint in certificate.mismatch()]
    return Endpoint(
        host=gateway.host.name,
        name=name,
        unit="gateway",
        client_url=gateway.client_url,
        role=twins[0].role,
        context=min(each.context for each in twins),
        answer=min(each.answer for each in twins),
        vision=all(each.vision for each in twins),
        tools=all(each.tools for each in twins),
        timeout=max((each.timeout for each in twins), key=lambda timeout: timeout.seconds),
        key_source=gateway.key_source,
        key=gateway.key,
        hints=tuple(hints),
        behind=hosts,
        trusted_file=saved_at(request) if certificate and certificate.self_signed else "",
    )


def _check_one_url(ways: dict[Server, list[DeployedGateway | None]]) -> None:
    gateways = list(dict.fromkeys(way.host.name for each in ways.values() for way in each if way))
    if len(gateways) > 1:
        raise Refused(
            f"the variables can describe only one gateway, but {' and '.join(gateways)} each "
            "have one.",
            f"Choose one: llamastead client env INVENTORY --limit {gateways[0]}",
        )
    if [None] in ways.values():
        _check_only_one(list(ways))


def _check_only_one(servers: Sequence[Server]) -> None:
    """By the settings, so that a host out of reach does not make another's server the one."""
    if len(servers) > 1:
        host, name = servers[0]
        shared = sum(other.lower() == name.lower() for _, other in servers) > 1
        listed = ", ".join(f'"{name}" on {host.name}' for host, name in servers)
        raise Refused(
            f"the variables can describe only one server, but there are {len(servers)}: {listed}.",
            f"Name one: llamastead client env INVENTORY {name}{f' --limit {host.name}' * shared}",
        )
