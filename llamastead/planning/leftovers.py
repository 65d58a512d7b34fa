"""Which of our files no server and no rollback needs."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from llamastead import layout
from llamastead.facts.installed import InstalledServer
from llamastead.facts.leftovers import Item, Leftovers, StoredGeneration
from llamastead.planning.decision import Decision
from llamastead.planning.models import ModelFile
from llamastead.planning.plan import Plan
from llamastead.problems import size
from llamastead.quants import shard_paths
from llamastead.settings.host import Settings

_STORED = re.compile(r".*/[0-9a-f]{64}/[^/]+")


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


def plan_pruning(
    plan: Plan, installed: Mapping[str, InstalledServer], leftovers: Leftovers, settings: Settings
) -> Pruning:
    # Each reason to keep something, with a text that names what it keeps.
    planned = [server.generation.launcher for server in plan.servers]
    planned += [file.real_path for file in plan.files]
    planned += [f"{plan.build.folder}/"] if plan.build else []  # no launcher names it in a rollback
    needs = {"": "\n".join([*planned, plan.cuda.nvcc if plan.cuda else ""])}
    doomed = []
    depth, folders = settings.llama_rollback_depth, {s.generation.folder for s in plan.servers}
    for generation, reason in _generations(installed, leftovers, depth, folders):
        if reason is None:
            doomed.append(generation.folder)
        else:
            needs[reason] = f"{needs.get(reason, '')}\n{generation.launcher}"
    needs["a running program or a unit uses it"] = leftovers.in_use
    for build in (item for item in leftovers.items if item.kind == "build"):
        if (reason := reason_to_keep(build, needs)) is not None:
            needs[reason] += build.record

    decisions = []
    lacking = [file for file in plan.files if file.action != "keep"]
    for item in leftovers.items:
        if item.kind not in ("build", "toolkit") and not is_model(item):
            continue
        reason = reason_to_keep(item, needs)
        if item.kind == "partial":
            reason = "" if item.path.rpartition(".")[0] in {f.path for f in lacking} else None
        elif reason is None and any(_may_supply(item, file) for file in lacking):
            reason = "the next deploy takes a model from it"
        elif reason is None and is_source(item, settings):
            reason = 'it is in "llama_model_sources"'
        what = f"{item.path} ({size(item.size)})"
        if reason is None:
            doomed.append(item.path)
            decisions.append(Decision("prune", f"delete {what}", "nothing needs it"))
        elif reason:
            decisions.append(Decision("prune", f"keep {what}", reason))
    return Pruning(tuple(doomed), tuple(decisions))


def _generations(
    installed: Mapping[str, InstalledServer], leftovers: Leftovers, depth: int, planned: set[str]
) -> Iterator[tuple[StoredGeneration, str | None]]:
    """Each with why it stays: for its server, which goes without saying; or for a rollback."""
    newest_first = sorted(leftovers.generations, key=lambda generation: -generation.used_at)
    for name, server in installed.items():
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


def _may_supply(item: Item, file: ModelFile) -> bool:
    same_place = item.path.split("/")[-2:] == file.path.split("/")[-2:]
    return same_place or item.record.strip() == file.sha256


def reason_to_keep(item: Item, needs: Mapping[str, str]) -> str | None:
    # A launcher names only the first shard. And a link or a mount may give our folder two paths.
    first = shard_paths(item.path)[0]
    sign = {
        "model": "/" + "/".join(first.split("/")[-2:]),
        "moved": first,
    }.get(item.kind, f"/{posixpath.basename(item.path)}/")
    return next((reason for reason, text in needs.items() if sign in text), None)


def outdated_builds(pruning: Pruning, leftovers: Leftovers, depth: int) -> list[str]:
    """Of what prune would delete, the builds that have served, less the `depth` latest ones.

    Their generations come first. Counting builds keeps a few changes of settings from using up
    the way back to the last llama.cpp.
    """
    builds = [item for item in leftovers.items if item.kind == "build"]
    users = {
        build.path: [g for g in leftovers.generations if f"{build.path}/" in g.launcher]
        for build in builds
    }
    served = sorted(
        (path for path, generations in users.items() if generations),
        key=lambda path: -max(0 if g.untried else g.used_at for g in users[path]),
    )
    going = [path for path in served[depth + 1 :] if path in pruning.paths]
    return [*(generation.folder for path in going for generation in users[path]), *going]
