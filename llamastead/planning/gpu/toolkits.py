"""The CUDA toolkits that a host has, and those that it could get."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from llamastead.base import layout
from llamastead.base.versions import numbers
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.gpu.downloads import Download, Tool
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Candidates, package_manager


@dataclass(frozen=True)
class Cuda:
    version: str
    source: str  # debian, nvidia, archive; host, for one from elsewhere; or builder
    nvcc: str
    packages: tuple[str, ...] = ()
    tools: tuple[Tool, ...] = ()
    compiler: str = "g++"  # the package, and the program in /usr/bin
    cmake: str = "cmake"

    @property
    def root(self) -> str:
        return self.nvcc.removesuffix("/bin/nvcc")

    @property
    def distributions(self) -> bool:
        return self.source == "debian"


def release_of(version: str) -> Mapping[str, Any] | None:
    """A release that is newer than our table is taken to be like the newest in it."""
    releases: dict[str, Mapping[str, Any]] = table("cuda")["releases"]
    newest = max(releases, key=numbers)
    return releases[newest] if numbers(version) > numbers(newest) else releases.get(version)


def clashes(version: str, system: System) -> tuple[str, ...]:
    since = table("cuda")["glibc"]
    names = (release_of(version) or {}).get("clashes", ())
    return tuple(name for name in names if numbers(system["glibc"]) >= numbers(since[name]))


def installed(survey: Survey, system: System) -> list[Cuda]:
    """The distribution's own, then the newest. A packaged one gets the parts that it lacks."""
    found = []
    for nvcc, toolkit in survey.cuda.toolkits.items():
        packaged = _nvidias(toolkit.version)
        known = {*survey.packages.installed, *survey.packages.unfinished}
        if "cuda" in system and nvcc == system["cuda"]["nvcc"]:
            found.append(_debians(system))
        elif (
            nvcc == packaged.nvcc
            and packaged.packages[0] in known
            and survey.packages.nvidia_sources
        ):
            found.append(packaged)
        else:
            ours = nvcc.startswith(f"{layout.TOOLS}/")
            found.append(Cuda(toolkit.version, "archive" if ours else "host", nvcc))
    return sorted(found, key=lambda cuda: (cuda.distributions, numbers(cuda.version)), reverse=True)


def installable(
    survey: Survey, system: System, driver: Driver, candidates: Candidates
) -> Iterator[Cuda]:
    """We never add NVIDIA's repository for CUDA alone: its packages would replace the driver's."""
    ours = driver.source == "nvidia" and (driver.driver_source or survey.packages.nvidia_sources)
    from_nvidia = ours or package_manager(system).user_has_nvidia(survey, system)
    if "cuda" in system and not from_nvidia and driver.source in ("debian", "host"):
        yield _debians(system)
    archives = table("archives")["cuda"]["releases"]
    for version in dict.fromkeys([*table("cuda")["preferred"], *table("cuda")["releases"]]):
        packaged = _nvidias(version)
        if (
            from_nvidia
            and version in system["repository"]["cuda"]
            and packaged.nvcc not in survey.cuda.toolkits
            and not clashes(version, system)
            and all(candidates.get(("nvidia", name)) != () for name in packaged.packages)
        ):
            yield packaged
        elif version in archives:
            yield _unpacked(version, system)
    if "cuda" in system:
        yield _debians(system)


def unpackable(system: System) -> list[Cuda]:
    versions = dict.fromkeys([*table("cuda")["preferred"], *table("archives")["cuda"]["releases"]])
    return [_unpacked(version, system) for version in versions]


def _debians(system: System) -> Cuda:
    own = system["cuda"]
    return Cuda(own["version"], "debian", own["nvcc"], tuple(own["packages"]))


def _nvidias(version: str) -> Cuda:
    parts = ("cuda-nvcc", "cuda-cudart-dev", "cuda-nvml-dev", "libcublas-dev")
    packages = tuple(f"{part}-{version.replace('.', '-')}" for part in parts)
    return Cuda(version, "nvidia", f"/usr/local/cuda-{version}/bin/nvcc", packages)


def _unpacked(version: str, system: System) -> Cuda:
    archives = table("archives")["cuda"]
    row, patches = archives["releases"][version], clashes(version, system)
    tool = Tool(
        "-".join([f"{layout.TOOLS}/cuda", row["release"], *patches]),
        tuple(Download.of(f"{archives['url']}/{file['path']}", file) for file in row["files"]),
        patches,
    )
    return Cuda(version, "archive", f"{tool.folder}/bin/nvcc", ("xz-utils",), (tool,))
