"""Which servers of an inventory are meant, and their endpoints from all hosts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base.problems import Problem, Refused
from llamastead.commands.clients.endpoint import Endpoint, with_own_ports
from llamastead.commands.clients.served import check_answers, endpoint_of
from llamastead.commands.hosts import servers_named, visit
from llamastead.session.inspection import inspect
from llamastead.settings.host import read_settings

Chosen = dict[Host, list[str]]


@dataclass
class Findings:
    hints: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def choose(hosts: Sequence[Host], folder: Path, names: Sequence[str], found: Findings) -> Chosen:
    """Those named, or else all that a deploy starts. No host is contacted."""
    started: Chosen = {}
    for host in hosts:
        try:
            settings = read_settings(host.data.dict(), folder)
        except Refused as refused:
            found.problems += refused.about(host.name).problems
            continue
        started[host] = []
        for name, server in settings.llama_servers.items():
            if server.enabled and settings.llama_runtime != "none":
                started[host].append(name)
            elif not names:
                found.hints.append(f'{host.name}: "{name}" is left out: no deploy starts it.')
    if names and started:
        return servers_named(list(started), folder, names)
    if not any(started.values()) and not found.problems:
        raise Refused(
            "no selected host has a server that a deploy starts.",
            'Add or enable one in "llama_servers", or check --limit.',
        )
    return {host: own for host, own in started.items() if own}


def check_only_one(chosen: Chosen) -> None:
    """By the settings, so that a host out of reach does not make another's server the one."""
    each = [(host.name, name) for host, own in chosen.items() for name in own]
    if len(each) > 1:
        host, name = each[0]
        shared = sum(other.lower() == name.lower() for _, other in each) > 1
        listed = ", ".join(f'"{name}" on {host}' for host, name in each)
        raise Refused(
            f"the variables can describe only one server, but there are {len(each)}: {listed}.",
            f"Name one: llamastead client env INVENTORY {name}{f' --limit {host}' * shared}",
        )


def gather(chosen: Chosen, folder: Path, found: Findings) -> list[Endpoint]:
    def read(host: Host) -> tuple[list[Endpoint], list[Problem]]:
        inspection = inspect(host, folder, adding=False)
        own: list[Endpoint] = []
        problems: list[Problem] = []
        for name in chosen[host]:
            try:
                own.append(endpoint_of(inspection, name))
                check_answers(inspection, own[-1])
            except Refused as refused:
                problems += refused.about(f'{host.name}: server "{name}"').problems
        return own, problems

    endpoints: list[Endpoint] = []
    for host, outcome in visit(list(chosen), read).items():
        if isinstance(outcome, Refused):
            found.problems += outcome.about(host.name).problems
        else:
            endpoints += outcome[0]
            found.problems += outcome[1]
    return with_own_ports(endpoints)
