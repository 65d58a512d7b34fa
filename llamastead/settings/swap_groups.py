"""Which servers share a unit, and the settings that they must then agree on."""

from collections.abc import Iterator, Mapping

from llamastead.base.problems import Problem
from llamastead.settings.server import Server


def unit_of(name: str, server: Server) -> str:
    """The NAME of its llama-NAME.service."""
    return server.swap_group or name


def join_groups(servers: Mapping[str, Server]) -> dict[str, Server]:
    """A disabled member stands alone. One that names no port gets its group's."""
    joined = {
        name: server if server.enabled else server.model_copy(update={"swap_group": None})
        for name, server in servers.items()
    }
    # A disabled member's port still counts, so that disabling it does not move the others.
    stating = [s for s in servers.values() if s.swap_group and "port" in s.model_fields_set]
    ports = {s.swap_group: s.port for s in sorted(stating, key=lambda server: server.enabled)}
    for name, server in joined.items():
        if server.swap_group in ports and "port" not in server.model_fields_set:
            joined[name] = server.model_copy(update={"port": ports[server.swap_group]})
    return joined


def disagreements(servers: Mapping[str, Server]) -> Iterator[Problem]:
    first: dict[str, str] = {}
    for name, server in servers.items():
        if not (group := server.swap_group):
            continue
        other = first.setdefault(group, name)
        if other == name and group in servers:
            yield Problem(
                f'the swap group "{group}" has the name of a server, so their systemd units would '
                "have the same name.",
                'Give "swap_group" a name of its own.',
            )
        for key in ("port", "listen", "api_key", "env", "idle_stop"):
            if (getattr(server, key) or None) != (getattr(servers[other], key) or None):
                yield Problem(
                    f'"{other}" and "{name}" differ in "{key}", but all servers of the swap group '
                    f'"{group}" must share it.',
                    f'Give all of its servers the same "{key}", or take one out of the group.',
                )
