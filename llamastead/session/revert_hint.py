"""How the user makes the lock file and the settings match what a server has gone back to."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.base.project import LOCK_NAME
from llamastead.facts.launcher import Launch
from llamastead.formats.lock_file import Lock, parse_lock
from llamastead.planning.models.files import plan_files
from llamastead.planning.servers.difference import settings_changed
from llamastead.session.deployment import Deployment
from llamastead.upstream.git import git

MAX_REVISIONS = 50


def revert_hint(deployment: Deployment, name: str, launch: Launch | None) -> str:
    """An older lock file alone would end a rollback, and deploy the newer settings again."""
    for_lock = _for_the_lock(deployment, name, launch)
    undo = _for_the_settings(deployment, name, launch)
    if not for_lock:
        what = f": it ran {undo}" if undo else ""
        return (
            "The lock file has not changed. To stay on this version, undo the change to the "
            f"settings{what}."
        )
    if undo:
        first = "First undo the change to the settings, or a deploy applies it again"
        return f"{first}: it ran {undo}.\n{for_lock}"
    return for_lock


def _for_the_settings(deployment: Deployment, name: str, then: Launch | None) -> str:
    planned = next((server for server in deployment.plan.servers if server.name == name), None)
    now = planned.wanted or planned.generation.launch if planned else None
    if not (then and now):
        return ""
    words = settings_changed(_less_ours(now), _less_ours(then))
    words += ['with another "env"'] * (now.env != then.env)
    copies = then.copies
    words += [
        f"with {path} as it is in {layout.COPIES}/{copies[path]} on the host"
        for path, sha256 in now.copies.items()
        if copies.get(path, sha256) != sha256
    ]
    return ", ".join(words)


def _less_ours(launch: Launch) -> Launch:
    options = tuple(option for option in launch.options if option.flag != "--metrics")
    members = {name: _less_ours(member) for name, member in launch.members.items()}
    return replace(launch, options=options, members=members)


def _for_the_lock(deployment: Deployment, name: str, launch: Launch | None) -> str:
    settings, survey = deployment.settings, deployment.survey
    source = survey.builds.sources.get(launch.build) if launch else None
    paths = launch.files if launch else []
    # Of a swap group, the members that it had then and still has.
    then = launch.members if launch else {}
    names = [member for member in then if member in settings.llama_servers] or [name]

    def pins_source(lock: Lock) -> bool:
        pin = lock.llama_cpp.get(settings.llama_repo, {}).get(settings.llama_ref)
        return bool(pin and source and pin.commit == source.commit)

    def pins_files(lock: Lock) -> bool:
        with suppress(KeyError, Refused):
            each = (plan_files(settings.llama_servers[n], settings, survey, lock) for n in names)
            return all(file.path in paths for files in each for file in files.all)
        return False

    if pins_source(deployment.pins) and pins_files(deployment.pins):
        return ""
    for revision, lock in _earlier_locks(deployment.folder):
        if pins_source(lock) and pins_files(lock):
            place = (
                ""
                if deployment.folder == Path.cwd()
                else f" -C {shlex.quote(str(deployment.folder))}"
            )
            return f"To restore the lock file: git{place} checkout {revision} -- {LOCK_NAME}"
    changes = []
    if source and not pins_source(deployment.pins):
        changes.append(f'set "llama_ref" to "{source.tag or source.commit}"')
    if not changes or not pins_files(deployment.pins):
        changes.append('name the earlier files in "model" and "revision"')
    return (
        f"git has no earlier {LOCK_NAME} that matches. To stay on this version, "
        f"{' and '.join(changes)}."
    )


def _earlier_locks(folder: Path) -> Iterator[tuple[str, Lock]]:
    with suppress(Refused):
        log = git("-C", str(folder), "log", f"-{MAX_REVISIONS}", "--format=%h", "--", LOCK_NAME)
        for revision in log.stdout.split():
            content = git("-C", str(folder), "show", f"{revision}:./{LOCK_NAME}").stdout
            with suppress(ValueError, Refused):
                yield revision, parse_lock(content.encode())
