"""Named commands as `llama_servers`: with names, ports and swap groups that a deploy accepts."""

import re
from collections.abc import Collection, Iterator
from itertools import count

from llamastead.base.problems import Problem, Refused
from llamastead.commands.importing.entry import Imported, Role, as_entry, as_server, in_order
from llamastead.commands.importing.servers import MAIN_GROUP, Servers, about
from llamastead.commands.importing.words import listed, shown
from llamastead.data.tables import table
from llamastead.formats.preset import check_options
from llamastead.settings.duration import parse_duration

_FIRST_PORT = 8080  # also that of llama-swap, and of llama.cpp's router
_ALONE = 'or remove its "swap_group" and give it a "port".'


def as_servers(servers: Servers) -> Imported:
    names = _names(servers.commands)
    groups = _groups(servers, names)
    grouped = {name for members in groups.values() for name in members}
    found: dict[str, Imported] = {}
    problems: list[Problem] = []
    for written, command in servers.commands.items():
        name = names[written]
        try:
            found[name] = as_entry(command, Role(name, servers.groups is not None, name in grouped))
        except Refused as refused:
            problems += about(refused, written).problems
            continue
        if name != written:
            found[name].remarks.append(
                f'"{shown(written)}" cannot be the name of a server. Have clients ask for "{name}".'
            )
    if not found:
        raise Refused.over(problems)

    result = Imported(servers.notes.remarks, servers.notes.to_fill_in)
    result.to_fill_in += [
        f"{p.cause} {p.fix} Until then, this server is left out." for p in problems
    ]
    for group, members in groups.items():
        if kept := {name: found[name] for name in members if name in found}:
            _join(group, kept)
    if servers.groups is None:
        _part_ports(found)
    else:
        _give_ports(found, result)
    result.remarks += _once({name: each.remarks for name, each in found.items()})
    result.to_fill_in += _once({name: each.to_fill_in for name, each in found.items()})
    result.entry = {"llama_servers": {name: in_order(each.entry) for name, each in found.items()}}
    return result


def _name(written: str, taken: Collection[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", written).strip("-").lstrip("_.-")[:60] or "server"
    return next(each for n in count(1) if (each := f"{name}-{n}" if n > 1 else name) not in taken)


def _names(written: Collection[str]) -> dict[str, str]:
    """One that is fit stays, even if another would be changed into it."""
    names = {name: name for name in written if re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.A)}
    for name in (name for name in written if name not in names):
        names[name] = _name(name, names.values())
    return names


def _groups(servers: Servers, names: dict[str, str]) -> dict[str, list[str]]:
    members: dict[str, list[str]] = {}
    for written, group in (servers.groups or {}).items():
        if group is not None:
            members.setdefault(group, []).append(names[written])
    groups: dict[str, list[str]] = {}
    for group in (group for group in members if len(members[group]) > 1):
        name = _name("main" if group == MAIN_GROUP else group, {*names.values(), *groups})
        groups[name] = members[group]
    return groups


def _join(group: str, members: dict[str, Imported]) -> None:
    """The members share their key, their idle time, their variables and some of their options."""
    entries = [member.entry for member in members.values()]
    key = next((entry["api_key"] for entry in entries if "api_key" in entry), None)
    times = [entry.get("idle_stop") for entry in entries]
    longest = max(times, key=parse_duration) if all(times) else None
    for member in members.values():
        entry = member.entry
        entry |= {"swap_group": group} | ({"api_key": key} if key else {})
        own = entry.pop("idle_stop", None)
        if longest:
            entry["idle_stop"] = longest
        if own != longest:
            member.remarks.append(
                f'Its "ttl" of {own} becomes {longest}, since a swap group has one "idle_stop".'
                if longest
                else f'Its "ttl" of {own} is left out, since other members have none. To stop the '
                f'whole swap group when idle, give each member "idle_stop": "{own}".'
            )
    servers = {name: as_server(member.entry) for name, member in members.items()}
    shared = re.compile("|".join(table("router")["shared"]))
    settings = {
        name: {
            *server.env.items(),
            *((o.flag, str(o)) for o in server.args if shared.fullmatch(o.flag)),
        }
        for name, server in servers.items()
    }
    common = set.intersection(*settings.values())
    for name, member in members.items():
        if differing := sorted(key for key, _ in settings[name] - common):
            member.to_fill_in.append(
                f"All members of a swap group must have the same {listed(differing)}. Give it to "
                f"the others, remove it, {_ALONE}"
            )
        try:
            check_options(servers[name].args)
        except Refused as refused:
            member.to_fill_in += [f"{p.cause} {p.fix}" for p in refused.problems]


def _give_ports(found: dict[str, Imported], result: Imported) -> None:
    units = {name: str(each.entry.get("swap_group", name)) for name, each in found.items()}
    ports = dict(zip(dict.fromkeys(units.values()), count(_FIRST_PORT)))
    if len(ports) > 1:
        for name, each in found.items():
            each.entry["port"] = ports[units[name]]
        result.remarks.append(
            f"These stay loaded side by side, each on its own port: {listed([*ports])}. For one "
            'address, add "llama_gateway".'
        )
    if len(ports) < len(found):
        result.remarks.append("Of a swap group's members, one is loaded at a time.")
    result.remarks.append(
        "The file does not say where clients connect, so its addresses are left out, and the "
        f"servers listen on 127.0.0.1:{_FIRST_PORT}{' and up' * (len(ports) > 1)}. For your "
        'network, set "listen" and "api_key".'
    )


def _part_ports(found: dict[str, Imported]) -> None:
    """Containers have a network each, but servers share the host's."""
    running = [each for each in found.values() if each.entry.get("enabled", True)]
    ports = [each.entry.get("port", _FIRST_PORT) for each in running]
    taken = set()
    # One that was published keeps its port.
    for each in sorted(running, key=lambda each: "listen" not in each.entry):
        if (port := each.entry.get("port", _FIRST_PORT)) in taken:
            free = next(n for n in count(_FIRST_PORT) if n not in taken and n not in ports)
            each.remarks.append(f"Another server has port {port}, so this one gets {free}.")
            port = each.entry["port"] = free
        taken.add(port)


def _once(notes: dict[str, list[str]]) -> Iterator[str]:
    """Each note, with the servers that it is about."""
    subjects: dict[str, list[str]] = {}
    for name, texts in notes.items():
        for text in texts:
            subjects.setdefault(text, []).append(name)
    return (f"{listed(names)}: {text}" for text, names in subjects.items())
