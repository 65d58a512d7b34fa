"""Which cards one server uses, each of them once, and what llama.cpp will call them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count

from llamastead.base.problems import Refused
from llamastead.formats.device_names import UsedCard
from llamastead.formats.links import Link
from llamastead.memory.choices import leaves_layers_to_fit
from llamastead.planning.backends.backend import Backend, backend, backend_of, backends
from llamastead.planning.hardware.selection import Hardware, for_other_makes
from llamastead.planning.servers.translation import ALL_LAYERS
from llamastead.settings.args import Options, value_of
from llamastead.settings.server import Server

_Available = Mapping[Backend, Mapping[str, str]]  # each one's devices, with their addresses


@dataclass(frozen=True)
class Placement:
    devices: tuple[str, ...]  # none: the CPU
    layers: int | None  # None: the user left it to llama.cpp
    # The back ends whose cards the launcher limits: to these addresses, as its devices 0 and on,
    # or to those of `cards` that have a UUID.
    shown: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    on_nvidia: bool = False
    cards: tuple[UsedCard, ...] = ()  # those of its devices, and any other that "args" name
    workers: tuple[Link, ...] = ()  # their devices come before its own

    @property
    def offloads(self) -> bool:
        return bool(self.devices or self.workers)

    @property
    def lent(self) -> list[str]:
        return [label for link in self.workers for label in link.labels]

    @property
    def addresses(self) -> dict[str, str]:
        return self.by_address | {card.device: card.address for card in self.cards}

    @property
    def by_address(self) -> dict[str, str]:
        """The devices that the launcher looks up at each start."""
        return {
            f"{backend(name).prefix}{n}": address
            for name, addresses in self.shown.items()
            for n, address in enumerate(addresses)
        }

    @property
    def backends(self) -> tuple[Backend, ...]:
        return tuple(each for each in backends() if any(map(each.owns, self.devices)))

    @property
    def nvidia_modeset(self) -> bool:
        return any(each.nvidia_modeset for each in self.backends)

    def with_cards_of(self, other: "Placement") -> "Placement":
        shown = {name: at for name, at in self.shown.items() if not backend(name).by_uuid}
        shown |= {name: at for name, at in other.shown.items() if backend(name).by_uuid}
        return replace(self, cards=other.cards, shown=shown)

    def __str__(self) -> str:
        if not self.offloads:
            return "on the CPU"
        count = {ALL_LAYERS: "all layers", None: "the layers that fit"}.get(self.layers)
        names = (f"{d} at {self.addresses[d]}" if d in self.addresses else d for d in self.devices)
        return f"{count or f'{self.layers} layers'} on {', '.join([*self.lent, *names])}"


def layers_of(args: Options, env: Mapping[str, str]) -> int | None:
    given = value_of(args, "--n-gpu-layers") or (
        "auto" if leaves_layers_to_fit(args, env) else "all"
    )
    if given.isdecimal():
        return min(int(given), ALL_LAYERS)
    return None if given in ("auto", "-1") else ALL_LAYERS


def takes_every_card(server: Server) -> bool:
    chooses = server.env.keys() & {*(each.variable for each in backends()), "LLAMA_ARG_DEVICE"}
    return server.gpus is None and not (chooses or value_of(server.args, "--device"))


def place(server: Server, hardware: Hardware, uuids: Mapping[str, str]) -> Placement:
    """`uuids` are by address. Until the driver runs, there are none."""
    layers = layers_of(server.args, server.env)
    available = {each: each.devices(server, hardware.cards, uuids) for each in hardware.used}
    devices = _choose(server, hardware, available) if layers != 0 else []
    views = {
        each.name: each.view(server, [d for d in devices if d in own], hardware.cards, uuids)
        for each, own in available.items()
    }
    renamed = {old: new for view in views.values() for old, new in view.renamed.items()}
    return Placement(
        tuple(renamed.get(device, device) for device in devices),
        layers,
        {name: view.shown for name, view in views.items() if view.shown is not None},
        any(view.on_nvidia for view in views.values()),
        tuple(card for view in views.values() for card in view.cards),
    )


def joined(each: Sequence[Placement]) -> Placement:
    """For one process that starts them all."""
    shown = {}
    for name in (known.name for known in backends()):
        addresses = max(placement.shown.get(name, ()) for placement in each)
        if addresses or all(name in placement.shown for placement in each):
            shown[name] = addresses
    cards = sorted(
        {card for p in each for card in p.cards}, key=lambda c: (len(c.device), c.device)
    )
    limited = [card for card in cards if backend_of(card.device) in backends(shown)]
    return Placement(
        tuple(dict.fromkeys(device for placement in each for device in placement.devices)),
        None,
        shown,
        any(placement.on_nvidia for placement in each),
        tuple(card if card in limited else replace(card, uuid="") for card in cards),
    )


def _numbered(server: Server, hardware: Hardware, available: _Available) -> dict[int, str]:
    """As "gpus" counts. A card goes to the first back end that drives it."""
    for each, own in available.items():
        # Those may be the same cards as another's, so the two are never combined by default.
        if own and each.lists_any_device and each.variable in server.env:
            return dict(enumerate(own))
    numbered: dict[int, str] = {}
    taken: set[int] = set()
    for each, own in available.items():
        driven = [n for n, card in enumerate(hardware.cards) if each.drives(card)]
        numbers = chain(driven, count(max(driven, default=-1) + 1))  # a card may be in parts
        numbered |= {n: name for n, name in zip(numbers, own, strict=False) if n not in taken}
        taken.update(driven)
    return numbered


def _choose(server: Server, hardware: Hardware, available: _Available) -> list[str]:
    addresses = {name: address for own in available.values() for name, address in own.items()}
    numbered = _numbered(server, hardware, available)
    # An integrated GPU serves by default only where the host has no card at all.
    spare = {card.address for card in hardware.cards if card.integrated}
    spare = spare if len(spare) < len(hardware.cards) else set()
    devices = [name for name in numbered.values() if addresses[name] not in spare]
    own_list = any(each.variable in server.env for each in available)

    spelled = {name.lower(): name for name in addresses}
    in_env = server.env.get("LLAMA_ARG_DEVICE") if server.gpus is None else None
    if (named := value_of(server.args, "--device") or in_env) is not None:
        if server.gpus is not None:
            raise Refused('it has both "gpus" and --device in "args".', "Keep one of them.")
        devices = [] if named == "none" else [spelled.get(n.lower(), n) for n in named.split(",")]
    elif server.gpus is not None:
        devices = [numbered.get(number, f"card {number}") for number in server.gpus]
    elif hardware.on_gpu and not (hardware.cards or own_list):
        devices = ["card 0"]  # another server's "env" is why the build has that back end
    if unknown := [device for device in devices if device not in addresses]:
        raise Refused(
            f"it asks for {unknown[0]}, and the cards are: {', '.join(addresses) or 'none'}.",
            'In "gpus", count the cards from 0, in the order that "llamastead plan" shows. [] is '
            f'the CPU. A card of another make needs "{for_other_makes().name}" in '
            '"llama_backends".',
        )
    for device in () if own_list else devices:
        first = next(d for d in addresses if d in devices and addresses[d] == addresses[device])
        if first != device:
            raise Refused(f"{first} and {device} are the same card.", 'Keep one in "device".')
    return list(dict.fromkeys(devices))
