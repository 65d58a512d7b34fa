"""An integrated GPU's memory: its own part, its GTT limit, and the RAM behind that."""

import re

from tests.unit.hosts import GIB
from tests.unit.planning.capacity.test_budget import card, option, planned, said
from tests.unit.planning.test_workers import as_worker, entry

AT = "0000:c1:00.0"
LONG = "-c 32768"  # 3.9 GiB of weights, and 4 GiB of KV


def apu(own, gtt, ram):
    folder = f"/sys/bus/pci/devices/{AT}"
    return {
        "pci": f"{AT} 0x038000 0x1002 0x1586 amdgpu group=render",
        "amd-vram": f"{folder}/mem_info_vram_total:{int(own * GIB)}",
        "amd-gtt": f"{folder}/mem_info_gtt_total:{int(gtt * GIB)}",
        "meminfo": f"MemTotal: {ram * 2**20} kB",
    }


def on(host, **settings):
    return planned(host, llama_backends=["vulkan"], **settings)


def test_beyond_the_gtt_limit_it_is_refused_with_a_limit_that_fits():
    (problem,) = on(apu(0.5, 6, 16), args=LONG).problems
    gtt = int(re.search(r"ttm\.pages_limit=(\d+)", problem.fix)[1]) * 4096 / GIB
    assert "although" not in said(raised := on(apu(0.5, gtt, 16), args=LONG))
    assert not raised.problems
    assert "the servers need" in said(on(apu(0.5, gtt - 1, 16), args=LONG))


def test_no_limit_is_advised_that_the_ram_cannot_back():
    (problem, *_) = on(apu(0.5, 3, 6), args=LONG).problems
    assert "integrated GPU" in problem.cause and "ttm" not in problem.fix


def test_only_what_is_beyond_its_own_part_counts_in_ram():
    assert "the integrated GPU takes" in on(apu(0.5, 64, 6), args=LONG).problems[0].cause
    assert not on(apu(16, 3, 6), args=LONG).problems


def test_its_own_part_is_counted_once_for_two_servers():
    two = {"a": {"args": LONG}, "b": {"args": LONG}}
    assert "this host's RAM" in on(apu(9, 64, 6), servers=two).problems[0].cause


def test_a_containers_limit_does_not_cover_the_gpu():
    assert not on(apu(0.5, 64, 6) | {"container": "docker"}, args=LONG).problems


def test_an_intel_gpu_counts_in_ram():
    host = {"pci": "0000:00:02.0 0x030000 0x8086 0x9a60 i915 group=render"}
    assert not on(host, args=LONG).problems
    assert on(host | {"meminfo": f"MemTotal: {6 * 2**20} kB"}, args=LONG).problems


def test_an_intel_gpu_counts_in_ram_with_its_layers_left_to_llama_cpp():
    host = {"pci": "0000:00:02.0 0x030000 0x8086 0x9a60 i915 group=render"}
    host |= {"meminfo": f"MemTotal: {8 * 2**20} kB"}
    assert "this host's RAM" in on(host, args="-c 65536 -ngl auto").problems[0].cause
    # Here llama.cpp can leave some weights on the disk.
    assert on(host, args=LONG).problems and not on(host, args=f"{LONG} -ngl auto").problems


def test_the_caches_get_what_the_layers_that_llama_cpp_places_leave():
    left, given = (on(apu(0.5, 14, 16), args=f"-c 65536 -ngl {n}") for n in ("auto", "all"))
    assert option(left, "--cache-ram") == option(given, "--cache-ram") < 4096
    small = card(4900) | {"meminfo": f"MemTotal: {8 * 2**20} kB"}
    assert "may exhaust the RAM" not in said(planned(small, args=f"{LONG} -ngl auto"))


def test_auto_stays_within_both_the_limit_and_the_ram():
    results = [on(apu(0.5, *sizes), args="-c auto") for sizes in ((6, 64), (64, 7), (64, 64))]
    assert not any(result.problems or "although" in said(result) for result in results)
    by_limit, by_ram, most = (option(result, "--ctx-size") for result in results)
    assert 4096 < by_limit < most and 4096 < by_ram < most


def test_a_server_that_runs_with_no_context_keeps_its_launcher():
    host = apu(0.5, 32, 64)
    (before,) = on(host | {"amd-gtt": ""}).servers
    assert "--ctx-size" not in before.args and "--ctx-size" in on(host).servers[0].args
    installed = {
        "server chat": f"Launcher={before.generation.folder}/launch",
        "launcher chat": before.generation.launcher,
    }
    assert on(host | installed).servers[0].generation == before.generation


def lent(host, **settings):
    """GiB."""
    result = as_worker("attic", host, entry(["attic"]), llama_backends=["vulkan"], **settings)
    return result.worker.offers.capacity[AT].space / GIB


def test_a_worker_lends_no_more_than_its_gtt_limit_or_its_ram():
    assert 6 < lent(apu(0.5, 6, 64)) <= 6.5
    assert 6 < lent(apu(0.5, 64, 8)) < 8.5
    assert 22 < lent(apu(16, 64, 8)) < 24


def test_a_worker_keeps_ram_back_from_its_gpu():
    assert 110 < lent(apu(0.5, 120, 120)) < 113


def test_an_intel_gpu_on_a_worker_gets_no_size_that_it_did_not_report():
    assert lent({"pci": f"{AT} 0x030000 0x8086 0x9a60 i915 group=render"}) <= 0


def test_a_workers_own_servers_take_from_what_its_gpu_lends_wherever_they_run():
    for gpus in ([0], []):
        mine = {"mine": {"model": "o/r:Q8_0", "args": LONG, "gpus": gpus}}
        assert lent(apu(0.5, 64, 32), llama_servers=mine) < lent(apu(0.5, 64, 32)) - 7.9
