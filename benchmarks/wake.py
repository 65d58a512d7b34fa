"""The time to the first answer after a wake, beside that after a plain start. `make benchmark`

Two servers on one lab host differ only in "idle_stop", and take turns. A wake counts from the
request. A plain start counts from when systemd begins it, with a client that asks every 5 ms.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab import cache
from tests.lab.client import complete
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream

TARGET = 1.1
ROUNDS = 15


def first_answer(port):
    deadline = time.monotonic() + 120
    while not complete(port):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return time.monotonic()


def plain_start(site):
    with ThreadPoolExecutor(1) as pool:
        answered = pool.submit(first_answer, site.servers["plain"]["port"])
        site.machine.sh("systemctl start llama-plain")
    # The host's monotonic clock is this machine's.
    began = int(site.machine.unit("plain", "InactiveExitTimestampMonotonic")) / 1e6
    return answered.result() - began


def wake(site):
    began = time.monotonic()
    assert complete(site.servers["idle"]["port"])
    return time.monotonic() - began


def stop_both(site):
    site.machine.sh("systemctl stop llama-plain")
    site.machine.wait_until_stopped("idle")
    time.sleep(1)


def compare(site):
    site.servers = {"plain": server(), "idle": server(idle_stop="1s")}
    site.deploy().succeeds()
    times = {plain_start: [], wake: []}
    for _ in range(ROUNDS):
        for measure, seconds in times.items():
            stop_both(site)
            seconds.append(measure(site))
    ratio = statistics.median(times[wake]) / statistics.median(times[plain_start])
    plain, woken = (
        f"{statistics.median(t):.3f} s ({min(t):.3f} to {max(t):.3f})" for t in times.values()
    )
    print(f"first answer: plain start {plain}, wake {woken}, ratio {ratio:.2f}", flush=True)
    return ratio


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("benchmark") as machine,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        ratio = compare(Site(machine, Folder(Path(scratch, "folder")), hub, upstream))
    print(f"target: at most {TARGET}")
    return ratio > TARGET


if __name__ == "__main__":
    sys.exit(main())
