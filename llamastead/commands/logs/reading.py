"""Finds the log that a name stands for on each host, and reads it. It changes nothing."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import gevent
from gevent.queue import Queue
from pyinfra.api.host import Host

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.commands.hosts import NoSuchServer, connected, servers_named
from llamastead.commands.logs.journal import Journal
from llamastead.commands.logs.lines import Line, Sieve, routine_in_json, spawn_text
from llamastead.commands.logs.unit_choice import unit_with
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell
from llamastead.session.gateway_map import gateway_of
from llamastead.settings.host import read_settings
from llamastead.settings.swap_groups import unit_of


@dataclass(frozen=True)
class Source:
    host: Host
    name: str | None  # of a server or a swap group. None is the gateway.
    planned_unit: str = ""


@dataclass(frozen=True)
class Wanted:
    count: int
    everything: bool
    follow: bool


def sources_of(hosts: Sequence[Host], folder: Path, name: str) -> list[Source]:
    try:
        named = servers_named(hosts, folder, [name], groups=True)
    except NoSuchServer:
        gateways = [Source(host, None) for host in hosts if gateway_of(host)]
        if name.lower() == "gateway" and gateways:
            return gateways
        raise
    sources = []
    for host, (own, *_) in named.items():
        server = read_settings(host.data.dict(), folder).llama_servers.get(own)
        sources.append(Source(host, own, unit_of(own, server) if server else own))
    return sources


def read(sources: Sequence[Source], wanted: Wanted) -> Iterator[tuple[str, list[Line] | Refused]]:
    """Side by side. A host's first lines are its past, and a refusal is its last word."""
    queue = Queue(maxsize=len(sources))

    def visit(source: Source) -> None:
        try:
            with connected(source.host):
                _read(source, wanted, lambda lines: queue.put((source.host.name, lines)))
        except Refused as refused:
            queue.put((source.host.name, refused))
        finally:
            queue.put(None)

    readers = [gevent.spawn(visit, source) for source in sources]
    for _ in readers:
        yield from iter(queue.get, None)
    gevent.joinall(readers, raise_error=True)


def _read(source: Source, wanted: Wanted, deliver: Callable[[list[Line]], None]) -> None:
    shell = Shell(source.host, token="")
    shell.enter()
    journal, member, is_group = Journal(shell, posixpath.basename(layout.GATEWAY_UNIT)), None, False
    if source.name:
        listed = shell.must("list its servers", script("unit_members")).each("unit")
        installed = {unit: members.split() for unit, members in listed.items()}
        unit = unit_with(source.name, source.planned_unit, installed)
        journal = Journal(shell, layout.unit_name(unit))
        member, is_group = None if unit == source.name else source.name, bool(installed.get(unit))

    past: list[Line] = []
    newest: tuple[str, Sieve] | None = None
    leave_out = "" if wanted.everything else routine_in_json()
    for page in journal.backwards(leave_out, spawn_text() * is_group):
        sieve = Sieve(member, wanted.everything)
        sieve.lines(filter(None, [page.context]))
        past = sieve.lines(page.entries) + past
        newest = newest or (page.entries[-1].cursor if page.entries else "", sieve)
        if len(past) >= wanted.count:
            break
    deliver(past[max(len(past) - wanted.count, 0) :])
    if wanted.follow and newest:
        cursor, sieve = newest
        for entries in journal.onwards(cursor):
            deliver(sieve.lines(entries))
