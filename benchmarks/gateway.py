"""Requests through the gateway, with a key and TLS, beside the same ones sent to the server.

Each opens a new connection, so the gateway's figures include a TLS handshake.
"""

import json
import os
import re
import ssl
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.pairs import medians_of, pairs_of, ratio_of
from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.gateway import GatewayClient, own_certificate
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import FILE, REPO, Site, server
from tests.lab.upstream import Upstream

SPEED, FIRST_TOKEN, STREAMS = 0.98, 1.02, 200
PROMPT, TOKENS = 512, 32
# Enough for a standard error well under the 2 % that the targets allow.
SPEED_PAIRS, PROMPT_PAIRS = 1000, 200
MEMORY = "for pid in $(pgrep -x nginx); do cat /proc/$pid/smaps_rollup; done"


def stream(client, prompt, tokens, cached=False, began=lambda: None):
    """When each token came, in seconds from before the connection was opened."""
    body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "cache_prompt": cached}
    start, times = time.perf_counter(), []
    with closing(client.send("/completion", body | {"model": "chat", "stream": True})) as asked:
        for line in asked.getresponse():
            if line.startswith(b"data: "):
                times.append(time.perf_counter() - start)
                event = json.loads(line[6:])
                if len(times) == 1:
                    began()
    assert event["stop"] and event["tokens_predicted"] == tokens, event
    return times


def speed(client):
    times = stream(client, "Once", TOKENS)
    return (TOKENS - 1) / (times[-1] - times[0])


def compare(what, unit, pairs):
    straight, through = medians_of(pairs)
    ratio, error = ratio_of(pairs)
    print(
        f"{what}: {straight:.1f} {unit} direct, {through:.1f} through the gateway; ratio "
        f"{ratio:.3f} (standard error {error:.3f}, {len(pairs)} pairs)",
        flush=True,
    )
    return ratio


def latency(direct, gateway):
    def first_tokens(cached):
        def wait(client):
            return 1000 * stream(client, [*range(1000, 1000 + PROMPT)], 1, cached)[0]

        return pairs_of(direct, gateway, wait, PROMPT_PAIRS)

    generation = compare("generation", "t/s", pairs_of(direct, gateway, speed, SPEED_PAIRS))
    cold = compare("first token", "ms", first_tokens(cached=False))
    compare("first token of a cached prompt", "ms", first_tokens(cached=True))
    print(f"targets: generation at least {SPEED}, and the first token under {FIRST_TOKEN}")
    return generation < SPEED or cold >= FIRST_TOKEN


def many_streams(machine, gateway):
    def memory():
        return sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", machine.sh(MEMORY)))) / 1024

    at_rest, under_way, ended = memory(), threading.Semaphore(0), []

    def one(number):
        stream(gateway, f"{number}, ", 100, began=under_way.release)
        ended.append(number)

    with ThreadPoolExecutor(STREAMS) as pool:
        running = [pool.submit(one, number) for number in range(STREAMS)]
        begun = sum(under_way.acquire(timeout=120) for _ in running)
        loaded, at_once = memory(), begun - len(ended)
    lost = sum(bool(each.exception()) for each in running)
    print(
        f"{at_once} streams at once, {lost} lost (target: {STREAMS}, and none). nginx's memory "
        f"(PSS): {at_rest:.1f} MiB at rest, {loaded:.1f} MiB with those"
    )
    return bool(lost) or at_once < STREAMS


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        Hub() as hub,
        Upstream(cache.source()) as upstream,
        Machine("benchmark") as machine,
    ):
        hub.publish(REPO, {FILE: cache.model()})
        chat = server(args={"ctx-size": 1024, "threads": os.cpu_count(), "parallel": 1})
        entry = {"port": free_port(), "api_key": {"env": "GATE"}, "tls": "self-signed"}
        folder = Folder(Path(scratch, "folder"))
        site = Site(machine, folder, hub, upstream, {"chat": chat}, {"llama_gateway": entry})
        folder.environment["GATE"] = "a-key"
        site.converge()
        trust = ssl.create_default_context(cafile=own_certificate(machine))
        gateway = GatewayClient(entry["port"], "a-key", trust)
        direct = GatewayClient(chat["port"])
        missed = latency(direct, gateway)
        chat["args"]["threads"] = os.cpu_count() - 1
        site.converge()
        compare("generation with a core free", "t/s", pairs_of(direct, gateway, speed, SPEED_PAIRS))
        chat["args"] |= {
            "threads": os.cpu_count(),
            "parallel": STREAMS,
            "ctx-size": 256 * STREAMS,
            "threads-http": 2 * STREAMS,
        }
        site.converge()
        return many_streams(machine, gateway) or missed


if __name__ == "__main__":
    sys.exit(main())
