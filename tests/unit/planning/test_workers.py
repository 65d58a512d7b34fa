"""A server with workers and those workers, each planned from the other's settings or plan."""

import json
import re
import shlex
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.facts.load_log import parse_load_log
from llamastead.formats.links import write_links
from llamastead.memory.choices import ALL, read_choices
from llamastead.memory.estimate import Model, estimate
from llamastead.memory.split import Device, shared_out
from llamastead.planning.capacity.demand import Knowledge
from llamastead.planning.plan import make_plan
from llamastead.planning.proof.workers import check_closed, shares
from llamastead.planning.servers.stored import stored_plan
from llamastead.planning.workers.offers import Absent, Present
from llamastead.settings.host import read_settings
from llamastead.settings.workers import Roles
from tests.unit.hosts import GIB, PINS, survey
from tests.unit.planning.capacity.test_budget import DENSE, MIXTURE, PATH, card, said

KEY = "ssh-ed25519 " + "A" * 68


def ram(gib):
    return {"meminfo": f"MemTotal: {gib << 20} kB\nMemAvailable: {gib << 20} kB\n"}


def two_cards(mib):
    one = card(mib)
    lines = {
        key: f"{one[key]}\n{one[key].replace(':01:', ':02:')}"
        for key in ("pci", "nvidia-smi", "vram")
    }
    return one | lines


def entry(workers, **keys):
    return {"model": "o/r:Q8_0", "workers": list(workers), "args": "-c 4096"} | keys


def plan_of(sections, settings, model=DENSE, **options):
    known = Knowledge(shapes={PATH: model})
    return make_plan(settings, survey(sections), PINS, {}, known=known, **options)


def as_worker(name, sections, served, **data):
    roles = Roles(name, "den", read_settings({"llama_servers": {"chat": served}}).llama_servers)
    return plan_of(sections, read_settings(data).with_roles(roles))


def main(sections, workers, model=DENSE, own=None, disk=2**40, **keys):
    served = entry(workers, **keys)
    present = {
        name: Present(plan.worker.offers, name, 7022, KEY, "", True, disk)
        for name, theirs in workers.items()
        for plan in [as_worker(name, theirs, served, **own or {})]
    }
    settings = read_settings({"llama_servers": {"chat": served}})
    return plan_of(sections, settings, model, workers=present)


def option(plan, flag):
    args = plan.servers[0].args
    return args[args.index(flag) + 1]


def counts(plan):
    assert not plan.problems, said(plan)
    return [int(count) for count in option(plan, "--tensor-split").split(",")]


def test_a_model_that_no_card_holds_is_split_by_the_free_memory_of_each():
    alone = plan_of(card(4096), read_settings({"llama_servers": {"chat": entry([])}}))
    assert "the servers need" in said(alone)
    plan = main(card(4096), {"attic": card(6144), "shed": card(3072)})
    attic, shed, own = counts(plan)
    assert attic > own > shed
    assert attic + shed + own == 33
    assert option(plan, "--device") == "RPC0,RPC1,CUDA0"
    assert "-DGGML_RPC=ON" in plan.build.cmake
    assert "openssh-client" in plan.packages.missing


def test_what_fits_nowhere_is_refused_by_the_workers_name_with_a_change_that_fits():
    plan = main(card(4096), {"attic": card(4096)}, args="-c 65536")
    assert "on attic has" in said(plan)
    context = said(plan).partition('"ctx-size": ')[2].split()[0]
    assert counts(main(card(4096), {"attic": card(4096)}, args=f"-c {context}"))


def test_a_workers_own_servers_come_first():
    own = {"llama_servers": {"mine": {"model": "o/r:Q8_0", "args": "-c 4096"}}}
    free, busy = (main(card(8192), {"attic": card(8192)}, own=each) for each in (None, own))
    assert counts(busy)[0] < counts(free)[0] - 4
    own["llama_servers"]["mine"]["args"] = "-c 4096 --fit on"
    assert counts(main(card(8192), {"attic": card(8192)}, own=own)) == counts(busy)
    own["llama_servers"]["mine"]["args"] = ""
    assert "beside its own servers" in said(main(card(8192), {"attic": card(8192)}, own=own))


def test_ram_gets_only_what_the_cards_cannot_hold():
    assert counts(main(card(16384), {"attic": ram(64)})) == [1, 32]
    lent, own = counts(main(card(4096), {"attic": ram(64)}))
    assert 8 < lent < own


def test_a_host_with_no_card_holds_its_own_share_in_ram():
    plan = main(ram(4), {"attic": ram(4)}, mlock=True)
    (lent,) = counts(plan)
    assert 14 < lent == int(option(plan, "--n-gpu-layers")) < 22
    assert "the RAM of attic has" in said(main(ram(2), {"attic": ram(2)}))


def test_auto_counts_on_the_workers_too():
    def context(*workers):
        return int(
            option(main(card(6144), dict.fromkeys(workers, card(6144)), args=""), "--ctx-size")
        )

    assert 32768 < context("attic") < context("attic", "shed")
    args = {"ctx-size": 4096, "n-cpu-moe": "auto"}
    plan = main(card(8192) | ram(64), {"attic": card(8192)}, MIXTURE, args=args)
    assert counts(plan)[0] > counts(plan)[1]
    assert 0 < int(option(plan, "--n-cpu-moe")) < 20


def test_the_users_own_split_stands_if_it_gives_each_worker_a_share():
    assert counts(main(card(8192), {"attic": card(8192)}, args="-c 4096 --tensor-split 1,3")) == [
        1,
        3,
    ]
    for wrong in ("0,1", "1"):
        plan = main(card(8192), {"attic": card(8192)}, args=f"-c 4096 -ts {wrong}")
        assert "a share for each of these: CUDA0 of attic, CUDA0" in said(plan)


def test_the_projector_stays_on_the_servers_own_card():
    path = "/srv/mmproj.gguf"
    host = card(8192) | {f"file {path}": f"{GIB} 1 1 1"}
    plan = main(host, {"attic": card(8192)}, mmproj=path)
    assert option(plan, "--mmproj-device") == "CUDA0"
    assert counts(plan)[0] > counts(main(card(8192), {"attic": card(8192)}))[0]


def test_a_workers_disk_must_hold_its_cache():
    assert "its worker attic keeps up to" in said(main({}, {"attic": card(8192)}, disk=GIB))


def test_a_run_without_the_worker_goes_by_its_last_offer_while_that_holds():
    first = main(card(4096), {"attic": card(6144)})
    host = card(4096) | {f"link-file {path}": text for path, text in first.link_files.items()}
    away = Problem("its worker attic is not in this run.", "Add it.")

    def again(workers, **keys):
        settings = read_settings({"llama_servers": {"chat": entry(["attic"]) | keys}})
        return plan_of(host, settings, workers=workers)

    for workers in (None, {"attic": Absent(away, is_left_out=True)}):
        assert again(workers).servers[0].generation == first.servers[0].generation
        assert not again(workers).blockers
    assert "not in this run" in again({"attic": Absent(away)}).blockers["chat"].cause
    changed = {"workers": [{"host": "attic", "gpus": []}]}
    settings = read_settings({"llama_servers": {"chat": entry([]) | changed}})
    assert plan_of(host, settings, workers={"attic": Absent(away, True)}).blockers
    for damage in ('"places": []', '"places": ["x"]'):
        host = {key: re.sub(r'"places": \[[^]]*\]', damage, text) for key, text in host.items()}
        assert again({"attic": Absent(away, is_left_out=True)}).blockers


def test_a_stored_generation_knows_its_workers_and_a_check_does_not_dial_them(tmp_path):
    name = "attic $(x) 'y'"
    planned = main(card(4096), {name: card(6144)}).servers[0]
    assert (
        stored_plan(planned.generation, "", survey()).placement.workers == planned.placement.workers
    )
    (link,) = planned.placement.workers
    assert write_links("chat", [link]).split()[:4] == [
        link.address,
        link.folder,
        link.generation,
        "chat",
    ]
    assert f"Requires={link.socket}" in planned.generation.unit

    def words(*more):
        text = planned.generation.launcher.replace(planned.program, "echo")
        ran = subprocess.run(["sh", "-c", text, "sh", *more], capture_output=True, text=True)
        return shlex.split(ran.stdout)

    assert sorted(words()) == sorted(planned.args)
    assert words()[-4:] == ["--rpc", link.endpoint, "--device", "RPC0,CUDA0"]
    assert not {"--rpc", "--device"} & {*words("--version")}


def test_a_worker_gets_a_driver_the_kernels_of_its_server_and_no_model():
    served = entry(["attic"], args="-c 4096 -ctk q5_1 -ctv q5_1 -fa on")
    plan = as_worker("attic", {"pci": "0000:01:00.0 0x030000 0x10de 0x2204 "}, served)
    assert plan.driver.driver_source
    assert any("q5_1" in each for each in plan.build.cmake)
    assert "-DGGML_RPC_RDMA=OFF" in plan.build.cmake
    assert {"socat", "openssh-server"} <= {*plan.packages.missing}
    assert plan.files == []
    assert "llamastead-worker@" in plan.stack.driver_files.changes[layout.WAKE]
    assert "--device CUDA0" in "".join(plan.worker.files.values())


def test_the_proof_fails_for_a_worker_that_was_skipped_or_can_be_reached():
    one, two = main({}, {"attic": card(6144), "shed": card(6144)}).servers[0].placement.workers
    log = parse_load_log(
        "load_tensors:   CPU_Mapped model buffer size =    28.69 MiB\n"
        f"load_tensors: RPC0[{one.endpoint}] model buffer size =    40.00 MiB\n"
    )
    assert (log.devices, log.host_weights >> 20) == ([], 28)
    assert list(shares([one], log)) == ["Its worker attic holds 40 MiB of the weights."]
    with pytest.raises(Refused, match="its worker shed holds none"):
        list(shares([one, two], log))

    closed = {
        f"as-another-user {one.folder}": "open\nThis port is only for llamastead's servers.\n",
        f"without-key {one.folder}": "llamastead-worker@attic: Permission denied (publickey).\n",
        f"all-reduce {one.folder}": "8022\n",
    }
    check_closed([one], closed)
    for way in closed:
        with pytest.raises(Refused, match="attic"):
            check_closed([one], closed | {way: "8022\nopen\n"})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"workers": ["a", {"host": "a"}]}, 'names "a" twice'),
        ({"workers": [{"name": "a"}]}, '"host" is missing'),
        ({"workers": [f"h{n}" for n in range(16)]}, "up to 15"),
        ({"workers": "a", "swap_group": "g"}, "swap_group"),
        ({"workers": "a", "args": "--rpc a:1"}, "--rpc of its own"),
        ({"workers": "a", "port": 7023}, "reach their workers"),
        ({"workers": "a", "args": "-sm row"}, "whole layers"),
    ],
)
def test_what_cannot_work_is_refused_in_the_settings(keys, cause):
    with pytest.raises(Refused, match=cause):
        read_settings({"llama_servers": {"chat": entry([]) | keys}})


def test_workers_may_be_written_in_any_usual_way():
    forms = (["a", "b"], "a, b", (" a", {"Host": "b", "gpus": "all"}))
    read = (read_settings({"llama_servers": {"c": entry([]) | {"workers": f}}}) for f in forms)
    assert len({json.dumps(each.llama_servers["c"].workers, default=str) for each in read}) == 1


@given(
    st.lists(st.tuples(st.integers(-2, 12), st.booleans()), min_size=1, max_size=6), st.booleans()
)
def test_every_layer_has_one_place_and_every_device_a_layer(sizes, has_ram):
    model, devices = Model(DENSE), [Device(gib * GIB, is_ram) for gib, is_ram in sizes]
    choices = replace(read_choices((), {}, False), context=4096)
    found = shared_out(model, choices, devices, 4 * GIB if has_ram else None)
    assert len(found.split) == len(devices)
    assert min(found.split) >= 1
    assert sum(found.split) == (33 if found.layers == ALL else found.layers)
    assert has_ram or found.layers == ALL
    if min(sizes)[0] >= 2 and sum(gib - 1 for gib, _ in sizes) >= 6:
        uses = estimate(model, found, [1] * len(devices)).cards
        assert all(use.total <= device.space for use, device in zip(uses, devices, strict=True))
