"""The bytes that one server takes on each of its cards, and in RAM."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache

from llamastead.data.tables import table
from llamastead.formats.device_names import split_device
from llamastead.memory.choices import ALL, Choices
from llamastead.memory.compute import Work, graph_bytes, input_bytes
from llamastead.memory.shape import Layer, Shape

MIB = 2**20
STEP = 256  # llama.cpp rounds each cache up to this many tokens
HOST = -1  # among the cards' numbers
_UNQUANTIZED = ("f32", "f16", "bf16")
# With these, a recurrent layer keeps a state for each drafted token, to go back to.
_REWINDING = ("draft-mtp", "draft-eagle3", "draft-dflash", "draft-dspark", "draft-lilicorr")


@dataclass(frozen=True)
class Model:
    shape: Shape
    projector: int = 0  # bytes
    draft: Shape | None = None
    adapters: tuple[Shape, ...] = ()
    projector_is_last: bool = False  # on the last card, not the first: workers' come before it


@dataclass
class Use:
    weights: int = 0
    kv: int = 0
    recurrent: int = 0
    compute: int = 0
    overhead: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def __add__(self, other: "Use") -> "Use":
        return Use(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass
class Estimate:
    cards: list[Use]
    host: Use
    prompt_cache: int = 0  # these two grow with use, up to this
    checkpoints: int = 0
    locked: int = 0
    rotations: Counter[int] = field(default_factory=Counter)  # by place; part of its overhead
    unknown: list[str] = field(default_factory=list)  # why a part could not be estimated
    notes: list[str] = field(default_factory=list)

    @property
    def growth(self) -> int:
        return self.prompt_cache + self.checkpoints

    def on(self, place: int) -> Use:
        return self.host if place == HOST else self.cards[place]

    def add(self, place: int, more: Use) -> None:
        if place == HOST:
            self.host += more
        else:
            self.cards[place] += more

    def context_on(self, place: int) -> int:
        """All that llama.cpp counts as context."""
        return self.on(place).kv + self.on(place).recurrent + self.rotations[place]


def padded(tokens: int) -> int:
    return -(-tokens // STEP) * STEP


def context_of(shape: Shape, choices: Choices) -> int:
    least = int(table("memory")["least_context"])
    if choices.context is None:
        return min(least, shape.trained_context or least)
    return choices.context or shape.trained_context or least


def estimate(model: Model, choices: Choices, vram: Sequence[int]) -> Estimate:
    """`vram` is each card's whole, by which llama.cpp shares the layers out."""
    known, shape = table("memory"), model.shape
    result = Estimate([Use() for _ in vram], Use(overhead=known["process_in_ram"] * MIB))
    choices = replace(choices, context=context_of(shape, choices))
    speculation = choices.speculation
    own_mtp = "draft-mtp" in speculation and not model.draft and bool(shape.mtp_layers)
    rewinds = any(kind.startswith(_REWINDING) for kind in speculation) or (
        model.draft is not None and not speculation and model.draft.is_head
    )
    places = _places(shape, choices, vram)
    _add_weights(result, shape, choices, places, own_mtp)
    _add_context(result, shape, choices, places, range(shape.main_layers), rewinds)

    drafting = replace(
        choices, type_k=choices.draft_types[0], type_v=choices.draft_types[1], checkpoints=0
    )
    if own_mtp:
        _add_context(result, shape, drafting, places, range(shape.main_layers, len(shape.layers)))
    if draft := model.draft:
        drafting = replace(
            drafting, layers=choices.draft_layers, cpu_moe=0, cpu_ffn=0, overrides=()
        )
        first = draft.main_layers if draft.is_head else 0
        last = len(draft.layers) if draft.is_head else draft.main_layers
        draft_places = _places(draft, drafting, vram)
        _add_weights(result, draft, drafting, draft_places, draft.is_head)
        _add_context(result, draft, drafting, draft_places, range(first, last))

    used = [place for place in dict.fromkeys(places) if place != HOST]
    if choices.moe_cache and choices.cpu_moe:
        for place in used:
            result.on(place).compute += choices.moe_cache // len(used)
    between = max(result.locked - result.host.weights, 0)
    result.host.overhead += between
    if between > MIB * 64:
        result.notes.append(
            f"With mmap, mlock also locks {between // MIB} MiB that lie between the weights in "
            'RAM. Add "no-mmap" to avoid that.'
        )
    for adapter in model.adapters:
        # Each tensor goes where the model's does. It is never mapped, so RAM cannot give it up.
        for place, size in _weights(adapter, places, _moved(result, choices), False).totals.items():
            result.add(place, Use(overhead=size) if place == HOST else Use(weights=size))
    if model.projector:
        card = (len(vram) - 1) * model.projector_is_last
        use = result.on(card if vram and choices.projector_offload else HOST)
        use.weights += model.projector
        use.compute += known["projector_compute"] * MIB
    for use in result.cards:
        use.overhead += known["process_on_card"] * MIB * bool(use.total)
    result.prompt_cache = choices.cache_ram or 0
    if choices.cache_ram is None:
        result.notes.append("The prompt cache has no limit, and is not counted.")
    if choices.split_mode in ("row", "tensor") and len(vram) > 1:
        result.notes.append(
            f'The split mode "{choices.split_mode}" is estimated as if it were "layer".'
        )
    result.notes += [f"The memory that {flag} adds is not counted." for flag in choices.uncounted]
    return result


def _places(shape: Shape, choices: Choices, vram: Sequence[int]) -> tuple[int, ...]:
    """Where each layer is, and last the output. The last ones go to the cards."""
    count = len(shape.layers) + 1
    offloaded = min(ALL if choices.layers is None else choices.layers, count) if vram else 0
    shares = [*choices.split, *[0.0] * len(vram)][: len(vram)]
    if choices.split_mode == "none":
        shares = [float(n == choices.main_gpu) for n in range(len(vram))]
    ends = list(itertools.accumulate(shares if any(shares) else [each or 1 for each in vram]))
    cards = [bisect.bisect_right(ends, n * ends[-1] / offloaded) for n in range(offloaded)]
    return (*[HOST] * (count - offloaded), *cards)


@dataclass(frozen=True)
class _Weights:
    totals: dict[int, int]  # by place
    largest: int  # of a layer's tensors that are in RAM
    span: int  # of each file, from its first tensor in RAM to its last


@lru_cache(maxsize=4096)
def _weights(
    shape: Shape,
    places: tuple[int, ...],
    moved: tuple[int, int, tuple[tuple[str, str], ...]],
    with_mtp: bool,
) -> _Weights:
    known, (cpu_moe, cpu_ffn, overrides) = table("memory"), moved
    totals = dict.fromkeys({HOST, *places}, 0)
    largest, in_ram = 0, []
    for number, (name, size) in enumerate(shape.tensors.items()):
        found = re.match(r"blk\.(\d{1,9})\.", name)
        layer = min(int(found[1]), len(places) - 1) if found else None
        if layer is not None and shape.main_layers <= layer < len(shape.layers) and not with_mtp:
            continue
        place = places[-1 if layer is None else layer]
        if layer is None and name.startswith("per_layer_"):
            place = places[0]
        if re.match(known["input_tensors"], name) or (
            layer is not None
            and (
                (layer < cpu_moe and re.search(known["expert_tensors"], name))
                or (layer < cpu_ffn and re.search(known["dense_tensors"], name))
            )
        ):
            place = HOST
        if target := next((to for pattern, to in overrides if re.search(pattern, name)), None):
            card = split_device(target)
            place = card[1] if card and card[1] in totals else HOST
        totals[place] += size
        in_ram += [number] * (place == HOST)
        if layer is not None and place == HOST:
            largest = max(largest, size)
    # With no output of its own, the embeddings serve as that too.
    if "output.weight" not in shape.tensors and places[-1] != HOST:
        totals[places[-1]] += shape.tensors.get("token_embd.weight", 0)
    sizes, span = list(shape.tensors.values()), 0
    for start, end in itertools.pairwise([0, *itertools.accumulate(shape.shards or [len(sizes)])]):
        if own := [number for number in in_ram if start <= number < end]:
            span += sum(sizes[own[0] : own[-1] + 1])
    return _Weights(totals, largest, span)


def _moved(result: Estimate, choices: Choices) -> tuple[int, int, tuple[tuple[str, str], ...]]:
    try:
        for pattern, _ in choices.overrides:
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        result.unknown.append("we cannot read a pattern of --override-tensor")
        return choices.cpu_moe, choices.cpu_ffn, ()
    return choices.cpu_moe, choices.cpu_ffn, choices.overrides


def _add_weights(
    result: Estimate, shape: Shape, choices: Choices, places: tuple[int, ...], with_mtp: bool
) -> None:
    weights = _weights(shape, places, _moved(result, choices), with_mtp)
    for place, size in weights.totals.items():
        result.on(place).weights += size
    if choices.mlock:
        result.locked += weights.span if choices.mapped else weights.totals[HOST]


def _value_bytes(kind: str) -> float | None:
    rows = table("memory")["types"].values()
    return next((taken / block for name, block, taken in rows if name == kind), None)


def _rotation_bytes(layer: Layer, choices: Choices) -> int:
    """Before they are quantized, K and V are turned by a matrix each."""
    if layer.head_width % 64:
        return 0
    side = layer.head_width & -layer.head_width  # the largest power of two in it
    turns_k = layer.keys and choices.type_k not in _UNQUANTIZED
    turns_v = layer.values and choices.type_v not in _UNQUANTIZED
    return 4 * (side**2 * bool(turns_k) + 64**2 * bool(turns_v))


def _add_context(
    result: Estimate,
    shape: Shape,
    choices: Choices,
    places: tuple[int, ...],
    numbers: range,
    rewinds: bool = False,
) -> None:
    key, value = _value_bytes(choices.type_k), _value_bytes(choices.type_v)
    if shape.unknown or key is None or value is None:
        kind = choices.type_v if key else choices.type_k
        result.unknown.append(shape.unknown or f'we do not know the cache type "{kind[:40]}"')
        return
    streams = 1 if choices.unified else choices.slots
    full = padded(max(padded(choices.context or 0) // streams, 1))
    reach = shape.window * (choices.slots // streams) + choices.ubatch
    windowed = full if choices.swa_full else padded(min(full, reach))

    def cells(layer: Layer) -> int:
        return windowed if layer.sliding else full

    layers = {n: shape.layers[n] for n in numbers}
    # Without flash attention, V is stored across, with every layer as wide as the widest.
    widest = 0 if choices.flash_attention else max((x.values for x in layers.values()), default=0)
    snapshot = 0
    for n, layer in layers.items():
        place = places[n] if choices.kv_offload else HOST
        use, rotation = result.on(place), _rotation_bytes(layer, choices)
        use.overhead += rotation
        result.rotations[place] += rotation
        token = layer.keys * key + (layer.values and (widest or layer.values)) * value
        use.kv += int(token * cells(layer) * streams)
        use.recurrent += layer.state * choices.slots * (1 + choices.draft_tokens * rewinds)
        partial = layer.sliding and not choices.swa_full
        snapshot += layer.state + int(token * min(shape.window, full)) * partial
    result.checkpoints += snapshot * choices.checkpoints * choices.slots

    on_cards = [places[n] for n in numbers if places[n] != HOST]
    largest = _weights(shape, places, _moved(Estimate([], Use()), choices), False).largest
    # Cards that work as a pipeline hold their inputs four times.
    copies = 4 if len(set(on_cards)) > 1 and choices.kv_offload and not largest else 1
    work = Work(shape, choices, streams, {layer.sliding: cells(layer) for layer in layers.values()})
    result.host.compute += input_bytes(work, in_ram=True) * copies
    for place in dict.fromkeys(on_cards) or [HOST]:
        first = place == next(iter(on_cards), HOST)
        # For a prompt, the first card also works the layers that are in RAM.
        own = [x for n, x in layers.items() if places[n] == place or (first and places[n] == HOST)]
        if place == HOST:
            result.host.compute += graph_bytes(work, own, on_card=False, uploaded=0)
        else:
            graph = graph_bytes(work, own, on_card=True, uploaded=largest * first)
            result.on(place).compute += graph + input_bytes(work) * copies
