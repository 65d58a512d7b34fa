"""The server that is being tuned: what it would be with some changes, and whether that fits."""

from dataclasses import dataclass, replace

from llamastead.base import layout
from llamastead.commands.tune.search import Changes
from llamastead.memory import search
from llamastead.memory.choices import Choices, read_choices
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.demand import Demand
from llamastead.planning.servers.command_line import command_line, threads_for
from llamastead.planning.servers.placement import place
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.translation import ALL_LAYERS
from llamastead.settings.args import Option
from llamastead.settings.option_names import identity


@dataclass(frozen=True)
class Subject:
    server: ServerPlan
    known: frozenset[str] | None  # its build's options
    budget: Budget
    demand: Demand  # beside the servers that go on running

    def changed(self, changes: Changes) -> ServerPlan:
        """As a server on its own, even if it is a member of a swap group."""
        old, hardware = self.server, self.budget.hardware
        args = [option for option in old.settings.args if identity(option.flag) not in changes]
        args += [Option(flag, (value,)) for flag, value in changes.items() if value is not None]
        gone = {key: None for key in changes if not key.startswith("-")}
        settings = old.settings.model_copy(update={"args": tuple(args), **gone})
        files = replace(old.files, draft=()) if "draft" in gone else old.files
        placement = place(settings, hardware, self.budget.survey.cards.uuids)
        has_cards, threads = hardware.on_gpu, threads_for(self.budget.survey)
        key = Option("--api-key-file", (layout.key_file(old.generation.server),))
        options = command_line(old.name, settings, files, placement, has_cards, self.known, threads)
        options = tuple(key if option.flag == key.flag else option for option in options)
        return replace(old, settings=settings, files=files, placement=placement, options=options)

    def choices(self, changes: Changes) -> Choices:
        server = self.changed(changes)
        choices = read_choices(server.options, server.settings.env, server.settings.mlock)
        if choices.context is None and self.context:
            # llama.cpp gives it what is spare, so more of anything else would take from it.
            return replace(
                choices, context=self.context * (1 if choices.unified else choices.slots)
            )
        return choices

    @property
    def context(self) -> int:
        """Of one request, as it was last proven."""
        old = self.server.installed
        return old.proof.context if old and old.proof else 0

    @property
    def fitting(self) -> search.Fits:
        """What it takes today is known to work, whatever the estimate says of that."""
        space = self.budget.space_for(self.demand)
        today = self.demand.totals(self.demand.estimate(None, self.choices({})), 0)
        space = {key: max(left, today.get(key, 0)) for key, left in space.items()}
        return self.budget.fitting(self.demand, space)

    def fits(self, changes: Changes) -> bool:
        """Where that cannot be estimated, its start will tell."""
        return not self.demand.model or self.fitting(self.demand.model, self.choices(changes))

    def offload(self, changes: Changes) -> Changes:
        """The most that fits on its cards with those changes, if that is not what it has."""
        model, choices = self.demand.model, self.choices(changes)
        if not (model and self.demand.places and all(self.demand.vram)) or model.shape.unknown:
            return {}
        if choices.layers is None:
            return {}
        layers = len(model.shape.layers)
        is_partial = choices.layers <= layers
        if model.shape.has_experts:
            # Experts in RAM cost far less than whole layers do, or than more experts than need be.
            freed: dict[str, str | None] = {"--n-gpu-layers": str(ALL_LAYERS)} if is_partial else {}
            if {place for _, place in choices.overrides} == {"CPU"}:
                freed["--override-tensor"] = None
            fewest = search.fewest_cpu_experts(
                model, self.choices({**changes, **freed}), self.fitting
            )
            if fewest is not None and (freed or fewest != min(choices.cpu_moe, layers)):
                flags = {identity(option.flag) for option in self.server.settings.args}
                return {"--n-cpu-moe": str(fewest)} | freed | dict.fromkeys(flags & {"--cpu-moe"})
        most = search.most_layers(model, choices, self.fitting) if is_partial else None
        return {"--n-gpu-layers": str(most)} if most and most != choices.layers else {}
