"""A stored generation as a plan, and a server that a rollback holds on one."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from llamastead.base.problems import Problem, Refused
from llamastead.facts.installed import Hold, Removal
from llamastead.facts.launcher import Launch
from llamastead.facts.survey import Survey
from llamastead.formats.links import rpc_devices
from llamastead.planning.models.files import ModelFile, ServerFiles
from llamastead.planning.servers.named_files import check_files, copy_path, on_host
from llamastead.planning.servers.placement import Placement, layers_of
from llamastead.planning.servers.server import Generation, ServerPlan, question_of, questions_of
from llamastead.planning.servers.steps import check_port, next_step
from llamastead.planning.servers.swap_group import all_cards, all_files
from llamastead.settings.api_key import KeySource
from llamastead.settings.args import value_of
from llamastead.settings.secrets import has_secrets
from llamastead.settings.server import Server


def stored_plan(
    generation: Generation, question: str, survey: Survey, planned: Iterable[ModelFile] = ()
) -> ServerPlan:
    """What its record says of a generation, as a plan to start it."""
    launch = _launch_of(generation)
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


def _launch_of(generation: Generation) -> Launch:
    if generation.launch:
        return generation.launch
    fix = "Deploy with --data llama_retry=true."
    if generation.record:
        raise Refused(
            f"{generation.folder}/launch or its launch.json is damaged.",
            f"{fix} To keep this generation instead, delete its launch.json and try again.",
        )
    raise Refused(f"{generation.folder}/launch is damaged.", fix)


def _stored(
    name: str,
    launch: Launch,
    generation: Generation,
    question: str,
    survey: Survey,
    pinned: Mapping[str, ModelFile],
) -> ServerPlan:
    options = launch.options

    def file(path: str) -> ModelFile:
        size = survey.models.files[path].size if path in survey.models.files else 0
        return pinned.get(path) or ModelFile(path, path, None, size, None, "keep")

    def files(flag: str) -> tuple[ModelFile, ...]:
        return tuple(map(file, launch.paths(flag)))

    server = Server.model_construct(
        model=value_of(options, "--model") or "",
        port=int(value_of(options, "--port") or 0),
        listen=value_of(options, "--host") or "127.0.0.1",
        mlock="--mlock" in launch.args or "mlock" in (value_of(options, "--load-mode") or ""),
        known_answer=question_of(question),
        args=options,
        env=dict(launch.env),
    )
    if idle := launch.idle:
        public = {"idle_stop": idle.seconds, "listen": idle.listen, "port": idle.port}
        # Which address llama-server binds depends on whether it has a key.
        key_file = value_of(options, "--api-key-file")
        server = server.model_copy(
            update=public | {"api_key": KeySource("file", key_file) if key_file else None}
        )
    devices = (value_of(options, "--device") or "none").split(",")
    placement = Placement(
        tuple(device for device in devices if device not in ("none", *rpc_devices(launch.workers))),
        layers_of(options, launch.env),
        launch.shown,
        on_nvidia=launch.on_nvidia,
        cards=launch.cards,
        workers=launch.workers,
    )
    # A draft that "args" named was never required to be in use.
    draft = files("--model-draft") if "--spec-type" in launch.args else ()
    projector = next(iter(files("--mmproj")), None)
    adapters = tuple((file(path), scale) for path, scale in launch.adapters)
    return ServerPlan(
        name,
        server,
        ServerFiles(files("--model"), projector, draft, adapters=adapters),
        placement,
        launch.args,
        generation,
        runs=True,
        installed=survey.servers.deployed.get(generation.server),
        action="start",
        reason="it goes back",
        program=launch.program,
    )


def held(planned: ServerPlan, hold: Hold, survey: Survey, restoring: bool = False) -> ServerPlan:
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
            'Restore the older lock file and deploy, which keeps the key; or remove "api_key" '
            "first.",
        )
    uuids = survey.cards.uuids.values()
    if gone := [c for c in stored.placement.cards if c.uuid and uuids and c.uuid not in uuids]:
        raise Refused(
            f"the generation to go back to is tied to a card at {gone[0].address} that is gone.",
            "Restore the lock file and the settings of that time, and deploy with --data "
            "llama_retry=true.",
        )
    needs_secrets = _launch_of(generation).needs_secrets
    if needs_secrets and not (restoring or planned.secrets or has_secrets(planned.settings.env)):
        raise Refused(
            'the generation to go back to takes a value in "env" from this machine, and the '
            "server has none now.",
            'Put that entry back in "env", or go back by another number of "llama_rollback_steps".',
        )
    secrets = planned.secrets * needs_secrets
    key, runs = planned.key, planned.runs and bool(hold.unit)
    todays = {"api_key": planned.settings.api_key}
    settings = stored.settings.model_copy(update=todays)
    members = (replace(m, settings=m.settings.model_copy(update=todays)) for m in stored.members)
    if runs:
        check_port(settings, survey)
    action, reason = next_step(stored.question, generation, key, runs, planned.installed, secrets)
    return replace(
        stored,
        settings=settings,
        runs=runs,
        action=action,
        reason=reason,
        key=key,
        secrets=planned.secrets,
        bad_file=planned.bad_file,
        wanted=planned.wanted or planned.generation.launch,
        intent=planned.intent,
        hold=hold,
        members=tuple(members),
    )


def describe(launch: Launch | None, survey: Survey) -> str:
    if launch is None:
        return "a launcher that was edited"
    source = survey.builds.sources.get(launch.build) or posixpath.basename(launch.build)
    models = (posixpath.basename(each.files[0]) for each in launch.models)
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


def heirs_of(name: str, survey: Survey) -> set[str]:
    """Its successors, and theirs."""
    found: set[str] = set()
    waiting = [name]
    while waiting:
        removal = survey.servers.removals.get(waiting.pop())
        waiting += (new := {*(removal.successors if removal else ())} - found - {name})
        found |= new
    return found


def restored(
    name: str, hold: Hold, removal: Removal, servers: Sequence[ServerPlan], survey: Survey
) -> ServerPlan:
    """A removed server, held. It has its successor's key, or else the one that it had."""
    heir = next((s for s in servers if s.name in heirs_of(name, survey) and s.keyed), None)
    then = stored_plan(Generation.of(name, hold), hold.question, survey)
    if then.keyed and (removal.successors or removal.outlived) and not heir:
        raise Refused(
            "it needs an API key, and the one that it had may have been replaced since.",
            'Put it back into "llama_servers", with an "api_key", and deploy.',
        )
    today = replace(heir or then, name=name, runs=removal.serving, installed=then.installed)
    return held(replace(today, intent=hold.intent), hold, survey, restoring=True)


def displaced(servers: Sequence[ServerPlan], survey: Survey, intent: str) -> list[ServerPlan]:
    """Those whose place a rollback has given back to a removed server, or to a swap group."""
    back = [server for server in servers if server.hold and server.hold.intent == intent]
    models = {model.name for server in back for model in server.models}
    removed = [server for server in back if server.name in survey.servers.removals]
    heirs = {heir for server in removed for heir in heirs_of(server.name, survey)}
    ports = {server.settings.port for server in removed if server.runs}
    return [
        server
        for server in servers
        if server not in back
        and (
            models & {model.name for model in server.models}
            or (server.name in heirs)
            or (server.runs and server.settings.port in ports)
        )
    ]


def can_start(launch: Launch | None, unit: str, survey: Survey) -> bool:
    """Whether the files that its options name were all found, and are fit to be read."""
    try:
        for each in launch.models if launch else ():
            server = Server.model_construct(args=each.options, env=dict(each.env))
            ours = {*each.files, *map(copy_path, each.copies.values())}
            named = (r for r in on_host(unit, server) if r.kind != "copied" and r.path not in ours)
            check_files(named, survey.servers.named, in_docker=False)
    except Refused:
        return False
    return True


def staying_put(planned: ServerPlan, survey: Survey) -> ServerPlan | None:
    """As it is installed, with today's key. None if it cannot take that."""
    old = planned.installed
    if not (old and old.serving) or planned.settings.workers:  # one of them may be why
        return None
    if planned.bad_file and not can_start(old.launch, planned.name, survey):
        return None
    question = old.proof.question if old.proof else planned.question
    hold = Generation.of(planned.name, old).hold(planned.intent, "", question)
    with suppress(Refused):
        return replace(held(planned, hold, survey), hold=old.hold)
    return None
