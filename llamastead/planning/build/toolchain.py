"""The other host that compiles for this one, and how it compiles for a CPU that is not its own."""

from collections.abc import Collection
from dataclasses import dataclass

from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.hardware.system import System


@dataclass(frozen=True)
class Toolchain:
    builder: str
    # The builder's. Where it need not be asked, the host's own stand in for them.
    survey: Survey
    system: System
    used: Cuda | None = None  # by a build that the host has


def cpu_options(flags: Collection[str]) -> list[str]:
    """Each is given, since llama.cpp turns several on when it is not to detect them."""
    return [
        f"-D{option}={'ON' if {*needed.split()} <= {*flags} else 'OFF'}"
        for option, needed in table("cpu_features").items()
    ]
