"""A host's servers together, against its cards and RAM."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from llamastead.base.problems import Refused
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import FitPin, Lock
from llamastead.memory import search
from llamastead.memory.choices import ALL, Choices, read_choices
from llamastead.memory.estimate import Model
from llamastead.memory.shape import Shape
from llamastead.memory.split import Device, shared_out
from llamastead.planning.capacity.demand import (
    RAM,
    Capacity,
    Demand,
    Knowledge,
    capacity_of,
    is_ram,
    lent_place,
    places_of,
)
from llamastead.planning.capacity.free_space import SPARE_RAM
from llamastead.planning.capacity.integrated import integrated_gpus
from llamastead.planning.hardware.selection import Hardware
from llamastead.planning.models.files import ModelFile, ServerFiles, plan_files
from llamastead.planning.servers.placement import Placement, place
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.translation import ALL_LAYERS
from llamastead.planning.workers.offers import Lent
from llamastead.settings.args import value_of
from llamastead.settings.host import Settings
from llamastead.settings.server import Server
from llamastead.settings.swap_groups import unit_of


class Budget:
    def __init__(
        self,
        settings: Settings,
        survey: Survey,
        pins: Lock,
        hardware: Hardware,
        known: Knowledge,
        lent: Lent | None = None,
    ) -> None:
        self.settings, self.survey, self.hardware, self.known = settings, survey, hardware, known
        reserve = settings.llama_vram_reserve
        self.capacity = {
            card.address: capacity_of(card, survey, reserve) for card in hardware.cards
        }
        self.integrated = integrated_gpus(survey, hardware)
        for key, gpu in self.integrated.items():
            self.capacity[key] = replace(
                self.capacity[key], whole=gpu.whole, certain=bool(gpu.whole)
            )
        self.capacity[RAM] = Capacity("this host's RAM", survey.memory.total, 0, True)
        self.lent = lent or Lent()
        for worker, offers in self.lent.offers.items():
            self.capacity |= {lent_place(worker, k): each for k, each in offers.capacity.items()}
        self.demands: dict[str, Demand] = {}
        self.misread: dict[str, Refused] = {}  # the servers with an option that we cannot read
        self.pins: dict[str, FitPin] = {}  # for the lock file
        # What the plan should be made again with.
        self.unread: list[tuple[ModelFile, ...]] = []  # headers
        self.unpinned: list[str] = []  # the build's word on these servers' "auto"
        self.probes: dict[str, Choices] = {}  # or, where we cannot estimate it, on these settings
        self.short: list[str] = []  # and on these, which do not fit
        self.checked = False
        for name, server in settings.llama_servers.items():
            if name in self.lent.unplaced:
                continue
            with suppress(Refused):  # its own plan says so
                files = plan_files(server, settings, survey, pins)
                self._add(name, server, files, place(server, hardware, survey.cards.uuids))

    def _add(self, name: str, server: Server, files: ServerFiles, placement: Placement) -> None:
        try:
            choices = read_choices(server.args, server.env, server.mlock)
        except Refused as refused:
            self.misread[name] = refused.about(f'server "{name}"')
            return
        lent = self._lent_to(name, server, placement)
        places = (*lent.values(), *places_of(server, placement, self.hardware))
        if lent and choices.layers is None:  # with a split, llama.cpp places none by itself
            choices = replace(choices, layers=ALL)
        found = [self.known.shapes.get(group[0].path) for group in files.weighed]
        shapes, model = [shape for shape in found if isinstance(shape, Shape)], None
        if len(shapes) == len(found):
            projector = files.projector.size if files.projector else 0
            draft = shapes.pop(1) if files.draft else None
            model = Model(
                shapes[0], projector, draft, tuple(shapes[1:]), bool(lent and placement.devices)
            )
        # With no unit, the user starts them, and maybe one at a time.
        group = "" if self.settings.llama_runtime == "none" else unit_of(name, server)
        vram = tuple(self.capacity[key].whole if key in self.capacity else 0 for key in places)
        if self.integrated.keys() & {*places} and self._keeps_no_context(name, server, choices):
            vram = tuple(
                n * (key not in self.integrated) for key, n in zip(places, vram, strict=True)
            )
        measures = self.known.measures.get(name, ())
        self.demands[name] = Demand(
            name,
            server,
            files,
            placement,
            places,
            vram,
            choices,
            group,
            model,
            measures,
            tuple(lent),
        )

    def _keeps_no_context(self, name: str, server: Server, choices: Choices) -> bool:
        """Whether it runs with its context left to llama.cpp, and its entry asks for no other."""
        installed = self.survey.servers.deployed.get(unit_of(name, server))
        if not (installed and installed.launch) or choices.context is not None or choices.auto:
            return False
        launch = installed.launch.members.get(name, installed.launch)
        return value_of(launch.options, "--ctx-size") is None

    def _lent_to(
        self, name: str, server: Server, placement: Placement
    ) -> dict[tuple[str, str], str]:
        """The place of each worker's devices. A rolled-back server's may no longer be on offer."""
        stored = {link.worker: link.devices for link in placement.workers}
        lent = {}
        for worker in stored or [entry.host for entry in server.workers]:
            offers = self.lent.offers.get(worker)
            offer = offers.by_server.get(name) if offers else None
            places = dict(zip(offer.devices, offer.places, strict=True)) if offer else {}
            for device in stored.get(worker) or places:
                lent[worker, device] = lent_place(worker, places.get(device, device))
        return lent

    def hold(self, servers: Iterable[ServerPlan]) -> None:
        """A server that is rolled back takes what it took then, whatever its entry says now."""
        for unit in (server for server in servers if server.hold):
            for held in unit.models:
                now = self.demands.pop(held.name, None)
                group = unit.name if unit.name != held.name else None
                entry = held.settings.model_copy(update={"swap_group": group, "enabled": unit.runs})
                self._add(held.name, entry, held.files, held.placement)
                if now and held.name in self.demands and now.files != held.files:
                    self.demands[held.name] = replace(self.demands[held.name], measures=())

    @property
    def running(self) -> list[Demand]:
        return [demand for demand in self.demands.values() if demand.server.enabled]

    def beside(self, demand: Demand) -> list[Demand]:
        """Those that run at the same time."""
        others = (each for each in self.running if each.group != demand.group)
        return list(others) if demand.server.enabled else []

    def as_running(self, demand: Demand) -> Demand:
        """One that is disabled counts alone. This is its demand beside the others."""
        return replace(demand, server=demand.server.model_copy(update={"enabled": True}))

    def proven_with(self, demand: Demand) -> Choices | None:
        """The settings that the same files have been shown to work with."""
        installed = self.survey.servers.deployed.get(unit_of(demand.name, demand.server))
        if not installed or not (
            installed.healthy
            or (installed.proof and installed.proof.generation == installed.generation)
        ):
            return None
        launch = installed.launch
        launch = launch.members.get(demand.name, launch) if launch else None
        if launch is None or launch.files != [file.path for file in demand.files.all]:
            return None
        try:
            then = read_choices(launch.options, demand.server.env, "--mlock" in launch.args)
        except Refused:
            return None
        # We add these ourselves: limits for the caches, all layers, and two for a draft.
        ours = demand.choices
        then = replace(then, cache_ram=ours.cache_ram, checkpoints=ours.checkpoints)
        layers = ALL if (then.layers, ours.layers) == (ALL_LAYERS, ALL) else then.layers
        return replace(then, speculation=ours.speculation, uncounted=ours.uncounted, layers=layers)

    def start_order(self, server: ServerPlan) -> tuple[bool, int]:
        """Those that give memory up come first, since the others may be planned into it."""
        more = 0
        for demand in filter(None, (self.demands.get(model.name) for model in server.models)):
            if demand.model and not demand.lent and (then := self.proven_with(demand)):
                now, before = (demand.estimate(None, each) for each in (demand.choices, then))
                more += sum(u.total for u in now.cards) - sum(u.total for u in before.cards)
        return not (server.installed and server.installed.available), more

    def want_headers(self, demands: Iterable[Demand]) -> bool:
        """Whether any is still to be read."""
        groups = (group for demand in demands for group in demand.files.weighed)
        unread = [group for group in groups if group[0].path not in self.known.shapes]
        self.unread += unread
        return bool(unread)

    def needs(self, demands: Iterable[Demand], generous: bool = False) -> Counter[str]:
        """By place: the sum over the groups, of the largest in each."""
        groups: dict[str, Counter[str]] = {}
        mapped: dict[str, str] = {}  # a file that two servers map is in RAM once
        for demand in (demand for demand in demands if demand.model):
            result = demand.estimate()
            if demand.choices.mapped and not demand.places:
                file = demand.files.weights[0]
                if mapped.setdefault(file.sha256 or file.path, demand.group) != demand.group:
                    result.host.weights = 0
            share = Counter(demand.totals(result, self.survey.memory.total, generous))
            groups[demand.group] = groups.get(demand.group, Counter()) | share
        needs = sum(groups.values(), Counter())
        return needs + Counter({RAM: self.shared_ram(needs)})

    def shared_ram(self, needs: Mapping[str, int]) -> int:
        """What integrated GPUs take of the RAM, with those `needs` on them."""
        return sum(gpu.in_ram(needs.get(key, 0)) for key, gpu in self.integrated.items())

    def grows_in(self, demand: Demand) -> set[str]:
        """The places that a larger context takes from."""
        gpus = filter(None, map(self.integrated.get, demand.places))
        in_ram = not demand.places or any(gpu.counts_in_ram for gpu in gpus)
        return {*demand.places, *[RAM] * in_ram}

    def space_for(self, demand: Demand, generous: bool = False) -> dict[str, int]:
        """With the others as they are, on each of its places whose size is known."""
        return self.space_beside(demand, self.beside(demand), generous)

    def space_beside(
        self, demand: Demand, beside: Iterable[Demand], generous: bool = False
    ) -> dict[str, int]:
        others = self.needs(beside, generous)
        return {
            key: self.capacity[key].space - others[key] - SPARE_RAM * (key == RAM)
            for key in (*demand.places, RAM)
            if key in self.capacity and self.capacity[key].whole
        }

    def fitting(
        self, demand: Demand, space: Mapping[str, int], generous: bool = False
    ) -> search.Fits:
        def fits(model: Model, choices: Choices) -> bool:
            choices = self.shared_out(demand, model, choices, space)
            needs = demand.totals(
                demand.estimate(model, choices), self.survey.memory.total, generous
            )
            for key, gpu in self.integrated.items():
                beside = self.capacity[key].space - space[key] if key in space else 0
                needs[RAM] += gpu.in_ram(needs.get(key, 0), beside)
            return all(needs.get(key, 0) <= most for key, most in space.items())

        return fits

    def placed(self, demand: Demand) -> Demand:
        """What is left to llama.cpp goes on the cards as far as it fits, and the rest in RAM."""
        if demand.choices.layers is not None or not (demand.model and demand.places):
            return demand
        space = self.space_for(demand)
        # An integrated GPU that reports no size ends where the RAM does.
        unsized = [self.integrated.get(key) for key in demand.places if key not in space]
        if not all(gpu and gpu.counts_in_ram for gpu in unsized):
            return demand
        space = {key: left for key, left in space.items() if key != RAM or unsized}
        fits = self.fitting(replace(demand, choices=replace(demand.choices, layers=0)), space)
        layers = search.most_layers(demand.model, demand.choices, fits) or 0
        return replace(demand, choices=replace(demand.choices, layers=layers))

    def shared_out(
        self, demand: Demand, model: Model, choices: Choices, space: Mapping[str, int]
    ) -> Choices:
        """With the split that a server with workers gets, unless it has one."""
        if not demand.lent:
            return choices
        # A card that does not tell its size is taken to be like the others.
        usual = max(space.get(key, 1) for key in demand.places)
        devices = [Device(space.get(key, usual), is_ram(key)) for key in demand.places]
        own_ram = space.get(RAM, 0) - self.survey.memory.total // 8  # which its caches may take
        return shared_out(model, choices, devices, None if demand.placement.devices else own_ram)
