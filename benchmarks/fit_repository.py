"""How long `llamastead fit` takes for a repository of 20 quants, on a Hub with latency.

    python -m benchmarks.fit_repository [CHECKOUT]

With another CHECKOUT of llamastead, the two are timed in turn. Nothing is cached between runs.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.pairs import medians_of
from tests.lab import hub as stand_in
from tests.lab import models

LATENCY = 0.05  # seconds, for each request
ROUNDS = 3
REPO = "unsloth/Qwen3.6-35B-A3B-GGUF"
FIT = ("fit", REPO, "--vram", "6GiB", "--ram", "24GiB")
QUANTS = {
    models.IQ2_S: "UD-IQ2_XXS UD-IQ2_M UD-Q2_K_XL",
    models.IQ3_XXS: "UD-IQ3_XXS UD-IQ3_S UD-Q3_K_M UD-Q3_K_XL",
    models.Q4_K: "UD-IQ4_XS UD-IQ4_NL UD-Q4_K_S UD-Q4_K_M UD-Q4_K_XL",
    models.Q5_K: "UD-Q5_K_S UD-Q5_K_M UD-Q5_K_XL",
    models.Q6_K: "UD-Q6_K UD-Q6_K_XL",
    models.Q8_0: "Q8_0 UD-Q8_K_XL",
    models.BF16: "BF16",
}


def publish(hub):
    files = {}
    for kind, names in QUANTS.items():
        header, size = models.qwen35("35B", body=models.Q8_0, experts=kind).parts(words=True)
        for name in names.split():  # a size of its own gives each file a hash of its own
            files[f"m-{name}.gguf"] = stand_in.Blob.hollow(header, size + len(files))
    hub.publish(REPO, files)


def seconds(hub, checkout, scratch):
    hub.reset()
    environment = {
        "HF_ENDPOINT": hub.url,
        "XDG_CACHE_HOME": tempfile.mkdtemp(dir=scratch),
        "PYTHONPATH": checkout,
        "PYTHONPYCACHEPREFIX": scratch,
    }
    command = [Path(sys.executable).with_name("llamastead"), *FIT]
    start = time.perf_counter()
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "UD-Q4_K_M" in ran.stdout, ran.stderr
    return time.perf_counter() - start, len(hub.requests), hub.bytes_sent / 2**20


def main():
    reply = stand_in._Handler.do_GET

    def late(handler):
        time.sleep(LATENCY)
        reply(handler)

    checkouts = [str(Path(path).absolute()) for path in (Path(__file__).parents[1], *sys.argv[1:])]
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(stand_in._Handler, "do_GET", late),
        stand_in.Hub() as hub,
    ):
        publish(hub)
        seconds(hub, checkouts[0], scratch)  # compiles the libraries
        rounds = [[seconds(hub, each, scratch) for each in checkouts] for _ in range(ROUNDS)]
    for checkout, runs in zip(checkouts, zip(*rounds, strict=True), strict=True):
        taken, requests, mib = medians_of(runs)
        print(f"{checkout}: {taken:.1f} s, {requests} requests, {mib:.1f} MiB")


if __name__ == "__main__":
    main()
