"""Which of our files no server and no rollback needs."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from llamastead.base import layout
from llamastead.base.problems import size
from llamastead.facts.stored_files import Item, StoredFiles, StoredGeneration
from llamastead.facts.survey import Survey
from llamastead.formats.quants import shard_paths
from llamastead.planning.decision import Decision
from llamastead.planning.models.files import ModelFile
from llamastead.planning.plan import Plan
from llamastead.planning.servers.history import History
from llamastead.settings.host import Settings

_STORED = re.compile(r".*/[0-9a-f]{64}/[^/]+")
SharedModels = Mapping[str, Collection[str]]  # other hosts, and the folders of the models they pin


@dataclass(frozen=True)
class Pruning:
    paths: tuple[str, ...]  # generations first, so that none is ever left without its files
    decisions: tuple[Decision, ...]


def is_model(item: Item) -> bool:
    """Or part of one, in a folder that is named as ours are."""
    return item.kind in ("model", "moved", "partial") and bool(_STORED.fullmatch(item.path))


def is_source(item: Item, settings: Settings) -> bool:
    theirs = tuple(f"{folder}/" for folder in settings.llama_model_sources)
    return item.kind == "moved" and item.path.startswith(theirs)


def needed_folders(plan: Plan) -> set[str]:
    return {file.path.split("/")[-2] for file in plan.files if _STORED.fullmatch(file.path)}


def others_needs(stored_files: StoredFiles, shared_models: SharedModels) -> dict[str, str]:
    """Why a model must stay although this host can do without it."""
    needs, heard = {}, set()
    stored = [item.path for item in stored_files.items if is_model(item)]

    def paths(folders: Collection[str], place: str = "") -> str:
        own = (path for path in stored if path.startswith(place))
        return "\n".join(path for path in own if path.split("/")[-2] in folders)

    for path, text in stored_files.used_by.items():
        name, *folders = text.split("\n")
        heard.add(name)
        reason = (
            f'the host "{name}" shares that folder and uses it; if that host is gone, delete {path}'
        )
        needs[reason] = paths(folders, f"{posixpath.dirname(path)}/")
    for name in sorted(shared_models.keys() - heard) if stored_files.may_be_shared else ():
        needs[f'the host "{name}" uses it, and may share that folder'] = paths(shared_models[name])
    return needs


def plan_pruning(
    plan: Plan,
    survey: Survey,
    stored_files: StoredFiles,
    settings: Settings,
    shared_models: SharedModels,
) -> Pruning:
    # Each reason to keep something, with a text that names what it keeps. For a generation that is
    # the launcher itself, so that nothing it names is deleted, whatever state its record is in.
    planned = [server.generation.launcher for server in plan.servers]
    planned += [file.real_path for file in plan.files]
    planned += [f"{plan.build.folder}/"] if plan.build else []  # no launcher names it in a rollback
    needs = {"": "\n".join([*planned, plan.cuda.nvcc if plan.cuda else ""])}
    doomed = []
    depth, folders = settings.llama_rollback_depth, {s.generation.folder for s in plan.servers}
    for generation, reason in chain(
        _generations(survey, stored_files, depth, folders),
        _removed(plan, survey, stored_files, depth),
    ):
        if reason is None:
            doomed.append(generation.folder)
        else:
            needs[reason] = f"{needs.get(reason, '')}\n{generation.launcher}"
    needs["a running program or a unit uses it"] = stored_files.in_use
    others = others_needs(stored_files, shared_models)
    needs |= others
    if targets := settings.roles.builds_for:
        exports = (item.path for item in stored_files.items if item.kind == "export")
        needs[f"this host is the builder of {', '.join(targets)}"] = "\n".join(exports)
    for build in (item for item in stored_files.items if item.kind in ("build", "export")):
        if (reason := reason_to_keep(build, needs)) is not None:
            needs[reason] += build.record

    decisions = []
    lacking = [file for file in plan.files if file.action != "keep"]
    for item in stored_files.items:
        if item.kind not in ("build", "export", "toolkit", "copy") and not is_model(item):
            continue
        reason = reason_to_keep(item, needs)
        if item.kind == "partial":
            reason = "" if item.path.rpartition(".")[0] in {f.path for f in lacking} else None
            reason = reason_to_keep(item, others) if reason is None else reason
        elif reason is None and any(_may_be_source(item, file) for file in lacking):
            reason = "the next deploy takes a model from it"
        elif reason is None and item.path in stored_files.linked.splitlines():
            reason = "the archive holds no other copy of it"
        elif reason is None and is_source(item, settings):
            reason = 'it is in "llama_model_sources"'
        what = f"{item.path} ({size(item.size)})"
        if reason is None:
            doomed.append(item.path)
            decisions.append(Decision("prune", f"delete {what}", "no server or rollback needs it"))
        elif reason:
            decisions.append(Decision("prune", f"keep {what}", reason))
    return Pruning(tuple(doomed), tuple(decisions))


def _generations(
    survey: Survey, stored_files: StoredFiles, depth: int, planned: set[str]
) -> Iterator[tuple[StoredGeneration, str | None]]:
    """Each with why it stays: for its server, which goes without saying; or for a rollback."""
    newest_first = sorted(stored_files.generations, key=lambda generation: -generation.used_at)
    for name, server in survey.servers.deployed.items():
        folder, left = f"{layout.GENERATIONS}/{name}", depth
        current = {server.generation, server.proof and server.proof.generation}
        for generation in newest_first:
            parent, own_name = posixpath.split(generation.folder)
            if parent != folder:
                continue
            if own_name in current:
                yield generation, ""
            elif generation.untried and generation.folder in planned:
                yield generation, ""  # it may hold the record of a failure
            elif left and not generation.untried:
                left -= 1
                yield generation, f'"{name}" can go back to it; "llama_rollback_depth" is {depth}'
            else:
                yield generation, None


def _removed(
    plan: Plan, survey: Survey, stored_files: StoredFiles, depth: int
) -> Iterator[tuple[StoredGeneration, str | None]]:
    """A removal can be undone while it is the last change, or is in its successor's history."""
    history = History(survey, stored_files.generations)
    units = [server.name for server in (*plan.servers, *plan.parked)]
    reachable = {
        generation.folder
        for name in {*units, *history.last_changed(units)}
        for step in history.steps(name)[:depth]
        for generation in step
    }
    for name in survey.servers.removals.keys() - survey.servers.deployed.keys():
        removal = survey.servers.removals[name]
        for generation in history.of(name):
            # With no unit, we cannot know that it has not.
            has_served = removal.serving or generation.proof or not generation.unit
            if removal.parked:
                yield generation, f'"{name}" comes back when the rollback ends'
            elif has_served and generation.folder in reachable:
                why = f'a rollback can bring "{name}" back; "llama_rollback_depth" is {depth}'
                yield generation, why
            else:
                yield generation, None


def _may_be_source(item: Item, file: ModelFile) -> bool:
    same_place = item.path.split("/")[-2:] == file.path.split("/")[-2:]
    return same_place or item.record.strip() == file.sha256


def reason_to_keep(item: Item, needs: Mapping[str, str]) -> str | None:
    # A launcher names only the first shard. And a link or a mount may give our folder two paths.
    first = shard_paths(item.path)[0]
    sign = {
        "model": "/" + "/".join(first.split("/")[-2:]),
        "moved": first,
        "copy": item.path,
        "export": item.path,
    }.get(item.kind, f"/{posixpath.basename(item.path)}/")
    return next((reason for reason, text in needs.items() if sign in text), None)


def outdated_builds(pruning: Pruning, stored_files: StoredFiles, depth: int) -> list[str]:
    """Of what prune would delete, the builds that have served, less the `depth` latest ones.

    Their generations come first. Counting builds keeps a few changes of settings from using up
    the rollback to the last llama.cpp.
    """
    builds = [item for item in stored_files.items if item.kind == "build"]
    users = {
        build.path: [g for g in stored_files.generations if f"{build.path}/" in g.launcher]
        for build in builds
    }
    served = sorted(
        (path for path, generations in users.items() if generations),
        key=lambda path: -max(0 if g.untried else g.used_at for g in users[path]),
    )
    going = [path for path in served[depth + 1 :] if path in pruning.paths]
    return [*(generation.folder for path in going for generation in users[path]), *going]
