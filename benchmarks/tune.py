"""`llamastead tune` from a bad thread count, beside a sweep of every combination.

The sweep is llama-bench with its own sizes, and three runs. It has the thread counts that suit the
host, and not the bad one, which would only make it take longer. Its best and tune's choice are then
measured again in turn, since the best of many is partly luck.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.pairs import pairs_of, ratio_of
from llamastead.base import layout
from llamastead.data.tables import table
from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream

SPEED, TIME = 0.95, 1 / 3
CORES = os.cpu_count()
GRID = {
    "threads": range(1, 2 * CORES + 1),
    "ubatch-size": (128, 256, 512),
    "load-mode": ("mmap+mlock", "mlock"),
}
GOAL = table("tuning")["goals"]["balanced"]
PAIRS = 30


def llama_bench(site, options):
    program = f"{layout.CURRENT}/llama-bench -m {site.model_path('chat')} --repack 0 -r 3 -o json"
    return json.loads(site.machine.sh(f"{program} {options}"))


def seconds_of(prompt, generation):
    return GOAL["prompt"] / prompt["avg_ts"] + GOAL["generation"] / generation["avg_ts"]


def sweep(site):
    lists = " ".join(f"--{name} {','.join(map(str, values))}" for name, values in GRID.items())
    tests = llama_bench(site, lists)
    pairs = (
        (p, g)
        for p in tests
        for g in tests
        if p["n_prompt"]
        and g["n_gen"]
        and (p["n_ubatch"], p["load_mode"]) == (g["n_ubatch"], g["load_mode"])
    )
    prompt, generation = min(pairs, key=lambda pair: seconds_of(*pair))
    return {
        "threads": generation["n_threads"],
        "threads-batch": prompt["n_threads"],
        "ubatch-size": prompt["n_ubatch"],
        "load-mode": prompt["load_mode"],
    }


def measured(site, args):
    both = f"-ub {args.get('ubatch-size', 512)} -lm {args.get('load-mode', 'mmap+mlock')}"
    (prompt,) = llama_bench(site, f"{both} -n 0 -t {args.get('threads-batch', args['threads'])}")
    (generation,) = llama_bench(site, f"{both} -p 0 -t {args['threads']}")
    return seconds_of(prompt, generation)


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("benchmark") as machine,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        chat = server(args={"ctx-size": 512, "threads": 8 * CORES})
        site = Site(machine, Folder(Path(scratch, "folder")), hub, upstream, {"chat": chat})
        site.converge()
        ran, tuning = timed(lambda: site.folder.llamastead("tune", "chat", "--yes", "--json"))
        tuned = json.loads(ran.succeeds().stdout)["box"]["chat"]["args"]
        print(f"{ran.stderr}tune, from {chat['args']}: {tuning:.0f} s, {tuned}", flush=True)
        best, sweeping = timed(lambda: sweep(site))
        print(f"sweep: {sweeping:.0f} s, {best}", flush=True)
        ratio, error = ratio_of(pairs_of(tuned, best, lambda args: measured(site, args), PAIRS))
    print(f"speed: {ratio:.2f} of the best (standard error {error:.2f}); at least {SPEED}")
    print(f"time: {tuning / sweeping:.3f} of the sweep's; target at most {TIME:.3f}")
    return ratio < SPEED or tuning / sweeping > TIME


if __name__ == "__main__":
    sys.exit(main())
