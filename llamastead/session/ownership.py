"""Keeps a deploy from removing servers that its inventory lacks by mistake, or never had."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base.problems import Problem, Refused
from llamastead.base.project import ID_NAME
from llamastead.facts.survey import Survey
from llamastead.settings.host import Settings


def new_id() -> str:
    return (
        "# Tells hosts that this folder, or a clone of it, deployed their servers. Commit it.\n"
        f"{secrets.token_hex(16)}\n"
    )


def read_id(folder: Path) -> str | None:
    try:
        text = (folder / ID_NAME).read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refused(f"{error.filename}: {error.strerror}.", "Make it readable.") from None
    if len(found := {*re.findall(r"(?m)^\s*([0-9a-f]{32})\s*$", text)}) != 1:
        raise Refused(
            f"{folder / ID_NAME} does not hold exactly one id.",
            "Put it back from git. Or delete it, and deploy once with --data llama_take_over=true.",
        )
    return str(found.pop())


def ensure_id(folder: Path) -> str:
    if read_id(folder) is None:
        try:
            (folder / ID_NAME).write_text(new_id(), encoding="utf-8")
        except OSError as error:
            raise Refused(
                f"{error.filename}: {error.strerror}.", "Make that folder writable."
            ) from None
    return read_id(folder) or ""


def servers_in(data: Mapping[str, object]) -> object:
    return next((value for key, value in data.items() if key.lower() == "llama_servers"), None)


def check_groups(host: Host) -> None:
    """pyinfra takes the last group's dict whole, and drops the others without a word."""
    given = {g: servers_in(host.inventory.get_group_data(g)) for g in host.groups if g != "all"}
    lists = {group: set(each) for group, each in given.items() if isinstance(each, Mapping)}
    overridden = (servers_in(data) for data in (host.host_data, host.inventory.override_data))
    if len(lists) < 2 or any(each is not None for each in overridden):
        return
    kept = servers_in(host.data.dict())
    if lost := set().union(*lists.values()) - set(kept if isinstance(kept, Mapping) else ()):
        raise Refused(
            f'the groups {_listed(lists)} each set "llama_servers" for it. Only one of them would '
            f"count, and {_listed(lost)} would be lost.",
            'List all of its servers in one group, or in the host\'s own "llama_servers".',
        )


def differ(host: Host, other: Host) -> bool:
    return (servers_in(host.data.dict()) or {}) != (servers_in(other.data.dict()) or {})


def same_machine(other: str) -> Problem:
    return Problem(
        f'it is the same machine as "{other}", and each would remove the other\'s servers.',
        "Name the machine once in the inventory, with all of its servers.",
    )


def problems(
    host: Host, folder: Path, settings: Settings, survey: Survey, leaving: bool = False
) -> Iterator[Problem]:
    others = {"gateway": survey.gateway.installed, "worker": survey.worker.files}
    if not (deployed := {*survey.servers.deployed, *filter(others.get, others)}):
        return
    names, owner = _listed(deployed), survey.records.owner
    consent = "run it once with --data llama_take_over=true."
    if survey.servers.deployed and not leaving and servers_in(host.data.dict()) is None:
        groups = ", ".join(dict.fromkeys(host.groups))  # pyinfra may list one twice
        yield Problem(
            f'it has the servers {names}, and the inventory gives it no "llama_servers" at all.',
            "Check that each file in group_data/ is named after one of its groups: "
            f'{groups}. To remove its servers, set "llama_servers" to {{}}.',
        )
    elif owner is None or settings.llama_take_over:
        return
    elif owner.folder != read_id(folder):
        yield Problem(
            f"its servers {names} were deployed from another folder, {owner.place}.",
            f"Deploy from there. If this is a clone of that folder, commit its {ID_NAME} and pull. "
            f"To have this folder change or remove them, {consent}",
        )
    elif (other := host.inventory.hosts.get(owner.host)) and differ(host, other):
        twin = same_machine(owner.host)
        cause = f'its servers {names} were deployed under the host name "{owner.host}".'
        yield Problem(cause, f"{twin.fix} If this is a copy of that machine, {consent}")


def _listed(names: Iterable[object]) -> str:
    return ", ".join(sorted(f'"{name}"' for name in names))
