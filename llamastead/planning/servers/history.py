"""What each server has been, back through the servers whose place it took."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from llamastead.facts.stored_files import StoredGeneration
from llamastead.facts.survey import Survey
from llamastead.planning.servers.server import Generation, generation_folder

_SAME_DEPLOY = 2  # seconds. Earlier releases settled one server after another.

Step = tuple[StoredGeneration, ...]  # of one or more units, which go back together


def unit_in(generation: StoredGeneration) -> str:
    return posixpath.basename(posixpath.dirname(generation.folder))


@dataclass(frozen=True)
class History:
    survey: Survey
    stored: Sequence[StoredGeneration]

    def of(self, name: str) -> list[StoredGeneration]:
        """Newest first."""
        own = (generation for generation in self.stored if unit_in(generation) == name)
        return sorted(own, key=lambda generation: -generation.used_at)

    def deployed(self, name: str) -> str:
        """The generation that the last deploy gave it, or took from it."""
        if removal := self.survey.servers.removals.get(name):
            return removal.generation
        installed = self.survey.servers.deployed.get(name)
        return (
            installed and (installed.hold.left if installed.hold else installed.generation)
        ) or ""

    def is_removed(self, name: str) -> bool:
        """From the settings, whether or not a rollback has brought it back."""
        return (
            name in self.survey.servers.removals and not self.survey.servers.removals[name].parked
        )

    def changed_at(self, name: str) -> float:
        folder = generation_folder(name, self.deployed(name))
        return next((g.used_at for g in self.of(name) if g.folder == folder and not g.untried), 0)

    def last_changed(self, units: Iterable[str]) -> list[str]:
        """Of those, and of the removed ones that have no successor among them."""
        names = [name for name in units if self.deployed(name) and not self.is_removed(name)]
        names += [
            name
            for name, removal in self.survey.servers.removals.items()
            if not removal.parked and not {*removal.successors} & {*names}
        ]
        last = max(map(self.changed_at, names), default=0)
        return [name for name in names if self.changed_at(name) >= last - _SAME_DEPLOY]

    def steps(self, name: str, seen: frozenset[str] = frozenset()) -> list[Step]:
        """Where each number of steps leads, among those that served and are as we wrote them."""
        current = "" if self.is_removed(name) else generation_folder(name, self.deployed(name))
        own = [
            generation
            for generation in self.of(name)
            if generation.folder == Generation.of(name, generation).folder
            and generation.folder != current
            and not generation.untried
        ]
        former = {
            other: self.steps(other, seen | {name})
            for other, removal in self.survey.servers.removals.items()
            if name in removal.successors and self.is_removed(other) and other not in seen
        }
        # One that joined a swap group comes back with the group as it was before that.
        oldest = min((generation.used_at for generation in own), default=2**63)
        is_group = any(generation.launch and generation.launch.members for generation in own)
        joined = {
            o for o, its in former.items() if its and is_group and self.changed_at(o) > oldest
        }
        steps = [
            (
                generation,
                *(
                    each
                    for other, its in former.items()
                    if other in joined and self.changed_at(other) > generation.used_at
                    for each in its[0]
                ),
            )
            for generation in own
        ]
        before = [its for other, its in former.items() if its and other not in joined]
        for row in zip_longest(*before):
            steps.append(tuple(g for n, step in enumerate(row) for g in step or before[n][-1]))
        return steps
