"""What "auto" comes to, for a server's context and its experts in RAM."""

import hashlib
from dataclasses import astuple, replace

from llamastead.base.problems import Problem
from llamastead.data.tables import table
from llamastead.formats.lock_file import FitPin
from llamastead.memory import search
from llamastead.memory.choices import ALL, Choices, fit_limits
from llamastead.memory.estimate import context_of
from llamastead.memory.measure import askable
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.demand import RAM, Demand
from llamastead.planning.capacity.splitting import split
from llamastead.planning.decision import Decision
from llamastead.planning.servers.translation import ALL_LAYERS
from llamastead.settings.args import Option, value_of
from llamastead.settings.server import Server

_FLAGS = {"context": "--ctx-size", "cpu_moe": "--n-cpu-moe"}
_FIX = 'Give a number. "llamastead fit MODEL --vram SIZE" shows what fits.'
_MOST_MEASURES = 6
_NEAR = 256 * 2**20  # by which our estimate and the build's own word may differ


class _Unsettled(Exception):
    """Why there is no number: for good, or `for_now`."""

    def __init__(self, why: str, for_now: bool = False) -> None:
        self.why, self.for_now = why, for_now


def settle(budget: Budget, pending: bool) -> tuple[dict[str, Server], list[Decision | Problem]]:
    """The servers with a number for each "auto". With `pending`, the driver is yet to run."""
    # Left unset, llama.cpp would take all the memory that it finds, and leave none for the next.
    unset = [
        name
        for name, demand in budget.demands.items()
        if demand.choices.context is None and "context" not in demand.choices.auto
    ]
    for name in unset:
        choices = budget.demands[name].choices
        _choose(budget, name, replace(choices, auto=choices.auto | {"context"}))
    # Each is worked out beside the least that the others need, so their order does not matter.
    found = {
        name: _settle(budget, demand, pending, name in unset)
        for name, demand in budget.demands.items()
        if demand.choices.auto
    }
    said = [finding for _, finding in found.values() if finding]
    for name, (choices, _) in found.items():
        _choose(budget, name, replace(choices, auto=frozenset()))
    servers = {}
    for name, server in budget.settings.llama_servers.items():
        settled = budget.demands[name].choices if name in found else None
        servers[name] = _with_numbers(server, settled, name in unset)
        if name in budget.misread and servers[name] != server:
            said += budget.misread[name].problems
    for name, (layers, decision) in _shared_layers(budget).items():
        _choose(budget, name, replace(budget.demands[name].choices, layers=layers))
        rest = (option for option in servers[name].args if option.flag != "--n-gpu-layers")
        args = (*rest, Option("--n-gpu-layers", (str(layers),)))
        servers[name] = servers[name].model_copy(update={"args": args})
        said.append(decision)
    return servers, [*said, *split(budget, servers)]


def _shared_layers(budget: Budget) -> dict[str, tuple[int, Decision]]:
    """llama.cpp's --fit takes whatever is free as it starts, and another server's share with it.

    By our own estimate, which is the same in every run.
    """
    plain = [replace(demand, measures=()) for demand in budget.running]
    found = {}
    for demand in (d for d in plain if d.choices.layers is None and d.places and all(d.vram)):
        others = [d for d in plain if d.group != demand.group and {*d.places} & {*demand.places}]
        if not others or budget.want_headers([demand, *others]) or not demand.model:
            continue
        if any(not each.model or each.model.shape.unknown for each in (demand, *others)):
            continue
        taken, margin = budget.needs(others), fit_limits(demand.server.args, demand.server.env)[0]
        parts = 1 + len({each.group for each in others if each.choices.layers is None})
        space = {
            key: (budget.capacity[key].space - taken[key] - margin) // parts
            for key in demand.places
        }
        fits = budget.fitting(replace(demand, choices=replace(demand.choices, layers=0)), space)
        layers = max(search.most_layers(demand.model, demand.choices, fits) or 0, 1)
        reason = (
            "it shares its card, and llama.cpp would take the other server's VRAM if left to choose"
        )
        found[demand.name] = (
            layers,
            Decision(f'server "{demand.name}"', f"n-gpu-layers {layers}", reason),
        )
    return found


def _choose(budget: Budget, name: str, choices: Choices) -> None:
    budget.demands[name] = replace(budget.demands[name], choices=choices)


def _numbered(choices: Choices, context: int | None, cpu_moe: int | None) -> Choices:
    return replace(
        choices,
        context=context if "context" in choices.auto else choices.context,
        cpu_moe=(cpu_moe or 0) if "cpu_moe" in choices.auto else choices.cpu_moe,
    )


def _settle(
    budget: Budget, demand: Demand, pending: bool, unset: bool
) -> tuple[Choices, Decision | Problem | None]:
    subject, keys = f'server "{demand.name}"', [key for key in _FLAGS if key in demand.choices.auto]
    try:
        choices, reason = _resolve(budget, demand, pending)
    except _Unsettled as unsettled:
        if unset and keys == ["context"]:
            left = Decision(subject, "leave its context to llama.cpp", unsettled.why)
            return demand.choices, None if unsettled.for_now else left
        choices = _numbered(demand.choices, table("memory")["least_context"], ALL_LAYERS)
        if not unsettled.for_now:
            cause = f'{subject}: "auto" cannot be worked out, since {unsettled.why}.'
            return choices, Problem(cause, _FIX)
        reason = f"this is only for now: the value is worked out once {unsettled.why}"
    words = ", ".join(f"{_FLAGS[key][2:]} {getattr(choices, key)}" for key in keys)
    reason = 'it has no "ctx-size"; ' * unset + reason
    return choices, Decision(subject, f'"auto" is {words}', reason)


def _resolve(budget: Budget, demand: Demand, pending: bool) -> tuple[Choices, str]:
    basis, auto = _basis(budget, demand), demand.choices.auto
    pin = budget.known.recorded.get(demand.name)
    if pin and pin.basis == basis:
        numbers = {"context": pin.ctx_size, "cpu_moe": pin.n_cpu_moe}
        if all(numbers[key] is not None for key in auto):
            budget.pins[demand.name] = pin
            return _numbered(
                demand.choices, pin.ctx_size, pin.n_cpu_moe
            ), "the lock file pins this value"

    if budget.want_headers([demand, *budget.beside(demand)]) or demand.model is None:
        raise _Unsettled("the models can be read", for_now=True)
    if not all(demand.vram):
        why = "the driver runs" if pending else "its card does not report its VRAM"
        raise _Unsettled(why, for_now=pending)
    unknown = demand.model.shape.unknown
    if doubts := [why for why in demand.estimate().unknown if why != unknown]:
        raise _Unsettled(doubts[0])

    choices = _measured(budget, demand) if unknown else _most(budget, demand)
    if pending and not all(budget.capacity[key].certain for key in demand.places):
        return choices, "this is only for now, from the usual VRAM of that card"
    # The tool needs free memory on the card, which the running server may have taken.
    if demand.name in budget.known.unmeasured and (running := _running(budget, demand)):
        now, then = (demand.totals(demand.estimate(None, c), 0) for c in (choices, running))
        choices = running if all(abs(now[key] - then[key]) < _NEAR for key in now) else choices
    context, cpu_moe = (getattr(choices, key) if key in auto else None for key in _FLAGS)
    budget.unpinned.append(demand.name)
    is_started = demand.server.enabled and budget.settings.llama_runtime != "none"
    # With workers, the build is never asked. Otherwise its word could refuse a bare estimate later.
    if not (demand.measures or demand.lent or is_started or choices == _running(budget, demand)):
        return choices, "that is the most that fits by our estimate, until the build can measure it"
    budget.pins[demand.name] = FitPin(basis=basis, ctx_size=context, n_cpu_moe=cpu_moe)
    return choices, "that is the most that fits"


def _most(budget: Budget, demand: Demand) -> Choices:
    # In RAM, a context should not crowd out the weights and the caches.
    generous, written = RAM in budget.grows_in(demand), demand.choices
    margin = least = 0
    if written.layers is None and demand.places:
        # As --fit does: the context gives way before any layer, down to its least.
        margin, least = fit_limits(demand.server.args, demand.server.env)
        demand = replace(demand, choices=replace(written, layers=ALL))
    space = _share(budget, demand, generous)
    space = {key: left - margin * (key != RAM) for key, left in space.items()}
    assert demand.model
    choices, fits = demand.choices, budget.fitting(demand, space, generous)
    if len(choices.auto) == 2 and value_of(demand.server.args, "--ctx-size") is None:
        # A context that nobody asked for gets only what the experts leave.
        choices = search.resolve(demand.model, replace(choices, auto=frozenset(["cpu_moe"])), fits)
        choices = replace(choices, auto=frozenset(["context"]))
    choices = search.resolve(demand.model, choices, fits)
    least = min(least, demand.model.shape.trained_context or least)
    return _numbered(written, max(choices.context or 0, least), choices.cpu_moe)


def _measured(budget: Budget, demand: Demand) -> Choices:
    """For an architecture that we cannot estimate: two far contexts, then each best guess."""
    assert demand.model
    shape, choices = demand.model.shape, demand.choices
    asked = {each.asked for each in demand.measures}
    short = context_of(shape, choices)
    ends = [_numbered(choices, n, ALL) for n in (short, max(shape.trained_context, 2 * short))]
    if probe := next((each for each in ends if askable(shape, each) not in asked), None):
        if demand.name not in budget.known.unmeasured:
            budget.probes[demand.name] = probe
            raise _Unsettled("the build can measure the model", for_now=True)
        if running := _running(budget, demand):
            return running
        raise _Unsettled(
            f"{shape.unknown}, and the build's llama-fit-params fails on it, or finds the card full"
        )
    best = _most(budget, demand)
    if askable(shape, best) not in asked and len(asked) < _MOST_MEASURES:
        budget.probes[demand.name] = best
    return best


def _running(budget: Budget, demand: Demand) -> Choices | None:
    """With the numbers that it runs with, if it is to run as it does in all else."""
    then = budget.proven_with(demand)
    choices = then and _numbered(demand.choices, then.context, then.cpu_moe)
    is_same = choices and choices.context and replace(choices, auto=frozenset()) == then
    return choices if is_same else None


def _share(budget: Budget, demand: Demand, generous: bool) -> dict[str, int]:
    """The groups that have "auto" in a place get equal parts of what is spare there."""
    own = budget.needs([demand], generous)
    space = budget.space_for(demand, generous)
    for key, left in space.items():
        others = {
            d.group for d in budget.beside(demand) if d.choices.auto and key in budget.grows_in(d)
        }
        space[key] = min(left, own[key] + (left - own[key]) // (len(others) + 1))
    return space


def _basis(budget: Budget, demand: Demand) -> str:
    """What it is worked out from. RAM counts in whole GiB, since the kernel's share varies."""

    def inputs(each: Demand) -> str:
        files = [(file.sha256 or file.path, file.size) for file in each.files.all]
        choices = astuple(replace(each.choices, auto=frozenset())), sorted(each.choices.auto)
        return repr((each.name, files, each.places, choices, each.group))

    parts = (
        sorted(map(inputs, [demand, *budget.beside(demand)])),
        [card.pci_id for card in budget.hardware.cards],
        budget.settings.llama_vram_reserve,
        round(budget.survey.memory.total / 2**30),
        *(budget.capacity[key].space for key in demand.places[: len(demand.lent)]),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _with_numbers(server: Server, choices: Choices | None, unset: bool) -> Server:
    """With no `choices` it is refused anyway, and any number will do."""
    numbers = {flag: getattr(choices, key) if choices else 0 for key, flag in _FLAGS.items()}
    args = tuple(
        Option(option.flag, (str(numbers[option.flag]),))
        if option.flag in numbers and " ".join(option.values).strip().lower() == "auto"
        else option
        for option in server.args
    )
    if unset and choices and choices.context:
        args = (*args, Option(_FLAGS["context"], (str(choices.context),)))
    return server.model_copy(update={"args": args})
