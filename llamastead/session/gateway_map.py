"""Which hosts of the inventory a gateway offers, and what it needs from this machine."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pyinfra.api.host import Host

from llamastead.base.problems import Refused, did_you_mean, size
from llamastead.planning.gateway.plan import GatewayInputs
from llamastead.planning.gateway.targets import OtherHost, check_keyed, running
from llamastead.settings.api_key import KeySource
from llamastead.settings.gateway import Gateway, TlsFiles
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.validation import folded

LARGEST_PEM = 2**20


def gateway_of(host: Host) -> Gateway | None:
    """Read alone, whatever else is wrong with that host."""
    data = {key: value for key, value in host.data.dict().items() if folded(key) == "llama_gateway"}
    return read_settings(data).llama_gateway if data else None


def offered_hosts(host: Host, gateway: Gateway) -> list[Host]:
    inventory, found = host.inventory, []
    for name in gateway.hosts or [host.name]:
        named = [inventory.hosts[name]] if name in inventory.hosts else inventory.groups.get(name)
        if named is None:
            known = [*inventory.hosts, *inventory.groups]
            raise Refused(
                f'"llama_gateway" names "{name}", which is no host or group of the inventory.',
                f"{did_you_mean(name, known)}There are: {', '.join(known)}.",
            )
        found += named
    return list(dict.fromkeys(found))


def gateways_for(host: Host) -> dict[Host, list[Host]]:
    """The hosts whose gateway offers its servers, each with all the hosts that it offers."""
    found = {}
    for other in host.inventory:
        with suppress(Refused):  # that host's own run reports it
            if (gateway := gateway_of(other)) and host in (hosts := offered_hosts(other, gateway)):
                found[other] = hosts
    return found


def offers_others(host: Host) -> bool:
    with suppress(Refused):
        return bool((gateway := gateway_of(host)) and offered_hosts(host, gateway) != [host])
    return False


def _check_offered(host: Host, settings: Settings) -> None:
    """Its gateway's host refuses this too, but may not be in the run."""
    exposed = {n: s for n, s in running(settings).items() if not (s.api_key or s.on_loopback)}
    if exposed and gateways_for(host).keys() - {host}:
        for name, server in exposed.items():
            try:
                check_keyed(server)
            except Refused as refused:
                raise refused.about(f'server "{name}"') from None


def address_of(host: Host) -> str:
    """A connector's name, such as @pct/pve/101, is no address."""
    name = str(host.data.get("ssh_hostname") or host.name).strip()
    return "" if name.startswith("@") else name.strip("[]")


def read_inputs(host: Host, settings: Settings, folder: Path, needs_keys: bool) -> GatewayInputs:
    _check_offered(host, settings)
    if not (gateway := settings.llama_gateway):
        return GatewayInputs(host.name)

    def secret(subject: str, read: Callable[[], str]) -> str:
        try:
            return read()
        except Refused as refused:
            if needs_keys:
                raise refused.about(subject) from None
            return ""

    def key(subject: str, source: KeySource) -> str:
        return secret(subject, lambda: source.read(folder))

    offered, others = offered_hosts(host, gateway), []
    for other in (each for each in offered if each is not host):
        theirs = _settings_of(other, folder)
        keys = {
            name: key(f'server "{name}" on {other.name}', server.api_key)
            for name, server in running(theirs).items()
            if server.api_key
        }
        others.append(OtherHost(other.name, address_of(other), theirs, keys))
    sources = gateway.api_key or {}
    own = {name: key(f'the gateway\'s key "{name}"', each) for name, each in sources.items()}
    _check_distinct(own)
    paths = (gateway.tls.cert, gateway.tls.key) if isinstance(gateway.tls, TlsFiles) else ()
    tls = {
        path: secret("the gateway", partial(_read_pem, KeySource("file", path).path(folder)))
        for path in paths
        if not path.startswith("/")
    }
    return GatewayInputs(
        host.name,
        address_of(host),
        host in offered,
        tuple(others),
        own if all(own.values()) else None,
        {path: text for path, text in tls.items() if text},
        tuple(path for path in paths if path.startswith("/")),
    )


def _settings_of(host: Host, folder: Path) -> Settings:
    try:
        return read_settings(host.data.dict(), folder)
    except Refused as refused:
        raise Refused(
            f"its gateway offers the servers of {host.name}, whose settings are invalid.",
            f"Fix that first: {refused.problems[0].cause}",
        ) from None


def _check_distinct(keys: dict[str, str]) -> None:
    first: dict[str, str] = {}
    for name, key in keys.items():
        if key and (other := first.setdefault(key, name)) != name:
            raise Refused(
                f'the gateway\'s keys "{other}" and "{name}" are the same, so removing one of '
                "them would revoke nothing.",
                'Give each its own, such as one from "openssl rand -hex 24".',
            )


def _read_pem(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(LARGEST_PEM + 1)
    except OSError as error:
        raise Refused(
            f'{path}, which "tls" names, cannot be read: {error.strerror}.',
            "Put it there. For a file on the host, give an absolute path.",
        ) from None
    if len(text) > LARGEST_PEM or "-----BEGIN " not in text or "\0" in text:
        raise Refused(
            f'{path}, which "tls" names, is not a PEM file of up to {size(LARGEST_PEM)}.',
            'Give one that has a line "-----BEGIN ...", saved as UTF-8.',
        )
    return text.strip() + "\n"
