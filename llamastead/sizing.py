"""Fetches what a host's budget lacks: headers, and its build's own word. Changes nothing."""

import base64
import hashlib
import posixpath
from collections.abc import Mapping
from contextlib import suppress

from llamastead import headers
from llamastead.gguf import Fetch, Header, NotGguf
from llamastead.lock import FitPin
from llamastead.memory import measure
from llamastead.memory.choices import Choices
from llamastead.memory.shape import shape_of
from llamastead.planning.claims import Claim, Knowledge
from llamastead.planning.models import ModelFile
from llamastead.planning.plan import Plan
from llamastead.planning.unit import render_launcher
from llamastead.problems import Refused
from llamastead.quants import quants_of
from llamastead.scripts import script
from llamastead.shell import ConnectionLost, Shell
from llamastead.supply import Supply


class _OutOfReach(Exception):
    pass


class Sizing:
    def __init__(
        self, name: str, shell: Shell, supply: Supply, recorded: Mapping[str, FitPin]
    ) -> None:
        self._name, self._shell, self._supply = name, shell, supply
        self.knowledge = Knowledge(recorded=recorded)
        self._tried: set[tuple[object, ...]] = set()

    def learn(self, plan: Plan) -> bool:
        """True if the plan is to be made again."""
        if plan.budget is None:
            return False
        if sum(map(self._read, plan.budget.unread)):
            return True
        probes = plan.budget.probes.items()
        if sum(self._measure(plan, plan.budget.claims[name], asked) for name, asked in probes):
            return True
        # So that a run which pins nothing comes to the same number as the one before it.
        claims = (plan.budget.claims.get(name) for name in plan.budget.unpinned)
        here = [claim for claim in claims if claim and all(map(_is_on_host, claim.files.weights))]
        if sum(self._measure(plan, claim) for claim in here):
            return True
        short = [plan.budget.claims[name] for name in plan.budget.short]
        return any([*(self._measure(plan, claim) for claim in short), *map(self._list, short)])

    def measure_all(self, plan: Plan, checked_only: bool = True) -> bool:
        """Before any server is switched; or, for a report, whether or not one is to start."""
        if plan.budget is None or (checked_only and not plan.budget.checked):
            return False
        claims = plan.budget.running if checked_only else plan.budget.claims.values()
        return bool(sum(self._measure(plan, claim) for claim in claims))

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
        return headers.header_of(key, file.size, lambda: self._opened(file))

    def _opened(self, file: ModelFile) -> Fetch:
        if _is_on_host(file):

            def fetch(start: int, end: int) -> bytes:
                text = script("head", file=file.path, start=start, count=end - start)
                return base64.b64decode(self._shell.must(f"read {file.path}", text).text)

            return fetch
        if (location := self._supply.locations.get(file.path)) is None:
            raise _OutOfReach
        from llamastead.hub_files import fetcher

        return fetcher(location, file.size)

    def _list(self, claim: Claim) -> bool:
        from llamastead.hub import list_repository

        origin = claim.files.weights[0].origin
        if origin and self._first_time("list", origin.repo):
            with suppress(Refused):
                listing = list_repository(origin.hub, origin.repo, origin.revisions[1])
                self.knowledge.quants[origin.repo] = quants_of(listing.files)
                return True
        return False

    def _measure(self, plan: Plan, claim: Claim, probe: Choices | None = None) -> bool:
        """True if it learned something, even that the build has no such tool, or that it fails."""
        files = claim.files.weights
        on_host = all(map(_is_on_host, files))
        ready = plan.build and plan.build.present and claim.model and not plan.stack.obstacle
        known = self.knowledge.measures.get(claim.name, ())
        if not ready or (known and not probe):
            return False
        if not self._first_time("measure", claim.name, on_host, probe):
            return False
        assert plan.build and claim.model
        shape = claim.model.shape
        asked = measure.askable(shape, probe or claim.choices)
        words = measure.tool_arguments(asked, claim.placement.devices, len(shape.layers))
        tool = f"{plan.build.folder}/llama-fit-params"
        launcher = render_launcher(
            claim.name, claim.server, tool, words, claim.files, claim.placement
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
            on_nvidia="yes" * claim.placement.on_nvidia,
        )
        output = self._shell.run(text, feed=feed or None)
        found = measure.parse_measure(output.text, asked, len(claim.places)) if output.ok else None
        if found:
            self.knowledge.measures[claim.name] = (*known, found)
        elif on_host:
            self.knowledge.unmeasured.add(claim.name)
        return bool(found or on_host)


def _is_on_host(file: ModelFile) -> bool:
    return file.action == "keep" or not file.origin
