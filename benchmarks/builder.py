"""Two bare hosts to their first token: one compiles, and is then the builder of the other."""

import sys
import tempfile
import time
from pathlib import Path

from tests.lab import cache
from tests.lab.client import complete
from tests.lab.fleet import Fleet
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream

TARGET = 0.1


def first_token(fleet, name):
    began = time.monotonic()
    fleet.deploy("-y").succeeds()
    assert complete(fleet[name].servers["chat"]["port"])
    return time.monotonic() - began


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("first") as first,
        Machine("second") as second,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        first.sh("rm /etc/ccache.conf")  # the lab's shared objects
        fleet = Fleet(Folder(Path(scratch, "folder")), {})
        parts = (fleet.folder, hub, upstream)
        fleet.sites["first"] = Site(first, *parts, {"chat": server()})
        alone = first_token(fleet, "first")
        fleet.sites["second"] = Site(second, *parts, {"chat": server()}, {"llama_builder": "first"})
        helped = first_token(fleet, "second")
    ratio = helped / alone
    print(
        f"first host {alone:.0f} s, second {helped:.1f} s: {ratio:.3f} (target: at most {TARGET})"
    )
    return ratio > TARGET


if __name__ == "__main__":
    sys.exit(main())
