"""A host as a worker: what it lends to each server, and the files that it does so with."""

import hashlib
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.survey import Survey
from llamastead.memory.choices import ALL
from llamastead.planning.build.llama_cpp import RPC_SERVER, Build
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.demand import RAM, Capacity, Demand, places_of
from llamastead.planning.capacity.free_space import SPARE_RAM
from llamastead.planning.decision import Decision
from llamastead.planning.hardware.selection import Hardware
from llamastead.planning.models.files import ServerFiles
from llamastead.planning.servers.placement import Placement, joined, place
from llamastead.planning.servers.unit import render, render_launcher
from llamastead.planning.workers.offers import Offer, Offers
from llamastead.settings.host import Settings
from llamastead.settings.server import Server

SESSION = f"{layout.WORKER}/session"
MAIN = f"{layout.WORKER}/main"  # the name of the host that it works for
_RAM_STEP = 2**28  # the kernel's share varies, and a new split would restart the server


@dataclass(frozen=True)
class WorkerPlan:
    offers: Offers
    files: Mapping[str, str]  # all but SESSION, which is one of our scripts
    decisions: tuple[Decision, ...]


def plan_worker(
    settings: Settings, survey: Survey, hardware: Hardware, build: Build, budget: Budget
) -> WorkerPlan:
    roles, port = settings.roles, settings.llama_worker_port
    _check_ports(port, survey)
    files, offers, placements, decisions = {}, {}, [], []
    for name in roles.lends_to:
        entry = roles.entry_in(name)
        server = Server.model_construct(model="", gpus=entry.gpus)
        try:
            placements.append(placement := place(server, hardware, survey.cards.uuids))
        except Refused as refused:
            raise refused.about(f'as a worker of "{name}" on {roles.main}') from None
        threads = entry.threads or min(survey.cpu.cores, survey.cpu.physical_cores or 1)
        launcher = _launcher(server, placement, build, threads)
        generation = hashlib.sha256(launcher.encode()).hexdigest()[:12]
        files[f"{layout.WORKER}/generations/{generation}"] = launcher
        is_ready = generation in survey.worker.generations and survey.worker.port == port
        devices, places = placement.devices or ("CPU",), places_of(server, placement, hardware)
        offers[name] = Offer(entry, generation, devices, places or (RAM,))
        lends = ", ".join(placement.devices) or "its RAM"
        decisions.append(
            Decision(
                "worker",
                f'{"keep" if is_ready else "set up"}: it lends {lends} to "{name}" on '
                f"{roles.main}, over SSH on port {port}",
                'that server has it in its "workers"',
            )
        )
    lent = {key for offer in offers.values() for key in offer.places}
    capacity = {key: _left(key, budget, lent) for key in sorted(lent)}
    return WorkerPlan(
        Offers(commit=build.source.commit, by_server=offers, capacity=capacity),
        files | {MAIN: f"{roles.main}\n"} | _service(port, joined(placements), survey),
        tuple(decisions),
    )


def _launcher(server: Server, placement: Placement, build: Build, threads: int) -> str:
    # A named device makes a start without it fail. Otherwise llama.cpp would take the CPU.
    args = ["--device", ",".join(placement.devices) or "CPU", "--threads", str(threads), "--cache"]
    program, no_files = f"{build.folder}/{RPC_SERVER}", ServerFiles((), None, ())
    return render_launcher("worker", server, program, args, no_files, placement)


def _left(key: str, budget: Budget, lent: Set[str]) -> Capacity:
    name, running = budget.settings.roles.name, [*map(_at_most, budget.running)]
    own_ram = budget.needs(running, True)[RAM]
    own = own_ram if key == RAM else budget.needs(running)[key]
    beside = ", beside its own servers," * bool(own)
    ram = budget.capacity[RAM].whole // _RAM_STEP * _RAM_STEP
    taken = SPARE_RAM + -(-own_ram // _RAM_STEP) * _RAM_STEP
    # An integrated GPU takes from the RAM. If both are lent, each gets an equal part of it.
    in_ram = {at: gpu for at, gpu in budget.integrated.items() if gpu.counts_in_ram}
    part = (ram - taken) // max(1, len(lent & {RAM, *in_ram}))
    if key == RAM:
        return Capacity(f"the RAM of {name}{beside}", ram, ram - part, True)
    card = budget.capacity.get(key) or Capacity(key, 0, 0, False)
    if card.whole and (gpu := in_ram.get(key)):
        # What a GPU takes cannot be swapped out, so the system keeps more for itself.
        backed = max(gpu.own, own) + max(0, part - ram // 16)
        card = replace(card, whole=max(1, min(card.whole, backed)))
    return replace(card, label=f"{card.label} on {name}{beside}", taken=card.taken + own)


def _at_most(demand: Demand) -> Demand:
    """By our own estimate, which is the same in every run. --fit takes as many layers as it can."""
    layers = ALL if demand.choices.layers is None else demand.choices.layers
    return replace(demand, measures=(), choices=replace(demand.choices, layers=layers))


def _service(port: int, placement: Placement, survey: Survey) -> dict[str, str]:
    config, user = f"{layout.WORKER}/sshd_config", layout.WORKER_USER
    # Some hosts let only the group video open /dev/nvidia*.
    groups = {group for each in placement.backends for group in ("video", *each.groups)}
    return {
        config: render("worker.sshd.j2", keys=layout.WORKER_KEYS, user=user, command=SESSION),
        layout.WORKER_UNIT: render(
            "worker.service.j2",
            config=config,
            user=user,
            groups=sorted(groups & survey.accounts.groups),
            on_nvidia=placement.on_nvidia,
            modeset=placement.nvidia_modeset,
        ),
        layout.WORKER_SOCKET: render("worker.socket.j2", port=port),
    }


def _check_ports(port: int, survey: Survey) -> None:
    taken = {listener.port for listener in survey.servers.listeners}
    is_ours = f"ListenStream={port}\n" in survey.worker.files.get(layout.WORKER_SOCKET, "")
    if port in taken and not is_ours:
        why = f"another program listens on port {port}."
    elif port + 1000 in taken:
        why = f"a program listens on port {port + 1000}, which a worker's proof must find closed."
    else:
        return
    raise Refused(why, 'Set "llama_worker_port" to another, or stop it: "ss -ltnp" names it.')
