"""What `llamastead fit` transfers, and its time beside a pyinfra run that gathers one fact.

The model is Qwen3.6-35B-A3B's header, with a vocabulary of its size, on the stand-in Hub.
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.pairs import medians_of
from tests.lab import models
from tests.lab.folder import Folder
from tests.lab.hub import Blob, Hub
from tests.lab.machine import Machine

TARGET = 2.0  # of the bytes, and of the time
ROUNDS = 11
FIT = ("llamastead", "fit", "lab/large:Q4_K_M", "--vram", "6GiB", "--", "-ncmoe", "auto")
FACT = ("pyinfra", "inventory/home.py", "fact", "server.Hostname")


def seconds(folder, command):
    start = time.perf_counter()
    folder.run(*command).succeeds()
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as scratch, Hub() as hub, Machine("benchmark") as machine:
        header, size = models.qwen35("35B", body=models.Q8_0).parts(words=True)
        hub.publish("lab/large", {"large-Q4_K_M.gguf": Blob.hollow(header, size)})
        folder = Folder(Path(scratch, "folder"))
        folder.environment["HF_ENDPOINT"] = hub.url
        folder.inventory(box=machine.ssh_data())
        first, transferred = seconds(folder, FIT), hub.bytes_sent / len(header)
        print(f"first run: {first:.2f} s, {transferred:.2f} times the header's {len(header)} bytes")

        rounds = [(seconds(folder, FACT), seconds(folder, FIT)) for _ in range(ROUNDS)]
        fact, fit = medians_of(rounds)
        print(f"cached: one fact {fact:.2f} s, fit {fit:.2f} s, ratio {fit / fact:.2f}")
    print(f"target: at most {TARGET}, for both")
    return max(transferred, fit / fact) > TARGET


if __name__ == "__main__":
    sys.exit(main())
