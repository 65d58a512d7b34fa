"""A deploy with nothing to change, beside a pyinfra run that gathers one fact. `make benchmark`

Both run in turn against one lab host, over SSH as a sudo user: first with the small model alone,
then with a large file pinned beside it.
"""

import hashlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.hub import Blob, Hub
from tests.lab.machine import Machine
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream

TARGET = 3.0
ROUNDS = 15
LARGE_GIB = 8


def seconds(folder, *arguments):
    start = time.perf_counter()
    ran = folder.run("pyinfra", "inventory/home.py", *arguments)
    elapsed = time.perf_counter() - start
    assert ran.succeeds().changed == []
    return elapsed


def compare(site, label):
    site.converge()
    fact, deploy = [], []
    for _ in range(ROUNDS):
        fact.append(seconds(site.folder, "fact", "server.Hostname"))
        deploy.append(seconds(site.folder, "deploy.py", "-y"))
    ratio = statistics.median(deploy) / statistics.median(fact)
    figures = [
        f"{statistics.median(t):.2f} s ({min(t):.2f} to {max(t):.2f})" for t in (fact, deploy)
    ]
    print(f"{label}: one fact {figures[0]}, no change {figures[1]}, ratio {ratio:.2f}", flush=True)
    return ratio


def zeroes(path, gib):
    digest = hashlib.sha256()
    for _ in range(gib * 64):
        digest.update(bytes(2**24))
    with path.open("wb") as file:
        file.truncate(gib * 2**30)
    return Blob(path, gib * 2**30, digest.hexdigest())


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("benchmark") as machine,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        site = Site(machine, Folder(Path(scratch, "folder")), hub, upstream, {"chat": server()})
        ratios = [compare(site, "138 MiB of models")]

        hub.publish("lab/large", {"large-Q8_0.gguf": zeroes(Path(scratch, "large"), LARGE_GIB)})
        site.servers["large"] = server(model="lab/large:Q8_0", enabled=False)
        ratios.append(compare(site, f"{LARGE_GIB} GiB more"))
    print(f"target: at most {TARGET}")
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
