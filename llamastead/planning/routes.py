"""The ways to get a driver on a system, and the first of them that suits the cards and kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from llamastead.facts.driver_record import NO_MODULE
from llamastead.facts.survey import Survey
from llamastead.lock import InstallerPin
from llamastead.planning import host_driver, kernels, repository
from llamastead.planning.cards import Card, listing_fault
from llamastead.planning.downloads import Download
from llamastead.planning.offers import Offers
from llamastead.planning.system import System
from llamastead.problems import Refused
from llamastead.tables import table
from llamastead.versions import driver_release, numbers, within

_LARGEST_INSTALLER = 700 * 2**20
_DESKTOP_PACKAGES = ("xserver-xorg-core", "xwayland", "gnome-shell", "plasma-workspace", "sway")


@dataclass(frozen=True)
class Route:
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
        row: Mapping[str, Any] = table("drivers")["routes"][self.key]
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
class Demands:
    cards: tuple[Card, ...]
    wanted: str  # a word such as "auto", a branch or a version
    locked: int | None = None
    cuda: tuple[str, str] | None = None  # a requested release, and the oldest driver that runs it
    module: str | None = None  # if the user names one
    begun: host_driver.HostDriver | None = None  # to be finished by the same route


def has_desktop(survey: Survey) -> bool:
    packages = survey.packages.keys()
    return "display-manager" in survey.traits or not packages.isdisjoint(_DESKTOP_PACKAGES)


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


def choose_route(
    survey: Survey, system: System, demands: Demands, offers: Offers
) -> tuple[Route, str]:
    """With the reason: why its module, and why not the routes before it."""
    _check_cards(demands)
    rejected: dict[str, list[str]] = {}
    for key, version in _candidates(system, demands):
        module = (demands.begun and demands.begun.module) or _module(version, demands)
        route = route_for(survey, system, key, version, module)
        route, fault = _as_offered(route, demands.wanted, offers)
        fault = fault or _fault(route, survey, system, demands)
        if fault is None:
            return route, "; ".join([_why_module(route, demands), *_summary(rejected)])
        rejected.setdefault(fault, []).append(f"{route.branch} from {route.row['name']}")
    if not rejected:
        raise Refused(
            f"we know no source of driver {demands.wanted} for {survey.system_name}.",
            f'Set "nvidia_driver" to {" or ".join(_alternatives(survey, system, demands))}'
            + ', which leaves a working driver alone only without "nvidia_module"'
            * bool(demands.module)
            + ".",
        )
    raise Refused(
        f"no driver that we can install suits this host: {'; '.join(_summary(rejected))}.",
        'Put that right, or change "nvidia_driver" or "nvidia_cuda". '
        "A driver that you install yourself is kept and used.",
    )


def _alternatives(survey: Survey, system: System, demands: Demands) -> list[str]:
    versions = {
        version
        for key, version in _candidates(system, replace(demands, wanted="auto"))
        if not _fault(
            route_for(survey, system, key, version, _module(version, demands)),
            survey,
            system,
            demands,
        )
    }
    return [
        *(f'"{branch}"' for branch in sorted({v.partition(".")[0] for v in versions})),
        '"auto"',
    ]


def route_for(survey: Survey, system: System, key: str, version: str, module: str) -> Route:
    row = table("drivers")["routes"][key]
    names = [row["module"][module]] if "module" in row else []
    names += [*row["headless"], *(row["desktop"] if has_desktop(survey) else ())]
    fields = {
        "branch": numbers(version)[0],
        "open": "-open" if module == "open" else "",
        "kernel": kernels.ubuntu_flavour(survey),
    }
    packages = tuple(name.format(**fields) for name in names)
    headers = ((), ()) if row.get("prebuilt") else kernels.headers(survey, system)
    return Route(key, version, module, packages, *headers, kernels.metapackages(survey))


def _check_cards(demands: Demands) -> None:
    cards = demands.cards
    for one in cards:
        for other in cards:
            if not set(one.modules) & set(other.modules):
                raise Refused(
                    f"{one} needs the {one.modules[0]} module and {other} the "
                    f"{other.modules[0]} one, and a host can load only one of them.",
                    "Take one card out, or give it to a virtual machine with vfio-pci.",
                )
    wanted = demands.wanted
    if numbers(wanted) and (
        fault := card_fault(wanted, None, cards) or listing_fault(wanted, cards)
    ):
        raise Refused(
            f'"nvidia_driver" is {wanted}, but {fault}.', 'Set it to such a one, or "auto".'
        )


def _branch_row(version: str) -> Mapping[str, Any]:
    """A branch that is newer than our table is taken to be like the newest in it."""
    branches: dict[int, Mapping[str, Any]] = table("drivers")["branches"]
    return branches.get(numbers(version)[0]) or branches[max(branches)]


def _candidates(system: System, demands: Demands) -> list[tuple[str, str]]:
    drivers, wanted = table("drivers"), demands.wanted
    if begun := demands.begun:
        return [(str(begun.route), str(begun.version))]
    found = []
    for key, branches in system["drivers"].items():
        versions = [drivers["branches"][branch]["version"] for branch in branches]
        source = drivers["routes"][key]["source"]
        if source == "nvidia" and numbers(wanted)[:1] > (max(drivers["branches"]),):
            versions = [wanted]
        else:
            # Whether apt has the very release that is asked for is seen later.
            branch = wanted.partition(".")[0]
            versions = [v if within(v, wanted) else wanted for v in versions if within(v, branch)]
        found += [(key, version) for version in versions]
    found += [("run", version) for version in drivers["installer"]["files"]]
    found = [(key, version) for key, version in found if within(version, wanted)]
    return sorted(found, key=lambda candidate: numbers(candidate[1])[0] != demands.locked)


def _module(version: str, demands: Demands) -> str:
    modules: list[str] = _branch_row(version)["modules"]
    suitable = (m for m in modules if all(m in card.modules for card in demands.cards))
    return demands.module or next(suitable, modules[0])


def _as_offered(route: Route, wanted: str, offers: Offers) -> tuple[Route, str | None]:
    for package in route.packages:
        if offers.get((route.source, package)) == ():
            return route, f"apt does not offer {package}"
    if (versions := offers.get((route.source, route.packages[0]))) is None:
        return route, None
    releases = sorted(filter(None, map(driver_release, versions)), key=numbers)
    # Our pin picks among NVIDIA's releases. Of a distribution's, apt takes the newest.
    releases = releases if route.source == "nvidia" else releases[-1:]
    fitting = [r for r in releases if within(r, str(route.branch)) and within(r, wanted)]
    if not fitting:
        return route, f"apt offers {route.packages[0]} only as {', '.join(releases[-3:])}"
    return replace(route, version=fitting[-1]), None


def _fault(route: Route, survey: Survey, system: System, demands: Demands) -> str | None:
    faults = (
        card_fault(route.version, route.module, demands.cards),
        listing_fault(route.version, demands.cards),
        *(_kernel_fault(route.version, k) for k in kernels.to_build_for(survey)),
        *_host_faults(route, survey, system, demands),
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


def _host_faults(route: Route, survey: Survey, system: System, demands: Demands) -> Iterator[str]:
    if demands.cuda and numbers(route.version) < numbers(demands.cuda[1]):
        yield f"CUDA {demands.cuda[0]} needs driver {demands.cuda[1]} or newer"
    if demands.module and demands.module not in _branch_row(route.version)["modules"]:
        yield f'"nvidia_module" is "{demands.module}", and {route.branch} has no usable one'
    if route.prebuilt and not kernels.ubuntu_flavour(survey):
        yield f"the kernel {kernels.next_kernel(survey)} has no prebuilt modules"
    if route.row.get("shares_names_with_nvidia") and repository.users_entries(survey):
        yield "this host has NVIDIA's repository, and apt would mix the two"
    # With the user's word, what is in the way is replaced.
    if not (numbers(demands.wanted) or demands.begun):
        packages = host_driver.parts(survey)
        releases = host_driver.core_releases(packages)
        others = [name for name in releases if not within(releases[name], str(route.branch))]
        if in_the_way := list(packages) if route.source == "run" else others:
            yield (
                f"{', '.join(in_the_way[:3])} of another driver must go first, "
                'which setting "nvidia_driver" to a branch allows'
            )


def _why_module(route: Route, demands: Demands) -> str:
    if demands.module:
        return f'"nvidia_module" asks for the {route.module} module'
    if bound := [card for card in demands.cards if len(card.modules) == 1]:
        return f"{bound[0]} needs the {route.module} module"
    return f"the {route.module} module is the better one in {route.branch}"


def _summary(rejected: Mapping[str, list[str]]) -> list[str]:
    return [
        f"not {names[0]}{' or its like' * (len(names) > 1)}, since {fault}"
        for fault, names in rejected.items()
    ]
