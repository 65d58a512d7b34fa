"""A swap group: one unit, whose process is llama.cpp's router, with one model loaded at a time."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.data.tables import table
from llamastead.facts.launcher import renamed_options, words_of
from llamastead.facts.survey import Survey
from llamastead.formats import preset
from llamastead.formats.device_names import inner_names
from llamastead.planning.backends.backend import backends
from llamastead.planning.build.docker_image import Docker
from llamastead.planning.build.llama_cpp import Build
from llamastead.planning.models.files import ServerFiles
from llamastead.planning.servers.compose import render_docker
from llamastead.planning.servers.idle import idle_units
from llamastead.planning.servers.placement import Placement, joined
from llamastead.planning.servers.server import Generation, ServerPlan
from llamastead.planning.servers.steps import step_for
from llamastead.planning.servers.unit import render_launcher, render_record, render_unit
from llamastead.settings.args import Option, Options

# templates/launch.sh.j2 opens the preset as that file.
_ROUTER = (Option("--models-preset", ("/dev/fd/3",)), Option("--models-max", ("1",)))
_ALONE = 'or take the server out of its "swap_group".'


def plan_group(
    name: str, members: Sequence[ServerPlan], survey: Survey, build: Build, docker: Docker | None
) -> ServerPlan:
    """From each member's plan as a server on its own."""
    if build.options is not None and "--models-preset" not in build.options:
        raise Refused(
            f"llama.cpp {build.source} has no router to swap models with.",
            'Take a newer "llama_ref", or remove "swap_group" and give each server a port.',
        )
    if problems := [*_unfit(members), *_differing(members)]:
        raise Refused.over(problems)

    first = members[0]
    key_file = Option("--api-key-file", (layout.key_file(name),))
    shared = tuple(key_file if o.flag == key_file.flag else o for o in _shared(first))
    own = {member.name: _own(member) for member in members}
    files, placement = all_files(members), all_cards(members)
    as_members = tuple(
        replace(
            m,
            args=words_of((*own[m.name], Option("--alias", (m.name,)), *shared)),
            # The router shows all of its models the same cards.
            placement=m.placement.with_cards_of(placement),
        )
        for m in members
    )
    # A member answers on a loopback port of its own, and gets the key only as a variable.
    keyed = {"LLAMA_ARG_API_KEY_FILE": layout.key_file(name)} if first.keyed else {}
    # What the unit must allow is what any member needs.
    settings = first.settings.model_copy(
        update={
            "mlock": any(member.settings.mlock for member in members),
            "args": tuple(option for member in members for option in member.settings.args),
            "env": first.settings.env | table("router")["variables"] | keyed,
        }
    )
    unit = compose = ""
    if docker:
        unit, compose = render_docker(
            name, settings, files, placement, docker=docker, survey=survey
        )
    elif first.generation.unit:
        unit = render_unit(name, settings, files, placement)
    options = (*_ROUTER, *shared)
    args = words_of(options)
    names = inner_names(placement.cards)
    text = preset.write_preset({each: renamed_options(own[each], names) for each in own})
    launcher = render_launcher(name, settings, first.program, args, files, placement, text)
    record = render_record(launcher, settings, first.program, options, files, placement, own)
    group = replace(
        first,
        name=name,
        settings=settings,
        files=files,
        placement=placement,
        args=args,
        generation=Generation(name, launcher, unit, compose, record, *idle_units(name, settings)),
        translations=(),
        options=(),
        intent=joint_intent(members),
        members=as_members,
        bad_file=next((member.bad_file for member in members if member.bad_file), None),
    )
    action, reason = step_for(
        group.question, group.generation, group.key, group.runs, group.installed, group.secrets
    )
    return replace(group, action=action, reason=reason)


def joint_intent(servers: Iterable[ServerPlan]) -> str:
    """As each one's own: its pins and settings, then a "+" and the content of any named files."""
    parts = [server.intent.partition("+") for server in servers]
    settings, files = (" ".join(part[n] for part in parts) for n in (0, 2))
    texts = [settings, files] if files.strip() else [settings]
    return "+".join(hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts)


def all_files(members: Sequence[ServerPlan]) -> ServerFiles:
    named = tuple(dict.fromkeys(each for m in members for each in m.files.named))
    return ServerFiles(
        tuple(dict.fromkeys(f for m in members for f in m.files.all)), None, (), named
    )


def all_cards(members: Sequence[ServerPlan]) -> Placement:
    return joined([member.placement for member in members])


def heaviest(server: ServerPlan) -> ServerPlan:
    """A group holds one model at a time: this is the one that asks most of the RAM."""
    return max(
        server.models,
        key=lambda m: (not m.placement.devices, m.settings.mlock, sum(f.size for f in m.files.all)),
    )


def former_groups(undone: set[str], servers: Iterable[ServerPlan], survey: Survey) -> set[str]:
    """The other groups that served a model which has failed in its new place."""
    lost = {model.name for server in servers if server.name in undone for model in server.models}
    return {
        name
        for name, old in survey.servers.deployed.items()
        if old.serving and old.launch and lost & old.launch.members.keys()
    } - undone


def _is(kind: str, name: str) -> bool:
    return re.fullmatch("|".join(table("router")[kind]), name) is not None


def _shared(member: ServerPlan) -> Options:
    return tuple(option for option in member.options if _is("shared", option.flag))


def _own(member: ServerPlan) -> Options:
    """The router gives each model its section's name as its alias."""
    return tuple(o for o in member.options if o.flag != "--alias" and not _is("shared", o.flag))


def _unfit(members: Iterable[ServerPlan]) -> Iterator[Problem]:
    for member in members:
        refused = [o.flag for o in member.options if _is("refused_options", o.flag)]
        refused += [name for name in member.settings.env if _is("refused_variables", name)]
        try:
            if refused:
                raise Refused(
                    f"{refused[0]} would change which models the swap group's router serves or "
                    "keeps loaded.",
                    f"Remove it, {_ALONE}",
                )
            preset.check_options(_own(member))
        except Refused as unfit:
            yield from unfit.about(f'server "{member.name}"').problems


def _differing(members: Sequence[ServerPlan]) -> Iterator[Problem]:
    first, *others = members
    for other in others:
        differing = {option.flag for option in {*_shared(first)} ^ {*_shared(other)}}
        for flag in sorted(differing - {"--api-key-file"}):
            yield Problem(
                f'"{first.name}" and "{other.name}" differ in {flag}, which applies to the whole '
                "swap group.",
                f'Give it the same value in the "args" of all members, {_ALONE}',
            )
    for backend in backends():
        shown = {at: m.name for m in members if (at := m.placement.shown.get(backend.name))}
        if len(shown) > 1:
            one, another, *_ = shown.values()
            yield Problem(
                f'"{one}" and "{another}" use different {backend.label} cards, and the router '
                "shows all of its models the same ones.",
                f'Give them the same "gpus", {_ALONE}',
            )
