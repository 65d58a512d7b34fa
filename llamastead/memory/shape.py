"""What a model's headers say of its layers: their weights, and what each keeps of a context."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llamastead.data.tables import table
from llamastead.formats.gguf import MAX_LAYERS, Header, NotGguf


@dataclass(frozen=True)
class Layer:
    keys: int = 0  # values kept for each token
    values: int = 0
    sliding: bool = False
    state: int = 0  # bytes kept for each slot, by a recurrent one
    heads: int = 0
    head_width: int = 0
    feed_forward: int = 0


@dataclass(frozen=True, eq=False)
class Shape:
    architecture: str
    tensors: dict[str, int]
    layers: tuple[Layer, ...]  # with those of multi-token prediction last
    mtp_layers: int
    unknown: str  # why its caches cannot be estimated, if they cannot
    width: int = 0
    vocabulary: int = 0
    trained_context: int = 0
    window: int = 0
    experts_used: int = 0
    expert_width: int = 0
    shards: tuple[int, ...] = ()  # how many of the tensors each file has, in their order
    adapter: str = ""  # its kind, if it is one

    @property
    def size(self) -> int:
        return sum(self.tensors.values())

    @property
    def main_layers(self) -> int:
        return len(self.layers) - self.mtp_layers

    @property
    def has_experts(self) -> bool:
        return any(re.search(table("memory")["expert_tensors"], name) for name in self.tensors)

    @property
    def is_head(self) -> bool:
        """A file with a model's layers of multi-token prediction, and none of the others."""
        return bool(self.mtp_layers) and not any(name.startswith("blk.0.") for name in self.tensors)

    @property
    def is_drafter(self) -> bool:
        return self.is_head or self.architecture in table("memory")["drafters"]

    def scaled(self, factor: float) -> "Shape":
        """About what another quant of it is."""
        return replace(self, tensors={name: int(n * factor) for name, n in self.tensors.items()})


class _Missing(Exception):
    pass


class _Keys:
    def __init__(self, header: Header, architecture: str) -> None:
        self._values, self._prefix = header.values, architecture

    def raw(self, name: str) -> object:
        return self._values.get(f"{self._prefix}.{name}")

    def whole(self, name: str, default: int | None = None, layer: int = 0) -> int:
        value = self.raw(name)
        if isinstance(value, list):
            value = value[layer] if layer < len(value) else None
        if isinstance(value, int) and 0 <= value < 2**32:
            return int(value)
        if default is None:
            raise _Missing(f"{self._prefix}.{name}")
        return default


def shape_of(headers: Sequence[Header]) -> Shape:
    """Of a model's shards, in order. The first has its keys."""
    architecture = str(headers[0].values.get("general.architecture", ""))[:60]
    tensors = {name: size for header in headers for name, size in header.tensors.items()}
    if architecture == "clip":
        raise NotGguf("it is a projector (mmproj), not a model")
    if not tensors:
        raise NotGguf("it has no tensors")
    keys = _Keys(headers[0], architecture)
    count = keys.whole("block_count", 0)
    if count > MAX_LAYERS:
        raise NotGguf(f"its header gives an impossible number of layers, {count}")
    mtp = min(keys.whole("nextn_predict_layers", 0), count)
    is_adapter = headers[0].values.get("general.type") == "adapter"
    bare = Shape(
        architecture,
        tensors,
        (Layer(),) * count,
        mtp,
        "",
        trained_context=keys.whole("context_length", 0),
        shards=tuple(len(header.tensors) for header in headers),
        adapter=str(headers[0].values.get("adapter.type", "unknown"))[:60] * is_adapter,
    )
    known = table("memory")
    if architecture not in (*known["plain"], *known["sliding"], *known["hybrid"]):
        return replace(bare, unknown=f'we do not know the architecture "{architecture}"')
    try:
        keys.whole("block_count")
        tokens = headers[0].values.get("tokenizer.ggml.tokens.length")
        window = keys.whole("attention.sliding_window", 0) * (architecture in known["sliding"])
        return replace(
            bare,
            layers=tuple(_layer(keys, architecture, n, count, mtp, window) for n in range(count)),
            width=keys.whole("embedding_length"),
            vocabulary=keys.whole("vocab_size", tokens if isinstance(tokens, int) else 0),
            window=window,
            experts_used=keys.whole("expert_used_count", 0),
            expert_width=keys.whole("expert_feed_forward_length", 0),
        )
    except _Missing as missing:
        return replace(bare, unknown=f"its header lacks {missing}")


def _layer(keys: _Keys, architecture: str, n: int, count: int, mtp: int, window: int) -> Layer:
    known = table("memory")
    heads = keys.whole("attention.head_count", None, n)
    plain = Layer(heads=heads, feed_forward=keys.whole("feed_forward_length", 0, n))
    if architecture in known["hybrid"] and n < count - mtp:
        every = keys.whole("full_attention_interval", known["hybrid"][architecture]) or 1
        if keys.whole("attention.recurrent_layers", int((n + 1) % every != 0), n):
            inner, state = keys.whole("ssm.inner_size"), keys.whole("ssm.state_size")
            channels = inner + 2 * keys.whole("ssm.group_count") * state
            values = max(keys.whole("ssm.conv_kernel") - 1, 0) * channels + state * inner
            return replace(plain, state=4 * values, heads=1, head_width=channels)

    sliding = False
    if window:
        pattern = "attention.sliding_window_pattern"
        if isinstance(keys.raw(pattern), list):
            sliding = bool(keys.whole(pattern, 0, n))
        else:
            every = keys.whole(pattern, known["sliding"][architecture])
            sliding = not every or n % every < every - 1
    default = keys.whole("embedding_length") // (keys.whole("attention.head_count", 1) or 1)
    widths = [keys.whole(f"attention.{part}_length", default) for part in ("key", "value")]
    if sliding:
        parts = zip(("key", "value"), widths, strict=True)
        widths = [keys.whole(f"attention.{part}_length_swa", width) for part, width in parts]
    # The last few may read an earlier layer's cache.
    owns = n < count - keys.whole("attention.shared_kv_layers", 0)
    kv_heads = keys.whole("attention.head_count_kv", heads, n) * owns
    latent = keys.whole("attention.key_length_mla", 0)
    return replace(
        plain,
        keys=kv_heads * widths[0],
        values=0 if latent else kv_heads * widths[1],
        sliding=sliding,
        head_width=widths[0],
    )
