"""Each profile's VRAM on a simulated card: as `fit` says, as a deploy plans, and as allocated."""

import sys
import tempfile
from pathlib import Path

from llamastead.settings.profile import profile_names
from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.full_size import serve_profile
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.simulated import QUICK_BUILD, Card, Gpus
from tests.lab.site import Site
from tests.lab.upstream import Upstream

TARGET = 0.02  # for the plan


def main():
    errors = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("benchmark") as machine,
    ):
        gpus, folder = Gpus(machine, Card()), Folder(Path(scratch, "folder"))
        site = Site(machine, folder, hub, upstream, {}, {"llama_cmake_args": QUICK_BUILD})
        for name in profile_names(None):
            vram = serve_profile(site, gpus, name)[1]
            plan, fit = (mib / vram.allocated - 1 for mib in (vram.planned, vram.from_header))
            print(
                f"{name}: allocated {vram.allocated} MiB, planned {vram.planned} ({plan:+.1%}), "
                f"fit {vram.from_header} ({fit:+.1%}), locked {machine.locked_kib('chat') >> 10}",
                flush=True,
            )
            errors.append(abs(plan))
            site.servers = {}  # or it would still fill the next profile's card
            site.deploy().succeeds()
    print(f"target: the plan is within {TARGET:.0%}")
    return max(errors) > TARGET


if __name__ == "__main__":
    sys.exit(main())
