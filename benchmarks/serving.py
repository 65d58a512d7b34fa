"""Our service beside the same build run by hand, and beside conda-forge's; and bench beside
llama-bench. All on one lab host, with the same model, context and threads.
"""

import json
import os
import statistics
import sys
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from itertools import permutations
from pathlib import Path

from llamastead.base import layout
from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream
from tests.lab.waiting import wait_for

TARGETS = {"by hand": 0.98, "conda-forge": 1.0}
# Each start gets other pages of memory, and so its own speed. Requests are short and many, since
# neighbours in time share the machine's mood.
STARTS, REQUESTS, BURST = 10, 36, 16
THREADS, CONTEXT, TOKENS, DEPTH = os.cpu_count(), 1024, 64, 256
PREBUILT = 9222


def speed(port):
    """Asked from here, since ssh and curl would take their share of the cores."""
    body = {"prompt": "Once", "n_predict": BURST, "ignore_eos": True, "cache_prompt": False}
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/completion", json.dumps(body | {"seed": 1}))
    with closing(connection):
        return json.load(connection.getresponse())["timings"]["predicted_per_second"]


def generation(site):
    machine, ours = site.machine, site.servers["chat"]["port"]
    cache.run("cp", "-a", cache.prebuilt(PREBUILT), machine.root / "opt/conda")
    programs = {
        "by hand": f"{layout.CURRENT}/llama-server",
        "conda-forge": "/opt/conda/bin/llama-server",
    }
    ports = {"ours": ours} | {name: free_port() for name in programs}
    options = f"-m {site.model_path('chat')} -c {CONTEXT} -t {THREADS}"
    speeds = {name: [] for name in ports}
    orders = list(permutations(ports))
    for start in range(STARTS):
        print(f"start {start + 1} of {STARTS}", file=sys.stderr, flush=True)
        machine.sh("pkill -x llama-server; systemctl restart llama-chat")
        for name, program in programs.items():
            machine.sh(f"setsid -f {program} {options} --port {ports[name]} >/dev/null 2>&1")
        for port in ports.values():
            healthy = f"curl -sf 127.0.0.1:{port}/health"
            wait_for(lambda healthy=healthy: machine.host.run(healthy).succeeded, "a server")
            speed(port)
        for number in range(REQUESTS):
            for name in orders[number % len(orders)]:
                speeds[name].append(speed(ports[name]))
    machine.sh("pkill -x llama-server; systemctl restart llama-chat")
    site.wait_until_healthy("chat")

    missed = False
    print(f"ours: {statistics.median(speeds['ours']):.1f} t/s")
    for name, target in TARGETS.items():
        pairs = [a / b for a, b in zip(speeds["ours"], speeds[name], strict=True)]
        starts = [statistics.median(pairs[n * REQUESTS :][:REQUESTS]) for n in range(STARTS)]
        ratio, error = statistics.fmean(starts), statistics.stdev(starts) / STARTS**0.5
        print(
            f"{name}: {statistics.median(speeds[name]):.1f} t/s; ours is {ratio:.3f} of that "
            f"(standard error {error:.3f}, {len(pairs)} pairs; target at least {target})",
            flush=True,
        )
        missed |= ratio < target
    return missed


def agreement(site):
    """A prompt of DEPTH tokens from an empty context, and generation at that depth."""
    tool = f"{layout.CURRENT}/llama-bench -m {site.model_path('chat')} -t {THREADS} -r 3 -o json"
    tests = {"prompt_tps": f"-p {DEPTH} -n 0", "generation_tps": f"-p 0 -n {TOKENS} -d {DEPTH}"}
    ours, theirs = ({metric: [] for metric in tests} for _ in range(2))
    for _ in range(4):
        flags = ("--depth", str(DEPTH), "--tokens", str(TOKENS), "--json")
        runs = json.loads(site.folder.llamastead("bench", *flags).stdout)["box"]["chat"]["runs"]
        for metric, test in tests.items():
            ours[metric] += [run[metric] for run in runs]
            theirs[metric] += json.loads(site.machine.sh(f"{tool} {test}"))[0]["samples_ts"]
    missed = False
    for metric in tests:
        (a, noise_a), (b, noise_b) = (
            (statistics.fmean(each[metric]), statistics.stdev(each[metric]))
            for each in (ours, theirs)
        )
        print(f"{metric}: bench {a:.1f} ± {noise_a:.1f}, llama-bench {b:.1f} ± {noise_b:.1f}")
        missed |= abs(a - b) > noise_a + noise_b
    print("target: they differ by no more than their two standard deviations together")
    return missed


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("benchmark") as machine,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        chat = server(args={"ctx-size": CONTEXT, "threads": THREADS})
        site = Site(machine, Folder(Path(scratch, "folder")), hub, upstream, {"chat": chat})
        site.converge()
        return any([generation(site), agreement(site)])


if __name__ == "__main__":
    sys.exit(main())
