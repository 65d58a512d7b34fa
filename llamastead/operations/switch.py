"""Switches servers to their new generations, proves them, and goes back where that fails."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.facts.installed import Failure, InstalledServer, Proof, Removal
from llamastead.operations.proof.evidence import prove
from llamastead.operations.stage import stage
from llamastead.output import report
from llamastead.planning.proof.answer import ANSWER_TOKENS, request_body
from llamastead.planning.servers.idle import ports_of
from llamastead.planning.servers.named_files import tls_files
from llamastead.planning.servers.removal import outlived
from llamastead.planning.servers.server import (
    LOAD_SECONDS,
    Generation,
    ServerPlan,
    generation_folder,
    key_file_content,
    question_of,
    questions_of,
)
from llamastead.planning.servers.steps import old_keys, ports_held, to_undo
from llamastead.planning.servers.stored import describe, stored_plan
from llamastead.planning.servers.swap_group import former_groups
from llamastead.planning.servers.unit import guard_unit
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session.deployment import Deployment
from llamastead.session.revert_hint import revert_hint


def switch(
    deployment: Deployment, servers: Sequence[ServerPlan], retired: Mapping[str, Removal | None]
) -> None:
    """Brings `servers` to their plan, and stops the `retired` ones for good if that works."""
    survey = deployment.survey
    switching = {s.name: s for s in servers if s.action in ("start", "install")}
    with _owning_up_to_old_keys(switching):
        for server in switching.values():
            stage(deployment, server)

    old_ports = ports_held(survey)
    new_ports = {name: server.settings.port for name, server in switching.items() if server.runs}
    leaving = [n for n in old_ports if n in retired or (n in switching and n not in new_ports)]
    touched = [*switching, *(name for name in retired if name in old_ports)]
    note_undo(deployment, touched)
    # Whatever is leaving goes first: the others may need its port or its VRAM.
    for name in (name for name in touched if name in old_ports):
        held = {old_ports[name], survey.servers.deployed[name].direct_port}
        others = (s for s in switching.values() if s.runs and s.name != name)
        if name in retired or any(held & ports_of(other.settings) for other in others):
            end_requests(deployment, "switch_off", name)

    proofs: dict[str, Proof | None] = {}
    failures: dict[str, Refused] = {}
    budget = deployment.plan.budget
    for server in sorted(servers, key=lambda s: (s.runs, budget.start_order(s) if budget else ())):
        with _noting(failures, server.name):
            proofs[server.name] = _converge(deployment, server)

    # A server that was to stop for good goes on for as long as its successor may be failing.
    undone = to_undo([*failures, *leaving], old_ports, new_ports) if failures else set()
    while groups := former_groups(undone, servers, survey):
        undone = to_undo([*undone, *groups], old_ports, new_ports)
    settled = [s for s in servers if s.action != "keep" and s.name not in undone]
    _settle(deployment, settled, proofs, {} if failures else retired)
    if failures:
        outcomes = _go_back(deployment, [name for name in touched if name in undone], switching)
        *problems, last = (problem for refused in failures.values() for problem in refused.problems)
        raise Refused.over([*problems, Problem(last.cause, "\n".join([last.fix, *outcomes]))])


def _previous(old: InstalledServer | None) -> tuple[str | None, bool]:
    """The generation to go back to, and whether it served."""
    if old is None:
        return None, False
    if old.needs_restart:  # an earlier release may have left an unproven one in place
        return (old.proof.generation, old.serving) if old.proof else (old.generation, False)
    return old.generation, old.serving


def _undo_record(name: str, old: InstalledServer | None) -> str:
    """The variables of undo_record in units.sh."""
    previous, serving = _previous(old)
    proof = old.proof if old and old.proof and old.proof.generation == previous else None
    members = questions_of(proof.question) if proof else {}
    request, expect, locked = _check_of(name, None if members else proof)
    checks = [(m, *_check_of(m, proof and proof.of_member(m))) for m in members]
    # A process counts as untouched only if it is known to run that generation.
    sound = old and old.generation == previous
    values = {
        "format": layout.HOST_FORMAT,
        "previous": generation_folder(name, previous) if previous else "",
        "serving": "yes" if serving else "",
        "at_boot": "yes" if old and serving and old.at_boot else "",
        "invocation": old.invocation if old and sound else "",
        "request": request,
        "expect": expect,
        "locked": locked,
        "members": shlex.join(str(word) for check in checks for word in check),
    }
    return "\n".join(f"{key}={shlex.quote(str(value))}" for key, value in values.items())


def _check_of(name: str, proof: Proof | None) -> tuple[str, str, int]:
    """What the guard asks, what it expects to hear, and how much must be locked."""
    locked = proof.locked if proof else 0
    if (question := question_of(proof.question if proof else "")) and question.prompt:
        return request_body(name, question, ANSWER_TOKENS[-1]), question.expect, locked
    return "", "", locked


def note_undo(deployment: Deployment, names: list[str]) -> None:
    if not names:
        return
    survey = deployment.survey
    words = [word for n in names for word in (n, _undo_record(n, survey.servers.deployed.get(n)))]
    has_units = deployment.settings.llama_runtime != "none" or ports_held(survey)
    text = script(
        "switch_begin",
        words,
        guard=script("guard", load_seconds=LOAD_SECONDS),
        guard_unit=guard_unit() if has_units and "systemd" in survey.os.traits else "",
    )
    deployment.shell.must("record how to undo the changes to the servers", text)


def end_requests(deployment: Deployment, how: str, name: str, **values: object) -> None:
    """Runs a script that waits for the server's requests, and then stops or restarts it."""
    seconds = deployment.settings.llama_drain_seconds
    if (old := deployment.survey.servers.deployed.get(name)) and old.active:
        report.progress(
            deployment.host, f'server "{name}": stopping, after up to {seconds} s for its requests'
        )
    text = script(how, name=name, drain_seconds=seconds, **values)
    output = deployment.shell.must(f'switch the server "{name}"', text, timeout=seconds + 300)
    if f"cut {name}" in output.sections:
        report.progress(deployment.host, f'server "{name}": its requests were cut off')


def _converge(deployment: Deployment, server: ServerPlan) -> Proof | None:
    folder = server.generation.folder
    if server.action in ("start", "install"):
        key, runs = key_file_content(server.key), "yes" if server.runs else ""
        cert, tls_key = tls_files(server.name, server.settings)
        files = {"key": key, "secrets": server.secrets, "tls_cert": cert, "tls_key": tls_key}
        end_requests(deployment, "switch", server.name, generation=folder, runs=runs, **files)
    elif server.action == "enable":
        unit = layout.unit_name(server.name)
        deployment.shell.must(f"enable {unit}", script("systemctl", ["enable", "--quiet", unit]))
    if not server.runs or server.action == "keep":
        return None
    try:
        return prove(deployment, server)
    except ConnectionLost:
        raise
    except Refused as refused:
        # The generation that served until now is not to blame.
        if server.action == "start" and _previous(server.installed) != (
            server.generation.name,
            True,
        ):
            failure = Failure(server.question, refused.problems[0].cause)
            text = script("settle_failure", generation=folder, record=failure.to_json())
            deployment.shell.run(text)
        raise


def _settle(
    deployment: Deployment,
    servers: list[ServerPlan],
    proofs: dict[str, Proof | None],
    leaving: Mapping[str, Removal | None],
) -> None:
    words = []
    for server in servers:
        proof, hold = proofs[server.name], server.hold
        words += [server.name, proof.to_json() if proof else "", hold.to_json() if hold else ""]
    going = []
    for name, amended in outlived(servers, deployment.survey).items():
        going += [name, amended.to_json(), ""]
    for name, record in leaving.items():
        # A rollback leaves the order of the generations alone.
        going += [name, record.to_json() if record else ""]
        going += ["yes" if record and not record.parked else ""]
    if words or going:
        text = script("settle", words, leaving=shlex.join(going))
        deployment.shell.must("record the proofs", text)


def _go_back(deployment: Deployment, names: list[str], planned: dict[str, ServerPlan]) -> list[str]:
    """Returns what became of each, for the user."""
    if not names:
        return []
    before = deployment.survey
    deployment.shell.must("go back", script("go_back", names))
    deployment.survey_again()
    outcomes = []
    failures: dict[str, Refused] = {}
    for name in names:
        if not _previous(before.servers.deployed.get(name))[1]:
            outcomes.append(f'"{name}" is stopped, since it was not proven.')
            continue
        with _noting(failures, name):
            old = deployment.survey.servers.deployed[name]
            question = old.proof.question if old.proof else ""
            restored = stored_plan(Generation.of(name, old), question, before)
            proof = prove(deployment, restored).to_json()
            deployment.shell.must(
                "record the proof", script("settle_proof", name=name, proof=proof)
            )
            what = describe(old.launch, before)
            outcomes.append(f'"{name}" is serving again, and proven: {what}.')
            if name in planned and planned[name].secrets:
                outcomes.append('Its "env" is as it was too.')
            if name in planned and planned[name].keyed and not restored.keyed:
                outcomes.append(f'As before, "{name}" asks for no API key.')
            if name in planned and old.generation != planned[name].generation.name:
                outcomes.append(revert_hint(deployment, name, old.launch))
    return [
        *outcomes,
        *(
            f"Restoring the previous version failed too, for {refused}"
            for refused in failures.values()
        ),
    ]


@contextmanager
def _owning_up_to_old_keys(switching: Mapping[str, ServerPlan]) -> Iterator[None]:
    try:
        yield
    except ConnectionLost:
        raise
    except Refused as refused:
        raise Refused.over([*refused.problems, *old_keys(switching.values())]) from None


@contextmanager
def _noting(failures: dict[str, Refused], name: str) -> Iterator[None]:
    """One server's failure does not hold up the others. A lost connection ends it all."""
    try:
        yield
    except ConnectionLost:
        raise
    except Refused as refused:
        failures.setdefault(name, refused.about(f'server "{name}"'))
