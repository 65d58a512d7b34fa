"""`llamastead update`: the only thing that moves a pin."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base import project
from llamastead.base.problems import Problem, Refused, did_you_mean, printable, size
from llamastead.formats.lock_file import FilePin, Lock, ModelPin, SourcePin, add_to_lock, read_lock
from llamastead.session.host_roles import settings_of
from llamastead.settings.host import Settings
from llamastead.upstream.git import compare_url
from llamastead.upstream.pins import Resolver


@dataclass(frozen=True)
class Move:
    name: str
    old: SourcePin | ModelPin | None
    new: SourcePin | ModelPin
    repo: str = ""  # llama.cpp's

    @property
    def link(self) -> str | None:
        return compare_url(self.repo, self.old.commit, self.new.commit) if self.old else None


@dataclass(frozen=True)
class Outcome:
    moves: list[Move]
    problems: list[Problem]

    @property
    def moved(self) -> list[Move]:
        return [move for move in self.moves if move.old != move.new]


def update(
    hosts: list[Host],
    folder: Path,
    names: tuple[str, ...],
    *,
    all_models: bool,
    llama: bool,
    check: bool = False,
) -> Outcome:
    """With `check`, nothing is written, and one model's trouble hides no other's news."""
    project.check_version(folder)
    path = folder / project.LOCK_NAME
    old = read_lock(path)
    settings = {}
    for host in hosts:
        try:
            read = settings_of(host, folder)
            settings[host.name] = read.model_copy(update={"llama_locked": False})
        except Refused as refused:
            raise refused.about(host.name) from None

    moving = _models_to_move(list(settings.values()), names, all_models or (check and not names))
    resolver = Resolver(
        Lock(
            llama_cpp={} if llama else old.llama_cpp,
            models={key: pin for key, pin in old.models.items() if key not in moving},
        )
    )
    new = Lock()
    problems: list[Problem] = []
    for host_name, each in settings.items():
        pins, found = resolver.find(each)
        new = new.overlaid(_with_other_projectors(pins, old, resolver, each))
        problems += [Problem(f"{host_name}: {p.cause}", p.fix) for p in found]
    if problems and not check:
        raise Refused.over(problems)

    # A new commit with the same bytes is no move, and would only clutter the lock file's history.
    for key, pin in new.models.items():
        before = old.models.get(key)
        if before and _is_within(pin, before):
            new.models[key] = before
    # A Hub that is down today must not take the web chat from a commit that stays.
    for repo, refs in new.llama_cpp.items():
        for ref, source in refs.items():
            known = old.llama_cpp.get(repo, {}).get(ref)
            if known and known.commit == source.commit and known.web_chat and not source.web_chat:
                refs[ref] = known.model_copy(update={"tag": source.tag})
    if not check:
        add_to_lock(path, new, move=True)
    merged = old.overlaid(new)
    moves = [
        *(
            Move(f"llama.cpp {ref}", old.llama_cpp.get(repo, {}).get(ref), pin, repo)
            for repo, refs in new.llama_cpp.items()
            for ref, pin in refs.items()
        ),
        *(Move(key, old.models.get(key), merged.models[key]) for key in new.models),
    ]
    return Outcome(moves, problems)


def _is_within(pin: ModelPin, other: ModelPin) -> bool:
    return pin.files == other.files and pin.mmproj.items() <= other.mmproj.items()


def _with_other_projectors(pins: Lock, old: Lock, resolver: Resolver, settings: Settings) -> Lock:
    """Hosts outside this run may use other projectors of a model that moves. Those move along."""
    models = dict(pins.models)
    for model in (m for server in settings.llama_servers.values() for m in server.hub_models):
        pin, before = models.get(model.key), old.models.get(model.key)
        if pin and before and pin.commit != before.commit and not _is_within(pin, before):
            projectors = dict(pin.mmproj)
            for choice in before.mmproj:
                # One that is gone cannot be kept with the new model. Its host's deploy will say so.
                with suppress(Refused):
                    projectors[choice] = resolver.projector(settings, model, pin, choice)
            models[model.key] = pin.model_copy(update={"mmproj": projectors})
    return pins.model_copy(update={"models": models})


def _models_to_move(settings: list[Settings], names: tuple[str, ...], every: bool) -> set[str]:
    servers = [entry for each in settings for entry in each.llama_servers.items()]
    known = sorted({name for name, _ in servers})
    for name in names:
        if name not in known:
            raise Refused(
                f'the inventory has no server "{name}".',
                f"{did_you_mean(name, known)}It has: {', '.join(known) or 'none'}.",
            )
    return {
        model.key
        for name, server in servers
        for model in server.hub_models
        if every or name in names
    }


def _describe(pin: SourcePin | ModelPin) -> str:
    if isinstance(pin, SourcePin):
        return str(pin)
    return ", ".join(map(_describe_file, _files(pin).values()))


def _describe_file(file: FilePin | None) -> str:
    return f"{file.sha256[:12]} ({size(file.size)})" if file else "none"


def _files(pin: ModelPin) -> dict[str, FilePin]:
    return {file.path: file for file in (*pin.files, *pin.mmproj.values())}


def _lines(move: Move) -> list[str]:
    if move.old is None:
        return [f"{move.name}: pinned to {_describe(move.new)}"]
    if move.old == move.new:
        return [f"{move.name}: stays at {_describe(move.new)}"]
    if isinstance(move.new, SourcePin) and str(move.old) == str(move.new):
        gained = "web chat" if move.new.web_chat else "build number"
        return [f"{move.name}: stays at {move.new}, and its {gained} is now pinned"]
    if isinstance(move.old, SourcePin) or isinstance(move.new, SourcePin):
        link = [f"  What changed: {move.link}"] * bool(move.link)
        return [f"{move.name}: {move.old} -> {move.new}", *link]
    old, new = _files(move.old), _files(move.new)
    return [f"{move.name}: commit {move.old.commit[:12]} -> {move.new.commit[:12]}"] + [
        f"  {path}: {_describe_file(old.get(path))} -> {_describe_file(new.get(path))}"
        for path in old | new
        if old.get(path) != new.get(path)
    ]


def as_text(outcome: Outcome, check: bool) -> str:
    lines = [line for move in outcome.moves for line in _lines(move)]
    lines += map(str, outcome.problems)
    if not check:
        last = (
            "Deploy to apply it, and commit the lock file." if outcome.moved else "Nothing moved."
        )
    elif outcome.moved:
        models = any(isinstance(move.new, ModelPin) for move in outcome.moved)
        last = (
            "Nothing was written. To pin all of these, leave out "
            f"--check{' and add --models' * models}."
        )
    else:
        last = "Nothing was written." if outcome.problems else "Nothing changed upstream."
    return printable("\n".join([*lines, last]))


def as_json(outcome: Outcome) -> str:
    moved = [
        {
            "name": m.name,
            "old": m.old and m.old.model_dump(),
            "new": m.new.model_dump(),
            "compare_url": m.link,
        }
        for m in outcome.moved
    ]
    return json.dumps({"moved": moved, "problems": list(map(str, outcome.problems))}, indent=2)
