"""`llamastead update`: the only thing that moves a pin."""

import json
from dataclasses import dataclass
from pathlib import Path

from pyinfra.api.host import Host

from llamastead import project
from llamastead.lock import Lock, ModelPin, SourcePin, add_to_lock, read_lock
from llamastead.pins import Resolver
from llamastead.problems import Refused, did_you_mean, printable, size
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.model_name import HubModel


@dataclass(frozen=True)
class Move:
    name: str
    old: SourcePin | ModelPin | None
    new: SourcePin | ModelPin


def update(
    hosts: list[Host], folder: Path, names: tuple[str, ...], *, all_models: bool, llama: bool
) -> list[Move]:
    project.check_version(folder)
    path = folder / project.LOCK_NAME
    old = read_lock(path)
    settings = {}
    for host in hosts:
        try:
            settings[host.name] = read_settings(host.data.dict())
        except Refused as refused:
            raise refused.about(host.name) from None

    moving = _models_to_move(list(settings.values()), names, all_models)
    resolver = Resolver(
        Lock(
            llama_cpp={} if llama else old.llama_cpp,
            models={key: pin for key, pin in old.models.items() if key not in moving},
        )
    )
    new = Lock()
    for name, each in settings.items():
        try:
            new = new.overlaid(resolver.pins_for(each.model_copy(update={"llama_locked": False})))
        except Refused as refused:
            raise refused.about(name) from None

    # A new commit with the same bytes is no move, and would only clutter the lock's history.
    for key, pin in new.models.items():
        before = old.models.get(key)
        if before and before.files == pin.files and pin.mmproj.items() <= before.mmproj.items():
            new.models[key] = before
    add_to_lock(path, new, move=True)
    return [
        *(
            Move(f"llama.cpp {ref}", old.llama_cpp.get(repo, {}).get(ref), pin)
            for repo, refs in new.llama_cpp.items()
            for ref, pin in refs.items()
        ),
        *(Move(key, old.models.get(key), pin) for key, pin in new.models.items()),
    ]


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
        server.model.key
        for name, server in servers
        if isinstance(server.model, HubModel) and (every or name in names)
    }


def _describe(pin: SourcePin | ModelPin) -> str:
    if isinstance(pin, SourcePin):
        return str(pin)
    files = (*pin.files, *pin.mmproj.values())
    return ", ".join(f"{file.sha256[:12]} ({size(file.size)})" for file in files)


def as_text(moves: list[Move]) -> str:
    lines = []
    for move in moves:
        if move.old is None:
            lines.append(f"{move.name}: pinned to {_describe(move.new)}")
        elif move.old == move.new:
            lines.append(f"{move.name}: stays at {_describe(move.new)}")
        else:
            lines.append(f"{move.name}: {_describe(move.old)} -> {_describe(move.new)}")
    moved = any(move.old != move.new for move in moves)
    lines.append("Deploy to apply it, and commit the lock." if moved else "Nothing moved.")
    return printable("\n".join(lines))


def as_json(moves: list[Move]) -> str:
    moved = [
        {"name": m.name, "old": m.old and m.old.model_dump(), "new": m.new.model_dump()}
        for m in moves
        if m.old != m.new
    ]
    return json.dumps({"moved": moved}, indent=2)
