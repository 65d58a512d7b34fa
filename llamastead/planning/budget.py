"""A host's servers together, against its cards and RAM."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from llamastead.facts.launcher import parse_launcher
from llamastead.facts.survey import Survey
from llamastead.lock import FitPin, Lock
from llamastead.memory import search
from llamastead.memory.choices import ALL, Choices, read_choices
from llamastead.memory.estimate import Model
from llamastead.memory.shape import Shape
from llamastead.planning.claims import RAM, Capacity, Claim, Knowledge, capacity_of, places_of
from llamastead.planning.hardware import Hardware
from llamastead.planning.models import ModelFile, ServerFiles, plan_files
from llamastead.planning.placement import Placement, place
from llamastead.planning.room import SPARE_RAM
from llamastead.planning.servers import ServerPlan
from llamastead.planning.translation import ALL_LAYERS
from llamastead.problems import Refused
from llamastead.settings.host import Settings
from llamastead.settings.server import Server
from llamastead.settings.swap_groups import unit_of


class Budget:
    def __init__(
        self, settings: Settings, survey: Survey, pins: Lock, hardware: Hardware, known: Knowledge
    ) -> None:
        self.settings, self.survey, self.hardware, self.known = settings, survey, hardware, known
        reserve = settings.llama_vram_reserve
        self.capacity = {
            card.address: capacity_of(card, survey, reserve) for card in hardware.cards
        }
        self.capacity[RAM] = Capacity("this host's RAM", survey.ram, 0, True)
        self.claims: dict[str, Claim] = {}
        self.misread: dict[str, Refused] = {}  # the servers with an option that we cannot read
        self.pins: dict[str, FitPin] = {}  # for the lock
        # What the plan should be made again with.
        self.unread: list[tuple[ModelFile, ...]] = []  # headers
        self.unpinned: list[str] = []  # the build's word on these servers' "auto"
        self.probes: dict[str, Choices] = {}  # or, where we cannot estimate it, on these settings
        self.short: list[str] = []  # and on these, which do not fit
        self.checked = False
        for name, server in settings.llama_servers.items():
            with suppress(Refused):  # its own plan says so
                files = plan_files(server, settings, survey, pins)
                self._add(name, server, files, place(server, hardware, survey.uuids))

    def _add(self, name: str, server: Server, files: ServerFiles, placement: Placement) -> None:
        try:
            choices = read_choices(server.args, server.env, server.mlock)
        except Refused as refused:
            self.misread[name] = refused.about(f'server "{name}"')
            return
        places = places_of(server, placement, self.hardware)
        shape, draft = (
            self.known.shapes.get(group[0].path) if group else None
            for group in (files.weights, files.draft)
        )
        model = None
        if isinstance(shape, Shape) and (isinstance(draft, Shape) or not files.draft):
            projector = files.projector.size if files.projector else 0
            model = Model(shape, projector, draft if isinstance(draft, Shape) else None)
        # With no unit, the user starts them, and maybe one at a time.
        group = "" if self.settings.llama_runtime == "none" else unit_of(name, server)
        vram = tuple(self.capacity[key].whole if key in self.capacity else 0 for key in places)
        measures = self.known.measures.get(name, ())
        self.claims[name] = Claim(
            name, server, files, placement, places, vram, choices, group, model, measures
        )

    def hold(self, servers: Iterable[ServerPlan]) -> None:
        """A server that is rolled back takes what it took then, whatever its entry says now."""
        for unit in (server for server in servers if server.hold):
            for held in unit.models:
                now = self.claims.pop(held.name, None)
                group = unit.name if unit.name != held.name else None
                entry = held.settings.model_copy(update={"swap_group": group, "enabled": unit.runs})
                self._add(held.name, entry, held.files, held.placement)
                if now and held.name in self.claims and now.files != held.files:
                    self.claims[held.name] = replace(self.claims[held.name], measures=())

    @property
    def running(self) -> list[Claim]:
        return [claim for claim in self.claims.values() if claim.server.enabled]

    def beside(self, claim: Claim) -> list[Claim]:
        """Those that run at the same time."""
        others = (each for each in self.running if each.group != claim.group)
        return list(others) if claim.server.enabled else []

    def as_running(self, claim: Claim) -> Claim:
        """One that is disabled counts alone. This is its claim beside the others."""
        return replace(claim, server=claim.server.model_copy(update={"enabled": True}))

    def proven_with(self, claim: Claim) -> Choices | None:
        """The settings that the same files have been shown to work with."""
        installed = self.survey.servers.get(unit_of(claim.name, claim.server))
        if not installed or not (
            installed.healthy
            or (installed.proof and installed.proof.generation == installed.generation)
        ):
            return None
        launch = parse_launcher(installed.launcher)
        launch = launch.members.get(claim.name, launch) if launch else None
        if launch is None or launch.files != [file.path for file in claim.files.all]:
            return None
        try:
            then = read_choices(launch.options, claim.server.env, "--mlock" in launch.args)
        except Refused:
            return None
        # We add these ourselves: limits for the caches, all layers, and two for a draft.
        ours = claim.choices
        then = replace(then, cache_ram=ours.cache_ram, checkpoints=ours.checkpoints)
        layers = ALL if (then.layers, ours.layers) == (ALL_LAYERS, ALL) else then.layers
        return replace(then, speculation=ours.speculation, uncounted=ours.uncounted, layers=layers)

    def start_order(self, server: ServerPlan) -> tuple[bool, int]:
        """Those that give memory up come first, since the others may be planned into it."""
        more = 0
        for claim in filter(None, (self.claims.get(model.name) for model in server.models)):
            if claim.model and (then := self.proven_with(claim)):
                now, before = (claim.estimate(None, each) for each in (claim.choices, then))
                more += sum(u.total for u in now.cards) - sum(u.total for u in before.cards)
        return not (server.installed and server.installed.active), more

    def want_headers(self, claims: Iterable[Claim]) -> bool:
        """Whether any is still to be read."""
        groups = (group for claim in claims for group in (claim.files.weights, claim.files.draft))
        unread = [group for group in groups if group and group[0].path not in self.known.shapes]
        self.unread += unread
        return bool(unread)

    def needs(self, claims: Iterable[Claim], generous: bool = False) -> Counter[str]:
        """By place: the sum over the groups, of the largest in each."""
        groups: dict[str, Counter[str]] = {}
        mapped: dict[str, str] = {}  # a file that two servers map is in RAM once
        for claim in (claim for claim in claims if claim.model):
            result = claim.estimate()
            if claim.choices.mapped and not claim.places:
                file = claim.files.weights[0]
                if mapped.setdefault(file.sha256 or file.path, claim.group) != claim.group:
                    result.host.weights = 0
            share = Counter(claim.totals(result, self.survey.ram, generous))
            groups[claim.group] = groups.get(claim.group, Counter()) | share
        return sum(groups.values(), Counter())

    def room_for(self, claim: Claim, generous: bool = False) -> dict[str, int]:
        """With the others as they are, on each of its places whose size is known."""
        others = self.needs(self.beside(claim), generous)
        return {
            key: self.capacity[key].room - others[key] - SPARE_RAM * (key == RAM)
            for key in (*claim.places, RAM)
            if key in self.capacity and self.capacity[key].whole
        }

    def fitting(self, claim: Claim, room: Mapping[str, int], generous: bool = False) -> search.Fits:
        def fits(model: Model, choices: Choices) -> bool:
            needs = claim.totals(claim.estimate(model, choices), self.survey.ram, generous)
            return all(needs.get(key, 0) <= most for key, most in room.items())

        return fits
