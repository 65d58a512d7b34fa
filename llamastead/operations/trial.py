"""Runs a server or llama-bench beside the units, with the servers in its way paused.

A pause is a switch that is never settled. So if this run dies, the guard brings them back.
"""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

from llamastead.base.problems import OutOfTime, Problem, Refused
from llamastead.operations import switch
from llamastead.operations.proof.evidence import prove
from llamastead.output import report
from llamastead.planning.proof.checks import start_failure
from llamastead.planning.servers.server import ServerPlan, url
from llamastead.remote.api import Api
from llamastead.remote.scripts import script
from llamastead.remote.shell import Output
from llamastead.session.inspection import Inspection

Consent = Callable[[str], None]  # raises unless the user agrees


def in_the_way(host: Inspection, server: ServerPlan) -> list[str]:
    """The units that must pause for a trial of it: its own, and any that it does not fit beside."""
    running = [name for name, old in host.survey.servers.deployed.items() if old.available]
    own = [name for name in running if name == server.generation.server]
    if (own and server.runs) or own == running:
        return own
    budget = host.weigh()
    units = {demand.group for demand in budget.running}
    if (
        (demand := budget.demands.get(server.name))
        and demand.model
        and units >= {*running} - {*own}
    ):
        space = budget.space_for(budget.as_running(demand), generous=True)
        if all(demand.vram) and budget.fitting(demand, space, True)(demand.model, demand.choices):
            return own
    return running


def check_may_try(host: Inspection, server: ServerPlan) -> None:
    if server.placement.workers:
        raise Refused(
            "this test runs outside the server's systemd unit, which alone leads to its workers.",
            'Change its settings by hand, deploy it enabled, and compare with "llamastead bench".',
        )
    for file in server.files.all:
        access = host.survey.models.access.get(file.path)
        if access and not access.reachable:
            raise Refused(
                "this test runs outside the server's systemd unit, where the user llamastead may "
                f"not enter a folder above {file.path}.",
                'Give that folder "chmod o+x", or move the file. "namei -l" shows which it is.',
            )


@contextmanager
def pausing(host: Inspection, units: Sequence[str], consent: Consent) -> Iterator[None]:
    if units:
        consent(f"Pause {', '.join(units)} on {host.host.name}?")
    before = {name: host.survey.servers.deployed[name].generation for name in units}
    if host.take_lease() and before != {
        name: old.generation for name, old in host.survey.servers.deployed.items() if name in units
    }:
        raise Refused("another run has changed its servers just now.", "Run this again.")
    switch.note_undo(host, list(units))
    # A deploy's Ctrl-C exits at once, and leaves it to the guard. Here only a second one does.
    at_once = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for name in units:
            switch.end_requests(host, "switch_off", name)
        yield
    finally:
        signal.signal(signal.SIGINT, at_once)
        _bring_back(host, units)


def _bring_back(host: Inspection, units: Sequence[str]) -> None:
    host.shell.must("bring the servers back", script("go_back", units))
    host.survey_again()
    problems: list[Problem] = []
    for name in units:
        report.progress(host.host, f'server "{name}": starting again')
        try:
            proof = prove(host, replace(host.installed(name), action="start")).to_json()
            host.shell.must("record the proof", script("settle_proof", name=name, proof=proof))
        except Refused as refused:
            problems += refused.about(f'server "{name}", after its pause').problems
    host.survey_again()
    if problems:
        raise Refused.over(problems)


def run(host: Inspection, server: ServerPlan, launcher: str, seconds: float) -> Output:
    """To its end. Its sections are "status", "out" and "log"."""
    with _started(host, server, launcher, ()):
        return _wait(host, seconds, None)


@contextmanager
def serving(host: Inspection, server: ServerPlan, launcher: str, seconds: float) -> Iterator[Api]:
    """On a loopback port of its own, where no client disturbs it."""
    taken = {listener.port for listener in host.survey.servers.listeners}
    port = next(port for port in count(18080) if port not in taken)
    address = url(server.settings.model_copy(update={"listen": "127.0.0.1", "port": port}))
    api = replace(Api.of(host.shell, server), url=address, routed=False)
    with _started(host, server, launcher, ("--host", "127.0.0.1", "--port", str(port))):
        output = _wait(host, seconds, api)
        if "healthy" not in output.sections:
            raise failure(server, "it stopped while starting", output)
        yield api


def failure(server: ServerPlan, what: str, output: Output) -> Refused:
    fix = "Enable it with these settings and deploy, which keeps its log and names the cause."
    return start_failure(server.generation.server, what, output["log"], fix)


@contextmanager
def _started(
    host: Inspection, server: ServerPlan, launcher: str, more: Sequence[str]
) -> Iterator[None]:
    name, mlock = server.generation.server, "yes" * server.settings.mlock
    text = script(
        "trial_start",
        name=name,
        launcher=launcher,
        watch=script("trial_watch", more, name=name, mlock=mlock, token=host.shell.lease),
        on_nvidia="yes" * server.placement.on_nvidia,
        modeset="yes" * server.placement.nvidia_modeset,
    )
    host.shell.must("start a trial", text)
    try:
        yield
    finally:
        with suppress(Refused):  # then its watcher ends it
            host.shell.run(script("trial_end"))


def _wait(host: Inspection, seconds: float, api: Api | None) -> Output:
    deadline = time.monotonic() + seconds
    while True:
        text = script(
            "trial_wait",
            seconds=math.ceil(min(max(deadline - time.monotonic(), 1), 60)),
            url=api.url if api else "",
            key_file=api.key_file if api else "",
        )
        output = host.shell.must("wait for a trial", text)
        if output.sections.keys() & {"healthy", "status"}:
            return output
        if time.monotonic() >= deadline:
            raise OutOfTime(seconds)
