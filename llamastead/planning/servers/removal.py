"""Servers that leave the settings: which take their place, and what must not get lost."""

import posixpath
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from llamastead.base import layout
from llamastead.base.problems import Problem
from llamastead.facts.installed import Removal
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.servers.server import ServerPlan


def models_in(name: str, survey: Survey) -> set[str]:
    launch = survey.servers.deployed[name].launch
    return set(launch.members) if launch and launch.members else {name}


def successors(name: str, servers: Sequence[ServerPlan], survey: Survey) -> list[str]:
    """Those that serve its models by name; else a new one on its port, or with its files."""
    old, models = survey.servers.deployed[name], models_in(name, survey)
    launch = old.launch
    new = [server for server in servers if not server.installed]
    return (
        [server.name for server in servers if models & {model.name for model in server.models}]
        or [server.name for server in new if server.settings.port == old.port][:1]
        or [s.name for s in new if launch and launch.files == [f.path for f in s.files.all]][:1]
    )


def record_of(
    name: str, servers: Sequence[ServerPlan], survey: Survey, parked: bool
) -> Removal | None:
    """None for one that has nothing to go back to, or whose earlier record stands."""
    old = survey.servers.deployed[name]
    if earlier := survey.servers.removals.get(name):
        # A rollback had brought it back. Its place in its successor's history stays the same.
        heirs = (survey.servers.removals.get(heir) for heir in earlier.successors)
        if parked or any(heir and heir.parked for heir in heirs):
            return None
    has_been_in_use = old.proof or (old.generation and not old.needs_restart)
    has_failed = f"{layout.GENERATIONS}/{name}/{old.generation}" in survey.servers.failures
    if not (old.generation and has_been_in_use) or (has_failed and not old.serving):
        return None
    generation = old.hold.left if parked and old.hold else old.generation
    return Removal(
        generation, old.serving, [] if parked else successors(name, servers, survey), parked
    )


def outlived(servers: Sequence[ServerPlan], survey: Survey) -> dict[str, Removal]:
    """The records to amend, since a new server inherits no history from an earlier namesake."""
    new = {server.name for server in servers if _is_new(server, survey)}
    return {
        name: replace(old, successors=[n for n in old.successors if n not in new], outlived=True)
        for name, old in survey.servers.removals.items()
        if new & {*old.successors} and name not in {server.name for server in servers}
    }


def _is_new(server: ServerPlan, survey: Survey) -> bool:
    if server.hold or (server.installed and server.installed.hold):
        return False
    removal = survey.servers.removals.get(server.name)
    return not removal.parked if removal else not server.installed


def decision(name: str, servers: Sequence[ServerPlan], survey: Survey) -> Decision:
    heirs = ", ".join(f'"{heir}"' for heir in successors(name, servers, survey))
    reason = f"its place is taken by {heirs}" if heirs else "it is no longer in the inventory"
    if any(name == member.name for server in servers for member in server.members):
        reason = f"it joins the swap group {heirs}"
    return Decision(f'server "{name}"', f"remove {layout.unit_name(name)}", reason, warning=True)


def shed_drop_ins(servers: Sequence[ServerPlan], survey: Survey) -> Iterator[Problem]:
    """A drop-in may be all that keeps a server private, and it goes by the unit's name."""
    staying = {server.name for server in servers}
    servers = [server for server in servers if not server.hold]
    for name in survey.servers.deployed:
        models = models_in(name, survey)
        heirs = [s.name for s in servers if models & {m.name for m in s.models} and s.runs]
        heirs = heirs if name in staying else successors(name, servers, survey)
        for heir in (heir for heir in heirs if heir != name):
            has_them = heir in survey.servers.deployed and models & models_in(heir, survey)
            yield from () if has_them else missing_drop_ins(name, heir, survey)


def missing_drop_ins(name: str, heir: str, survey: Survey) -> Iterator[Problem]:
    old, new = (f"/{layout.unit_name(each)}.d/" for each in (name, heir))
    has = {posixpath.basename(path) for path in survey.servers.drop_ins if new in path}
    if own := sorted(
        p for p in survey.servers.drop_ins if old in p and posixpath.basename(p) not in has
    ):
        folder = f"{layout.UNITS}{new}"
        yield Problem(
            f'"{heir}" takes over from "{name}", and would run without your {", ".join(own)}.',
            f"On the host, run: mkdir -p {folder} && {shlex.join(['cp', *own, folder])}\nTo go "
            "without a drop-in, put an empty file of the same name there instead.",
        )
    old, new = layout.compose_override(name), layout.compose_override(heir)
    if old in survey.servers.drop_ins and new not in survey.servers.drop_ins:
        yield Problem(
            f'"{heir}" takes over from "{name}", and would run without your {old}.',
            f"On the host, run: cp {old} {new}\nOr delete that file.",
        )
