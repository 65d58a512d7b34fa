"""The options of a server that bear on its memory, with llama-server's own defaults."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.settings.args import Options

ALL = 10**6  # layers
_OFF = ("off", "0", "false", "disabled")


@dataclass(frozen=True)
class Choices:
    context: int | None  # None: left to llama.cpp, or to us. 0: all that it was trained for.
    slots: int
    unified: bool
    ubatch: int
    type_k: str
    type_v: str
    flash_attention: bool
    swa_full: bool
    kv_offload: bool
    layers: int | None  # None: those that fit
    cpu_moe: int
    cpu_ffn: int
    moe_cache: int
    overrides: tuple[tuple[str, str], ...]
    split: tuple[float, ...]
    split_mode: str
    main_gpu: int
    projector_offload: bool
    speculation: tuple[str, ...]
    draft_tokens: int
    draft_types: tuple[str, str]
    draft_layers: int
    cache_ram: int | None  # None: no limit
    checkpoints: int
    mlock: bool
    mapped: bool
    auto: frozenset[str]  # of "context" and "cpu_moe"
    uncounted: tuple[str, ...]


def read_choices(args: Options, env: Mapping[str, str], mlock: bool) -> Choices:
    given = _Given(args, env)
    defaults = table("memory")["defaults"]
    written = _Given(args, {})  # only an option can be given a number by us
    auto = frozenset(name for name in ("context", "cpu_moe") if written.text(name) == "auto")
    slots = given.whole("slots", -1)
    unified = slots < 0 or given.flag("unified", False)
    slots = defaults["slots"] if slots < 0 else max(slots, 1)
    context = None if "context" in auto else given.whole("context", -1)
    if context == -1:
        context = slots * given.whole("context_per_slot", 0) or None
    batch = max(given.whole("batch", defaults["batch"]), 0)
    ubatch = max(given.whole("ubatch", defaults["ubatch"]), 0) or batch
    layers = given.text("layers") or "auto" * leaves_layers_to_fit(args, env)
    layers = "all" if layers in ("auto", "-1") and _defeats_fit(given) else layers
    draft_layers = given.text("draft_layers")
    cache_ram = given.whole("cache_ram", defaults["cache_ram"])
    all_experts = given.flag("all_cpu_moe", False) or "cpu_moe" in auto
    mode = given.text("load_mode")
    return Choices(
        context=context,
        slots=slots,
        unified=unified,
        ubatch=max(min(batch or ubatch, ubatch), 1),
        type_k=given.text("type_k") or "f16",
        type_v=given.text("type_v") or "f16",
        flash_attention=given.text("flash_attention") not in _OFF,
        swa_full=given.flag("swa_full", False),
        kv_offload=given.flag("kv_offload", True),
        layers=None if layers in ("auto", "-1") else int(layers) if _is_count(layers) else ALL,
        cpu_moe=ALL if all_experts else given.whole("cpu_moe", 0),
        cpu_ffn=given.whole("cpu_ffn", 0),
        moe_cache=max(given.whole("moe_cache", 0), 0) * 2**20,
        overrides=tuple(
            (rule.rpartition("=")[0], rule.rpartition("=")[2])
            for value in given.all("overrides")
            for rule in value.split(",")
        ),
        split=_proportions(given.text("split")),
        split_mode=given.text("split_mode") or "layer",
        main_gpu=given.whole("main_gpu", 0),
        projector_offload=given.flag("projector_offload", True),
        speculation=tuple(filter(None, given.text("speculation").split(","))),
        draft_tokens=max(given.whole("draft_tokens", defaults["draft_tokens"]), 0),
        draft_types=(given.text("draft_type_k") or "f16", given.text("draft_type_v") or "f16"),
        draft_layers=int(draft_layers) if _is_count(draft_layers) else ALL,
        cache_ram=None if cache_ram < 0 else cache_ram * 2**20,
        checkpoints=max(given.whole("checkpoints", defaults["checkpoints"]), 0),
        mlock=mlock or "mlock" in mode,
        mapped=given.flag("mmap", True) and mode not in ("none", "mlock", "dio"),
        auto=auto,
        uncounted=tuple(o.flag for o in args if o.flag in table("memory")["uncounted"]),
    )


def leaves_layers_to_fit(args: Options, env: Mapping[str, str]) -> bool:
    """llama.cpp moves no layers once it is told their number, so asking for --fit gives none."""
    given = _Given(args, env)
    asked = given.all("fit") or given.all("fit_margin") or given.all("fit_context")
    is_on = bool(asked) and given.text("fit") not in _OFF
    return is_on and "LLAMA_ARG_N_GPU_LAYERS" not in env and not _defeats_fit(given)


def _defeats_fit(given: "_Given") -> bool:
    """With any of these, --fit gives up, and all layers go to the cards."""
    placed = (given.text(name) for name in ("cpu_moe", "cpu_ffn", "overrides", "split"))
    is_split = given.text("split_mode") in ("row", "tensor")
    return is_split or given.flag("all_cpu_moe", False) or any(t not in ("", "0") for t in placed)


def fit_limits(args: Options, env: Mapping[str, str]) -> tuple[int, int]:
    """The bytes that --fit leaves free on a card, and the least context that it goes down to."""
    given, known = _Given(args, env), table("memory")
    margins = [int(mib) for mib in re.findall(r"[0-9]{1,9}", given.text("fit_margin"))]
    least = given.text("fit_context")
    return (
        max(margins, default=known["defaults"]["fit_margin"]) * 2**20,
        int(least) if _is_count(least) else known["least_context"],
    )


def _is_count(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", text) is not None


def _proportions(text: str) -> tuple[float, ...]:
    try:
        parts = tuple(float(part) for part in re.split(r"[,/]+", text) if part.strip())
    except ValueError:
        parts = (math.nan,)
    if not all(0 <= part < 1e9 for part in parts):
        raise Refused(f'--tensor-split in "args" is {text[:40]!r}.', "Give numbers, such as 3,1.")
    return parts


class _Given:
    """The command line wins over a variable, and its last word over an earlier one."""

    def __init__(self, args: Options, env: Mapping[str, str]) -> None:
        self._args, self._env = args, env

    def all(self, name: str) -> list[str]:
        names = table("memory")["options"][name]
        values = [self._env[each] for each in names if each in self._env]
        return values + [" ".join(o.values) for o in self._args if o.flag in names and not o.off]

    def text(self, name: str) -> str:
        return next(reversed(self.all(name)), "").strip().lower()

    def whole(self, name: str, default: int) -> int:
        if not (text := self.text(name)):
            return default
        if not (found := re.fullmatch(r"([+-]?[0-9]{1,9})(\.0*)?", text)):
            flag = table("memory")["options"][name][0]
            raise Refused(
                f"{flag} is {self.all(name)[-1][:40]!r}, which llama-server would misread.",
                "Give a whole number, in digits alone.",
            )
        return int(found[1])

    def flag(self, name: str, default: bool) -> bool:
        names = table("memory")["options"][name]
        states = [self._env[each].lower() not in _OFF for each in names if each in self._env]
        for option in (option for option in self._args if option.flag in names):
            states.append(option.flag.startswith(("--no-", "-n")) == option.off)
        return states[-1] if states else default
