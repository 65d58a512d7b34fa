"""Gives each server that has workers its "tensor-split"."""

from collections.abc import Iterator
from dataclasses import replace

from llamastead.base.problems import Problem
from llamastead.memory.choices import ALL, Choices
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.demand import Demand
from llamastead.planning.decision import Decision
from llamastead.settings.args import Option
from llamastead.settings.server import Server
from llamastead.settings.workers import MAX_DEVICES


def split(budget: Budget, servers: dict[str, Server]) -> Iterator[Decision | Problem]:
    """Changes `servers`, and the budget's demands."""
    for name in [name for name, demand in budget.demands.items() if demand.lent]:
        demand, subject = budget.demands[name], f'server "{name}"'
        if why := _fault(demand):
            yield Problem(f"{subject}: {why.cause}", why.fix)
        if why or demand.choices.split or budget.want_headers([demand]) or not demand.model:
            continue
        choices = _chosen(budget, demand)
        budget.demands[name] = replace(demand, choices=choices)
        counts = [str(int(count)) for count in choices.split]
        rest = (option for option in servers[name].args if option.flag != "--n-gpu-layers")
        args = [*rest, Option("--tensor-split", (",".join(counts),))]
        if choices.layers != ALL:
            args.append(Option("--n-gpu-layers", (str(choices.layers),)))
        servers[name] = servers[name].model_copy(update={"args": tuple(args)})
        shares = [f"{n} on {label}" for n, label in zip(counts, demand.labels, strict=True)]
        left = len(demand.model.shape.layers) + 1 - int(sum(choices.split))
        shares += [f"{left} in this host's RAM"] * bool(left)
        reason = "each device's share follows its free memory, and cards come before RAM"
        yield Decision(subject, f"split its layers: {', '.join(shares)}", reason)


def _fault(demand: Demand) -> Problem | None:
    count, given = len(demand.places), demand.choices.split
    most = len(demand.model.shape.layers) + 1 if demand.model else ALL
    layers = most if demand.choices.layers is None else min(demand.choices.layers, most)
    if count > MAX_DEVICES:
        cause = f"it has {count} devices with its workers', and llama.cpp takes {MAX_DEVICES}."
        return Problem(cause, 'Choose fewer, with "gpus".')
    if layers < count:
        cause = f"it has {layers} layers to share out, and {count} devices."
        return Problem(cause, 'Raise or remove "n-gpu-layers", or name fewer "workers".')
    if given and (len(given) != count or not all(given[: len(demand.lent)])):
        return Problem(
            f'its "tensor-split" has {len(given)} number(s), and needs a share for each of these: '
            f"{', '.join(demand.labels)}.",
            "Give them in that order, with none of a worker's at 0. Or remove it.",
        )
    return None


def _chosen(budget: Budget, demand: Demand) -> Choices:
    assert demand.model
    # Beside the others' own shares, or else the least that they need.
    others = [each for each in budget.beside(demand) if not each.lent or each.choices.split]
    space = budget.space_beside(demand, others)
    best, then = (
        budget.shared_out(demand, demand.model, demand.choices, space),
        budget.proven_with(demand),
    )
    if (
        then
        and len(then.split) == len(best.split)
        and replace(then, split=(), layers=ALL, uncounted=())
        == replace(best, split=(), layers=ALL, uncounted=())
    ):
        # A new split means a restart, and weights to send again.
        apart = (abs(old - new) for old, new in zip(then.split, best.split, strict=True))
        kept = replace(best, split=then.split, layers=then.layers)
        if max(apart) <= 1 and budget.fitting(demand, space)(demand.model, kept):
            best = kept
    return best
