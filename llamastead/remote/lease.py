"""Keeps two runs from changing one host at once, and tells the host that this one is alive."""

import os
import re
import socket
import time
from contextlib import suppress

import gevent
from pyinfra.api.host import Host

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.connectors import GuestConnector
from llamastead.output import report
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell

WAIT_SECONDS = 3600  # bounded, since two runs may each have a host that the other waits for


def take_lease(host: Host, shell: Shell) -> str:
    """Waits for any other run to end. Returns the token of the last one."""
    shell.lease = ""
    anchors = shell.must("find this connection", script("lease_anchors")).text.split()
    anchor = shell.must("find this connection", script("lease_anchors", anchors)).text.strip()
    name = re.sub(r"[^\w.@-]", "", f"{os.environ.get('USER', '')}@{socket.gethostname()}").strip(
        "@"
    )
    text = script("lease_take", token=shell.token, own_anchor=anchor or "-", own_name=name)
    began = time.monotonic()
    said_at = 0.0
    while "busy" in (output := shell.must("take the lease", text, timeout=3900)).sections:
        other = f"another run, from {output['busy']}, is changing this host"
        if time.monotonic() > began + WAIT_SECONDS:
            raise Refused(
                f"{other}.",
                "Wait for that run to finish, or stop it. Then run the same command again.",
            )
        if not said_at or time.monotonic() > said_at + 60:
            said_at = time.monotonic()
            report.progress(host, f"waiting: {other}")
        time.sleep(1)
    shell.lease = shell.token
    if not anchor and isinstance(host.connector, GuestConnector):
        # Each command enters a container anew, so nothing there sees the connection close.
        host.connector.farewell = lambda: end_lease(shell)
    shell.heartbeat = shell.heartbeat or gevent.spawn(_beat, host, shell)
    if output["undone"]:
        report.progress(host, f"undid an earlier run's unfinished switch: {output['undone']}")
    return output["before"]


def end_lease(shell: Shell) -> None:
    if shell.heartbeat:
        shell.heartbeat.kill()
    with suppress(Refused):
        if shell.lease:
            shell.run(script("lease_end"), timeout=layout.LEASE_SECONDS)
    shell.lease = ""


def _beat(host: Host, shell: Shell) -> None:
    while True:
        time.sleep(layout.LEASE_SECONDS / 5)
        if host in host.state.failed_hosts:
            return
        # The run's own next script reports any trouble. During a reboot there is none.
        with suppress(Refused):
            if host.connected and shell.lease:
                shell.run(script("lease_keep"), timeout=layout.LEASE_SECONDS)
