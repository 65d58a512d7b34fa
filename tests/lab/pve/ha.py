"""High availability: pct and qm only leave a request, and the manager acts on it later."""

import re
import subprocess
import sys
import time
from pathlib import Path

from .cli import STATE, Refused

RESOURCES = Path("/etc/pve/ha/resources.cfg")
ROUND_SECONDS = 8  # a real manager and its node take 10 each


def _entry(guest):
    return rf"(?m)^({guest.label.lower()}: {guest.vmid}\n)(?:\tstate (\w+)\n)?"


def state(guest):
    """The one that is asked for. None if the guest is not managed."""
    found = re.search(_entry(guest), RESOURCES.read_text()) if RESOURCES.exists() else None
    return None if not found or found[2] == "ignored" else found[2] or "started"


def _ask_for(guest, wanted):
    RESOURCES.write_text(re.sub(_entry(guest), rf"\1\tstate {wanted}\n", RESOURCES.read_text()))


def request(guest, verb):
    """A start changes the wanted state at once. A stop is queued, and overrules a later start."""
    print(f"Requesting HA {verb} for {guest.label} {guest.vmid}")
    if verb == "start":
        _ask_for(guest, "started")
    else:
        (STATE / f"ha-stop-{guest.vmid}").touch()
    command = ["systemd-run", "--quiet", "--collect", "/lab/bin/ha", guest.label, guest.vmid]
    subprocess.run(command, check=True)


def main():
    """One round of the manager, for one guest."""
    from .container import Container
    from .qm import Vm

    label, vmid = sys.argv[1:]
    guest = {"CT": Container, "VM": Vm}[label](vmid)
    time.sleep(ROUND_SECONDS)
    if (queued := STATE / f"ha-stop-{vmid}").exists():
        _ask_for(guest, "stopped")
        queued.unlink(missing_ok=True)
    try:
        with guest.held({}) as conf:
            if state(guest) == "started" and not guest.running():
                guest.start_now(conf)
            elif state(guest) == "stopped" and guest.running():
                guest.halt(kill=False)
    except Refused:
        if state(guest) == "started":  # it is tried on another node
            other = Path("/etc/pve/nodes/other", guest.file.parent.name)
            other.mkdir(parents=True, exist_ok=True)
            guest.file.rename(other / guest.file.name)
