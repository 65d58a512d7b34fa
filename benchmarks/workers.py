"""A server with two workers, beside the same split run by hand over plain TCP; and its restart."""

import json
import math
import random
import shlex
import struct
import sys
import tempfile
import urllib.request
from pathlib import Path

from benchmarks.pairs import medians_of, pairs_of, ratio_of
from tests.lab import cache, models
from tests.lab.client import complete
from tests.lab.cluster import WORKERS, cluster, with_workers
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream
from tests.lab.waiting import wait_for

SPEED, RESENT = 0.9, 0.1
LARGE = "/srv/large.gguf"


def write_large(path):
    """Eight layers of an 8B model's shape, in Q8_0. They are noise: no two tensors are alike."""
    model, noise = models.llama_8b(layers=8, vocabulary=32000, body=models.Q8_0), random.Random(0)
    header, _ = model.parts(extra=model.tokenizer())
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % 32))
        for shape, kind in model.tensors.values():
            if kind == models.F32:
                file.write(struct.pack("<f", 1) * math.prod(shape))
                continue
            blocks = b"".join(struct.pack("<e", 2e-4) + noise.randbytes(32) for _ in range(4096))
            file.write(blocks * (math.prod(shape) // 32 // 4096))


def by_hand(fleet):
    """The same programs and options. Returns the server's port."""
    words, port = fleet["den"].machine.arguments("chat"), free_port()
    program, endpoints = words[0].replace("llama-server", "ggml-rpc-server"), []
    for machine in (fleet[name].machine for name in WORKERS):
        machine.sh(f"systemd-run -u by-hand {program} -H {machine.address} -p 50052 -t 1 -d CPU")
        endpoints.append(f"{machine.address}:50052")
    words[words.index("--rpc") + 1] = ",".join(endpoints)
    words[words.index("--port") + 1] = str(port)
    den = fleet["den"].machine
    den.sh(f"sleep 1; systemd-run -u by-hand -p LimitMEMLOCK=infinity {shlex.join(words)}")
    wait_for(lambda: complete(port, address=den.address), "the server by hand", 300)
    return port


def compare(fleet, what, tokens, count):
    den = fleet["den"]
    ports = (by_hand(fleet), den.servers["chat"]["port"])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def speed(port):
        body = {"prompt": [1], "n_predict": tokens, "ignore_eos": True}
        body["response_fields"] = ["timings"]
        url = f"http://{den.machine.address}:{port}/completion"
        with opener.open(url, json.dumps(body).encode()) as reply:
            return json.load(reply)["timings"]["predicted_per_second"]

    pairs = pairs_of(*ports, speed, count)
    for site in fleet.sites.values():
        site.machine.sh("systemctl stop by-hand; systemctl reset-failed")
    theirs, ours = medians_of(pairs)
    ratio, error = ratio_of(pairs)
    print(
        f"{what} model: {theirs:.2f} t/s by hand, {ours:.2f} t/s ours; ratio {ratio:.3f} (standard "
        f"error {error:.3f}; target: at least {SPEED})",
        flush=True,
    )
    return ratio < SPEED


def restart(fleet):
    machines = [fleet[name].machine for name in WORKERS]

    def sent(work):
        before = sum(machine.link.received() for machine in machines)
        work().succeeds()
        return (sum(machine.link.received() for machine in machines) - before) / 2**20

    first = sent(lambda: fleet.deploy("-y"))
    cached = sum(int(m.sh("du -sb /var/cache/llamastead/worker | cut -f1")) for m in machines) >> 20
    again = sent(lambda: fleet.folder.llamastead("restart", "chat"))
    print(
        f"first start: {first:.0f} MiB sent, of which {cached} MiB can be cached. Restart: "
        f"{again:.0f} MiB, {again / cached:.3f} of those (target: under {RESENT})",
        flush=True,
    )
    return again / cached >= RESENT


def measure(fleet):
    den = fleet["den"]
    fleet.converge()
    missed = compare(fleet, "small", tokens=32, count=300)
    write_large(den.machine.root / LARGE[1:])
    den.servers["chat"] = with_workers(model=LARGE, known_answer=False, mlock=False)
    return any([missed, restart(fleet), compare(fleet, "large", tokens=8, count=100)])


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("benchmark") as machine,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        first = Site(machine, Folder(Path(scratch, "first")), hub, upstream, {"chat": server()})
        first.deploy().succeeds()
        machine.sh("systemctl stop llama-chat")
        with cluster(first, Path(scratch)) as (fleet, _):
            return measure(fleet)


if __name__ == "__main__":
    sys.exit(main())
