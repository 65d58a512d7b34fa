import copy
import shutil
import subprocess
from collections import Counter

import pytest

from llamastead.base import layout
from tests.lab.fleet import Fleet, copies, hosts_said
from tests.lab.folder import Folder
from tests.lab.ports import free_port
from tests.lab.site import Site, server
from tests.lab.waiting import wait_for

WRONG = {"prompt": "Say hi.", "expect": "zebra"}
ROLLING = ("--data", "llama_rolling=true")
HELD = "not reached, since {} failed: its servers were not switched"


def fleet_of(first, machines, path):
    """Named against the alphabet, so that only the inventory gives their order."""
    folder = Folder(path / "folder")
    shutil.copy(first.folder.path / "llamastead.id", folder.path)
    sites = [Site(m, folder, first.hub, first.upstream, {"chat": server()}) for m in machines]
    return Fleet(folder, dict(zip("zyx", sites, strict=False)))


def with_ghost(fleet):
    """The same hosts, after one on whose port nothing listens."""
    ghost = copy.copy(fleet["z"])
    ghost.settings = {"ssh_port": free_port()}
    return Fleet(fleet.folder, {"ghost": ghost, **fleet.sites})


def hold_at(site, program, condition="true"):
    """Stops the host's next use of a program, until the flag that it then makes is removed."""
    site.machine.write(
        f"/usr/local/bin/{program}",
        f"#!/bin/sh\nif {condition}; then rm $0; touch /var/tmp/lab-held\n"
        "  while [ -e /var/tmp/lab-held ]; do sleep 0.1; done\nfi\n"
        f'exec /usr/bin/{program} "$@"\n',
        0o755,
    )
    return site.machine.root / "var/tmp/lab-held"


def start(fleet, *flags):
    command = ("pyinfra", "inventory/home.py", "deploy.py", "-y", *flags)
    return fleet.save().start(*command, stderr=subprocess.STDOUT)


@pytest.fixture(scope="module")
def three_machines(first_deploy):
    with copies(first_deploy[0].machine, 3) as machines:
        yield machines


@pytest.fixture
def fleet(first_deploy, three_machines, tmp_path):
    fleet = fleet_of(first_deploy[0], three_machines, tmp_path)
    fleet.deploy("-y").succeeds()
    return fleet


def test_hosts_are_surveyed_side_by_side_share_their_pins_and_end_in_one_summary(
    first_deploy, tmp_path
):
    first, _ = first_deploy
    with copies(first.machine, 2) as machines:
        fleet = fleet_of(first, machines, tmp_path)
        fleet.folder.environment["GIT_TRACE"] = str(trace := tmp_path / "git-trace")
        flags = [hold_at(site, "uname") for site in fleet.sites.values()]
        first.hub.reset()
        process = start(with_ghost(fleet))
        wait_for(lambda: all(flag.exists() for flag in flags), "both surveys at once")
        for flag in flags:
            flag.unlink()
        said = process.communicate()[0]

        assert process.returncode == 1, said
        servers, _, summary = said.partition("\n--> Hosts:\n")
        assert all(f'{name}: "chat" serves at' in servers for name in "zy"), said
        ghost, *others, fix = summary.splitlines()
        assert ghost.startswith("    ghost  unreachable: Could not connect")
        assert others == ["    z      changed", "    y      changed"]
        assert fix.startswith('Check that "ssh" reaches')
        listings = Counter(path for path in first.hub.requests if path.startswith("/api/"))
        assert set(listings.values()) == {1}, listings
        assert trace.read_text().count("built-in: git ls-remote") == 1

        before = fleet.snapshot()
        again = fleet.deploy("-y").succeeds()
        assert hosts_said(again) == {"z": "unchanged", "y": "unchanged"}
        assert fleet.snapshot() == before


@pytest.mark.slow
def test_a_run_that_asks_first_asks_once_and_deploys_whoever_it_can(fleet):
    fleet.set_context(768)
    fleet["z"].settings["llama_runtime"] = "podman"
    fleet["y"].servers["chat"]["known_answer"] = WRONG
    before = fleet.snapshot()

    for flags, answer in ((["--dry"], None), ([], "no\n")):
        ran = with_ghost(fleet).deploy(*flags, answer=answer).fails("Hosts (nothing was done)")
        assert [hosts_said(ran)[name] for name in "yx"] == ["would change"] * 2
    assert hosts_said(fleet.deploy("--dry", "-y"))["x"] == "not checked for changes"
    assert (
        hosts_said(fleet.deploy("--dry", *ROLLING))["x"] == "would not be switched, since z failed"
    )
    assert fleet.snapshot() == before

    said = hosts_said(with_ghost(fleet).deploy(answer="\n").fails())
    assert said["ghost"].startswith("unreachable")
    assert said["z"].startswith('failed: "llama_runtime"')
    assert said["y"].startswith('failed: server "chat"')
    assert said["x"] == "changed"
    assert fleet.contexts() == [512, 512, 768]

    fleet["z"].settings.clear()
    del fleet["y"].servers["chat"]["known_answer"]
    first, _ = fleet.converge("--data", "llama_retry=true")
    assert hosts_said(first) == {"z": "changed", "y": "changed", "x": "unchanged"}


@pytest.mark.slow
def test_an_ignored_failure_still_stops_a_rolling_update(fleet):
    fleet.set_context(768)
    fleet["z"].servers["chat"]["known_answer"] = WRONG
    mine = "from llamastead.run import deploy\ndeploy(_ignore_errors=True)"
    (fleet.folder.path / "deploy.py").write_text(mine)
    said = hosts_said(fleet.deploy("-y", *ROLLING).succeeds())
    assert said["z"].startswith("failed") and said["y"] == HELD.format("z")
    assert fleet.contexts() == [512, 512, 512]


@pytest.mark.slow
def test_the_summary_is_there_when_every_host_fails(fleet):
    ran = with_ghost(fleet).deploy("-y", "--data", "llama_runtime=podman").fails()
    assert [line.split(":")[0] for line in hosts_said(ran).values()] == [
        "unreachable",
        *["failed"] * 3,
    ]
    ran = fleet.deploy("--ssh-port", str(free_port())).fails()
    assert [line.split(":")[0] for line in hosts_said(ran).values()] == ["unreachable"] * 3


@pytest.mark.slow
def test_a_missing_key_file_costs_one_host_and_a_new_pin_changes_none(fleet):
    fleet["z"].settings["ssh_key"] = str(fleet.folder.path / "no-key")
    fleet.folder.lock.unlink()
    said = hosts_said(fleet.deploy("-y").fails())
    assert said.pop("z").startswith("unreachable: No such private key file")
    assert said == {"y": "unchanged", "x": "unchanged"}
    assert "--> Hosts" not in fleet.deploy("-y", "--limit", "x").succeeds().text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("context", "flags"),
    [
        (600, ROLLING),
        (610, (*ROLLING, "--no-wait")),
        (620, (*ROLLING, "--parallel", "1")),
        (630, (*ROLLING, "--no-wait", "--parallel", "1")),
        (640, ("--serial",)),
    ],
)
def test_one_at_a_time_stops_at_the_first_failure_and_the_next_run_finishes(fleet, context, flags):
    fleet.set_context(context)
    fleet["y"].servers["chat"]["known_answer"] = WRONG
    untouched = fleet["x"].invocations()
    said = hosts_said(with_ghost(fleet).deploy("-y", *flags).fails())
    assert said["z"] == "changed"
    assert 'did not say "zebra"' in said["y"]
    assert said["x"] == HELD.format("y")
    assert fleet.contexts() == [context, 512, 512]
    assert fleet["x"].invocations() == untouched

    del fleet["y"].servers["chat"]["known_answer"]
    first, _ = fleet.converge(*flags)
    assert hosts_said(first) == {"z": "unchanged", "y": "changed", "x": "changed"}
    assert fleet.contexts() == [context] * 3


@pytest.mark.slow
def test_a_host_that_fails_before_its_switch_holds_back_only_later_rolling_ones(fleet):
    fleet.set_context(700)
    fleet["z"].settings |= {"llama_rolling": True, "llama_cmake_args": ["--no-such-option"]}
    fleet["x"].settings["llama_rolling"] = True
    said = hosts_said(fleet.deploy("-y").fails())
    assert "did not build" in said.pop("z")
    assert said == {"y": "changed", "x": HELD.format("z")}
    assert fleet.contexts() == [512, 700, 512]
    del fleet["z"].settings["llama_cmake_args"]
    fleet.converge()


@pytest.mark.slow
def test_a_waiting_host_has_its_download_and_keeps_its_turn(fleet):
    fleet.set_context(800)
    last = fleet["x"]
    blob = last.sample("rolling")
    flag = hold_at(fleet["z"], "base64", "[ -e /var/lib/llamastead/switches/chat.undo ]")
    process = start(fleet, *ROLLING)
    wait_for(lambda: flag.exists() or process.poll() is not None, "the first switch", 600)
    assert flag.exists(), process.stdout.read()
    assert last.holds(blob)

    def heard():
        return last.machine.sh(f"cat {layout.VARIABLES['LEASE']}.beat")

    before = heard()
    wait_for(lambda: heard() != before, "a heartbeat")
    assert fleet.contexts()[1:] == [512, 512]
    flag.unlink()
    said = process.communicate()[0]
    assert process.returncode == 0, said
    assert "waiting for y: one host at a time" in said
    assert fleet.converge(*ROLLING)[0].changed == []
    assert fleet.contexts() == [800] * 3
