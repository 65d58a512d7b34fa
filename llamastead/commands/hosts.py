"""Loads an inventory for a command, and visits its hosts."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import click
import gevent
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra_cli.log import setup_logging

from llamastead.base import project
from llamastead.base.problems import Refused, did_you_mean
from llamastead.pyinfra_ext import patches
from llamastead.pyinfra_ext.internals import load_hosts
from llamastead.settings.host import read_settings

_Result = TypeVar("_Result")
_FOR_THE_GATEWAY = ' For a gateway, use "sudo systemctl" on its host, with llamastead-gateway.'


class CannotConnect(Refused):
    def __init__(self, error: PyinfraError) -> None:
        fix = 'Check that "ssh" reaches it with the user, port and key in the inventory.'
        super().__init__(f"cannot connect: {str(error).replace('[Errno None] ', '')}", fix)


class NoSuchServer(Refused):
    pass


def load(inventory: Path, limit: tuple[str, ...], data: dict[str, str]) -> tuple[list[Host], Path]:
    patches.fail_when_interrupted(lambda: "Interrupted.")
    patches.read_any_bytes()
    place = project.place_of_inventory(inventory)
    return load_hosts(inventory, place, limit, data), project.folder_at(place)


@contextmanager
def connected(host: Host) -> Iterator[None]:
    try:
        host.connect(show_errors=False, raise_exceptions=True)
        yield
    except PyinfraError as error:
        raise CannotConnect(error) from None
    finally:
        if host.connected:
            host.disconnect()


def visit(hosts: Sequence[Host], work: Callable[[Host], _Result]) -> dict[Host, _Result | Refused]:
    """All side by side. One that is out of reach, or refused, does not hide the others."""

    def one(host: Host) -> _Result | Refused:
        try:
            with connected(host):
                return work(host)
        except Refused as refused:
            return refused

    running = {host: gevent.spawn(one, host) for host in hosts}
    return {host: greenlet.get() for host, greenlet in running.items()}


def show_progress() -> None:
    """What a deploy would log, on standard error."""
    setup_logging(logging.INFO)


def consent(given: bool) -> Callable[[str], None]:
    def ask(question: str) -> None:
        if given:
            return
        click.echo(f"{question} [y/N] ", nl=False, err=True)
        if sys.stdin.readline(80).strip().lower() not in ("y", "yes"):
            click.echo(err=True)
            raise Refused(
                "you did not agree to pause the servers, so nothing was done.",
                'Answer "y" to go on, or add --yes.',
            )

    return ask


def servers_named(
    hosts: Sequence[Host], folder: Path, names: Sequence[str], groups: bool = False
) -> dict[Host, list[str]]:
    """The hosts that have any of those servers, each with its own spelling of their names.

    With `groups`, a swap group's name counts too.
    """
    found: dict[Host, list[str]] = {}
    known: list[str] = []
    for host in hosts:
        try:
            servers = read_settings(host.data.dict(), folder).llama_servers
        except Refused as refused:
            raise refused.about(host.name) from None
        shared = (server.swap_group for server in servers.values() if groups)
        own = [*servers, *filter(None, shared)]
        known += own
        for name in names:
            matching = [name] if name in own else [n for n in own if n.lower() == name.lower()]
            found[host] = list(dict.fromkeys([*found.get(host, []), *matching]))
    for name in (name for name in names if name.lower() not in map(str.lower, known)):
        raise NoSuchServer(
            f'no host has a server "{name[:80]}".',
            f"{did_you_mean(name, known)}There are: {', '.join(dict.fromkeys(known)) or 'none'}."
            + _FOR_THE_GATEWAY * (groups and name.lower() == "gateway"),
        )
    return {host: own for host, own in found.items() if own}
