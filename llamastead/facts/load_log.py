"""What llama-server logged while it loaded. No endpoint says where the weights are."""

import re
from dataclasses import dataclass, field

from llamastead.data.tables import column

UNNAMED_CARDS = "Meta()"  # 1.0.0 leaves the cards out of a buffer that is split by tensor

_LINE = re.compile(
    r"offloaded (?P<offloaded>\d+)/(?P<layers>\d+) layers to GPU"
    r"|(?<!\w)(?P<buffer>\w+(?:\([\w,]*\))?)(?:\[(?P<endpoint>[\w.:-]+)\])?"
    r" model buffer size = +(?P<mib>\d+(?:\.\d+)?) MiB"
    r"|\bn_ctx += (?P<context>\d+)"
)


@dataclass(frozen=True)
class LoadLog:
    weights: dict[str, int]  # bytes in each buffer: CUDA0, CPU_Mapped, CUDA_Host and so on
    offloaded: int | None
    layers: int | None
    context: int | None
    cards: dict[str, tuple[str, str]]  # each device's name, and its PCI address if it has one
    remote: dict[str, dict[str, int]] = field(default_factory=dict)  # by endpoint, then by buffer

    @property
    def devices(self) -> list[str]:
        return sorted({card for name in self.weights for card in _cards(name)})

    @property
    def repacked(self) -> int:
        """Copies that llama.cpp made for this CPU. It locks the unused originals instead."""
        return sum(count for name, count in self.weights.items() if name in ("CPU_REPACK", "AMX"))

    @property
    def host_weights(self) -> int:
        return sum(count for name, count in self.weights.items() if not _cards(name))

    @property
    def held_by_driver(self) -> int:
        """Of those, what a card's driver has mapped, which the kernel never counts as locked."""
        held = column("backends", "held_by_driver").values()
        return sum(self.weights.get(name, 0) for names in held for name in names)


def _cards(buffer: str) -> list[str]:
    """CUDA0; CUDA0_Split when split by row; Meta(CUDA0,CUDA1) when split by tensor."""
    if buffer == UNNAMED_CARDS:
        return [buffer]
    return re.findall(r"\b([A-Za-z]+\d+)(?:_Split)?\b", buffer)


def parse_load_log(text: str) -> LoadLog:
    """Layers and context are the main model's; weights include a draft model's.

    A verbose log first shows the trial loads of --fit, whose buffers are all empty.
    """
    weights: dict[str, int] = {}
    remote: dict[str, dict[str, int]] = {}
    offloaded = layers = context = None
    for found in _LINE.finditer(text):
        if found["layers"] and not weights:
            offloaded, layers = int(found["offloaded"]), int(found["layers"])
        elif found["buffer"] and (count := int(float(found["mib"]) * 2**20)):
            held = remote.setdefault(found["endpoint"], {}) if found["endpoint"] else weights
            held[found["buffer"]] = held.get(found["buffer"], 0) + count
        elif found["context"] and weights and context is None:
            context = int(found["context"])
    used = re.findall(r"using device (\w+) \((.*)\) \((?:unknown id|([\da-f:.]+))\) - ", text)
    cards = {device: (name, address) for device, name, address in used}
    return LoadLog(weights, offloaded, layers, context, cards, remote)
