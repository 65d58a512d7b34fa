"""The socket and the proxy that start a server on request, and stop it when it is idle."""

from collections.abc import Iterable, Iterator

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.facts.survey import Survey
from llamastead.planning.servers.server import (
    ANY_ADDRESS,
    LOAD_SECONDS,
    ServerPlan,
    direct_address,
    direct_url,
    url,
)
from llamastead.planning.servers.unit import render
from llamastead.settings.server import Server


def idle_units(name: str, server: Server) -> tuple[str, str]:
    """The text of the socket's unit and of the proxy's. Both are empty without "idle_stop"."""
    if not server.idle_stop:
        return "", ""
    address, port = direct_address(server)
    script = render(
        "idle.sh.j2",
        target=f"{ANY_ADDRESS.get(address, address)}:{port}",  # it takes no brackets
        direct=_origin(direct_url(server)),
        public=_origin(url(server)),
        seconds=server.idle_stop,
        load_seconds=LOAD_SECONDS,
        running=f"{layout.RUNNING}/{name}",
        awake=f"{layout.AWAKE}/{name}@*",
    )
    proxy = render(
        "idle.service.j2",
        name=name,
        unit=layout.unit_name(name),
        socket=layout.socket_name(name),
        script=script,
        user=layout.SERVICE_USER,
        keys=layout.KEYS,
    )
    listen = f"[{server.listen}]" if ":" in server.listen else server.listen
    address, closed = f"{listen}:{server.port}", layout.closed_mark(name)
    return render("idle.socket.j2", name=name, address=address, closed=closed), proxy


def _origin(address: str) -> str:
    """Quoted, and without an api-prefix, so that none of the user's text is in the script."""
    return f"'{'/'.join(address.split('/')[:3])}'"


def check_idle_stop(name: str, server: Server, survey: Survey, systemd: bool) -> None:
    if not server.idle_stop:
        return
    if not systemd:
        raise Refused(
            '"idle_stop" needs systemd to start the server, and "llama_runtime" is "none".',
            'Remove "idle_stop", or set "llama_runtime" to "systemd" or "docker".',
        )
    if "%" in server.listen:
        raise Refused(
            '"idle_stop" cannot listen on an address that names an interface.',
            'Set "listen" to "::", or to an address that is not link-local.',
        )
    unit, socket = layout.unit_name(name), layout.socket_name(name)
    if unit in survey.servers.filtered and socket not in survey.servers.filtered:
        raise Refused(
            f'a drop-in limits who may reach {unit}, but with "idle_stop" its clients connect to '
            f"{socket}, which has no such limit.",
            f"On the host, put the same IPAddressDeny and IPAddressAllow lines under [Socket] in "
            f"{layout.UNITS}/{socket}.d/limits.conf. Both must allow localhost.",
        )


def ports_of(server: Server) -> set[int]:
    return {server.port, direct_address(server)[1]}


def inner_port_clashes(servers: Iterable[ServerPlan]) -> Iterator[Problem]:
    running = [server for server in servers if server.runs]
    for server in (server for server in running if server.settings.idle_stop):
        port = direct_address(server.settings)[1]
        for other in running:
            if other.settings.port != server.settings.port and port in ports_of(other.settings):
                yield Problem(
                    f'for "idle_stop", "{server.name}" also needs port {port}, which follows from '
                    f'its port {server.settings.port}. But "{other.name}" needs that one too.',
                    'Give one of them another "port".',
                )
                return
