"""A first deploy beside the by-hand recipe, an update beside a cold build, and an update's downtime
beside `systemctl restart`. `make benchmark`

Two bare lab hosts, with no compiled objects to share, are used one after the other.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.lab import cache
from tests.lab.client import Client, complete
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream
from tests.lab.waiting import wait_for

FIRST_TOKEN, UPDATE, MORE_DOWNTIME = 0.6, 0.1, 1.0
# One from each of llama.cpp's layers.
CHANGED = ("ggml/src/ggml-backend.cpp", "src/llama-context.cpp", "tools/server/server-queue.cpp")


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def cold(name):
    machine = Machine(name)
    machine.write("/etc/ccache.conf", "")
    return machine


def by_hand(hub, upstream):
    """Returns the seconds of each step, and leaves the line at the speed that it settled on."""
    port, url = free_port(), f"{hub.url}/{REPO}/resolve/main/{FILE}"
    packages = "build-essential cmake curl git libssl-dev"
    with cold("by-hand") as machine:
        apt = f"apt-get update && apt-get install -y --no-install-recommends {packages}"
        steps = {
            "packages": timed(machine.sh, apt),
            "clone": timed(machine.sh, f"git clone --depth=1 {upstream.url} llama.cpp"),
            "build": timed(
                machine.sh, "cd llama.cpp && cmake -B build && cmake --build build -j $(nproc)"
            ),
        }
        hub.faults.line_speed = int(cache.model().stat().st_size / (steps["build"] / 2))
        steps["download"] = timed(machine.sh, f"curl -fsSL -o /srv/model.gguf {url}")
        steps["hash"] = timed(machine.sh, "sha256sum /srv/model.gguf")
        program = "/root/llama.cpp/build/bin/llama-server"
        machine.sh(f"systemd-run {program} -m /srv/model.gguf -c 512 -t 1 --port {port}")
        steps["first token"] = timed(wait_for, lambda: complete(port), "a token")
    return steps


def downtime(site, change):
    """The seconds for which a client that asks without pause gets no token."""
    with Client(site.servers["chat"]["port"], pause=0.02) as client:
        time.sleep(1)
        change()
        wait_for(lambda: "Paris" in site.ask("chat"), "an answer")
    ((last_answer, next_answer),) = client.outages
    return next_answer - last_answer


def build_seconds(machine):
    """Of the first build's job, from its start to its last word."""
    times = machine.sh("stat -c %.3Y /run/llamastead/jobs/build-*/s[ct]*").split()
    return max(map(float, times)) - min(map(float, times))


def update(site, number, path):
    site.upstream.commit(f"v1.0.{number}", {path: f"int changed_in_update_{number} = 1;\n"})

    def both():
        site.folder.llamastead("update").succeeds()
        assert "Build llama.cpp" in site.deploy().succeeds().changed

    return timed(both)


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        steps = by_hand(hub, upstream)
        print("by hand:", json.dumps({step: round(s, 1) for step, s in steps.items()}), flush=True)

        with cold("ours") as machine:
            site = Site(machine, Folder(Path(scratch, "folder")), hub, upstream, {"chat": server()})
            ours = timed(lambda: site.deploy().succeeds())
            first = ours / sum(steps.values())
            print(f"first token: {ours:.0f} s against {sum(steps.values()):.0f} s, {first:.2f}")

            build, locks = build_seconds(machine), []
            updates = []
            for number, path in enumerate(CHANGED, 1):
                locks.append(site.folder.lock.read_text())
                updates.append(update(site, number, path))
                print(f"update of {path}: {updates[-1]:.1f} s", flush=True)
            share = statistics.median(updates) / build
            print(f"update: {share:.3f} of a cold build of {build:.0f} s")

            # To and fro between the last two builds, so that each switch is a real update's.
            locks = [locks[-1], site.folder.lock.read_text()]
            restarts, switches = [], []
            for lock in locks * 4:
                restarts.append(downtime(site, lambda: machine.sh("systemctl restart llama-chat")))
                site.folder.lock.write_text(lock)
                switches.append(downtime(site, lambda: site.deploy().succeeds()))
            restart, switch = statistics.median(restarts), statistics.median(switches)
            print(
                f"downtime: {switch:.2f} s (at most {max(switches):.2f}), restart {restart:.2f} s"
            )
    print(f"targets: {FIRST_TOKEN}, {UPDATE}, and {MORE_DOWNTIME} s more than a restart")
    return first > FIRST_TOKEN or share > UPDATE or switch > restart + MORE_DOWNTIME


if __name__ == "__main__":
    sys.exit(main())
