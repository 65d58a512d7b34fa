"""What llama-server logged while it loaded. No endpoint says where the weights are."""

import re
from dataclasses import dataclass

_LINE = re.compile(
    r"offloaded (?P<offloaded>\d+)/(?P<layers>\d+) layers to GPU"
    r"|(?<!\w)(?P<buffer>\w+) model buffer size = +(?P<mib>\d+(?:\.\d+)?) MiB"
    r"|\bn_ctx += (?P<context>\d+)"
)


@dataclass(frozen=True)
class LoadLog:
    weights: dict[str, int]  # bytes in each buffer: CUDA0, CPU_Mapped, CUDA_Host and so on
    offloaded: int | None
    layers: int | None
    context: int | None

    @property
    def devices(self) -> list[str]:
        return sorted({name.removesuffix("_Split") for name in self.weights if _is_card(name)})

    @property
    def host_weights(self) -> int:
        return sum(count for name, count in self.weights.items() if not _is_card(name))


def _is_card(buffer: str) -> bool:
    return re.fullmatch(r"[A-Za-z]+\d+(_Split)?", buffer) is not None


def parse_load_log(text: str) -> LoadLog:
    """Layers and context are the main model's; weights include a draft model's.

    A verbose log first shows the trial loads of --fit, whose buffers are all empty.
    """
    weights: dict[str, int] = {}
    offloaded = layers = context = None
    for found in _LINE.finditer(text):
        if found["layers"] and not weights:
            offloaded, layers = int(found["offloaded"]), int(found["layers"])
        elif found["buffer"] and (count := int(float(found["mib"]) * 2**20)):
            weights[found["buffer"]] = weights.get(found["buffer"], 0) + count
        elif found["context"] and weights and context is None:
            context = int(found["context"])
    return LoadLog(weights, offloaded, layers, context)
