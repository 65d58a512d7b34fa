"""Fetches what a host's budget lacks: headers, and its build's own word. Changes nothing."""

import base64
import hashlib
import posixpath
from collections.abc import Mapping
from contextlib import suppress

from llamastead.base.problems import Refused
from llamastead.formats.gguf import Fetch, Header, NotGguf, Seen
from llamastead.formats.lock_file import FitPin
from llamastead.formats.quants import quants_of
from llamastead.memory import measure
from llamastead.memory.choices import Choices
from llamastead.memory.shape import shape_of
from llamastead.planning.capacity.demand import Demand, Knowledge
from llamastead.planning.models.files import ModelFile
from llamastead.planning.plan import Plan
from llamastead.planning.servers.unit import render_launcher
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost, Shell
from llamastead.session.model_sources import ModelSources
from llamastead.upstream import headers


class _OutOfReach(Exception):
    pass


class Sizing:
    def __init__(
        self, name: str, shell: Shell, model_sources: ModelSources, recorded: Mapping[str, FitPin]
    ) -> None:
        self._name, self._shell, self._model_sources = name, shell, model_sources
        self.knowledge = Knowledge(recorded=recorded)
        self._seen: Seen = {}
        self._tried: set[tuple[object, ...]] = set()

    def learn(self, plan: Plan) -> bool:
        """True if the plan is to be made again."""
        if plan.budget is None:
            return False
        if sum(map(self._read, plan.budget.unread)):
            return True
        probes = plan.budget.probes.items()
        if sum(self._measure(plan, plan.budget.demands[name], asked) for name, asked in probes):
            return True
        # So that a run which pins nothing comes to the same number as the one before it.
        demands = (plan.budget.demands.get(name) for name in plan.budget.unpinned)
        here = [
            demand for demand in demands if demand and all(map(_is_on_host, demand.files.weights))
        ]
        if sum(self._measure(plan, demand) for demand in here):
            return True
        short = [plan.budget.demands[name] for name in plan.budget.short]
        return any([*(self._measure(plan, demand) for demand in short), *map(self._list, short)])

    def measure_all(self, plan: Plan, checked_only: bool = True) -> bool:
        """Before any server is switched; or, for a report, whether or not one is to start."""
        if plan.budget is None or (checked_only and not plan.budget.checked):
            return False
        demands = plan.budget.running if checked_only else plan.budget.demands.values()
        return bool(sum(self._measure(plan, demand) for demand in demands))

    def _first_time(self, *key: object) -> bool:
        new = key not in self._tried
        self._tried.add(key)
        return new

    def _read(self, files: tuple[ModelFile, ...]) -> bool:
        if not self._first_time("read", *((file.path, file.action) for file in files)):
            return False
        try:
            self.knowledge.shapes[files[0].path] = shape_of([self._header(file) for file in files])
        except NotGguf as error:
            self.knowledge.shapes[files[0].path] = headers.unreadable(files[0].name, error)
        except ConnectionLost:
            raise
        except (Refused, _OutOfReach):
            return False  # the download says why, or makes it readable
        return True

    def _header(self, file: ModelFile) -> Header:
        # The user's own file has no hash that we know, and its date stands in.
        own = f"{self._name}\0{file.path}\0{file.size}\0{file.modified}".encode()
        key = file.sha256 if file.origin else hashlib.sha256(own).hexdigest()
        return headers.header_of(key, file.size, lambda: self._opened(file), self._seen)

    def _opened(self, file: ModelFile) -> Fetch:
        if _is_on_host(file):

            def fetch(start: int, end: int) -> bytes:
                text = script("head", file=file.path, start=start, count=end - start)
                return base64.b64decode(self._shell.must(f"read {file.path}", text).text)

            return fetch
        if (location := self._model_sources.locations.get(file.path)) is None:
            raise _OutOfReach
        from llamastead.upstream.hub_files import fetcher

        return fetcher(location, file.size)

    def _list(self, demand: Demand) -> bool:
        from llamastead.upstream.hub import list_repository

        origin = demand.files.weights[0].origin
        if origin and self._first_time("list", origin.repo):
            with suppress(Refused):
                listing = list_repository(origin.hub, origin.repo, origin.revisions[1])
                self.knowledge.quants[origin.repo] = quants_of(listing.files)
                return True
        return False

    def _measure(self, plan: Plan, demand: Demand, probe: Choices | None = None) -> bool:
        """True if it learned something, even that the build has no such tool, or that it fails."""
        files = demand.files.weights
        on_host = all(map(_is_on_host, files))
        ready = plan.build and plan.build.present and demand.model and not plan.stack.driver_fault
        known = self.knowledge.measures.get(demand.name, ())
        if not ready or (known and not probe):
            return False
        if not self._first_time("measure", demand.name, on_host, probe):
            return False
        if demand.lent:  # the tool would need the workers, which serve one client
            self.knowledge.unmeasured.add(demand.name)
            return True
        assert plan.build and demand.model
        shape = demand.model.shape
        asked = measure.askable(shape, probe or demand.choices)
        words = measure.tool_arguments(asked, demand.placement.devices, len(shape.layers))
        tool = f"{plan.build.folder}/llama-fit-params"
        launcher = render_launcher(
            demand.name, demand.server, tool, words, demand.files, demand.placement
        )
        # It reads no weights, so a header and a hole do for a model that has yet to arrive.
        stand_ins, feed = [], b""
        try:
            for file in () if on_host else files:
                head = self._opened(file)(0, self._header(file).length)
                stand_ins += [posixpath.basename(file.path), str(len(head)), str(file.size)]
                feed += head
        except ConnectionLost:
            raise
        except (Refused, NotGguf, _OutOfReach):
            return False
        text = script(
            "fit_params",
            stand_ins,
            launcher=launcher,
            model=files[0].path,
            on_nvidia="yes" * demand.placement.on_nvidia,
        )
        output = self._shell.run(text, feed=feed or None)
        found = measure.parse_measure(output.text, asked, len(demand.places)) if output.ok else None
        if found:
            self.knowledge.measures[demand.name] = (*known, found)
        elif on_host:
            self.knowledge.unmeasured.add(demand.name)
        return bool(found or on_host)


def _is_on_host(file: ModelFile) -> bool:
    return file.action == "keep" or not file.origin
