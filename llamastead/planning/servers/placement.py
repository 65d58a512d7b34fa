"""Which cards one server uses, each of them once, and what llama.cpp will call them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from llamastead.base.problems import Refused
from llamastead.facts.launcher import words_of
from llamastead.formats.device_names import VISIBLE, UsedCard, named_devices
from llamastead.memory.choices import leaves_layers_to_fit
from llamastead.planning.hardware.selection import VULKAN_VARIABLE, Hardware
from llamastead.planning.servers.translation import ALL_LAYERS
from llamastead.settings.args import Options, value_of
from llamastead.settings.server import Server


@dataclass(frozen=True)
class Placement:
    devices: tuple[str, ...]  # none: the CPU
    layers: int | None  # None: the user left it to llama.cpp
    vulkan_cards: tuple[str, ...] = ()  # the addresses that the launcher shows as Vulkan0 and on
    on_nvidia: bool = False
    hide_vulkan: bool = False
    cards: tuple[UsedCard, ...] = ()  # those of its devices, and any other that "args" name
    hide_cuda: bool = False  # on every other card, where llama.cpp would open a context too

    @property
    def addresses(self) -> dict[str, str]:
        vulkan = {f"Vulkan{n}": address for n, address in enumerate(self.vulkan_cards)}
        return vulkan | {card.device: card.address for card in self.cards}

    @property
    def on_vulkan(self) -> bool:
        return any(device.startswith("Vulkan") for device in self.devices)

    def __str__(self) -> str:
        if not self.devices:
            return "on the CPU"
        count = {ALL_LAYERS: "all layers", None: "the layers that fit"}.get(self.layers)
        names = (f"{d} at {self.addresses[d]}" if d in self.addresses else d for d in self.devices)
        return f"{count or f'{self.layers} layers'} on {', '.join(names)}"


def layers_of(args: Options, env: Mapping[str, str]) -> int | None:
    given = value_of(args, "--n-gpu-layers") or (
        "auto" if leaves_layers_to_fit(args, env) else "all"
    )
    if given.isdecimal():
        return min(int(given), ALL_LAYERS)
    return None if given in ("auto", "-1") else ALL_LAYERS


def takes_every_card(server: Server) -> bool:
    chooses = server.env.keys() & {VISIBLE, VULKAN_VARIABLE, "LLAMA_ARG_DEVICE"}
    return server.gpus is None and not (chooses or value_of(server.args, "--device"))


def place(server: Server, hardware: Hardware, uuids: Mapping[str, str]) -> Placement:
    """`uuids` are by address. Until the driver runs, there are none."""
    by_cuda = cuda_cards(server, hardware, uuids)
    placement = _place(server, hardware, list(by_cuda))
    numbers = {card.address: n for n, card in enumerate(hardware.cards)}
    named = {*placement.devices, *named_devices(words_of(server.args), server.env)}
    cuda = {name: address for name, address in by_cuda.items() if name in named}
    in_our_order = server.env.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID") == "PCI_BUS_ID"
    hide = bool(
        "cuda" in hardware.backends
        and uuids.keys() >= {*cuda.values()}
        and (in_our_order or len(hardware.nvidia) == 1 or not cuda)
    )
    vulkan = {name: at for name, at in placement.addresses.items() if name in placement.devices}
    cards = (
        *(UsedCard(numbers[a], a, name, uuids[a] if hide else "") for name, a in cuda.items() if a),
        *(UsedCard(numbers[address], address, name) for name, address in vulkan.items()),
    )
    return replace(placement, cards=cards, hide_cuda=hide)


def cuda_cards(server: Server, hardware: Hardware, uuids: Mapping[str, str]) -> dict[str, str]:
    """The address behind each of CUDA's names; empty where that cannot be told."""
    addresses = [card.address for card in hardware.nvidia if "cuda" in hardware.backends]
    if addresses and (visible := server.env.get(VISIBLE)) is not None:
        # CUDA reads no further than a negative number.
        words = re.split(r"[ ,]+", re.sub(r"(^|[ ,])-\d.*", "", visible).strip(" ,"))
        addresses = [_visible(word, addresses, uuids) for word in words if word]
        if len({*filter(None, addresses)}) < len([*filter(None, addresses)]):
            raise Refused(f'{VISIBLE} in "env" names one card twice.', "Name each once.")
    return {f"CUDA{n}": address for n, address in enumerate(addresses)}


def _visible(word: str, addresses: list[str], uuids: Mapping[str, str]) -> str:
    """A word of CUDA_VISIBLE_DEVICES: a number, the beginning of a UUID, or a part of a card."""
    if word.startswith("MIG-"):
        return ""
    if word.startswith("GPU-") and not uuids:
        return addresses[0] if len(addresses) == 1 else ""
    found = [
        address
        for n, address in enumerate(addresses)
        if word == str(n) or (word.startswith("GPU-") and uuids.get(address, "").startswith(word))
    ]
    if len(found) != 1:
        cards = ", ".join(f"{n} ({uuids.get(at, at)})" for n, at in enumerate(addresses))
        raise Refused(
            f'{VISIBLE} in "env" has {word[:60]!r}, which names no one card of these: {cards}.',
            'Correct it, or remove it and choose with "gpus".',
        )
    return found[0]


def _place(server: Server, hardware: Hardware, cuda: list[str]) -> Placement:
    layers = layers_of(server.args, server.env)
    devices = _choose(server, hardware, cuda) if layers != 0 else []

    has_vulkan = "vulkan" in hardware.backends
    values = " ".join(value for option in server.args for value in option.values)
    named = _numbers(values) if has_vulkan else []
    used = _numbers(" ".join(devices))
    if VULKAN_VARIABLE in server.env or not (named or used):
        on_nvidia = bool(devices and hardware.nvidia)
        hide = has_vulkan and VULKAN_VARIABLE not in server.env
        return Placement(tuple(devices), layers, on_nvidia=on_nvidia, hide_vulkan=hide)

    if named:  # "args" counts on every card having its own number
        shown = hardware.cards[: max(named + used) + 1]
    else:
        shown = tuple(hardware.cards[number] for number in used)
        names = {f"Vulkan{number}": f"Vulkan{n}" for n, number in enumerate(used)}
        devices = [names.get(device, device) for device in devices]
    on_nvidia = len(devices) > len(used) or any(card.capability for card in shown)
    return Placement(tuple(devices), layers, tuple(card.address for card in shown), on_nvidia)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?i)(?<![\w/.-])Vulkan(\d{1,2})\b", text)]


def _listed(server: Server, variable: str) -> int | None:
    if (visible := server.env.get(variable)) is None:
        return None
    return len([name for name in re.split(r"[ ,]", visible) if name not in ("", "-1")])


def _choose(server: Server, hardware: Hardware, cuda: list[str]) -> list[str]:
    """CUDA0 and Vulkan0 are both card 0, unless "env" shows llama.cpp other devices."""
    by_cuda = len(hardware.nvidia) if "cuda" in hardware.backends else 0
    own = _listed(server, VULKAN_VARIABLE)
    count = len(hardware.cards) if own is None else own
    vulkan = [f"Vulkan{n}" for n in range(count if "vulkan" in hardware.backends else 0)]
    if own is None:
        numbered = dict(enumerate(cuda)) | dict(list(enumerate(vulkan))[by_cuda:])
        discrete = [
            name for n, name in numbered.items() if name in cuda or not hardware.cards[n].integrated
        ]
        # An integrated GPU serves by default only where the host has no card at all.
        only_integrated = all(card.integrated for card in hardware.cards)
        devices = list(numbered.values()) if only_integrated else discrete
    else:
        # Those may be the same cards as CUDA's, so the two are never combined by default.
        numbered = dict(enumerate(vulkan or cuda))
        devices = list(numbered.values())

    spelled = {name.lower(): name for name in cuda + vulkan}
    in_env = server.env.get("LLAMA_ARG_DEVICE") if server.gpus is None else None
    if (named := value_of(server.args, "--device") or in_env) is not None:
        if server.gpus is not None:
            raise Refused('it has both "gpus" and --device in "args".', "Keep one of them.")
        devices = [] if named == "none" else [spelled.get(n.lower(), n) for n in named.split(",")]
    elif server.gpus is not None:
        devices = [numbered.get(number, f"card {number}") for number in server.gpus]
    elif not devices and hardware.backends == ("vulkan",) and own is None:
        devices = ["card 0"]  # another server's "env" is why there is a Vulkan build
    if unknown := [device for device in devices if device not in spelled.values()]:
        raise Refused(
            f"it asks for {unknown[0]}, and the cards are: {', '.join(cuda + vulkan) or 'none'}.",
            'In "gpus", count the cards from 0, in the order that "llamastead plan" shows. '
            '[] is the CPU. A card of another make needs "vulkan" in "llama_backends".',
        )
    twice = [n for n in _numbers(" ".join(devices)) if f"CUDA{n}" in devices]
    if twice and own is None and VISIBLE not in server.env:
        raise Refused(
            f"CUDA{twice[0]} and Vulkan{twice[0]} are the same card.", 'Keep one in "device".'
        )
    return list(dict.fromkeys(devices))
