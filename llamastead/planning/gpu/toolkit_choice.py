"""Which CUDA toolkit compiles the build, and with which tools."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.base.versions import numbers
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.build.toolchain import Toolchain
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.downloads import Download, Tool
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.gpu.provided import gets_nvidia, to_change_the_driver
from llamastead.planning.gpu.toolkits import (
    Cuda,
    clashes,
    installable,
    installed,
    release_of,
    unpackable,
)
from llamastead.planning.hardware.cards import Card
from llamastead.planning.hardware.system import System, processor_of
from llamastead.planning.package_manager import Candidates

_SOURCES = {
    "debian": "Debian's archive",
    "nvidia": "NVIDIA's repository",
    "archive": "NVIDIA's archives",
    "builder": "its builder",
}


def requested(wanted: str, survey: Survey) -> tuple[str, str] | None:
    """The release that "nvidia_cuda" names, and the oldest driver that runs it."""
    named = survey.cuda.toolkits.get(f"{wanted}/bin/nvcc")
    version = named.version if named else wanted
    row = release_of(version) if version[0].isdecimal() else None
    return (version, row["driver"]) if row else None


def plan_cuda(
    wanted: str,
    locked: str | None,
    survey: Survey,
    system: System,
    cards: tuple[Card, ...],
    driver: Driver,
    offered: Candidates,
) -> tuple[Cuda, Decision]:
    known = _known(survey, system, installable(survey, system, driver, offered))
    return _choose(known, wanted, locked, survey, system, cards, driver)


def builders_cuda(
    wanted: str, locked: str | None, chain: Toolchain, cards: tuple[Card, ...], driver: Driver
) -> tuple[Cuda, Decision]:
    """For the target's `cards` and `driver`. Packages would bring a driver to the builder."""
    survey, system = chain.survey, chain.system
    if used := chain.used:
        cuda, _ = _choose([used], wanted, used.version, survey, system, cards, driver)
        return cuda, Decision("CUDA", f"use {cuda.version}", "its build was compiled with that")
    known = _known(survey, system, unpackable(system))
    try:
        cuda, decision = _choose(known, wanted, locked, survey, system, cards, driver)
    except Refused as refused:
        raise refused.about(f"its builder {chain.builder}") from None
    return cuda, replace(decision, choice=f"on {chain.builder}, {decision.choice}")


def _known(survey: Survey, system: System, obtainable: Iterable[Cuda]) -> list[Cuda]:
    return [*installed(survey, system), *(obtainable if gets_nvidia(survey) else ())]


def _choose(
    known: list[Cuda],
    wanted: str,
    locked: str | None,
    survey: Survey,
    system: System,
    cards: tuple[Card, ...],
    driver: Driver,
) -> tuple[Cuda, Decision]:
    if wanted == "auto":
        usual = (*table("cuda")["preferred"], locked)
        candidates = [
            c
            for c in known
            if c.nvcc in survey.cuda.toolkits or c.version in usual or c.distributions
        ]
        # One that is newer than our table is a last resort: we do not know its faults.
        listed = table("cuda")["releases"]
        candidates.sort(key=lambda cuda: (cuda.version != locked, cuda.version not in listed))
    else:
        candidates = [c for c in known if wanted in (c.version, c.root)]
    rejected = {}
    for cuda in candidates:
        if fault := _fault(cuda, survey, system, cards, driver):
            place = f" at {cuda.root}" if cuda.nvcc in survey.cuda.toolkits else ""
            rejected[f"CUDA {cuda.version}{place} {fault}"] = True
            continue
        cuda = _with_tools(cuda, system)
        why = (
            "the lock file pins this version"
            if cuda.version == locked
            else "it suits the cards and the driver"
        )
        return cuda, _decision(cuda, survey, "; ".join([why, *list(rejected)[:2]]))
    if not candidates and wanted.startswith("/"):
        rejected[f"{wanted}/bin/nvcc is missing, or does not run"] = True
    elif not (candidates or gets_nvidia(survey)):
        which = "none" if wanted == "auto" else f"no CUDA {wanted}"
        place = processor_of(survey)["debian"]
        rejected[f"{which} is installed, and llamastead installs none on {place}"] = True
    elif not candidates:
        # Not available, but what is wrong with it says more.
        fault = _fault(Cuda(wanted, "archive", ""), survey, system, cards, driver)
        rejected[f"CUDA {wanted} {fault or 'is not installed, and we have no source of it'}"] = True
    suitable = {c.version for c in known if not _fault(c, survey, system, cards, driver)}
    raise Refused(
        f"there is no suitable CUDA toolkit: {'; '.join(rejected)}.",
        _way_out(sorted(suitable, key=numbers), " ".join(rejected), survey),
    )


def _way_out(suitable: list[str], faults: str, survey: Survey) -> str:
    ways = []
    if suitable:
        ways.append(f'Set "nvidia_cuda" to "auto", or to one of {", ".join(suitable)}.')
    if "needs driver" in faults:
        newer = 'Set "nvidia_driver" to a newer branch, such as 580, to have the driver replaced.'
        ways.append(to_change_the_driver(survey, newer))
    if "needs CMake" in faults:
        ways.append("Install CUDA 12.9, without its driver, or move to a newer release.")
    return " Or: ".join(ways) or (
        "Install a toolkit from NVIDIA that supports the card, without its driver, and set "
        '"nvidia_cuda" to its folder.'
    )


def _compiler(row: Mapping[str, Any], system: System) -> int | None:
    return max(
        (gcc for gcc in system["compilers"] if gcc <= min(row["gcc"], system["gcc"])), default=None
    )


def _fault(
    cuda: Cuda, survey: Survey, system: System, cards: tuple[Card, ...], driver: Driver
) -> str | None:
    row = release_of(cuda.version)
    if row is None:
        return "is not a release that we know to work"
    if "never" in row:
        return str(row["never"])
    toolkit = survey.cuda.toolkits.get(cuda.nvcc)
    low, high = map(numbers, row["capability"])
    for card in cards:
        # For a card or a toolkit that is newer than our tables, nvcc's own list decides.
        listed = toolkit and toolkit.capabilities and card.capability in toolkit.capabilities
        unlisted = toolkit and toolkit.capabilities and not listed
        if unlisted or not (listed or low <= numbers(card.capability or "") <= high):
            return f"cannot compile for {card}, of compute capability {card.capability}"
    if driver.version and numbers(driver.version) < numbers(row["driver"]):
        return f"needs driver {row['driver']} or newer, not {driver.version}"
    if _compiler(row, system) is None:
        return f"needs GCC {row['gcc']} or older, which this system does not have"
    if numbers(system["cmake"]) < numbers(row["cmake"]) and not gets_nvidia(survey):
        return f"needs CMake {row['cmake']} or newer, and this system has {system['cmake']}"
    # A distribution patches its own toolkit, and we patch what we unpack. Other files are not ours.
    clashing = set(clashes(cuda.version, system))
    if toolkit and toolkit.clashing is not None:
        clashing &= toolkit.clashing
    if clashing and toolkit and cuda.nvcc != "/usr/bin/nvcc" and not _is_patched(cuda, system):
        return f"has headers that clash with glibc {system['glibc']}"
    return None


def _is_patched(cuda: Cuda, system: System) -> bool:
    return cuda.source == "archive" and all(n in cuda.nvcc for n in clashes(cuda.version, system))


def _with_tools(cuda: Cuda, system: System) -> Cuda:
    row = release_of(cuda.version) or {}
    gcc = _compiler(row, system)
    cuda = replace(cuda, compiler="g++" if gcc == system["gcc"] else f"g++-{gcc}")
    if numbers(system["cmake"]) >= numbers(row["cmake"]):
        return cuda
    cmake = table("archives")["cmake"]
    archive = Download.of(f"{cmake['url']}/{cmake['path']}", cmake)
    tool = Tool(f"{layout.TOOLS}/cmake-{cmake['version']}", (archive,))
    return replace(cuda, tools=(*cuda.tools, tool), cmake=f"{tool.folder}/bin/cmake")


def _decision(cuda: Cuda, survey: Survey, reason: str) -> Decision:
    present = cuda.nvcc in survey.cuda.toolkits
    choice = (
        f"use {cuda.version}" if present else f"install {cuda.version} from {_SOURCES[cuda.source]}"
    )
    choice += f" at {cuda.nvcc}, with {cuda.compiler}"
    if cuda.cmake != "cmake":
        choice += " and a newer CMake"
    if not present and any(tool.patches for tool in cuda.tools):
        choice += ", with its headers patched for this glibc"
    unknown = cuda.version not in table("cuda")["releases"]
    return Decision(
        "CUDA",
        choice,
        f"{reason}{'; it is newer than any release that we know' * unknown}",
        unknown,
    )
