"""The other host that compiles for this one, and how it compiles for a CPU that is not its own."""

import re
from dataclasses import dataclass

from llamastead.facts.survey import Survey
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.hardware.system import System, processor_of


@dataclass(frozen=True)
class Toolchain:
    builder: str
    # The builder's. Where it need not be asked, the host's own stand in for them.
    survey: Survey
    system: System
    used: Cuda | None = None  # by a build that the host has


def instructions(survey: Survey) -> list[str]:
    """The flags of its CPU that a build depends on."""
    pattern = re.compile(processor_of(survey)["instructions"])
    return sorted(filter(pattern.fullmatch, survey.cpu.flags))


def cpu_options(target: Survey) -> list[str]:
    def has(flags: str) -> bool:
        return {*flags.split()} <= target.cpu.flags

    processor = processor_of(target)
    if switches := processor.get("switches"):
        # Each is given, since llama.cpp turns several on when it is not to detect them.
        return [f"-D{name}={'ON' if has(flags) else 'OFF'}" for name, flags in switches.items()]
    level = next(level for level in processor["levels"] if has(level["needs"]))
    extensions = (name for name, flags in level["extensions"].items() if has(flags))
    return [f"-DGGML_CPU_ARM_ARCH={'+'.join([level['name'], *extensions])}"]
