"""A system's driver sources, and the first of them that suits the cards and kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from llamastead.base.problems import Refused
from llamastead.base.versions import driver_release, numbers, within
from llamastead.data.tables import table
from llamastead.facts.driver_record import NO_MODULE
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import InstallerPin
from llamastead.planning.gpu import host_driver
from llamastead.planning.gpu.downloads import Download
from llamastead.planning.hardware import kernels
from llamastead.planning.hardware.cards import Card, listing_fault
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Candidates, package_manager

_LARGEST_INSTALLER = 700 * 2**20
_DESKTOP_PACKAGES = ("xserver-xorg-core", "xwayland", "gnome-shell", "plasma-workspace", "sway")


@dataclass(frozen=True)
class DriverSource:
    key: str
    version: str
    module: str
    packages: tuple[str, ...] = ()  # of the driver itself; the first has its version
    headers: tuple[str, ...] = ()
    headers_if_offered: tuple[str, ...] = ()
    kernel_packages: tuple[str, ...] = ()  # installed, and to be upgraded
    installer_pin: InstallerPin | None = None

    @property
    def row(self) -> Mapping[str, Any]:
        row: Mapping[str, Any] = table("drivers")["sources"][self.key]
        return row

    @property
    def source(self) -> str:
        return str(self.row["source"])

    @property
    def prebuilt(self) -> bool:
        return bool(self.row.get("prebuilt"))

    @property
    def branch(self) -> int:
        return numbers(self.version)[0]

    @property
    def installer(self) -> Download | None:
        installer = table("drivers")["installer"]
        if self.source != "run":
            return None
        url = installer["url"].format(version=self.version)
        if self.version in installer["files"]:
            return Download.of(url, installer["files"][self.version])
        if self.module != NO_MODULE:
            return None
        # A container must take the release that its host has chosen.
        pin = self.installer_pin
        size, sha256 = (pin.size, pin.sha256) if pin else (_LARGEST_INSTALLER, "")
        return Download(url, size, sha256, url.replace(*installer["elsewhere"]), self.version)


@dataclass(frozen=True)
class Requirements:
    cards: tuple[Card, ...]
    wanted: str  # a word such as "auto", a branch or a version
    locked: int | None = None
    cuda: tuple[str, str] | None = None  # a requested release, and the oldest driver that runs it
    module: str | None = None  # if the user names one
    begun: host_driver.HostDriver | None = None  # to be finished from the same source


def has_desktop(survey: Survey) -> bool:
    packages = survey.packages.installed.keys()
    return "display-manager" in survey.os.traits or not packages.isdisjoint(_DESKTOP_PACKAGES)


def card_fault(version: str, module: str | None, cards: tuple[Card, ...]) -> str | None:
    branch = numbers(version)[0]
    for card in cards:
        if branch < card.first_branch:
            return f"{card} needs driver {card.first_branch} or newer"
        if card.last_branch and branch > card.last_branch:
            return f"{card} needs driver {card.last_branch} or older"
        if module and module not in card.modules:
            return f"{card} needs the {card.modules[0]} module"
    return None


def choose_driver_source(
    survey: Survey, system: System, requirements: Requirements, candidates: Candidates
) -> tuple[DriverSource, str]:
    """With the reason: why its module, and why not the sources before it."""
    _check_cards(requirements)
    rejected: dict[str, list[str]] = {}
    for key, version in _candidates(system, requirements):
        module = (requirements.begun and requirements.begun.module) or _module(
            version, requirements
        )
        driver_source = driver_source_for(survey, system, key, version, module)
        driver_source, fault = _as_offered(
            driver_source, requirements.wanted, candidates, system["packages"]
        )
        fault = fault or _fault(driver_source, survey, system, requirements)
        if fault is None:
            return driver_source, "; ".join(
                [_why_module(driver_source, requirements), *_summary(rejected)]
            )
        rejected.setdefault(fault, []).append(
            f"{driver_source.branch} from {driver_source.row['name']}"
        )
    if not rejected:
        raise Refused(
            f"we know no source of driver {requirements.wanted} for {survey.os.name}.",
            f'Set "nvidia_driver" to {" or ".join(_alternatives(survey, system, requirements))}'
            + '. With "auto", a working driver is left alone only if "nvidia_module" is not set'
            * bool(requirements.module)
            + ".",
        )
    raise Refused(
        f"no driver that we can install suits this host: {'; '.join(_summary(rejected))}.",
        'Remove one of those causes, or change "nvidia_driver" or "nvidia_cuda". A driver that '
        "you install yourself is kept and used.",
    )


def _alternatives(survey: Survey, system: System, requirements: Requirements) -> list[str]:
    versions = {
        version
        for key, version in _candidates(system, replace(requirements, wanted="auto"))
        if not _fault(
            driver_source_for(survey, system, key, version, _module(version, requirements)),
            survey,
            system,
            requirements,
        )
    }
    return [
        *(f'"{branch}"' for branch in sorted({v.partition(".")[0] for v in versions})),
        '"auto"',
    ]


def driver_source_for(
    survey: Survey, system: System, key: str, version: str, module: str
) -> DriverSource:
    row = table("drivers")["sources"][key]
    names = [row["module"][module]] if "module" in row else []
    names += [*row["headless"], *(row["desktop"] if has_desktop(survey) else ())]
    fields = {
        "branch": numbers(version)[0],
        "open": "-open" if module == "open" else "",
        "kernel": kernels.ubuntu_flavour(survey),
    }
    packages = tuple(name.format(**fields) for name in names)
    headers = ((), ()) if row.get("prebuilt") else kernels.headers(survey, system)
    return DriverSource(key, version, module, packages, *headers, kernels.metapackages(survey))


def _check_cards(requirements: Requirements) -> None:
    cards = requirements.cards
    for one in cards:
        for other in cards:
            if not set(one.modules) & set(other.modules):
                raise Refused(
                    f"{one} needs the {one.modules[0]} module and {other} the "
                    f"{other.modules[0]} one, and a host can load only one of them.",
                    "Take one card out, or give it to a virtual machine with vfio-pci.",
                )
    wanted = requirements.wanted
    if numbers(wanted) and (
        fault := card_fault(wanted, None, cards) or listing_fault(wanted, cards)
    ):
        raise Refused(
            f'"nvidia_driver" is {wanted}, but {fault}.',
            'Set it to a branch that supports the card, or to "auto".',
        )


def _branch_row(version: str) -> Mapping[str, Any]:
    """A branch that is newer than our table is taken to be like the newest in it."""
    branches: dict[int, Mapping[str, Any]] = table("drivers")["branches"]
    return branches.get(numbers(version)[0]) or branches[max(branches)]


def _candidates(system: System, requirements: Requirements) -> list[tuple[str, str]]:
    drivers, wanted = table("drivers"), requirements.wanted
    if begun := requirements.begun:
        return [(str(begun.driver_source), str(begun.version))]
    found = []
    for key, branches in system["drivers"].items():
        versions = [drivers["branches"][branch]["version"] for branch in branches]
        source = drivers["sources"][key]["source"]
        if source == "nvidia" and numbers(wanted)[:1] > (max(drivers["branches"]),):
            versions = [wanted]
        else:
            # Whether the source has the very release that is asked for is seen later.
            branch = wanted.partition(".")[0]
            versions = [v if within(v, wanted) else wanted for v in versions if within(v, branch)]
        found += [(key, version) for version in versions]
    found += [("run", version) for version in drivers["installer"]["files"]]
    found = [(key, version) for key, version in found if within(version, wanted)]
    return sorted(found, key=lambda candidate: numbers(candidate[1])[0] != requirements.locked)


def _module(version: str, requirements: Requirements) -> str:
    modules: list[str] = _branch_row(version)["modules"]
    suitable = (m for m in modules if all(m in card.modules for card in requirements.cards))
    return requirements.module or next(suitable, modules[0])


def _as_offered(
    driver_source: DriverSource, wanted: str, candidates: Candidates, manager: str
) -> tuple[DriverSource, str | None]:
    for package in driver_source.packages:
        if candidates.get((driver_source.source, package)) == ():
            return driver_source, f"{manager} has no package {package}"
    if (versions := candidates.get((driver_source.source, driver_source.packages[0]))) is None:
        return driver_source, None
    releases = sorted(filter(None, map(driver_release, versions)), key=numbers)
    # Our pin picks among NVIDIA's releases. Of a distribution's, the newest is taken.
    releases = releases if driver_source.source == "nvidia" else releases[-1:]
    fitting = [r for r in releases if within(r, str(driver_source.branch)) and within(r, wanted)]
    if not fitting:
        return (
            driver_source,
            f"{manager} has {driver_source.packages[0]} only in version {', '.join(releases[-3:])}",
        )
    return replace(driver_source, version=fitting[-1]), None


def _fault(
    driver_source: DriverSource, survey: Survey, system: System, requirements: Requirements
) -> str | None:
    faults = (
        card_fault(driver_source.version, driver_source.module, requirements.cards),
        listing_fault(driver_source.version, requirements.cards),
        *(_kernel_fault(driver_source.version, k) for k in kernels.to_build_for(survey)),
        *_host_faults(driver_source, survey, system, requirements),
    )
    return next(filter(None, faults), None)


def _kernel_fault(version: str, kernel: str) -> str | None:
    row = _branch_row(version)
    too_new = "failing_kernel" in row and numbers(kernel) >= numbers(row["failing_kernel"])
    too_old = any(
        numbers(kernel) >= numbers(since) and numbers(version) < numbers(least)
        for since, least in row.get("kernels", {}).items()
    )
    return f"{version} does not build for the kernel {kernel}" if too_new or too_old else None


def _host_faults(
    driver_source: DriverSource, survey: Survey, system: System, requirements: Requirements
) -> Iterator[str]:
    if requirements.cuda and numbers(driver_source.version) < numbers(requirements.cuda[1]):
        yield f"CUDA {requirements.cuda[0]} needs driver {requirements.cuda[1]} or newer"
    if (
        requirements.module
        and requirements.module not in _branch_row(driver_source.version)["modules"]
    ):
        branch = driver_source.branch
        yield (
            f'"nvidia_module" is "{requirements.module}", but driver {branch} has no usable '
            "module of that kind"
        )
    if driver_source.prebuilt and not kernels.ubuntu_flavour(survey):
        yield f"the kernel {kernels.next_kernel(survey)} has no prebuilt modules"
    manager = package_manager(system)
    if driver_source.row.get("shares_names_with_nvidia") and manager.user_has_nvidia(survey):
        yield f"this host has NVIDIA's repository, and {manager.name} would mix the two"
    # With the user's word, what is in the way is replaced.
    if not (numbers(requirements.wanted) or requirements.begun):
        packages = host_driver.parts(survey)
        releases = host_driver.core_releases(packages)
        others = [
            name for name in releases if not within(releases[name], str(driver_source.branch))
        ]
        if in_the_way := list(packages) if driver_source.source == "run" else others:
            yield (
                f"{', '.join(in_the_way[:3])} of another driver must be removed first (to allow "
                'that, set "nvidia_driver" to a branch)'
            )


def _why_module(driver_source: DriverSource, requirements: Requirements) -> str:
    if requirements.module:
        return f'"nvidia_module" asks for the {driver_source.module} module'
    if bound := [card for card in requirements.cards if len(card.modules) == 1]:
        return f"{bound[0]} needs the {driver_source.module} module"
    return (
        f"the {driver_source.module} module is the recommended one for driver "
        f"{driver_source.branch}"
    )


def _was_or_were(others: int) -> str:
    return f"and {others} other choice{'s' * (others > 1)} were" if others else "was"


def _summary(rejected: Mapping[str, list[str]]) -> list[str]:
    return [
        f"driver {names[0]} {_was_or_were(len(names) - 1)} ruled out, since {fault}"
        for fault, names in rejected.items()
    ]
