"""Builds, command lines, room and ports."""

import pytest

from llamastead.base.problems import Refused
from llamastead.facts.procfs import parse_listeners
from llamastead.planning.servers.steps import to_undo
from tests.unit.hosts import FOLDERS, cards, plan, refusal, working

UNPRIVILEGED = {"uid-map": "0 100000 65536"}


def line(server, sections=None, options=None):
    sections = sections or {}
    if options is not None:
        sections |= {f"build {plan(sections).build.folder}": options}
    return " ".join(plan(sections, server).servers[0].args)


def test_a_build_is_named_for_what_is_in_it_and_nothing_else():
    folder = plan().build.folder
    assert (
        plan({"cpu-flags": "avx2 avx sse4_2 flush_l1d", "cores": "2"}, {"port": 1}).build.folder
        == folder
    )
    others = [
        plan({"cpu-flags": "sse4_2"}),
        plan(llama_cmake_args=["-DX=1"]),
        plan(cards("1c03")),
        plan(cards("2204")),
    ]
    assert len({folder, *(other.build.folder for other in others)}) == 5


@pytest.mark.parametrize(
    ("sections", "jobs"),
    [
        ({}, 16),
        (cards("2204"), 15),
        ({"meminfo": "MemTotal: 33554432 kB\nMemAvailable: 6291456 kB"}, 4),
        ({"meminfo": "MemTotal: 33554432 kB\nMemAvailable: 1024 kB"}, 1),
        ({"cpu-max": "250000 100000"}, 3),
        ({"memory-max": str(9 * 2**30)}, 6),
    ],
)
def test_jobs_are_as_many_as_cores_and_ram_allow(sections, jobs):
    assert plan(sections).build.jobs == jobs


@pytest.mark.parametrize(
    ("server", "today", "older"),
    [
        ({"mlock": True}, "--load-mode mmap+mlock --no-repack", "--mlock"),
        ({"args": "--no-mmap --mlock"}, "--load-mode mlock --no-repack", "--no-mmap --mlock"),
        ({"args": {"mmap": False}}, "--load-mode none", "--no-mmap"),
        ({"args": {"jinja": False, "swa-full": False}}, "--no-jinja", "--no-jinja"),
    ],
)
def test_options_are_put_in_the_builds_own_words(server, today, older):
    shared = "--jinja --no-jinja --swa-full"
    assert line(server, options=f"{shared} --load-mode --no-repack").startswith(
        f"{today} --metrics"
    )
    assert line(server, options=f"{shared} --mlock --no-mmap").startswith(f"{older} --metrics")


def test_an_option_that_the_build_does_not_list_gets_a_warning():
    planned = plan(
        {f"build {plan().build.folder}": "--ctx-size --jinja"}, {"args": "--ctx-sise 1 --jinja"}
    )
    assert ['"--ctx-size"?' in d.reason for d in planned.decisions if d.warning] == [True]


def test_a_gpu_server_names_its_devices_so_that_it_cannot_fall_back():
    assert "--device CUDA0,CUDA1 --n-gpu-layers 999" in line({}, cards("2204", "2204"))
    assert "--n-gpu-layers 20 --device CUDA1 " in line(
        {"gpus": [1], "args": "-ngl 20"}, cards("2204", "2204")
    )
    assert "--device CUDA0 " in line({"env": {"CUDA_VISIBLE_DEVICES": 1}}, cards("2204", "2204"))
    assert "asks for card 1" in refusal(cards("2204"), {"gpus": [1]})


def test_a_gpu_unit_makes_the_device_nodes_and_hides_none():
    unit = plan(working("580.65.06")).servers[0].generation.unit
    settings = {row.partition("=")[0] for row in unit.splitlines()}
    assert "ExecStartPre=-+nvidia-modprobe -c0 -u" in unit
    assert not settings & {
        "PrivateDevices",
        "DeviceAllow",
        "ProtectClock",
        "ProcSubset",
        "PrivateUsers",
    }
    assert "LimitMEMLOCK" not in settings


def test_a_path_that_systemd_cannot_bind_is_refused():
    for folder, refused in (("/home/a's", True), ("/home/a b", False), ("/mnt/a's", False)):
        said = refusal({f"disk {folder}": "1 99999999 4096 writable"}, llama_models_dir=folder)
        assert ("systemd cannot show" in said) == refused


def test_a_container_that_cannot_lock_is_refused_before_the_download():
    assert "may lock only 8 MiB" in refusal(UNPRIVILEGED, {"mlock": True})
    assert "lxc.prlimit.memlock" in refusal(UNPRIVILEGED | working("580.65.06"), {"mlock": True})
    unlimited = {"init-limits": "Max locked memory         unlimited            unlimited"}
    assert refusal(UNPRIVILEGED | unlimited, {"mlock": True}) == refusal({}, {"mlock": True}) == ""


def test_needs_on_one_disk_add_up_and_a_partial_download_counts():
    five_gib = "1310720 4096 writable"
    one_disk = {f"disk {folder}": f"1 {five_gib}" for folder in FOLDERS}
    assert "has 5.0 GiB free, and needs 5.6 GiB" in refusal(one_disk)
    assert refusal(one_disk | {f"disk {FOLDERS[-1]}": f"2 {five_gib}"}) == ""
    assert refusal(one_disk | {f"partial {plan().files[0].path}": f"{2**30}"}) == ""


def test_too_little_ram_refuses_a_build_and_warns_of_unlocked_weights():
    assert "needs 1.5 GiB of RAM" in refusal({"meminfo": "MemTotal: 524288 kB"})
    planned = plan({"meminfo": "MemTotal: 3145728 kB"})
    assert (planned.problems, [d.subject for d in planned.decisions if d.warning]) == ([], ["RAM"])


def listening(address):
    return f"   0: {address}:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 777 1"


def test_a_port_clashes_only_where_the_addresses_overlap():
    assert parse_listeners(listening("0" * 24 + "01000000"))[0].address == "::1"
    assert "port 8080" in refusal({"listeners": listening("00000000")})
    assert refusal({"listeners": listening("010200C0")}) == ""


def test_going_back_frees_every_port_that_it_needs():
    old, new = {"a": 1, "b": 2, "c": 3, "d": 4}, {"a": 9, "b": 1, "c": 2, "d": 4}
    assert to_undo(["a"], old, new) == {"a", "b", "c"}
    assert to_undo(["c"], old, new) == {"c"}


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ({"chat-template": "templates/chat"}, 'use "chat-template-file"'),
        ("--chat-template Chat.JINJA", 'use "chat-template-file"'),
        ({"idle_stop": "15m"}, 'Move it out of "args"'),
        ("--swap-group main", 'Move it out of "args"'),
    ],
)
def test_a_setting_in_the_wrong_place_is_refused(args, phrase):
    with pytest.raises(Refused, match=phrase):
        plan(server={"args": args})


@pytest.mark.parametrize("template", ["chatml", "llama2-sys", "{{ '</s>' }} a/b.txt"])
def test_a_templates_name_or_text_is_not_taken_for_a_path(template):
    assert template in plan(server={"args": {"chat-template": template}}).servers[0].args
