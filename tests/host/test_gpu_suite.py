"""`make test-gpu` itself, on a simulated card, with no network, apt or systemd."""

import json
import shlex
import shutil

import pytest

from tests.gpu.pack import pack
from tests.lab import cache
from tests.lab.simulated import QUICK_BUILD, TOOLKIT

pytestmark = pytest.mark.slow

# The paths and the namespace are a deploy's, so that ccache has the objects.
ISOLATED = f"""
ip link set lo up
mount -t tmpfs none /run/systemd
for program in systemctl journalctl apt-get dpkg-query git; do
    mount --bind /dev/null /usr/bin/$program
done
export PATH={TOOLKIT}/bin:/usr/bin:/bin GPU_WORK=/var/cache/llamastead/build LANG=C.UTF-8 LC_ALL=C
export CCACHE_NAMESPACE=$(gcc -march=native -Q --help=target | sha256sum | cut -c1-16)
make -C /srv/checkout test-gpu ARGS="$1"
"""


def test_it_builds_serves_proves_and_measures_from_its_packed_inputs(cuda, gpus):
    machine = cuda.machine
    machine.sh("apt-get update && apt-get install -y --no-install-recommends python3 iproute2")
    checkout = machine.root / "srv/checkout"
    shutil.copytree(cache.CHECKOUT, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    tree = sum(file.stat().st_size for file in checkout.rglob("*"))
    parts = pack("3.13", checkout / ".gpu")
    assert all(part.stat().st_size + tree < 64 * 2**20 for part in parts)

    def run(*more):
        options = [*(f"--cmake={each}" for each in QUICK_BUILD), "--batch=64", *more]
        options += ["--profiles", "qwen3.5-4b", "qwen3.6-27b"]
        ran = machine.host.run("unshare -mn sh -ec %s sh %s", ISOLATED, shlex.join(options))
        return ran.rc, ran.stdout + ran.stderr

    parts[-1].rename(checkout / "elsewhere")
    assert "copy all of .gpu/part*" in run()[1]
    (checkout / "elsewhere").rename(parts[-1])
    assert "Run it again to go on" in run("--minutes=1.6")[1]

    gpus.spoil_batches(512)
    status, said = run("--minutes=60")
    assert status and "computes long prompts wrongly" in said, said
    gpus.spoil_batches(0)
    status, said = run()
    assert status == 0 and "All passed" in said, said

    folder = checkout / ".gpu/results"
    results = json.loads((folder / "results.json").read_text())
    print(results)
    assert results["proof"]["devices"] == ["CUDA0"] and "Paris" in results["proof"]["answer"]
    assert results["speed"]["generation"]["ratio"] > 0
    memory = results["memory of qwen3.5-4b"]
    assert memory["fit_mib"] == pytest.approx(memory["after_a_batch_mib"], rel=0.05)
    assert "too large for this machine" in results["memory of qwen3.6-27b"]
    assert "CUDA0 model buffer size" in (folder / "servers.log").read_text()
    assert len([*folder.iterdir()]) == 4 and gpus.used() == [0]
    machine.sh("rm -r /srv/checkout /var/cache/llamastead/build")
