"""Which hosts of the inventory are others' workers and builders."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base.problems import Problem, Refused, did_you_mean
from llamastead.facts.survey import Survey
from llamastead.planning.workers.worker import MAIN
from llamastead.session.ownership import servers_in
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.validation import fold_keys, folded, text
from llamastead.settings.workers import Roles, parse_workers


@dataclass
class _Index:
    """By a host's name, the hosts whose settings name it."""

    mains: defaultdict[str, list[Host]] = field(default_factory=lambda: defaultdict(list))
    targets: defaultdict[str, list[Host]] = field(default_factory=lambda: defaultdict(list))


def _index(host: Host) -> _Index:
    """Those two keys are read alone, whatever else is wrong with a host."""
    kept = vars(host.inventory)
    if "llamastead_roles" not in kept:
        index = kept["llamastead_roles"] = _Index()
        for other in host.inventory:
            data = other.data.dict()
            for name in dict.fromkeys(_workers_in(data)):
                index.mains[name].append(other)
            for value in (v for key, v in data.items() if folded(key) == "llama_builder"):
                with suppress(Refused):
                    index.targets[text(value)].append(other)
    found: _Index = kept["llamastead_roles"]
    return found


def _workers_in(data: Mapping[str, object]) -> list[str]:
    servers, names = servers_in(data), []
    for entry in servers.values() if isinstance(servers, Mapping) else ():
        with suppress(Refused):  # that host's own run reports it
            given = fold_keys(entry).get("workers", ()) if isinstance(entry, Mapping) else ()
            names += [worker.host for worker in parse_workers(given)]
    return names


def is_worker(host: Host) -> bool:
    return bool(_index(host).mains.get(host.name))


def workers_of(host: Host) -> list[Host]:
    mains, hosts = _index(host).mains, host.inventory.hosts
    found = (hosts[name] for name in mains if name in hosts and host in mains[name])
    return [] if is_worker(host) else list(found)


def settings_of(host: Host, folder: Path) -> Settings:
    """Its own, with what the other hosts ask of it."""
    settings, index = read_settings(host.data.dict(), folder), _index(host)
    _check_names(host, settings)
    if settings.llama_builder == host.name:
        settings = settings.model_copy(update={"llama_builder": None})
    targets = tuple(each.name for each in index.targets.get(host.name, ()) if each is not host)
    if not (mains := index.mains.get(host.name)):
        return settings.with_roles(Roles(host.name, builds_for=targets))
    main = _only_main(host, settings, mains)
    try:
        theirs = read_settings(main.data.dict(), folder)
    except Refused as refused:
        raise _invalid(main, refused) from None
    servers = {
        name: server
        for name, server in theirs.llama_servers.items()
        if any(worker.host == host.name for worker in server.workers)
    }
    roles = Roles(host.name, main.name, servers, targets)
    return _with_source_of(theirs, main.name, settings).with_roles(roles)


def check_release(host: Host, folder: Path, settings: Settings, survey: Survey) -> list[Problem]:
    """A mistake in its servers' settings must not pass for the wish to remove a worker."""
    main = host.inventory.hosts.get(survey.worker.files.get(MAIN, "").removesuffix("\n"))
    if main is None or settings.roles.main:
        return []
    try:
        settings_of(main, folder)
        if servers_in(main.data.dict()) is None:
            raise Refused('it has no "llama_servers" at all. For none, write {}.', "")
    except Refused as refused:
        return list(_invalid(main, refused).problems)
    return []


def _invalid(main: Host, refused: Refused) -> Refused:
    return Refused(
        f"it is a worker of {main.name}, whose settings are invalid.",
        f"Fix that first: {refused.problems[0].cause}",
    )


def _check_names(host: Host, settings: Settings) -> None:
    named = [('"llama_builder"', settings.llama_builder)] if settings.llama_builder else []
    for name, server in settings.llama_servers.items():
        named += [(f'server "{name}": "workers"', worker.host) for worker in server.workers]
        if any(worker.host == host.name for worker in server.workers):
            raise Refused(
                f'server "{name}": "workers" names its own host.',
                "Name only the other hosts. A server uses its own host's cards anyway.",
            )
    known = host.inventory.hosts
    for key, name in (pair for pair in named if pair[1] not in known):
        raise Refused(
            f'{key} names "{name[:80]}", which is no host of the inventory.',
            f"{did_you_mean(name, known)}There are: {', '.join(known)}.",
        )


def _only_main(host: Host, settings: Settings, mains: list[Host]) -> Host:
    if len(mains) > 1:
        raise Refused(
            f"it is named as a worker by {' and '.join(each.name for each in mains)}.",
            'A host can work for only one other. Take it out of the rest\'s "workers".',
        )
    if any(server.workers for server in settings.llama_servers.values()):
        raise Refused(
            f'it is a worker of {mains[0].name}, and has a server with "workers" too.',
            'Keep all servers with "workers" on one of the two hosts.',
        )
    return mains[0]


def _with_source_of(theirs: Settings, main: str, settings: Settings) -> Settings:
    """llama.cpp's protocol changes from commit to commit."""
    wanted = {key: getattr(theirs, key) for key in ("llama_repo", "llama_ref")}
    for key, value in wanted.items():
        own = getattr(settings, key)
        if own != value and (settings.llama_servers or key in settings.model_fields_set):
            raise Refused(
                f'it is a worker of {main}, and its "{key}" is "{own}", not "{value}".',
                f'Give both the same "{key}": a server and its workers need the same commit.',
            )
    return settings.model_copy(update=wanted)
