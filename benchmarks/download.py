"""Having a model on a host, verified, beside two ways of doing it by hand. `make benchmark`

All three run on one lab host against the stand-in Hub, in turn. Ours is the whole of
`pyinfra … tasks/models.py` over SSH, with its start, its survey and the flush to disk.
The argument `capped` or `uncapped` runs that half alone.
"""

import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.lab import cache, large
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.site import STORE, Site, server
from tests.lab.upstream import Upstream

GB = 10**9
CAP = 5_000_000  # bytes a second, for each connection
LEAST_SPEED_CAPPED, MOST_TIME_UNCAPPED, MOST_MIB, MOST_GROWTH = 4.0, 1.15, 200, 1.15
FILE = "large-Q8_0.gguf"


class Race:
    def __init__(self, site, scratch):
        self.site, self.scratch = site, scratch
        self.ways = {"llamastead": self.ours, "curl, openssl": self.curl, "hf download": self.hf}
        site.machine.sh(
            "apt-get update -q && apt-get install -qy python3-venv && python3 -m venv /opt/hf && "
            f"{site.machine.pip_environment()} /opt/hf/bin/pip install -q huggingface_hub"
        )

    def publish(self, size):
        self.blob, self.repo = large.blob(self.scratch / "large", size), f"lab/{size}"
        self.site.hub.publish(self.repo, {FILE: self.blob})
        self.site.servers = {"large": server(model=f"{self.repo}:Q8_0", enabled=False)}
        for task in ("lock", "packages", "accounts"):
            self.site.task(task).succeeds()

    def ours(self):
        assert self.blob.sha256 in self.site.task("models").succeeds().text

    def curl(self):
        url = f"{self.site.hub.url}/{self.repo}/resolve/main/{FILE}"
        said = self.site.machine.sh(f"curl -sSfL -o /srv/file {url} && openssl sha256 /srv/file")
        assert self.blob.sha256 in said

    def hf(self):
        plain = f"HF_ENDPOINT={self.site.hub.url} HF_HUB_DISABLE_XET=1 HF_HOME=/srv/hf"
        self.site.machine.sh(f"{plain} /opt/hf/bin/hf download {self.repo} {FILE}")

    def seconds(self, way):
        self.site.machine.sh(f"rm -rf /srv/* {STORE}/* && sync")
        self.site.hub.bytes_sent = 0
        start = time.perf_counter()
        way()
        elapsed = time.perf_counter() - start
        assert self.site.hub.bytes_sent >= self.blob.size
        return elapsed

    def run(self, size, cap=None):
        """With a cap, one round is enough: the cap sets the pace, and not this machine's load."""
        ways = dict(list(self.ways.items())[: 3 if cap else 2])
        self.publish(size)
        self.site.hub.faults.bytes_per_second = cap
        times = {name: [] for name in ways}
        for _ in range(1 if cap else 3):
            for name, way in ways.items():
                times[name].append(self.seconds(way))
        print(f"{size / GB:g} GB, {f'{cap / 1e6:g} MB/s a connection' if cap else 'no cap'}:")
        for name, each in times.items():
            spread = f"{min(each):.1f} to {max(each):.1f}"
            print(f"  {name}: {statistics.median(each):.1f} s ({spread})", flush=True)
        return [statistics.median(each) for each in times.values()]

    def peak_memory(self):
        """The most that all processes of the job hold at once, in MiB: shared out, and summed."""
        peaks, run = [0, 0], threading.Thread(target=self.seconds, args=(self.ours,))
        look = (
            "for pid in $(pgrep -s $(cat /run/llamastead/jobs/model-*/pid | paste -sd,)); do "
            "cat /proc/$pid/smaps_rollup; done 2>/dev/null | "
            "awk '/^Pss:/ { p += $2 } /^Rss:/ { r += $2 } END { print p + 0, r + 0 }'"
        )
        self.site.machine.sh("rm -rf /run/llamastead/jobs")
        run.start()
        while run.is_alive():
            now = self.site.machine.sh(look).split()
            peaks = [max(peak, int(kib) / 1024) for peak, kib in zip(peaks, now, strict=True)]
        assert all(peaks)
        return peaks


def uncapped(race):
    quarter, _ = race.run(10 * GB // 4)
    whole, curl = race.run(10 * GB)
    race.site.hub.faults.bytes_per_second = 4 * CAP  # so that every connection is open at once
    pss, rss = race.peak_memory()
    share, growth = whole / curl, whole / quarter / 4
    print(f"10 GB, no cap: {share:.2f} of curl and openssl's time; at most {MOST_TIME_UNCAPPED}")
    print(f"10 GB against 2.5: {growth:.2f} of the time for each byte; at most {MOST_GROWTH}")
    print(f"memory for 10 GB: {pss:.0f} MiB (PSS), {rss:.0f} MiB (RSS summed); under {MOST_MIB}")
    return share <= MOST_TIME_UNCAPPED and growth <= MOST_GROWTH and pss < MOST_MIB


def capped(race):
    ours, *others = race.run(GB // 2, CAP)
    speed = min(others) / ours
    print(f"capped: {speed:.2f} times the speed of the faster; at least {LEAST_SPEED_CAPPED}")
    return speed >= LEAST_SPEED_CAPPED


def main(names):
    halves = [{"uncapped": uncapped, "capped": capped}[name] for name in names]
    with (
        tempfile.TemporaryDirectory(dir=cache.CACHE) as scratch,
        Hub() as hub,
        Upstream() as upstream,
        Machine("benchmark") as machine,
    ):
        upstream.commit(tag="v1.0.0")
        race = Race(Site(machine, Folder(Path(scratch, "folder")), hub, upstream), Path(scratch))
        return [half(race) for half in halves].count(False)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["uncapped", "capped"]))
