"""What it takes to get from a server's installed generation to the planned one."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused, did_you_mean
from llamastead.facts.installed import InstalledServer
from llamastead.facts.launcher import words_of
from llamastead.facts.procfs import Listener
from llamastead.facts.survey import Survey
from llamastead.formats.links import Link
from llamastead.planning.build.cache_types import check_cache, doubtful_types
from llamastead.planning.build.docker_image import Docker
from llamastead.planning.build.llama_cpp import Build
from llamastead.planning.decision import Decision
from llamastead.planning.hardware.lost_cards import check_cards
from llamastead.planning.hardware.selection import Hardware
from llamastead.planning.models.files import ServerFiles
from llamastead.planning.servers.command_line import command_line, threads_for
from llamastead.planning.servers.compose import render_docker
from llamastead.planning.servers.difference import difference
from llamastead.planning.servers.idle import check_idle_stop, idle_units
from llamastead.planning.servers.named_files import (
    FolderHashes,
    check_files,
    contents,
    copies_of,
    on_host,
    with_copies,
)
from llamastead.planning.servers.placement import Placement, place
from llamastead.planning.servers.server import (
    ANY_ADDRESS,
    Action,
    Generation,
    ServerPlan,
    direct_address,
    key_file_content,
    question_text,
)
from llamastead.planning.servers.translation import ALL_LAYERS, translate
from llamastead.planning.servers.unit import is_hidden, render_launcher, render_record, render_unit
from llamastead.settings.args import Options
from llamastead.settings.server import Server
from llamastead.settings.swap_groups import unit_of

UNFINISHED = "an earlier change to it is not finished"
NOT_RUNNING = "it is not running"
HUNG = "it hangs"


def plan_server(
    name: str,
    server: Server,
    files: ServerFiles,
    key: str,
    *,
    survey: Survey,
    build: Build,
    hardware: Hardware,
    systemd: bool,
    docker: Docker | None,
    written: Server,
    accepts_cards: bool,
    folder_files: FolderHashes,
    added: Options = (),
    secrets: str = "",
    workers: tuple[Link, ...] = (),
) -> ServerPlan:
    """`written` is its entry with any "auto" still in it: what that comes to ends no rollback.

    Neither do the options that are `added` for this host.
    """
    owner = unit_of(name, server)
    installed = survey.servers.deployed.get(owner)
    if installed is None and layout.unit_name(owner) in survey.servers.unit_files:
        raise Refused(
            f"the host has a {layout.unit_name(owner)} that we did not make.",
            f"Give the {'server' if owner == name else 'swap group'} another name, "
            "or remove that unit yourself.",
        )
    check_idle_stop(owner, server, survey, systemd)
    runs = systemd and server.enabled
    if runs:
        check_port(server, survey)
        check_cache(server)
    bad_file = None
    # A drop-in may give the server other rights.
    if runs and owner not in survey.servers.own_rights:
        _check_access(files, survey)
    if runs and owner not in survey.servers.own_mounts:
        try:
            rights = owner not in survey.servers.own_rights
            check_files(on_host(owner, server), survey.servers.named, bool(docker), rights)
        except Refused as refused:
            bad_file = refused.about(f'server "{name}"').problems[0]
    placement = _place(server, hardware, survey, installed, accepts_cards)
    has_cards = hardware.on_gpu
    program = f"{build.folder}/llama-server"

    def generation_for(
        server: Server, files: ServerFiles, program: str, options: Options, placement: Placement
    ) -> Generation:
        unit = compose = ""
        if docker:
            unit, compose = render_docker(
                owner, server, files, placement, docker=docker, survey=survey
            )
        elif systemd:
            unit = render_unit(name, server, files, placement)
        launcher = render_launcher(name, server, program, words_of(options), files, placement)
        record = render_record(launcher, server, program, options, files, placement, {})
        return Generation(name, launcher, unit, compose, record, *idle_units(name, server))

    unbuilt = generation_for(
        server,
        files,
        build.intent + "".join(map(repr, server.workers)),
        command_line(name, written, files, replace(placement, layers=ALL_LAYERS), has_cards, None),
        placement.with_cards_of(Placement((), None)),  # what the cards are called is no wish
    )
    if docker:
        unbuilt = replace(
            unbuilt, compose=unbuilt.compose.replace(docker.image.tag, docker.image.base)
        )
    # Hosts store this hash with a rollback, so how a unit is restarted must not change it.
    intent = replace(unbuilt, unit=unbuilt.unit.replace("=always", "=on-failure")).name

    copies = copies_of(owner, server, survey, folder_files)
    if named := contents(owner, server, survey, copies):
        intent += "+" + hashlib.sha256(repr(named).encode()).hexdigest()[:12]
    files, server = replace(files, named=tuple(named.items())), with_copies(server, copies)
    threads, placement = threads_for(survey), replace(placement, workers=workers)
    options = command_line(name, server, files, placement, has_cards, build.options, threads, added)
    generation = generation_for(server, files, program, options, placement)
    action, reason = step_for(question_text(server), generation, key, runs, installed, secrets)
    return ServerPlan(
        name,
        server,
        files,
        placement,
        words_of(options),
        generation,
        runs,
        installed,
        action,
        reason,
        key,
        program,
        translate(server, build.options).changes,
        intent,
        secrets=secrets,
        bad_file=bad_file,
        options=options,
    )


def _place(
    server: Server,
    hardware: Hardware,
    survey: Survey,
    installed: InstalledServer | None,
    accepts_cards: bool,
) -> Placement:
    placement = None
    try:
        placement = place(server, hardware, survey.cards.uuids)
    finally:
        if not accepts_cards:
            check_cards(
                server, placement, installed.launch if installed else None, hardware, survey
            )
    return placement


def step_for(
    question: str,
    generation: Generation,
    key: str,
    runs: bool,
    installed: InstalledServer | None,
    secrets: str,
) -> tuple[Action, str]:
    action, reason = next_step(question, generation, key, runs, installed, secrets)
    if installed and installed.hold and action == "keep":
        return "prove" if runs else "install", "its rollback ends"
    return action, reason


def remarks(server: ServerPlan, known: frozenset[str] | None) -> Iterator[Decision]:
    """On the options of a server that is about to start."""
    if server.action not in ("start", "install") or server.hold:
        return
    subject = f'server "{server.name}"'
    if server.installed and server.installed.hold:
        reason = 'its pins, settings or hardware changed, or "llama_retry" is set'
        yield Decision(subject, "end its rollback", reason, warning=True)
    old = server.installed.launch if server.installed else None
    for name, content in server.files.named:
        if not name.startswith("/") and content != (old.contents.get(name) if old else None):
            yield Decision(subject, f"send {name}", "a relative path names a file in your folder")
    for change in server.translations:
        yield Decision(subject, f"translate {change}", "llama.cpp's options have changed")
    yield from doubtful_types(server.name, server.settings)
    # Only a warning: --help may leave an option out, so the binary has the last word.
    for flag in (option.flag for option in server.settings.args):
        if known and flag.startswith("--") and flag in server.args and flag not in known:
            reason = f"{did_you_mean(flag, known)}It is not in this build's --help"
            yield Decision(subject, f"the build may reject {flag}", reason, warning=True)


def known_failures(servers: Sequence[ServerPlan], survey: Survey) -> Iterator[tuple[str, Problem]]:
    """A generation that has failed is tried again only where that takes no good server down."""
    staying = {server.name for server in servers if server.runs}
    good = {
        name
        for name, server in survey.servers.deployed.items()
        if server.idle or (server.active and server.healthy)
    }
    for server in servers:
        failure = survey.servers.failures.get(server.generation.folder)
        if (
            failure
            and server.action == "start"
            and failure.question == server.question
            and (server.name in good or good - staying)
        ):
            yield (
                server.name,
                Problem(
                    f'server "{server.name}" was left as it is, since this build, model and these '
                    f"settings failed before: {failure.cause}",
                    "Change them, or restore the earlier lock file. If the cause was on the host "
                    "and is gone, deploy with --data llama_retry=true.",
                ),
            )


def check_port(server: Server, survey: Survey) -> None:
    for listen, port in dict.fromkeys([(server.listen, server.port), direct_address(server)]):
        for listener in survey.servers.listeners:
            addresses = {listener.address, listen}
            overlap = len(addresses) == 1 or addresses & ANY_ADDRESS.keys()
            if listener.port == port and overlap and not is_a_server(listener, survey):
                why = f', which "idle_stop" needs beside port {server.port}' * (port != server.port)
                raise Refused(
                    f"another program listens on port {port}{why}.",
                    'Give the server another "port", or stop that program: "ss -ltnp" names it.',
                )


def is_a_server(listener: Listener, survey: Survey) -> bool:
    is_our_user = listener.uid in survey.accounts.service_ids[:1]
    return any(
        listener.inode in old.sockets
        or (old.listening and listener.port == old.port)
        # It may have stopped during the survey.
        or (old.socket and listener.port == old.direct_port and is_our_user)
        for old in survey.servers.deployed.values()
    )


def _check_access(files: ServerFiles, survey: Survey) -> None:
    for path, access in (
        (f.path, survey.models.access[f.path]) for f in files.all if f.path in survey.models.access
    ):
        if not access.readable:
            raise Refused(
                f"the user {layout.SERVICE_USER} may not read {path}.",
                f"On the host, run: chmod o+r {shlex.quote(access.real_path)}",
            )
        if not (access.reachable or is_hidden(path) or is_hidden(access.real_path)):
            raise Refused(
                f"the user {layout.SERVICE_USER} may not enter a folder above {path}.",
                f'"namei -l {shlex.quote(path)}" shows which. Give it "chmod o+x".',
            )


def has_new_key(key: str, installed: InstalledServer) -> bool:
    return bool(key) and installed.key != _as_surveyed(key_file_content(key))


def old_keys(left_alone: Iterable[ServerPlan]) -> list[Problem]:
    return [
        Problem(
            f'"{each.name}" still has its old API key.', "The next successful deploy changes it."
        )
        for each in left_alone
        if each.installed and has_new_key(each.key, each.installed)
    ]


def _as_surveyed(content: str) -> str:
    return f"{hashlib.sha256(content.encode()).hexdigest()} 640 root {layout.SERVICE_USER}"


def has_new_secrets(secrets: str, installed: InstalledServer) -> bool:
    return bool(secrets) and installed.secrets != _as_surveyed(secrets)


def next_step(
    question: str,
    generation: Generation,
    key: str,
    runs: bool,
    installed: InstalledServer | None,
    secrets: str = "",
) -> tuple[Action, str]:
    change: Action = "start" if runs else "install"
    if installed is None or installed.generation is None:
        return change, "it is new"
    if installed.generation != generation.name:
        if installed.compose and not generation.compose:
            return change, "it leaves Docker"
        if generation.compose and "docker.service" not in installed.unit:
            return change, "it moves into Docker"
        return change, f"it changes: {difference(installed.launch, generation.launch)}"
    has_other_record = installed.record and installed.launch != generation.launch
    if has_other_record or Generation.of(generation.server, installed) != generation:
        what = "unit, launcher or compose file" if generation.compose else "unit or launcher"
        return change, f"its {what} was edited on the host"
    if has_new_key(key, installed):
        return change, "its API key changed"
    if has_new_secrets(secrets, installed):
        return change, 'a value that "env" takes from this machine changed'
    if installed.tls_changed and runs:
        return change, "its TLS certificate or key changed"
    if installed.needs_restart:
        return change, UNFINISHED
    if not runs:
        return ("install", "it is disabled") if installed.at_boot else ("keep", "it is installed")
    if not (
        installed.listening and not installed.failed if generation.socket else installed.active
    ):
        return "start", NOT_RUNNING
    if installed.hung:
        return "start", HUNG
    if not installed.at_boot:
        return "enable", "it would not start at boot"

    proof = installed.proof
    # Each wake is a new process, so with "idle_stop" a proof stands for the whole generation.
    if (
        proof is None
        or proof.generation != generation.name
        or not (generation.socket or proof.invocation == installed.invocation)
    ):
        return "prove", "it has started since its last proof"
    if proof.question != question:
        return "prove", '"known_answer" changed'
    if generation.socket:
        return "keep", "it is proven, and a request starts it"
    if not installed.healthy or (installed.locked < proof.locked and not installed.sleeping):
        return "prove", "it is unhealthy, or has less memory locked than before"
    return "keep", "the process that was proven is still running, and healthy"


def ports_held(survey: Survey) -> dict[str, int]:
    return {name: s.port for name, s in survey.servers.deployed.items() if s.serving and s.port}


def to_undo(
    failed: Iterable[str], old_ports: Mapping[str, int], new_ports: Mapping[str, int]
) -> set[str]:
    """The failed servers, and any that took a port which one of those needs back."""
    undo = set(failed)
    while more := {
        name
        for name, port in new_ports.items()
        if name not in undo and port in {old_ports.get(other) for other in undo}
    }:
        undo |= more
    return undo
