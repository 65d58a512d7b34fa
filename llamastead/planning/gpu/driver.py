"""Whether to keep the host's driver, finish it, replace it or install one."""

from dataclasses import dataclass, replace
from typing import Literal

from llamastead.base.problems import Refused
from llamastead.base.versions import numbers, within
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import host_driver
from llamastead.planning.gpu.driver_sources import (
    DriverSource,
    Requirements,
    card_fault,
    choose_driver_source,
    driver_source_for,
    has_desktop,
)
from llamastead.planning.gpu.host_driver import HostDriver
from llamastead.planning.gpu.provided import to_change_the_driver
from llamastead.planning.hardware.cards import Card, is_too_old, listing_fault
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Candidates


@dataclass(frozen=True)
class Driver:
    action: Literal["install", "keep", "none"]
    decision: Decision
    version: str | None = None
    module: str | None = None
    source: str | None = None  # debian, ubuntu, nvidia, run; or host, for one from elsewhere
    working: bool = False
    ours: bool = False
    prebuilt: bool = False
    driver_source: DriverSource | None = None  # to install by
    replaces: bool = False
    in_guest: bool = False  # its libraries alone

    @property
    def branch(self) -> int | None:
        return next(iter(numbers(self.version or "")), None)


NO_DRIVER = Driver("none", Decision("driver", "none", "no NVIDIA card is used"))


def plan_driver(
    survey: Survey, system: System, requirements: Requirements, candidates: Candidates
) -> Driver:
    if not requirements.cards:
        return NO_DRIVER
    present = host_driver.find_host_driver(survey)
    verb = "install"
    why = '"nvidia_driver" asks for it' if numbers(requirements.wanted) else "no driver is loaded"
    _check_module(requirements, present)
    if (
        present
        and _has_other_module(present, requirements.module)
        and not numbers(requirements.wanted)
    ):
        # The module is all that was asked to change, so the branch stays.
        requirements = replace(requirements, wanted=str(numbers(present.version or "")[0]))
        why = f"the installed driver has the {present.module} module"
    named = bool(numbers(requirements.wanted))
    if present and not _is_to_be_replaced(
        present, requirements.wanted, requirements.module, requirements.cards
    ):
        if requirements.wanted == "keep" or not _is_partial(present, survey, system):
            return _keep(present, requirements, survey)
        verb, why, replaces = "finish installing", "the driver is only partly installed", False
        requirements = replace(requirements, begun=present)
    else:
        _check_may_install(survey, requirements, present)
        replaces = named and bool(present or host_driver.parts(survey))
        verb = f"replace {present.version or 'it'} with" if present else verb

    driver_source, reason = choose_driver_source(survey, system, requirements, candidates)
    _check_secure_boot(driver_source, survey, system, replaces)
    if driver_source.branch == requirements.locked:
        why += ", and the lock file pins this branch"
    exact = driver_source.source == "run" or len(numbers(requirements.wanted)) > 1
    release = driver_source.version if exact else driver_source.branch
    choice = (
        f"{verb} {release} from {driver_source.row['name']}, {driver_source.module} module, "
        f"{'with' if has_desktop(survey) else 'without'} desktop packages"
    )
    return Driver(
        "install",
        Decision("driver", choice, f"{why}; {reason}"),
        driver_source.version,
        driver_source.module,
        driver_source.source,
        ours=True,
        prebuilt=driver_source.prebuilt,
        driver_source=driver_source,
        replaces=replaces,
    )


def takes_idle_cards(
    survey: Survey,
    wanted: str,
    module: str | None,
    driven: tuple[Card, ...],
    every: tuple[Card, ...],
) -> bool:
    """Whether a driver that is yet to be loaded is for the cards that the loaded one skips, too."""
    present = host_driver.find_host_driver(survey)
    if present is None or _is_to_be_replaced(present, wanted, module, driven):
        return True
    return not (present.working or card_fault(present.version or "0", present.module, every))


def _has_other_module(present: HostDriver, module: str | None) -> bool:
    return bool(module and present.version and present.module and present.module != module)


def _check_module(requirements: Requirements, present: HostDriver | None) -> None:
    for card in requirements.cards:
        if requirements.module and requirements.module not in card.modules:
            raise Refused(
                f'"nvidia_module" is "{requirements.module}", but {card} needs the '
                f"{card.modules[0]} module.",
                'Set it to "auto".',
            )
    if (
        requirements.wanted == "keep"
        and present
        and _has_other_module(present, requirements.module)
    ):
        raise Refused(
            f'"nvidia_module" is "{requirements.module}", but "nvidia_driver" is "keep", and the '
            f"driver has the {present.module} module.",
            'Set "nvidia_driver" to "auto", and a deploy replaces it. Or remove "nvidia_module".',
        )


def _is_to_be_replaced(
    present: HostDriver, wanted: str, module: str | None, cards: tuple[Card, ...]
) -> bool:
    """Only ever for a branch, version or module that the user names."""
    if _has_other_module(present, module):
        return True
    if not numbers(wanted):
        return False
    if not present.version or not within(present.version, wanted):
        return True
    return not present.working and bool(card_fault(present.version, present.module, cards))


def _why_it_fails(present: HostDriver, cards: tuple[Card, ...], survey: Survey) -> str | None:
    listed = survey.driver.listed_cards
    only_old = listed and all(is_too_old(card.pci_id) for card in listed)
    if not present.version or (present.working and not only_old):
        return None
    # A driver may run a card that it does not list, so that counts only once it has found none.
    found_none = survey.driver.smi and "No devices were found" in survey.driver.smi.complaint
    unlisted = listing_fault(present.version, cards) if found_none else None
    return card_fault(present.version, present.module, cards) or unlisted


def _keep(present: HostDriver, requirements: Requirements, survey: Survey) -> Driver:
    version, working = present.version, present.working
    if fault := _why_it_fails(present, requirements.cards, survey):
        raise Refused(
            f"the NVIDIA driver {version} ({present.module or 'unknown'} module) is installed, "
            f"but {fault}.",
            to_change_the_driver(
                survey,
                'Set "nvidia_driver" to a branch that supports the card, such as 580, and a deploy '
                "replaces the driver.",
            ),
        )
    # Until the reboot, the other module of the same release goes on answering.
    if (
        requirements.module
        and survey.driver.module
        and survey.driver.module.flavour != requirements.module
    ):
        working = False
    reason = "it works, and is left alone" if working else "it is installed, but not running"
    return Driver(
        "keep",
        Decision("driver", f"keep {version or 'it'}", reason, warning=not working),
        version,
        present.module,
        present.source,
        working=working,
        ours=present.ours,
        prebuilt=present.prebuilt,
    )


def _is_partial(present: HostDriver, survey: Survey, system: System) -> bool:
    """What we began, or Debian's own driver, never loaded, with parts missing."""
    if present.ours or present.working or survey.driver.module or survey.os.container:
        return present.unfinished
    if not (present.driver_source in system["drivers"] and present.version and present.module):
        return False
    driver_source = driver_source_for(
        survey, system, str(present.driver_source), present.version, present.module
    )
    return not survey.packages.installed.keys() >= {*driver_source.packages, *driver_source.headers}


def _check_may_install(
    survey: Survey, requirements: Requirements, present: HostDriver | None
) -> None:
    card = requirements.cards[0]
    if requirements.wanted == "keep":
        raise Refused(
            f'"nvidia_driver" is "keep", but {card} has no driver.',
            'Set it to "auto", or install the driver yourself.',
        )
    if survey.os.container and present:
        raise Refused(
            f'"nvidia_driver" is {requirements.wanted}, but this is a container, and the driver '
            f"{present.version or ''} belongs to its host.",
            'Set it to "auto", and change the driver there.',
        )
    if survey.os.container:
        raise Refused(
            f"this is a container ({survey.os.container}), and no driver is loaded for {card}.",
            "Install the driver on the container's host. A deploy to that host does so, and "
            'passes the card in, if this container has "gpu" in its "proxmox_guests" or '
            '"lxc_guests". With "nvidia_driver": "install" there, it installs only the driver. Or '
            'set "llama_backends" to ["cpu"].',
        )


def needs_enrolling(survey: Survey, system: System, prebuilt: bool) -> bool:
    enrolled = f"enrolled:{system['signing_key']}" in survey.os.traits
    return "secure-boot" in survey.os.traits and not (prebuilt or enrolled)


def _check_secure_boot(
    driver_source: DriverSource, survey: Survey, system: System, replaces: bool
) -> None:
    """A server can wait for its key. A desktop, or a host that had a driver, would lose by it."""
    at_stake = "its display" if has_desktop(survey) else "its driver" if replaces else ""
    if at_stake and needs_enrolling(survey, system, driver_source.prebuilt):
        key = system["signing_key"]
        raise Refused(
            f"Secure Boot would reject the new module, and this host would lose {at_stake}.",
            f'Install dkms, and if {key} is missing, run "{system["new_signing_key"]}". Then run '
            f'"mokutil --import {key}", reboot, confirm the key at the console, and deploy again.',
        )
