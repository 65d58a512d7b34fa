"""Restarts, stops or starts one unit, on the generation that is installed."""

from dataclasses import replace
from typing import Literal

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.facts.installed import InstalledServer
from llamastead.operations import switch
from llamastead.operations.proof.evidence import prove
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.steps import check_port
from llamastead.planning.servers.stored import stored_plan
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session.inspection import Inspection

Verb = Literal["restart", "stop", "start"]
Outcome = Literal["restarted", "started", "stopped", "proven", "unchanged"]


def check(host: Inspection, unit: str, verb: Verb) -> None:
    """What can be refused while it still serves."""
    old = host.survey.servers.deployed[unit]
    if not old.unit:
        raise Refused(
            'it has no systemd unit, as with "llama_runtime": "none".',
            f"Run {layout.launcher(unit)} yourself, or deploy it with another runtime.",
        )
    if verb == "stop" or is_done(host, unit, verb):
        return
    server = _as_installed(host, unit)
    paths = [server.program, *(file.path for file in server.files.all)]
    if gone := host.shell.must("find its files", script("missing_files", paths)).text.strip():
        raise Refused(
            f"it could not start, since {gone.splitlines()[0]} is gone. It was left as it is.",
            "Put that file back, or deploy.",
        )
    if not old.available:
        for name, other in host.survey.servers.deployed.items():
            if other.available and other.port == old.port:
                raise Refused(
                    f'"{name}" is using its port, {old.port}.',
                    f'Run "llamastead stop {name}" first.',
                )
        check_port(server.settings, host.survey)


def is_done(host: Inspection, unit: str, verb: Verb) -> bool:
    """A stop is never taken for done: a unit that is not active may be about to start again."""
    old = host.survey.servers.deployed[unit]
    if verb != "start" or _is_down(old) or not old.proof or old.proof.generation != old.generation:
        return False
    # With "idle_stop", a proof stands for every wake.
    return old.listening or (old.healthy and old.proof.invocation == old.invocation)


def control(host: Inspection, unit: str, verb: Verb) -> Outcome:
    """The whole interruption, from the drain to the recorded proof. The caller has the lease."""
    old = host.survey.servers.deployed[unit]
    interrupts = verb != "start" or _is_down(old)
    if interrupts:
        # The drain reads this record, and the stall check keeps away while it is there.
        switch.note_undo(host, [unit] * old.available)
        switch.end_requests(host, "control", unit, verb="stop" if verb == "stop" else "restart")
    if verb == "stop":
        return "stopped"
    try:
        proof = prove(host, replace(_as_installed(host, unit), action="start"))
    except ConnectionLost:
        raise
    except Refused as refused:
        left = "It is not proven. It was left running, and systemd starts it again if it ends."
        if not old.available:
            switch.end_requests(host, "control", unit, verb="stop")
            left = "It is stopped, since it was not proven."
        *others, last = refused.problems
        raise Refused.over([*others, Problem(last.cause, f"{last.fix}\n{left}")]) from None
    host.shell.must("record the proof", script("settle_proof", name=unit, proof=proof.to_json()))
    return "started" if not old.available else "restarted" if interrupts else "proven"


def _is_down(old: InstalledServer) -> bool:
    return old.hung or not (old.listening and not old.failed if old.socket else old.active)


def _as_installed(host: Inspection, unit: str) -> ServerPlan:
    """With the question of its last proof: "known_answer" is not part of a generation."""
    server, old = host.installed(unit), host.survey.servers.deployed[unit]
    proof = old.proof
    if proof and proof.generation == old.generation and proof.question != server.question:
        return stored_plan(server.generation, proof.question, host.survey, host.plan.files)
    return server
