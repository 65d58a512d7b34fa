"""Each server is shown its own cards, keeps the user's names for them, and misses one that goes."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.planning.servers.stored import stored_plan
from tests.unit.hosts import plan, refusal, survey, system, toolkit, working

UNCOMPRESSED = "-DGGML_CUDA_COMPRESSION_MODE=none"


def host(*buses, uuids=None, lost=None):
    uuids = dict(zip(buses, uuids or buses, strict=True))
    rows = [f"00000000:0{n}:00.0, 0x220410DE, 8.6, 580.65.06, A card" for n in buses]
    if lost:
        rows.append(
            f"Unable to determine the device handle for GPU0000:0{lost}:00.0: Unknown Error"
        )
    return working("580.65.06") | {
        "pci": "\n".join(f"0000:0{n}:00.0 0x030000 0x10de 0x2204 nvidia" for n in buses),
        "nvidia-smi": "\n".join(rows),
        "vram": "\n".join(f"00000000:0{n}:00.0, 24576 MiB, GPU-{uuids[n]}a" for n in buses),
    }


def deployed(sections, entry):
    launcher = plan(sections, entry).servers[0].generation.launcher
    return {"server chat": "", "launcher chat": launcher}


def started(server):
    """Its program's variables and words, as a shell gives them."""
    show = """sh -c 'env; cat /dev/fd/3; echo "$*"' -"""
    launcher = server.generation.launcher.replace(server.program, show)
    ran = subprocess.run(["sh", "-c", launcher], env={"PATH": os.defpath}, capture_output=True)
    return ran.stdout.decode()


@pytest.mark.parametrize(
    ("entry", "visible", "words"),
    [
        ({}, "GPU-1a,GPU-2a,GPU-3a", "--device CUDA0,CUDA1,CUDA2"),
        ({"gpus": [1]}, "GPU-2a", "--device CUDA0"),
        ({"gpus": [2, 0]}, "GPU-1a,GPU-3a", "--device CUDA1,CUDA0"),
        ({"gpus": []}, "", "--device none"),
        ({"args": "-dev cuda1 -ot exps=CUDA1"}, "GPU-2a", "--device CUDA0 -ot exps=CUDA0"),
        ({"gpus": [1], "args": "-devd CUDA2"}, "GPU-2a,GPU-3a", "-devd CUDA1"),
        ({"gpus": [1], "args": "--tags CUDA2"}, "GPU-2a", "--tags CUDA2"),
        ({"gpus": [1], "env": {"MTMD_BACKEND_DEVICE": "CUDA2"}}, "GPU-2a,GPU-3a", "DEVICE=CUDA1"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "2,GPU-1"}}, "GPU-3a,GPU-1a", "--device CUDA0,CUDA1"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "1,-1,2"}}, "GPU-2a", "--device CUDA0 "),
        ({"env": {"CUDA_VISIBLE_DEVICES": "MIG-7"}}, "MIG-7", "--device CUDA0 "),
    ],
)
def test_a_server_is_shown_its_own_cards_alone(entry, visible, words):
    said = started(plan(host(1, 2, 3), entry).servers[0])
    assert f"CUDA_VISIBLE_DEVICES={visible}\n" in said
    assert words in said


def test_the_members_of_a_swap_group_are_counted_within_the_groups_cards():
    entries = {n: {"model": "o/r:Q8_0", "swap_group": "g", "gpus": [n]} for n in (1, 2)}
    (group,) = plan(host(1, 2, 3), llama_servers={f"m{n}": e for n, e in entries.items()}).servers
    said = started(group)
    assert "CUDA_VISIBLE_DEVICES=GPU-2a,GPU-3a\n" in said
    assert said.index("device = CUDA0") < said.index("[m2]") < said.index("device = CUDA1")
    stored = stored_plan(group.generation, "", survey(host(1, 2, 3)))
    assert [member.placement.devices for member in stored.members] == [("CUDA1",), ("CUDA2",)]


@given(st.lists(st.integers(0, 3), unique=True), st.integers(0, 3))
def test_a_launcher_reads_back_in_the_users_names(gpus, other):
    entry = {"gpus": gpus, "args": f"-ot a=CUDA{other},b=CUDA_Host"}
    (server,) = plan(host(1, 2, 3, 4), entry).servers
    assert server.generation.launch.args == server.args
    stored = stored_plan(server.generation, "", survey()).placement
    assert (stored.devices, stored.cards) == (server.placement.devices, server.placement.cards)


@pytest.mark.parametrize("word", ["GPU-9", "GPU-", "2", "first"])
def test_a_visible_device_that_is_no_one_card_is_refused(word):
    said = refusal(host(1, 2), {"env": {"CUDA_VISIBLE_DEVICES": word}})
    assert "does not name exactly one of these cards: 0 (GPU-1a), 1 (GPU-2a)" in said


@pytest.mark.parametrize(
    ("entry", "now", "phrase"),
    [
        ({"gpus": [0]}, host(2, 3), "its card at 0000:01:00.0 is gone"),
        ({}, host(1, 2), "its card at 0000:03:00.0 is gone"),
        ({"gpus": [1]}, host(2, 3), "was card 1, and is now card 0"),
        ({"gpus": [2]}, host(2, 3), "was card 2, and is now card 1"),
        ({"gpus": [0]}, host(0, 1, 2, 3), "was card 0, and is now card 1"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, host(2, 3), "is gone"),
        ({"args": "-dev CUDA0"}, host(2, 3), "is gone"),
    ],
)
def test_a_card_that_is_gone_or_has_another_number_is_a_failure(entry, now, phrase):
    sections = now | deployed(host(1, 2, 3), entry)
    assert phrase in refusal(sections, entry) and "llama_accept_cards" in refusal(sections, entry)
    assert phrase not in refusal(sections, entry, llama_accept_cards=True)


@pytest.mark.parametrize(
    ("before", "entry", "now"),
    [
        ({"gpus": [0]}, {"gpus": [0]}, host(1, 2, lost=3)),
        ({}, {"gpus": [0, 1]}, host(1, 2, lost=3)),
        ({"gpus": [2]}, {"gpus": [1]}, host(2, 3)),
        ({"gpus": [0]}, {"gpus": []}, host(2, 3, lost=1)),
        ({"gpus": [0]}, {"gpus": [2]}, host(1, 2, 3)),
        ({}, {}, host(1, 2, 3, 4)),
        ({"gpus": [1]}, {"gpus": [1]}, host(4, 5, 6, uuids=(1, 2, 3))),
        ({"gpus": [1]}, {"gpus": [1]}, host(1, 2, 3, uuids=(1, 9, 3))),
    ],
)
def test_what_leaves_no_doubt_of_the_card_goes_on(before, entry, now):
    assert refusal(now | deployed(host(1, 2, 3), before), entry) == ""


def test_a_new_server_is_not_numbered_past_a_card_that_the_driver_has_lost():
    assert "has lost the card at 0000:01:00.0" in refusal(host(2, lost=1), {"gpus": [0]})


def test_a_launcher_that_lists_no_cards_is_held_to_their_count():
    old = deployed(host(1, 2), {})
    lines = old["launcher chat"].splitlines()
    old["launcher chat"] = "\n".join(x for x in lines if "GPU-" not in x and "# CUDA" not in x)
    assert refusal(host(1, 2) | old) == ""
    assert "its card 1 is gone" in refusal(host(1) | old)


@pytest.mark.parametrize(
    ("sections", "settings", "expected"),
    [
        ({"pci": "0000:01:00.0 0x030000 0x10de 0x2204"}, {}, True),
        (working("535.309.01") | toolkit("12.8"), {}, True),
        (working("535.309.01") | toolkit("12.6"), {}, False),
        (working("550.163.01") | toolkit("12.9"), {}, False),
        (
            working("535.309.01") | toolkit("12.9"),
            {"llama_cmake_args": ["-DGGML_CUDA_COMPRESSION_MODE=speed"]},
            False,
        ),
    ],
)
def test_a_driver_before_550_gets_kernels_that_it_can_unpack(sections, settings, expected):
    assert (
        UNCOMPRESSED in plan(system("Debian 12") | sections, **settings).build.cmake
    ) == expected


def test_a_newer_driver_keeps_the_uncompressed_build_and_an_older_one_gets_its_own():
    old, new = (system("Debian 12") | working(v) | toolkit("12.9") for v in ("535.3", "580.6"))
    plain, packed = plan(old).build.folder, plan(new).build.folder
    assert plan(new | {f"build {plain}": ""}).build.folder == plain != packed
    assert plan(old | {f"build {packed}": ""}).build.folder == plain
