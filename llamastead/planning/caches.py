"""Limits the prompt cache and the checkpoints, which by default may outgrow the RAM."""

from dataclasses import replace

from llamastead.facts.launcher import parse_launcher
from llamastead.memory import search
from llamastead.memory.choices import Choices, read_choices
from llamastead.memory.estimate import MIB, estimate
from llamastead.planning.budget import Budget
from llamastead.planning.claims import RAM, Claim
from llamastead.planning.room import SPARE_RAM
from llamastead.planning.translation import Known
from llamastead.problems import Refused
from llamastead.settings.args import Option, Options
from llamastead.settings.swap_groups import unit_of
from llamastead.tables import table

_FIELDS = ("cache_ram", "checkpoints")
_SLACK = 2**30


def limit_caches(budget: Budget, known: Known) -> dict[str, Options]:
    """The options to add to each server. The budget's claims then have them too."""
    claims = [claim for claim in budget.running if claim.group]
    budget.want_headers(budget.running)
    chosen = {claim.name: _installed(budget, claim, known) or claim.choices for claim in claims}
    if told := [claim for claim in claims if claim.model]:
        chosen |= _shared_out(budget, told, known)
    added = {}
    for claim in claims:
        choices = chosen[claim.name]
        values = {"cache_ram": (choices.cache_ram or 0) // MIB, "checkpoints": choices.checkpoints}
        added[claim.name] = tuple(
            Option(flag, (str(values[field]),))
            for field, flag in _unset(claim, known).items()
            if getattr(choices, field) != getattr(claim.choices, field)
        )
        budget.claims[claim.name] = replace(claim, choices=choices)
    return added


def room_to_grow(budget: Budget, claims: list[Claim]) -> int:
    """By our own estimate, since the build's word is not asked for in every run."""
    ram, plain = budget.survey.ram, [replace(claim, measures=()) for claim in claims]
    steady = sum(max(c.estimate().host.total for c in group) for group in _groups(plain))
    # Weights that are only mapped give way, so the caches always get a little.
    return max(
        ram - SPARE_RAM - steady, min(ram // 8, ram - SPARE_RAM - budget.needs(plain)[RAM]), 0
    )


def _shared_out(budget: Budget, claims: list[Claim], known: Known) -> dict[str, Choices]:
    room, groups = room_to_grow(budget, claims), _groups(claims)

    def growth(group: list[Claim], chosen: dict[str, Choices]) -> int:
        return max(_growth(claim, chosen[claim.name]) for claim in group)

    defaults = {claim.name: claim.choices for claim in claims}
    # A new limit means a restart. So what runs keeps its own while that is fair to all, and new
    # limits leave a little for the RAM and the neighbours to vary by.
    then = {c.name: old for c in claims if (old := _installed(budget, c, known))}
    share, slack = room // len(groups), min(room // 8, _SLACK)
    staying = [
        group
        for group in groups
        if all(claim.name in then for claim in group)
        and growth(group, then) >= min(share // 4, growth(group, defaults))
    ]
    left = room - sum(growth(group, then) for group in staying)
    if left < share // 2 * (len(groups) - len(staying)):
        staying, left = [], room
    chosen = {claim.name: then[claim.name] for group in staying for claim in group}
    rest = [group for group in groups if group not in staying]
    left -= slack * (sum(growth(group, defaults) for group in rest) > left)
    # Those that cannot or need not take a whole share come first, and leave it to the others.
    rest.sort(key=lambda g: (any(_unset(c, known) for c in g), growth(g, defaults)))
    for number, group in enumerate(rest):
        chosen |= {c.name: _within(c, left // (len(rest) - number), known) for c in group}
        left -= growth(group, chosen)
    return chosen


def _groups(claims: list[Claim]) -> list[list[Claim]]:
    names = dict.fromkeys(claim.group for claim in claims)
    return [[claim for claim in claims if claim.group == name] for name in names]


def _growth(claim: Claim, choices: Choices) -> int:
    assert claim.model
    return estimate(claim.model, choices, claim.vram).growth


def _within(claim: Claim, room: int, known: Known) -> Choices:
    assert claim.model
    result = estimate(claim.model, claim.choices, claim.vram)
    return search.smaller_caches(result, room, claim.choices, _unset(claim, known))


def _unset(claim: Claim, known: Known) -> dict[str, str]:
    """What the user has left to us, each with the option that this build has for it."""
    given = {*(option.flag for option in claim.server.args), *claim.server.env}
    spellings = {field: table("memory")["options"][field] for field in _FIELDS}
    return {
        field: flags[0]
        for field, names in spellings.items()
        if not given & {*names}
        if (flags := [name for name in names if known is None or name in known])
    }


def _installed(budget: Budget, claim: Claim, known: Known) -> Choices | None:
    """With the limits that it runs with."""
    installed = budget.survey.servers.get(unit_of(claim.name, claim.server))
    launch = parse_launcher(installed.launcher) if installed else None
    if launch is None or (launch.members and claim.name not in launch.members):
        return None
    try:
        then = read_choices(launch.members.get(claim.name, launch).options, {}, False)
    except Refused:
        return None
    unset, now = _unset(claim, known), claim.choices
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
