"""Whether the servers that are about to start fit, and if not, what would."""

from collections.abc import Iterator
from dataclasses import replace

from llamastead.base.problems import Problem, Refused, size
from llamastead.memory import search
from llamastead.memory.choices import ALL, read_choices
from llamastead.memory.estimate import MIB, context_of
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.caches import space_to_grow
from llamastead.planning.capacity.demand import RAM, Demand, is_ram
from llamastead.planning.decision import Decision
from llamastead.planning.models.adapters import misfits

_DOUBT = 150 * MIB  # or a fifth of the compute buffers, if that is more
_OVERRULE = 'To try it all the same, set "llama_overcommit" to True.'


def check(budget: Budget) -> Iterator[Decision | Problem]:
    budget.checked = True
    budget.want_headers(budget.running)
    for name, refused in budget.misread.items():
        yield _unless_overruled(budget, f'server "{name}"', refused.problems[0], firm=True)
    for demand in budget.running:
        yield from _doubts(budget, demand)
    told = [budget.placed(demand) for demand in budget.running if demand.model]
    needs = budget.needs(told)
    for key, capacity in budget.capacity.items():
        users = [demand for demand in told if key in demand.uses(demand.estimate())]
        if users and capacity.whole and needs[key] > capacity.space:
            yield _shortfall(budget, key, users, needs[key])
        elif users and key == RAM:
            yield _ram(budget, users)
        elif users:
            of = (
                f"the {size(capacity.space)} available to servers"
                if capacity.whole
                else "an unknown size"
            )
            yield Decision(
                _kind(key),
                f"use {size(needs[key])} of {of}, on {capacity.label.rstrip(',')}",
                _parts(key, users),
            )


def _kind(key: str) -> str:
    return "RAM" if is_ram(key) else "VRAM"


def _doubts(budget: Budget, demand: Demand) -> Iterator[Decision | Problem]:
    subject = f'server "{demand.name}"'
    for group in demand.files.weighed:
        found = budget.known.shapes.get(group[0].path)
        if isinstance(found, Refused):
            runs = budget.settings.llama_runtime != "none"
            yield _unless_overruled(budget, subject, found.about(subject).problems[0], runs)
        elif found is None:
            reason = f"the header of {group[0].name} cannot be read yet"
            yield Decision(subject, "estimate its memory later", reason)
    if demand.model:
        names = [file.name for file, _ in demand.files.adapters]
        for misfit in misfits(demand.model, demand.files.weights[0].name, names):
            yield Problem(f"{subject}: {misfit.cause}", misfit.fix)
    if demand.model and demand.model.shape.is_drafter:
        yield Problem(
            f"{subject}: {demand.files.weights[0].name} is a draft model, and cannot serve on its "
            "own.",
            'Name that model in "model", and this file in "draft".',
        )
    for why in dict.fromkeys(demand.estimate().unknown) if demand.model else ():
        yield Decision(
            subject, "estimate only its weights, until the build can measure the rest", why, True
        )


def _unless_overruled(
    budget: Budget, subject: str, problem: Problem, firm: bool
) -> Decision | Problem:
    if firm and not budget.settings.llama_overcommit:
        return Problem(problem.cause, f"{problem.fix}\n{_OVERRULE}")
    return Decision(
        subject, f"go on, although {problem.cause}", " ".join(problem.fix.split()), True
    )


def _ram(budget: Budget, users: list[Demand]) -> Decision:
    ram, results = budget.survey.memory.total, {demand.name: demand.estimate() for demand in users}
    groups = [
        [results[d.name] for d in users if d.group == group] for group in {d.group for d in users}
    ]
    steady = sum(max(result.host.total for result in group) for group in groups)
    steady += budget.shared_ram(budget.needs(users))
    growth = sum(max(result.growth for result in group) for group in groups)
    choice = (
        f"use {size(steady)}, and up to {size(growth)} more for prompt caches and checkpoints, "
        f"of {size(ram)}"
    )
    if growth <= (spare := space_to_grow(budget, users)):
        return Decision("RAM", choice, _by_whom(users))
    each = spare // len(groups)
    fixes = (
        f'for "{d.name}", {search.cache_advice(results[d.name], each, d.choices)}' for d in users
    )
    return Decision(
        "RAM",
        choice,
        f'with long use, the caches may exhaust the RAM; in "args", set {"; ".join(fixes)}',
        True,
    )


def _shortfall(budget: Budget, key: str, users: list[Demand], need: int) -> Decision | Problem:
    capacity = budget.capacity[key]
    uses = {demand.name: demand.uses(demand.estimate())[key] for demand in users}
    less = ', after its driver\'s share and "llama_vram_reserve"' * (not is_ram(key))
    shared = budget.shared_ram(budget.needs(users)) * (key == RAM)
    on_gpu = f"the integrated GPU takes {size(shared)} of it; " * bool(shared)
    cause = (
        f"the servers need {size(need)}, and {capacity.label} has {size(capacity.space)}{less}: "
        f"{on_gpu}{_parts(key, users)}."
    )
    largest = sorted(users, key=lambda demand: -uses[demand.name].total)[:3]
    lines = [f'  for "{d.name}": {change}' for d in largest for change in _nearest(budget, d, key)]
    lines = (
        ["Any one of these fits:", *lines]
        if lines
        else ['Take a smaller quant, or less "ctx-size".']
    )
    gpu = budget.integrated.get(key)
    if gpu and (advice := gpu.to_raise(need + capacity.taken, budget.survey.memory.total)):
        lines.append(advice)
    if any(demand.lent for demand in users):
        lines.append(
            'Or add to its "workers". A server with no "ctx-size" on a worker leaves nothing there.'
        )
    elif len({demand.group for demand in users}) > 1:
        lines.append('Or give the servers one "swap_group", so that only one is loaded at a time.')
    if any(demand.name in budget.pins and demand.name not in budget.unpinned for demand in users):
        lines.append(
            'To have "auto" worked out again, delete the server\'s entry under "fitted" in the '
            "lock file."
        )

    doubt = max(_DOUBT, sum(use.compute for use in uses.values()) // 5)
    places = [key, *(budget.integrated if shared else ())]
    proven = all(
        demand.totals(demand.estimate(), 0).get(place, 0) <= _proven(budget, demand, place)
        for demand in users
        for place in places
    )
    firm = need - doubt > capacity.space and not proven
    budget.short += [demand.name for demand in users] * firm
    return _unless_overruled(budget, _kind(key), Problem(cause, "\n".join(lines)), firm)


def _nearest(budget: Budget, demand: Demand, key: str) -> list[str]:
    assert demand.model
    fits, origin = budget.fitting(demand, budget.space_for(demand)), demand.files.weights[0].origin
    if demand.model.shape.unknown or fits(demand.model, demand.choices):
        return []
    quants = budget.known.quants.get(origin.repo, {}) if origin else {}
    if demand.lent:  # each change would get a split of its own
        given = read_choices(demand.server.args, demand.server.env, demand.server.mlock)
        layers = ALL if given.layers is None else given.layers
        demand = replace(demand, choices=replace(demand.choices, split=given.split, layers=layers))
    assert demand.model
    changes = search.nearest(demand.model, demand.choices, fits, list(quants.items()))
    unlocked = replace(demand, choices=replace(demand.choices, mlock=False, mapped=True))
    if key == RAM and budget.fitting(unlocked, budget.space_for(demand))(
        demand.model, unlocked.choices
    ):
        changes.append('"mlock": False, with mmap, though it then reads its weights from disk')
    return changes


def _proven(budget: Budget, demand: Demand, key: str) -> int:
    """What it has been shown to work with there, by the same estimate."""
    if (then := budget.proven_with(demand)) is None:
        return 0
    before = replace(demand, choices=then)
    return before.totals(before.estimate(), 0).get(key, 0)


def _by_whom(users: list[Demand]) -> str:
    measured = all(demand.measures for demand in users)
    return (
        "as measured by the build's llama-fit-params"
        if measured
        else "the figures are our estimate"
    )


def _parts(key: str, users: list[Demand]) -> str:
    names = {"weights": "weights", "kv": "KV", "recurrent": "recurrent state"}
    told = []
    for demand in users:
        assert demand.model
        use = demand.uses(demand.estimate())[key]
        parts = [f"{size(getattr(use, a))} of {b}" for a, b in names.items() if getattr(use, a)]
        parts.append(f"{size(use.compute + use.overhead)} of compute buffers and overhead")
        context = context_of(demand.model.shape, demand.choices)
        told.append(f'"{demand.name}" takes {", ".join(parts)}, at {context} tokens')
    return f"{'; '.join(told)}; {_by_whom(users)}"
