"""How each quant of a repository can be run, and which one to recommend."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from llamastead.base.problems import Refused
from llamastead.commands.fit.answer import Machine, settled
from llamastead.commands.fit.files import Finder
from llamastead.memory import search
from llamastead.memory.choices import ALL, Choices
from llamastead.memory.estimate import Model, context_of

Placement = Literal["gpu", "experts_in_ram", "partly_on_gpu", "cpu"]

_USEFUL_CONTEXT = 16384  # aimed for where none is given
_FEWEST_BITS = 3  # below this, answers get clearly worse
# Above these bits a weight, a quant costs more speed than it gains in accuracy.
_MOST_BITS = {"gpu": 8, "experts_in_ram": 4, "cpu": 4, "partly_on_gpu": 0}


@dataclass(frozen=True)
class Setup:
    """Settings with which a model fits."""

    model: Model
    choices: Choices
    placement: Placement
    spare_ram: bool  # enough for its caches to grow

    @property
    def cpu_moe(self) -> int:
        shape = self.model.shape
        return min(self.choices.cpu_moe, len(shape.layers)) * shape.has_experts

    @property
    def gpu_layers(self) -> int | None:
        """None: all of them."""
        layers = 0 if self.placement == "cpu" else self.choices.layers or 0
        return layers if layers <= len(self.model.shape.layers) else None


@dataclass(frozen=True)
class Quant:
    name: str
    size: int
    fits: bool | None  # with the options as given. None: it cannot be estimated
    max_context: int | None = None
    cpu_moe: int | None = None  # with which one that does not fit would
    remark: str = ""
    setup: Setup | None = None


def each_quant(finder: Finder, machine: Machine) -> list[Quant]:
    sizes, asked = finder.quants(), finder.choices
    return [
        Quant(name, sizes[name], None, remark=model.problems[0].cause)
        if isinstance(model, Refused)
        else _quant(name, sizes[name], model, asked, machine)
        for name, model in finder.every_quant().items()
    ]


def _quant(name: str, size: int, model: Model, asked: Choices, machine: Machine) -> Quant:
    choices = settled(model, asked, machine)
    result = machine.estimate(model, choices)
    fits, cpu_moe = machine.holds(result), None
    if result.unknown:
        return Quant(name, size, None if fits else False, remark=result.unknown[0])
    longest = search.largest_context(model, choices, machine.fits)
    if not fits:
        cpu_moe = _fewest_cpu_experts(model, choices, machine)
    elif "cpu_moe" in asked.auto:
        cpu_moe = choices.cpu_moe

    useful = _useful_context(model)
    found: Choices | None = choices
    if not fits:
        longer = [replace(choices, context=useful)] * (asked.context is None)
        found = _offloaded(model, [*longer, choices], machine, bool(cpu_moe))
    elif asked.context is None and not asked.auto and _has_no_card(machine):
        found = replace(choices, context=min(context_of(model.shape, choices), useful))
    setup = _setup(model, found, machine) if found else None
    return Quant(name, size, fits, longest, cpu_moe, setup=setup)


def _fewest_cpu_experts(model: Model, choices: Choices, machine: Machine) -> int | None:
    if len(machine.vram) != 1 or not model.shape.has_experts:
        return search.fewest_cpu_experts(model, choices, machine.fits) or None
    if machine.fits(model, replace(choices, cpu_moe=0)):
        return None
    # On one card, each layer that is moved frees VRAM and takes RAM, so halving finds the count.
    card, counts = replace(machine, ram=None), range(len(model.shape.layers), 0, -1)
    count = search.last_fitting(counts, lambda n: card.fits(model, replace(choices, cpu_moe=n)))
    return count if count and machine.fits(model, replace(choices, cpu_moe=count)) else None


def _offloaded(
    model: Model, tries: list[Choices], machine: Machine, experts: bool
) -> Choices | None:
    """The first of `tries` that fits with its experts in RAM, or else with whole layers there."""
    card, counts = replace(machine, ram=None), range(1, len(model.shape.layers) + 1)
    for choices in tries:
        if experts and (count := _fewest_cpu_experts(model, choices, machine)):
            return replace(choices, cpu_moe=count)
        if not experts and machine.vram:
            options = {n: replace(choices, layers=n) for n in counts if n < (choices.layers or ALL)}
            most = search.last_fitting([*options.values()], lambda each: card.fits(model, each))
            if most and machine.fits(model, most):
                return most
    return None


def _setup(model: Model, choices: Choices, machine: Machine) -> Setup:
    placement: Placement = "gpu"
    shares = zip(machine.shared_out(model, choices).split, machine.devices, strict=False)
    in_lent_ram = any(count > 1 and device.is_ram for count, device in shares)
    if _has_no_card(machine) or not choices.layers:
        placement = "cpu"
    elif choices.layers <= len(model.shape.layers) or choices.cpu_ffn or in_lent_ram:
        placement = "partly_on_gpu"
    elif choices.cpu_moe and model.shape.has_experts:
        placement = "experts_in_ram"
    elif any(to.upper().startswith("CPU") for _, to in choices.overrides):
        placement = "partly_on_gpu"
    result = machine.estimate(model, choices)
    # As much as a deploy allows for them when it works out "auto".
    result.host.overhead += min(result.growth, (machine.ram or 0) // 8)
    return Setup(model, choices, placement, machine.holds(result))


def _has_no_card(machine: Machine) -> bool:
    return all(device.is_ram for device in machine.devices)


def best(quants: list[Quant]) -> Quant | None:
    """The largest that runs well: each test in `_merit` outranks those after it."""
    return max((quant for quant in quants if quant.setup), key=_merit, default=None)


def alternative(quants: list[Quant]) -> Quant | None:
    """The other side of the trade: smaller and fully on the GPU, or larger and slower."""
    chosen = best(quants)
    if chosen is None or chosen.setup is None:
        return None
    on_gpu = [quant for quant in quants if quant.setup and quant.setup.placement == "gpu"]
    if on_gpu and chosen not in on_gpu:
        return best([quant for quant in on_gpu if quant.size < chosen.size])
    # Layers on the CPU are too slow to suggest, and more than 8 bits gain nothing.
    return best(
        [
            quant
            for quant in quants
            if quant.setup and quant.setup.placement in ("experts_in_ram", "cpu")
            if quant.setup.spare_ram
            if _bits(chosen) < _bits(quant) <= _MOST_BITS["gpu"] and quant.size > chosen.size
        ]
    )


def _merit(quant: Quant) -> tuple[int, ...]:
    setup, bits = quant.setup, _bits(quant)
    assert setup
    worth_its_size = bits <= _MOST_BITS[setup.placement]
    return (
        setup.placement != "partly_on_gpu",
        bits >= _FEWEST_BITS,
        (setup.choices.context or 0) >= _useful_context(setup.model),
        setup.spare_ram,
        setup.placement == "gpu",
        worth_its_size,
        quant.size if worth_its_size else -quant.size,
    )


def _useful_context(model: Model) -> int:
    return min(_USEFUL_CONTEXT, model.shape.trained_context or _USEFUL_CONTEXT)


def _bits(quant: Quant) -> int:
    """By its name, as in IQ3_XXS, BF16 or MXFP4. One that does not say counts as the usual 4."""
    found = re.findall(r"(?<![A-Z\d])(?:[IT]?Q|BF|F|(?:MX|NV)?FP)(\d\d?)(?!\d)", quant.name.upper())
    return int(found[-1]) if found else 4
