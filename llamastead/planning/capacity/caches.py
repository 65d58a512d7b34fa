"""Limits the prompt cache and the checkpoints, which by default may outgrow the RAM."""

from dataclasses import replace

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.memory import search
from llamastead.memory.choices import Choices, read_choices
from llamastead.memory.estimate import MIB, estimate
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.demand import RAM, Demand
from llamastead.planning.capacity.free_space import SPARE_RAM
from llamastead.planning.servers.translation import Known
from llamastead.settings.args import Option, Options
from llamastead.settings.swap_groups import unit_of

_FIELDS = ("cache_ram", "checkpoints")
_SLACK = 2**30


def limit_caches(budget: Budget, known: Known) -> dict[str, Options]:
    """The options to add to each server. The budget's demands then have them too."""
    demands = [demand for demand in budget.running if demand.group]
    budget.want_headers(budget.running)
    chosen = {
        demand.name: _installed(budget, demand, known) or demand.choices for demand in demands
    }
    if told := [demand for demand in demands if demand.model]:
        chosen |= _shared_out(budget, told, known)
    added = {}
    for demand in demands:
        choices = chosen[demand.name]
        values = {"cache_ram": (choices.cache_ram or 0) // MIB, "checkpoints": choices.checkpoints}
        added[demand.name] = tuple(
            Option(flag, (str(values[field]),))
            for field, flag in _unset(demand, known).items()
            if getattr(choices, field) != getattr(demand.choices, field)
        )
        budget.demands[demand.name] = replace(demand, choices=choices)
    return added


def space_to_grow(budget: Budget, demands: list[Demand]) -> int:
    """By our own estimate, since the build's word is not asked for in every run."""
    ram = budget.survey.memory.total
    plain = [budget.placed(replace(demand, measures=())) for demand in demands]
    steady = sum(max(d.estimate().host.total for d in group) for group in _groups(plain))
    steady += budget.shared_ram(needs := budget.needs(plain))
    # Weights that are only mapped give way, so the caches always get a little.
    return max(ram - SPARE_RAM - steady, min(ram // 8, ram - SPARE_RAM - needs[RAM]), 0)


def _shared_out(budget: Budget, demands: list[Demand], known: Known) -> dict[str, Choices]:
    space, groups = space_to_grow(budget, demands), _groups(demands)

    def growth(group: list[Demand], chosen: dict[str, Choices]) -> int:
        return max(_growth(demand, chosen[demand.name]) for demand in group)

    defaults = {demand.name: demand.choices for demand in demands}
    # A new limit means a restart. So what runs keeps its own while that is fair to all, and new
    # limits leave a little for the RAM and the neighbours to vary by.
    then = {d.name: old for d in demands if (old := _installed(budget, d, known))}
    share, slack = space // len(groups), min(space // 8, _SLACK)
    staying = [
        group
        for group in groups
        if all(demand.name in then for demand in group)
        and growth(group, then) >= min(share // 4, growth(group, defaults))
    ]
    left = space - sum(growth(group, then) for group in staying)
    if left < share // 2 * (len(groups) - len(staying)):
        staying, left = [], space
    chosen = {demand.name: then[demand.name] for group in staying for demand in group}
    rest = [group for group in groups if group not in staying]
    left -= slack * (sum(growth(group, defaults) for group in rest) > left)
    # Those that cannot or need not take a whole share come first, and leave it to the others.
    rest.sort(key=lambda g: (any(_unset(d, known) for d in g), growth(g, defaults)))
    for number, group in enumerate(rest):
        chosen |= {d.name: _within(d, left // (len(rest) - number), known) for d in group}
        left -= growth(group, chosen)
    return chosen


def _groups(demands: list[Demand]) -> list[list[Demand]]:
    names = dict.fromkeys(demand.group for demand in demands)
    return [[demand for demand in demands if demand.group == name] for name in names]


def _growth(demand: Demand, choices: Choices) -> int:
    assert demand.model
    return estimate(demand.model, choices, demand.vram).growth


def _within(demand: Demand, space: int, known: Known) -> Choices:
    assert demand.model
    result = estimate(demand.model, demand.choices, demand.vram)
    return search.smaller_caches(result, space, demand.choices, _unset(demand, known))


def _unset(demand: Demand, known: Known) -> dict[str, str]:
    """What the user has left to us, each with the option that this build has for it."""
    given = {*(option.flag for option in demand.server.args), *demand.server.env}
    spellings = {field: table("memory")["options"][field] for field in _FIELDS}
    return {
        field: flags[0]
        for field, names in spellings.items()
        if not given & {*names}
        if (flags := [name for name in names if known is None or name in known])
    }


def _installed(budget: Budget, demand: Demand, known: Known) -> Choices | None:
    """With the limits that it runs with."""
    installed = budget.survey.servers.deployed.get(unit_of(demand.name, demand.server))
    launch = installed.launch if installed else None
    if launch is None or (launch.members and demand.name not in launch.members):
        return None
    try:
        then = read_choices(launch.members.get(demand.name, launch).options, {}, False)
    except Refused:
        return None
    unset, now = _unset(demand, known), demand.choices
    # One above llama.cpp's own was the user's, who has taken it out.
    if (then.cache_ram or 0) > (now.cache_ram or 0) and "cache_ram" in unset:
        return None
    if then.checkpoints > now.checkpoints and "checkpoints" in unset:
        return None
    return replace(
        now,
        cache_ram=then.cache_ram
        if "cache_ram" in unset and then.cache_ram is not None
        else now.cache_ram,
        checkpoints=then.checkpoints if "checkpoints" in unset else now.checkpoints,
    )
