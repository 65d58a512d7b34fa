"""Which servers a rollback takes back, and to which generations."""

import posixpath
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from llamastead.base.problems import Refused, did_you_mean
from llamastead.facts.launcher import stamped
from llamastead.facts.stored_files import StoredGeneration
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.plan import Plan
from llamastead.planning.servers.compose import image_of
from llamastead.planning.servers.difference import difference
from llamastead.planning.servers.history import History, Step, unit_in
from llamastead.planning.servers.idle import inner_port_clashes
from llamastead.planning.servers.removal import missing_drop_ins, models_in
from llamastead.planning.servers.server import Generation, ServerPlan
from llamastead.planning.servers.steps import ports_held
from llamastead.planning.servers.stored import (
    describe,
    displaced,
    heirs_of,
    held,
    restored,
    shared_ports,
)
from llamastead.settings.host import Settings


@dataclass(frozen=True)
class Rollback:
    servers: tuple[ServerPlan, ...]
    parked: tuple[str, ...]  # those that make way for them
    decisions: tuple[Decision, ...]


def plan_rollback(
    plan: Plan, survey: Survey, stored: Sequence[StoredGeneration], settings: Settings
) -> Rollback:
    """Steps count from where the last deploy left a server, so doing it again changes nothing."""
    # It is in the run for another host's sake, and a server that it once had is not meant.
    helps = settings.roles.main or settings.roles.builds_for
    if helps and not (settings.llama_servers or settings.llama_rollback_servers):
        return Rollback((), (), ())
    history, count = History(survey, stored), settings.llama_rollback_steps
    units = {server.name: server for server in (*plan.servers, *plan.parked)}
    targets: dict[str, StoredGeneration] = {}
    decisions: list[Decision] = []
    for name in _to_roll_back(units, history, settings.llama_rollback_servers):
        steps, server = history.steps(name), units.get(name)
        decisions += _choices(name, steps, count, survey)
        try:
            if server and server.installed and count == 1 and not settings.llama_rollback_servers:
                _check_pin_has_served(server, [g for step in steps for g in step])
            if len(steps) >= count:
                targets |= {unit_in(generation): generation for generation in steps[count - 1]}
            elif steps or settings.llama_rollback_servers:
                raise Refused(
                    f"it has {len(steps)} earlier generation(s), so cannot go back by {count}.",
                    'Lower "llama_rollback_steps", or deploy an older lock file from git.',
                )
        except Refused as refused:
            raise refused.about(f'server "{name}"') from None
    if not targets and helps:
        return Rollback((), (), ())
    if not targets:
        raise Refused(
            "no server that the last deploy changed has an earlier generation to go back to.",
            "Name another with --data llama_rollback_servers=NAME, or deploy an older lock file.",
        )

    chosen = []
    for name, generation in targets.items():
        try:
            chosen.append(_go_back(name, generation, plan, history, settings.llama_retry))
        except Refused as refused:
            raise refused.about(f'server "{name}"') from None
    others = [server for server in plan.servers if server.name not in targets]
    # An earlier rollback brought these back, and this one goes elsewhere.
    parked = [
        s.name
        for s in others
        if history.is_removed(s.name) and heirs_of(s.name, survey) & targets.keys()
    ]
    others = [server for server in others if server.name not in parked]
    making_way = displaced([*chosen, *others], survey, plan.intent)
    chosen = [server for server in chosen if server not in making_way]
    parked += [server.name for server in making_way if server.installed]
    decisions += [
        Decision(
            f'server "{name}"',
            "will be removed",
            "this rollback brings another server back in its place",
        )
        for name in parked
    ]
    for name in parked:
        models = models_in(name, survey)
        for server in chosen:
            is_heir = name in heirs_of(server.name, survey) or server.name in heirs_of(name, survey)
            is_back = not server.installed and (is_heir or models & {m.name for m in server.models})
            if is_back and (shed := list(missing_drop_ins(name, server.name, survey))):
                raise Refused.over(shed)
    ports = {name: port for name, port in ports_held(survey).items() if name not in parked}
    if problems := list(shared_ports(ports | {s.name: s.settings.port for s in chosen if s.runs})):
        raise Refused.over(problems)
    if problems := list(inner_port_clashes([*chosen, *(s for s in others if s not in making_way)])):
        raise Refused.over(problems)
    return Rollback(tuple(chosen), tuple(parked), tuple(decisions))


def _choices(name: str, steps: Sequence[Step], count: int, survey: Survey) -> Iterator[Decision]:
    for number, step in enumerate(steps[: max(count, 5)], 1):
        for generation in step:
            day = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(generation.used_at))
            verb = "go back" if number == count else "could go back"
            unit, now = unit_in(generation), survey.servers.deployed.get(unit_in(generation))
            choice = f"{verb} to {describe(generation.launch, survey)}"
            if unit != name or not now:
                choice += f', as the removed "{unit}"'
            elif generation.launcher != now.launcher:
                choice += f": {difference(now.launch, generation.launch)}"
            reason = f'"llama_rollback_steps" {number} selects it; it was last deployed {day}'
            yield Decision(f'server "{name}"', choice, reason)


def _check_pin_has_served(server: ServerPlan, earlier: Sequence[StoredGeneration]) -> None:
    """After an update that failed, the last switch is an older one, and most likely a good one."""
    assert server.installed
    launches = [server.installed.launch, *(generation.launch for generation in earlier)]
    served = {_commit(launch.program) for launch in launches if launch}
    if not server.installed.hold and served and _commit(server.program) not in served:
        raise Refused(
            f"the pinned llama.cpp, {_commit(server.program)}, never served on this host, so "
            "there is no update to roll back.",
            "Restore the lock file from git. To roll back the last deploy that did succeed, add "
            f"--data llama_rollback_servers={server.name}.",
        )


def _commit(program: str) -> str:
    return posixpath.basename(posixpath.dirname(program)).partition("-")[0]


def _to_roll_back(
    units: Mapping[str, ServerPlan], history: History, names: Sequence[str]
) -> list[str]:
    known = [name for name in {*units, *history.survey.servers.removals} if history.deployed(name)]
    # A member goes back with its swap group.
    groups = {member.name: unit.name for unit in units.values() for member in unit.members}
    names = [groups.get(name, name) for name in names]
    for name in (name for name in names if name not in known):
        raise Refused(
            f'"llama_rollback_servers" names "{name}", which is not a server installed on this '
            "host.",
            f"{did_you_mean(name, known)}It has: {', '.join(sorted(known)) or 'none'}.",
        )
    return list(dict.fromkeys(names)) or history.last_changed(units)


def _go_back(
    name: str, generation: StoredGeneration, whole: Plan, history: History, retry: bool
) -> ServerPlan:
    survey, units = history.survey, [*whole.servers, *whole.parked]
    server = next((unit for unit in units if unit.name == name), None)
    if (failure := survey.servers.failures.get(generation.folder)) and not retry:
        raise Refused(
            f"the generation to go back to failed when it was last tried: {failure.cause}",
            'Try it again with --data llama_retry=true, or raise "llama_rollback_steps".',
        )
    question = generation.proof.question if generation.proof else server.question if server else ""
    hold = Generation.of(name, generation).hold(whole.intent, history.deployed(name), question)
    if history.is_removed(name) or server is None:
        plan = restored(name, hold, survey.servers.removals[name], units, survey)
    else:
        plan = held(server, hold, survey)
        # Only a move between units depends on the other servers' settings too.
        if {m.name for m in plan.models} == {m.name for m in server.models} and not (
            server.hold and server.hold.intent == whole.intent
        ):
            plan = held(server, hold := replace(hold, intent=server.intent), survey)
    fix = "Restore the lock file and the settings of that time, and deploy."
    if posixpath.dirname(plan.program) not in survey.builds.options:
        raise Refused(f"its build {posixpath.dirname(plan.program)} is gone or damaged.", fix)
    if (image := image_of(generation.compose)) and image not in survey.docker.images:
        raise Refused(f"its image {image} is gone, or Docker is not running.", fix)
    own = generation.launch.contents if generation.launch else {}
    for file in plan.files.all:
        present = survey.models.files.get(file.path)
        if present and file.path in own:
            changed = own[file.path] != stamped(present.size, present.modified)
        else:
            changed = bool(present and present.recorded and not present.sha256)
        if changed or file.action != "keep":
            raise Refused(f"{file.path} is gone, or has changed since then.", fix)
    if plan.action == "keep" and plan.installed and plan.installed.hold != hold:
        return replace(
            plan,
            action="prove" if plan.runs else "install",
            reason="its rollback is renewed for the current settings",
        )
    return plan
