"""The URL at which this machine reaches a server, and the tunnel that it may need."""

import shlex
from dataclasses import dataclass, replace
from urllib.parse import quote

from pyinfra.api.host import Host

from llamastead.connectors import GuestConnector
from llamastead.planning.servers.server import ANY_ADDRESS, url
from llamastead.settings.server import Server


@dataclass(frozen=True)
class ClientUrl:
    url: str
    port: int
    tunnel: str | None = None  # the ssh command
    enclosed: bool = False  # it answers only inside its container

    def through(self, port: int) -> "ClientUrl":
        """With this machine's end of the tunnel on another port."""
        assert self.tunnel
        words = shlex.split(self.tunnel)
        at = words.index("-L") + 1
        words[at] = words[at].replace(f":{self.port}:", f":{port}:", 1)
        scheme, _, place, path = self.url.split("/", 3)
        moved = f"{scheme}//{place.rpartition(':')[0]}:{port}/{path}"
        return ClientUrl(moved, port, shlex.join(words))


def client_url_of(host: Host, settings: Server, own_address: str) -> ClientUrl:
    """`own_address` is a container's, which its name in the inventory does not tell."""
    entered = isinstance(host.connector, GuestConnector)
    remote = own_address if entered else str(host.data.get("ssh_hostname") or host.name)

    def at(address: str | None) -> ClientUrl:
        # Clients give ";" and braces meanings of their own, and an api-prefix may hold them.
        return ClientUrl(quote(f"{url(settings, address)}/v1", safe=":/[]"), settings.port)

    if host.name == "@local" or not (settings.on_loopback or settings.listen in ANY_ADDRESS):
        return at(None)
    ipv4_only = settings.listen == "0.0.0.0"
    if remote and not settings.on_loopback and not (ipv4_only and ":" in remote):
        return at(remote)
    if entered:
        return replace(at(None), enclosed=True)
    listen = ANY_ADDRESS.get(settings.listen, settings.listen)
    return replace(at(None), tunnel=_tunnel(host, remote, listen, settings.port))


def _tunnel(host: Host, remote: str, listen: str, port: int) -> str:
    user, ssh_port = host.data.get("ssh_user"), host.data.get("ssh_port")
    end = f"[{listen}]:{port}" if ":" in listen else f"{listen}:{port}"
    words = ["ssh", "-N", "-L", f"{end}:{end}", *(["-p", str(ssh_port)] if ssh_port else [])]
    words += ["-i", str(key)] if (key := host.data.get("ssh_key")) else []
    return shlex.join([*words, f"{user}@{remote}" if user else remote])
