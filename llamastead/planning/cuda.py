"""Which CUDA toolkit compiles the build, and with which host compiler."""

from dataclasses import dataclass

from llamastead.facts.survey import Survey
from llamastead.planning.cards import Card
from llamastead.planning.decision import Decision
from llamastead.planning.driver import Driver
from llamastead.planning.system import System
from llamastead.problems import Refused
from llamastead.settings.host import Settings
from llamastead.tables import table
from llamastead.versions import numbers


@dataclass(frozen=True)
class Cuda:
    version: str
    source: str  # debian or host
    nvcc: str
    compiler: str  # the package, and the program in /usr/bin
    packages: tuple[str, ...]
    decision: Decision


def plan_cuda(
    settings: Settings, survey: Survey, system: System, cards: tuple[Card, ...], driver: Driver
) -> Cuda:
    wanted = settings.nvidia_cuda
    rejected = []
    for version, nvcc, packages in _candidates(survey, system):
        if wanted not in ("auto", version, nvcc.removesuffix("/bin/nvcc")):
            continue
        if fault := _fault(version, nvcc, system, cards, driver):
            rejected.append(f"CUDA {version} ({'from apt' if packages else nvcc}) {fault}")
            continue
        gcc = table("cuda")[version]["gcc"]
        compiler = "g++" if system["gcc"] <= gcc else f"g++-{gcc}"
        present = nvcc in survey.toolkits
        return Cuda(
            version,
            "debian" if packages else "host",
            nvcc,
            compiler,
            (*packages, compiler),
            Decision(
                "CUDA",
                f"{'use' if present else 'install'} {version} at {nvcc}, with {compiler}",
                f"it suits the cards and the driver, and accepts GCC up to {gcc}",
            ),
        )
    asked = "" if wanted == "auto" else f' at or of "{wanted}"'
    raise Refused(
        f"there is no suitable CUDA toolkit{asked}"
        + (f": {'; '.join(rejected)}." if rejected else "."),
        'Install one from NVIDIA, without its driver, and set "nvidia_cuda" to its folder.',
    )


def _candidates(survey: Survey, system: System) -> list[tuple[str, str, tuple[str, ...]]]:
    """What is installed before what is not. Among those, Debian's own, then the newest."""
    own = system.get("cuda")
    installed = [
        (".".join(version.split(".")[:2]), nvcc, ())
        for nvcc, version in sorted(
            survey.toolkits.items(), key=lambda t: numbers(t[1]), reverse=True
        )
        if not own or nvcc != own["nvcc"]
    ]
    if not own:
        return list(installed)
    debians = (own["version"], own["nvcc"], tuple(own["packages"]))
    return [debians, *installed] if own["nvcc"] in survey.toolkits else [*installed, debians]


def _fault(
    version: str, nvcc: str, system: System, cards: tuple[Card, ...], driver: Driver
) -> str | None:
    row = table("cuda").get(version)
    if row is None:
        return "is not a release that we know to work"
    if "never" in row:
        return str(row["never"])
    low, high = map(numbers, row["capability"])
    for card in cards:
        if not low <= numbers(card.capability) <= high:
            return f"cannot compile for {card}, of compute capability {card.capability}"
    if driver.version and numbers(driver.version) < numbers(row["driver"]):
        return f"needs driver {row['driver']} or newer, not {driver.version}"
    patched = nvcc == "/usr/bin/nvcc"
    if "glibc" in row and numbers(system["glibc"]) > numbers(row["glibc"]) and not patched:
        return f"has headers that clash with glibc {system['glibc']}"
    return None
