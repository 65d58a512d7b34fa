"""Going back to a stored generation: which one, and what it must then be proven to do."""

import posixpath
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from llamastead import layout
from llamastead.facts.installed import Hold
from llamastead.facts.launcher import Launch, parse_launcher
from llamastead.facts.leftovers import StoredGeneration
from llamastead.facts.survey import Survey
from llamastead.planning.compose import image_of
from llamastead.planning.decision import Decision
from llamastead.planning.difference import difference
from llamastead.planning.models import ModelFile, ServerFiles
from llamastead.planning.placement import Placement, layers_of
from llamastead.planning.server_steps import check_port, next_step, ports_held
from llamastead.planning.servers import Generation, ServerPlan, question_of, questions_of
from llamastead.planning.swap_group import all_cards, all_files
from llamastead.problems import Problem, Refused, did_you_mean
from llamastead.settings.args import value_of
from llamastead.settings.host import Settings
from llamastead.settings.server import Server

_SAME_DEPLOY = 2  # seconds. Earlier releases settled one server after another.


def stored_plan(
    generation: Generation, question: str, survey: Survey, planned: Iterable[ModelFile] = ()
) -> ServerPlan:
    """What its launcher says of a generation, as a plan to start it."""
    launch = parse_launcher(generation.launcher)
    if launch is None:
        raise Refused(
            f"{generation.folder}/launch is damaged.", "Deploy with --data llama_retry=true."
        )
    pinned, questions = {file.path: file for file in planned}, questions_of(question)
    whole = _stored(
        generation.server, launch, generation, "" if questions else question, survey, pinned
    )
    members = tuple(
        _stored(name, member, generation, questions.get(name, ""), survey, pinned)
        for name, member in launch.members.items()
    )
    if not members:
        return whole
    return replace(whole, files=all_files(members), placement=all_cards(members), members=members)


def _stored(
    name: str,
    launch: Launch,
    generation: Generation,
    question: str,
    survey: Survey,
    pinned: Mapping[str, ModelFile],
) -> ServerPlan:
    options = launch.options

    def files(flag: str) -> tuple[ModelFile, ...]:
        sizes = {path: survey.files[path].size for path in launch.files if path in survey.files}
        return tuple(
            pinned.get(path) or ModelFile(path, path, None, sizes.get(path, 0), None, "keep")
            for path in launch.paths(flag)
        )

    server = Server.model_construct(
        model=value_of(options, "--model") or "",
        port=int(value_of(options, "--port") or 0),
        listen=value_of(options, "--host") or "127.0.0.1",
        mlock="--mlock" in launch.args or "mlock" in (value_of(options, "--load-mode") or ""),
        known_answer=question_of(question),
        args=options,
        env=dict(launch.env),
    )
    devices = (value_of(options, "--device") or "none").split(",")
    placement = Placement(
        tuple(device for device in devices if device != "none"),
        layers_of(options, launch.env),
        launch.vulkan_cards,
        on_nvidia="CUDA_DEVICE_ORDER" in generation.launcher,
        cards=launch.cards,
        hide_cuda=launch.hide_cuda,
    )
    # A draft that "args" named was never required to be in use.
    draft = files("--model-draft") if "--spec-type" in launch.args else ()
    return ServerPlan(
        name,
        server,
        ServerFiles(files("--model"), next(iter(files("--mmproj")), None), draft),
        placement,
        launch.args,
        generation,
        runs=True,
        installed=survey.servers.get(generation.server),
        action="start",
        reason="it goes back",
        program=launch.program,
    )


def held(planned: ServerPlan, hold: Hold, survey: Survey) -> ServerPlan:
    """The server on the hold's generation. Its key, and whether it runs, are still today's."""
    generation = Generation.of(planned.name, hold)
    stored = stored_plan(generation, hold.question, survey, planned.files.all)
    if stored.keyed and not planned.keyed:
        raise Refused(
            'the generation to go back to needs an API key, and the server has no "api_key".',
            'Give it one, or go back by another number of "llama_rollback_steps".',
        )
    if planned.keyed and not stored.keyed:
        raise Refused(
            "the generation to go back to would serve with no API key.",
            'Put the lock back and deploy, which keeps the key; or remove "api_key" first.',
        )
    key, runs = planned.key, planned.runs and bool(hold.unit)
    todays = {"api_key": planned.settings.api_key}
    settings = stored.settings.model_copy(update=todays)
    members = (replace(m, settings=m.settings.model_copy(update=todays)) for m in stored.members)
    if runs:
        check_port(settings, survey)
    action, reason = next_step(stored.question, generation, key, runs, planned.installed)
    return replace(
        stored,
        settings=settings,
        runs=runs,
        action=action,
        reason=reason,
        key=key,
        intent=planned.intent,
        hold=hold,
        members=tuple(members),
    )


def describe(launcher: str, survey: Survey) -> str:
    launch = parse_launcher(launcher)
    if launch is None:
        return "a launcher that was edited"
    source = survey.sources.get(launch.build) or posixpath.basename(launch.build)
    models = (posixpath.basename(each.files[0]) for each in launch.members.values() or [launch])
    return f"llama.cpp {source} with {', '.join(models)}"


def shared_ports(ports: Mapping[str, int]) -> Iterator[Problem]:
    """Settings cannot share one, but an earlier generation may have a port that has moved on."""
    first: dict[int, str] = {}
    for name, port in ports.items():
        if first.setdefault(port, name) != name:
            yield Problem(
                f'with the rollback, "{first[port]}" and "{name}" would both use port {port}.',
                'Give one of them another "port", and deploy.',
            )


@dataclass(frozen=True)
class Rollback:
    servers: tuple[ServerPlan, ...]
    decisions: tuple[Decision, ...]


def plan_rollback(
    servers: Sequence[ServerPlan],
    survey: Survey,
    stored: Sequence[StoredGeneration],
    settings: Settings,
) -> Rollback:
    """Steps count from where the last deploy left a server, so doing it again changes nothing."""
    chosen, decisions, steps = [], [], settings.llama_rollback_steps
    for server in _to_roll_back(servers, stored, settings.llama_rollback_servers):
        subject, earlier = f'server "{server.name}"', _earlier(server, stored)
        assert server.installed
        for number, generation in enumerate(earlier[: max(steps, 5)], 1):
            day = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(generation.used_at))
            verb = "go back" if number == steps else "could go back"
            choice = f"{verb} to {describe(generation.launcher, survey)}"
            if generation.launcher != server.installed.launcher:
                choice += f": {difference(server.installed.launcher, generation.launcher)}"
            reason = f'"llama_rollback_steps" {number}; last deployed {day}'
            decisions.append(Decision(subject, choice, reason))
        try:
            if steps == 1 and not settings.llama_rollback_servers:
                _check_pin_has_served(server, earlier)
            if len(earlier) >= steps:
                chosen.append(_go_back(server, earlier[steps - 1], survey, settings.llama_retry))
            elif earlier or settings.llama_rollback_servers:
                raise Refused(
                    f"it has {len(earlier)} earlier generation(s), so cannot go back by {steps}.",
                    'Lower "llama_rollback_steps", or deploy an older lock from git.',
                )
        except Refused as refused:
            raise refused.about(subject) from None
    if not chosen:
        raise Refused(
            "no server that the last deploy changed has an earlier generation to go back to.",
            "Name another with --data llama_rollback_servers=NAME, or deploy an older lock.",
        )
    ports = ports_held(survey) | {s.name: s.settings.port for s in chosen if s.runs}
    if problems := list(shared_ports(ports)):
        raise Refused.over(problems)
    return Rollback(tuple(chosen), tuple(decisions))


def _check_pin_has_served(server: ServerPlan, earlier: Sequence[StoredGeneration]) -> None:
    """After an update that failed, the last switch is an older one, and most likely a good one."""
    assert server.installed
    launches = map(parse_launcher, [server.installed.launcher, *(g.launcher for g in earlier)])
    served = {_commit(launch.program) for launch in launches if launch}
    if not server.installed.hold and served and _commit(server.program) not in served:
        raise Refused(
            f"the pinned llama.cpp, {_commit(server.program)}, has not served here, so that "
            "update has nothing to undo.",
            "Put the lock back from git. To undo the switch before it all the same, add "
            f"--data llama_rollback_servers={server.name}.",
        )


def _commit(program: str) -> str:
    return posixpath.basename(posixpath.dirname(program)).partition("-")[0]


def _deployed(server: ServerPlan) -> str:
    """The generation that the last deploy gave it."""
    assert server.installed
    hold = server.installed.hold
    return hold.left if hold else server.installed.generation or ""


def _to_roll_back(
    servers: Sequence[ServerPlan], stored: Sequence[StoredGeneration], names: Sequence[str]
) -> list[ServerPlan]:
    installed = {server.name: server for server in servers if server.installed}
    # A member goes back with its swap group.
    groups = {member.name: server.name for server in servers for member in server.members}
    names = [groups.get(name, name) for name in names]
    for name in (name for name in names if name not in installed):
        raise Refused(
            f'"llama_rollback_servers" names "{name}", which is no installed server of this host.',
            f"{did_you_mean(name, installed)}It has: {', '.join(installed) or 'none'}.",
        )
    if names:
        return [server for name, server in installed.items() if name in names]
    dates = {g.folder: g.used_at for g in stored if not g.untried}
    changed = {
        name: dates.get(f"{layout.GENERATIONS}/{name}/{_deployed(server)}", 0)
        for name, server in installed.items()
    }
    last = max(changed.values(), default=0)
    return [installed[name] for name, at in changed.items() if at >= last - _SAME_DEPLOY]


def _earlier(server: ServerPlan, stored: Sequence[StoredGeneration]) -> list[StoredGeneration]:
    """Newest first, of those that have served and are as we wrote them."""
    return [
        generation
        for generation in sorted(stored, key=lambda generation: -generation.used_at)
        if generation.folder == Generation.of(server.name, generation).folder
        and posixpath.basename(generation.folder) != _deployed(server)
        and not generation.untried
    ]


def _go_back(
    server: ServerPlan, generation: StoredGeneration, survey: Survey, retry: bool
) -> ServerPlan:
    if (failure := survey.failures.get(generation.folder)) and not retry:
        raise Refused(
            f"the generation to go back to failed when it was last tried: {failure.cause}",
            'Try it again with --data llama_retry=true, or raise "llama_rollback_steps".',
        )
    question = generation.proof.question if generation.proof else server.question
    hold = Hold(
        server.intent,
        _deployed(server),
        generation.launcher,
        generation.unit,
        question,
        generation.compose,
    )
    plan = held(server, hold, survey)
    fix = "Put the lock and the settings back as they were then, and deploy."
    if posixpath.dirname(plan.program) not in survey.builds:
        raise Refused(f"its build {posixpath.dirname(plan.program)} is gone or damaged.", fix)
    if (image := image_of(generation.compose)) and image not in survey.docker.images:
        raise Refused(f"its image {image} is gone, or Docker is not running.", fix)
    for file in plan.files.all:
        present = survey.files.get(file.path)
        if present and f"# {file.path}: " in generation.launcher:  # the user's own
            then = f"# {file.path}: {present.size} bytes, modified at {present.modified}\n"
            changed = then not in generation.launcher
        else:
            changed = bool(present and present.recorded and not present.sha256)
        if changed or file.action != "keep":
            raise Refused(f"{file.path} is gone, or has changed since then.", fix)
    assert server.installed
    if plan.action == "keep" and server.installed.hold != hold:
        return replace(plan, action="prove" if plan.runs else "install", reason="it is held anew")
    return plan
