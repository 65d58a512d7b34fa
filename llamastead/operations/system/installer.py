"""What the operations ask of a host's package manager."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Simulation:
    """What installing the plan's packages would do. It was found safe."""

    arriving: Mapping[str, str]  # with their versions
    offered: Sequence[str]  # those of `if_offered` that there are
    placeholder: str  # its file, if one was built


class Sources(Protocol):
    """The plan's package sources, once they are on the host."""

    def simulate(self) -> Simulation: ...

    def as_found(self, path: str) -> str: ...

    def undo(self) -> None: ...


class Installer(Protocol):
    def update(self) -> None: ...

    def on_trial(self) -> AbstractContextManager[Sources]:
        """Adds sources until every package in the plan is available. A refusal takes them back."""

    def install_script(self, packages: Sequence[str]) -> str: ...

    def remove_script(self, staying: Collection[str]) -> str:
        """For the packages that we added."""

    def dependents(self, packages: Collection[str]) -> list[str]:
        """What else would go with them."""
