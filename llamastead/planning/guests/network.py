"""A new container's network card. pct makes one that cannot start, or reach anything, unasked."""

import ipaddress
import re

from llamastead.base.problems import Refused, did_you_mean
from llamastead.facts.guest_config import fields, joined
from llamastead.facts.hypervisor import Hypervisor

_USUAL_BRIDGE = "vmbr0"
_EXAMPLE = 'Give one such as "bridge=vmbr0,ip=dhcp", or "ip=192.0.2.7/24,gw=192.0.2.1".'
_FLAG = "(?i)[01]|on|off|yes|no|true|false"
_FORMS = {
    "name": r"[\w.-]{1,15}",
    "bridge": r"[\w.-]+",
    "type": "veth",
    "hwaddr": r"(?i)[\da-f][02468ace](:[\da-f]{2}){5}",  # an odd first byte is for multicast
    "rate": r"\d+(\.\d+)?",
    "trunks": r"\d+(;\d+)*",
    **dict.fromkeys(("firewall", "link_down", "host-managed"), _FLAG),
}
_RANGES = {"tag": range(1, 4095), "mtu": range(64, 65536)}
# Each address with its gateway's key, its IP version, and the words that have it found.
_ADDRESSES = {"ip": ("gw", 4, ("dhcp",)), "ip6": ("gw6", 6, ("dhcp", "auto"))}
_KEYS = [*_FORMS, *_RANGES, "ip", "gw", "ip6", "gw6"]


def complete_net(written: str, node: Hypervisor, has_proxy: bool) -> str:
    """With the usual bridge, and DHCP, where it names none."""
    card = fields(written)
    for key, value in card.items():
        if f",{written}".count(f",{key}=") > 1:
            raise Refused(f'its "net" has {key} twice.', "Remove one.")
        _check_value(key, value)
    if card.get("link_down", "0").lower() in ("1", "on", "yes", "true"):
        raise Refused('its "net" is disconnected.', "Remove link_down.")
    for key, (gateway, _, _) in _ADDRESSES.items():
        if gateway in card and key not in card:
            raise Refused(f'its "net" has a gateway, but no address in {key}.', _EXAMPLE)
    if card.keys().isdisjoint(_ADDRESSES):
        card["ip"] = "dhcp"
    card |= {key: _address(key, card) for key in _ADDRESSES if key in card}
    _check_route(card, has_proxy)
    _check_bridge(card.setdefault("bridge", _USUAL_BRIDGE), node)
    return joined(card)


def _invalid(key: str, value: str) -> Refused:
    return Refused(f'its "net" has {key}={value[:60]}, which pct does not accept.', _EXAMPLE)


def _check_value(key: str, value: str) -> None:
    if key not in _KEYS:
        raise Refused(
            f'its "net" has {key[:60]}, which is not an option of pct.',
            f"{did_you_mean(key, _KEYS)}There are: {', '.join(_KEYS)}.",
        )
    if key in _FORMS and not re.fullmatch(_FORMS[key], value):
        raise _invalid(key, value)
    if key in _RANGES and not (re.fullmatch(r"\d{1,5}", value) and int(value) in _RANGES[key]):
        raise _invalid(key, value)


def _address(key: str, card: dict[str, str]) -> str:
    gateway_key, version, words = _ADDRESSES[key]
    value, gateway = card[key].lower(), card.get(gateway_key)
    try:
        router = ipaddress.ip_address(gateway) if gateway else None
    except ValueError:
        raise _invalid(gateway_key, str(gateway)) from None
    if router and router.version != version:
        raise _invalid(gateway_key, str(gateway))
    if value in (*words, "manual"):
        return value
    try:
        own = ipaddress.ip_interface(value)
    except ValueError:
        raise _invalid(key, value) from None
    if own.version != version:
        raise _invalid(key, value)
    if "/" not in value:
        raise Refused(
            f'its "net" has the address {value}, with no prefix length.',
            f"Write it as {value}/{24 if version == 4 else 64}, or with your network's own length.",
        )
    if own.ip == router:
        raise Refused(f'its "net" makes {router} its own gateway.', "Give your router's address.")
    return own.with_prefixlen


def _check_route(card: dict[str, str], has_proxy: bool) -> None:
    for key, (gateway, _, words) in _ADDRESSES.items():
        if card.get(key) in words or ("/" in card.get(key, "") and (gateway in card or has_proxy)):
            return
    if fixed := next((key for key in _ADDRESSES if "/" in card.get(key, "")), None):
        raise Refused(
            'its "net" has a fixed address and no gateway, so it could download nothing.',
            f"Add {_ADDRESSES[fixed][0]}= with your router's address.",
        )
    raise Refused('its "net" gives it no address.', _EXAMPLE)


def _check_bridge(name: str, node: Hypervisor) -> None:
    if name in node.bridges:
        return
    # Proxmox makes the others for a guest's firewall, and for a VLAN.
    known = [each for each in node.bridges if not re.fullmatch(r"fwbr\d+i\d+|vmbr\d+v\d+", each)]
    above = next((each for each in known if name in node.bridges[each]), None)
    raise Refused(
        f"{name} is not a bridge."
        if name in node.interfaces
        else f"this node has no bridge {name}.",
        (f"It is a port of {above}. " if above else did_you_mean(name, known))
        + f'Set "net" in "create" to a bridge. This node\'s bridges: {", ".join(known) or "none"}.',
    )
