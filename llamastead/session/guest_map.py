"""Which hosts of the inventory are guests of which others."""

from contextlib import suppress

from pyinfra.api.host import Host

from llamastead.base.problems import Refused, did_you_mean
from llamastead.connectors import GuestConnector
from llamastead.facts.guest_config import Config, fields
from llamastead.facts.hypervisor import Hypervisor
from llamastead.settings.guest import Guest
from llamastead.settings.host import Settings, read_settings
from llamastead.settings.validation import folded

_KEYS = ("proxmox_guests", "lxc_guests")


def is_hypervisor(host: Host) -> bool:
    named = any(folded(key) in _KEYS and value for key, value in host.data.dict().items())
    return named or any(_through(other) == host.name for other in host.inventory)


def possible_hypervisors(host: Host) -> list[Host]:
    """Whether a host over SSH is a guest is known only from the others' surveys."""
    if name := _through(host):
        return [other for other in host.inventory if other.name == name]
    return [] if is_hypervisor(host) else list(filter(is_hypervisor, host.inventory))


def _through(host: Host) -> str | None:
    connector = getattr(host, "connector", None)
    return connector.hypervisor if isinstance(connector, GuestConnector) else None


def has_shared_folder(host: Host) -> bool:
    """Whether a hypervisor's entry for it has "models"."""
    return any(entry and entry.models for entry in _entries_for(host))


def is_named_guest(host: Host) -> bool:
    return bool(_entries_for(host))


def _entries_for(host: Host) -> list[Guest | None]:
    """None for a hypervisor that it is only reached through."""
    entries: list[Guest | None] = []
    for node in possible_hypervisors(host):
        with suppress(Refused):  # the hypervisor's own run reports that
            data = {key: value for key, value in node.data.dict().items() if folded(key) in _KEYS}
            settings = read_settings(data)
            named = named_guest_hosts(node, settings).items()
            entries += [settings.guests.get(key) for key, each in named if each is host]
    return entries


def named_guest_hosts(node: Host, settings: Settings) -> dict[str, Host]:
    """By guest's id."""
    hosts = node.inventory.hosts
    found = {
        host.connector.guest: host
        for host in hosts.values()
        if isinstance(host.connector, GuestConnector) and host.connector.hypervisor == node.name
    }
    for key, guest in settings.guests.items():
        if guest.host and (guest.host not in hosts or guest.host == node.name):
            raise Refused(
                f'guest {key}: its "host", {guest.host}, is not another host in the inventory.',
                f"{did_you_mean(guest.host, hosts)}Give the name that the guest has in the "
                "inventory.",
            )
        if guest.host:
            found[key] = hosts[guest.host]
    for host in hosts.values():
        way = host.connector
        if not isinstance(way, GuestConnector) or way.hypervisor in hosts:
            continue
        if way.guest in settings.guests.keys() - found.keys():
            raise Refused(
                f"guest {way.guest}: the host {host.name} is reached through {way.hypervisor}, "
                "which is not in the inventory.",
                f'If that host is this guest, use "{node.name}" as the hypervisor in its name. If '
                'not, set "host" in this guest\'s entry.',
            )
    return found


def recognised_guest_hosts(node: Host, hypervisor: Hypervisor) -> dict[str, Host]:
    """Hosts over SSH whose name or address is that of exactly one guest."""
    guests = {**hypervisor.containers, **hypervisor.machines}
    found = {}
    for host in node.inventory:
        if host is node or _through(host):
            continue
        given = [host.name.lower(), str(host.data.get("ssh_hostname") or "").lower()]
        names = {*given, *(name.partition(".")[0] for name in given if name[:1].isalpha())}
        fitting = [key for key, config in guests.items() if names & _names(key, config)]
        if len(fitting) == 1:
            found[fitting[0]] = host
    return found


def _names(key: str, config: Config) -> set[str]:
    options = config.options
    cards = {**config.numbered("net"), **config.numbered("ipconfig")}.values()
    addresses = [fields(card).get("ip", "") for card in cards] + config.all(
        "lxc.net.0.ipv4.address"
    )
    names = [options.get(name, "") for name in ("hostname", "name", "lxc.uts.name")]
    known = [*names, *(address.partition("/")[0] for address in addresses)]
    return {name.lower() for name in known if name}
