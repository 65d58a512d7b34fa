"""Wakes a server that has "idle_stop", and keeps it running while we work on it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import gevent

from llamastead.base import layout
from llamastead.base.problems import Refused, quoted_lines
from llamastead.planning.servers.server import ServerPlan, url
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell


@contextmanager
def kept_awake(shell: Shell, server: ServerPlan) -> Iterator[None]:
    """It may still be loading. Should this run die, the host forgets it as it does a lease."""
    if not server.settings.idle_stop:
        yield
        return
    name = server.generation.server

    def keep(seconds: int, wake_at: str = "") -> str:
        return script("keep_awake", name=name, token=shell.token, seconds=seconds, url=wake_at)

    def renew() -> None:
        while True:
            time.sleep(layout.LEASE_SECONDS / 5)
            with suppress(Refused):  # the work itself reports any trouble
                shell.run(keep(layout.LEASE_SECONDS), timeout=layout.LEASE_SECONDS)

    renewing = gevent.spawn(renew)
    try:
        output = shell.must("wake the server", keep(layout.LEASE_SECONDS, url(server.settings)))
        if "closed" in output.sections:
            raise Refused(
                f"systemd does not listen on its port {server.settings.port}:"
                f"{quoted_lines(output['closed'].splitlines())}",
                f'"ss -ltnp" names any program that has the port. Check the drop-ins of '
                f"{layout.socket_name(name)} too.",
            )
        yield
    finally:
        renewing.kill()
        with suppress(Refused):
            shell.run(keep(0), timeout=layout.LEASE_SECONDS)
