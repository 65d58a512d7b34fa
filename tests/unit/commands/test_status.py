"""What status makes of a host's vital signs."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.commands.status import symptoms
from llamastead.commands.status.drift import drift
from llamastead.facts.health import CardFigures, parse_health
from llamastead.formats.pictures import names_only
from llamastead.remote.scripts import script
from tests.unit.hosts import MODULE_BUILT, cards, kernel, plan, survey, working

NOW = 1_800_000_000
STARTED = 'Started llama-chat.service - llama.cpp server "chat".'
STOPPING = 'Stopping llama-chat.service - llama.cpp server "chat"...'
AGAIN = "llama-chat.service: Scheduled restart job, restart counter is at 1."
OOM = "llama-chat.service: A process of this unit has been killed by the OOM killer."
KILLED = "llama-chat.service: Main process exited, code=killed, status=9/KILL"
IN_DOCKER = "llama-chat.service: Main process exited, code=exited, status=137/n/a"
CRASHED = "llama-chat.service: Main process exited, code=dumped, status=11/SEGV"


def kinds(*events, restarts=None, ago=60, oom_kills=0, swap=""):
    restarts = events.count(AGAIN) if restarts is None else restarts
    lines = (f"{NOW - ago}.{n:06} systemd[1]: {event}" for n, event in enumerate(events))
    health = parse_health(
        {
            "now": str(NOW),
            "oom-kills": str(oom_kills),
            "unit chat": f"SubState=running\nNRestarts={restarts}\nResult=success",
            "events chat": "\n".join(lines),
            "swap chat": swap,
        }
    )
    return [
        each.kind for each in symptoms.of_unit("chat", health.units["chat"], health.has_run_out)
    ]


def test_an_oom_kill_stands_until_somebody_restarts_the_server():
    assert kinds(STARTED, OOM, KILLED, AGAIN, STARTED) == ["oom"]
    assert kinds(STARTED, OOM, KILLED, AGAIN, STARTED, STOPPING, STARTED, restarts=0) == []
    assert kinds(STARTED, OOM, KILLED, AGAIN, STARTED, restarts=0) == []
    assert kinds(STARTED, OOM) == ["oom"]  # a swap group's member


@pytest.mark.parametrize("death", [KILLED, IN_DOCKER])
def test_a_bare_kill_counts_only_where_the_kernel_has_run_out(death):
    assert kinds(STARTED, death, AGAIN, STARTED, oom_kills=1) == ["oom"]
    assert kinds(STARTED, death, AGAIN, STARTED) == []
    assert kinds(STARTED, STOPPING, death, oom_kills=1) == []


def test_three_restarts_in_a_quarter_of_an_hour_are_a_loop():
    once = (CRASHED, AGAIN, STARTED)
    assert kinds(STARTED, *once * 2) == []
    assert kinds(STARTED, *once * 3) == ["restarts"]
    assert kinds(STARTED, *once * 30, ago=1000) == []


def test_swap_is_summed_over_a_routers_children():
    assert kinds(swap="VmSwap:\t 20000 kB\n") == []
    assert kinds(swap="VmSwap:\t 20000 kB\nVmSwap:\t 20000 kB\n") == ["swap"]


def of_host(host=None, at_work=("0000:01:00.0",), **health):
    sections = working("580.65.06") | MODULE_BUILT | (host or {})
    found = symptoms.of_host(plan(sections), survey(sections), parse_health(health), at_work)
    return {each.kind: str(each) for each in found}


@pytest.mark.parametrize(
    ("links", "narrow"),
    [
        ("0000:01:00.0, 4, 16", True),
        ("00000000:01:00.0, 1, 16\n0000:01:00.0, , ", True),  # nvidia-smi alone
        ("00000000:01:00.0, 4, 4\n0000:01:00.0, 4, 16", True),  # its most is the slot's
        ("0000:01:00.0, 8, 16", False),
        ("0000:01:00.0, 4, 4", False),
        ("0000:01:00.0, 0, 255", False),
        ("00000000:01:00.0, [N/A], [N/A]", False),
        ("0000:02:00.0, 1, 16", False),
    ],
)
def test_a_link_is_narrow_at_four_lanes_of_more(links, narrow):
    assert ("pcie" in of_host(links=links)) == narrow


def test_an_idle_cards_link_counts_only_in_a_narrow_slot():
    assert not of_host(at_work=(), links="0000:01:00.0, 1, 16, 16")
    assert not of_host(at_work=(), links="0000:01:00.0, 1, 16, ")
    assert "pcie" in of_host(at_work=(), links="0000:01:00.0, 4, 16, 4")


def test_a_driver_that_is_not_installed_yet_has_no_symptom():
    for host, settings in ((cards("2204"), {}), (working("550.163.01"), {"nvidia_driver": "580"})):
        planned = plan(host, **settings)
        assert planned.driver.driver_source
        assert not list(symptoms.of_host(planned, survey(host), parse_health({}), ()))


@pytest.mark.parametrize(
    ("said", "is_red"),
    [
        ("It is RED.", True),
        ("A blurred, colored one", False),
        ("Red or blue", False),
        (None, False),
    ],
)
def test_a_colour_is_a_whole_word_and_the_only_one(said, is_red):
    assert names_only("red", said) == is_red


def test_only_a_kernel_that_came_since_the_boot_waits_for_a_reboot():
    host = kernel("6.12.9+deb13-amd64", "6.12.20+deb13-amd64")
    assert list(of_host(host)) == ["module"]
    found = of_host(host, **{"new-kernels": "vmlinuz-6.12.20+deb13-amd64"})
    assert "First build the missing module" in found["reboot"]


def test_new_libraries_under_an_old_module_wait_for_a_reboot():
    host = {"nvidia-smi": "Failed to initialize NVML: Driver/library version mismatch"}
    assert "a reboot is needed" in of_host(host)["reboot"]


def test_a_bare_host_has_drifted():
    assert 'server "chat": it is not deployed' in "".join(map(str, drift(plan(), survey())))


ROW = "echo '00000000:01:00.0, 5120, 6144, {}'"
UNKNOWN = """echo 'Field "power.draw.instant" is not a valid field to query.'; exit 2"""


@pytest.mark.parametrize(
    ("instant", "mean", "watts"),
    [
        (ROW.format("118.20"), ROW.format("61.50"), 118.2),
        (UNKNOWN, ROW.format("61.50"), 61.5),
        (ROW.format("[N/A]"), ROW.format("61.50"), 61.5),
        (ROW.format("[N/A]"), ROW.format("[N/A]"), None),
    ],
)
def test_power_is_the_draw_of_the_moment_where_the_driver_tells_it(tmp_path, instant, mean, watts):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(f'#!/bin/sh\ncase "$*" in *.instant) {instant} ;; *.draw) {mean} ;; esac\n')
    smi.chmod(0o755)
    said = subprocess.check_output(
        ["sh", "-c", script("host_health", cards="0000:01:00.0", boundary="--")],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    found = parse_health({"cards": said.partition("-- cards")[2].partition("-- links")[0]}).cards
    assert found["0000:01:00.0"] == CardFigures(5120, 6144, watts)


SECTIONS = ("now", "cards", "links", "unit a", "events a", "swap a", "oom-kills")
PIECES = ("0000:01:00.0", ", ", "\n", "1", "9" * 400, ".5", " x[1]: ", OOM, STARTED, "[N/A]", "²")


@given(st.dictionaries(st.sampled_from(SECTIONS), st.lists(st.sampled_from(PIECES)).map("".join)))
def test_whatever_a_host_says_gives_figures_or_none(sections):
    health = parse_health(sections)
    assert all(link.lanes > 0 and link.most <= 32 for link in health.links.values())
    assert all(ago >= 0 for unit in health.units.values() for ago in unit.oom_kills)
