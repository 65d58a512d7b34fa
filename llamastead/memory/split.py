"""How many layers each device gets, where a server has workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from llamastead.memory.choices import ALL, Choices
from llamastead.memory.estimate import Model, estimate

_HALVINGS = 24
_FULLEST = 1000


@dataclass(frozen=True)
class Device:
    space: int
    is_ram: bool


def shared_out(
    model: Model, choices: Choices, devices: Sequence[Device], own_ram: int | None
) -> Choices:
    """Each device gets at least one layer. The cards fill up evenly, and only then any RAM.

    `own_ram` is the space of a host with no card, which then takes its share too.
    """
    count = len(model.shape.layers) + 1
    offloaded = min(ALL if choices.layers is None else choices.layers, count)
    if choices.split or offloaded < len(devices):
        return choices
    # With a card for each layer, one estimate says what each takes.
    each = estimate(model, replace(choices, layers=offloaded, split=()), [1] * offloaded)
    costs = [use.weights + use.kv + use.recurrent for use in each.cards]
    fixed = max(use.compute + use.overhead for use in each.cards)
    takers = [(device, fixed, 1) for device in devices]
    if own_ram is not None and offloaded == count:
        takers.insert(0, (Device(own_ram, True), each.host.total + fixed, 0))

    def counts_at(level: float) -> tuple[list[int], bool]:
        """Up to 1, how full the cards may be. From there to 2, how full the RAM. Then both."""
        counts, start, fits = [], 0, True
        for number, (device, taken, least) in enumerate(takers, 1):
            part = max(level - 1, 0 if device.is_ram else min(level, 1))
            left, end = part * device.space - taken, start
            while end < offloaded - (len(takers) - number):
                left -= costs[end]
                if left < 0 and end - start >= least:
                    fits = number < len(takers)
                    if fits:
                        break
                end += 1
            counts.append(end - start)
            start = end
        return counts, fits

    counts = counts_at(_lowest(lambda level: counts_at(level)[1]))[0][-len(devices) :]
    layers = ALL if sum(counts) == count else sum(counts)
    return replace(choices, layers=layers, split=tuple(map(float, counts)))


def _lowest(is_enough: Callable[[float], bool]) -> float:
    low, high = 0.0, 1.0
    while not is_enough(high) and high < _FULLEST:
        low, high = high, 2 * high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
