"""The files around a driver that we installed; for any driver, power limits and waking up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import other_modules, wake
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.hardware import kernels
from llamastead.planning.hardware.cards import Card
from llamastead.planning.package_manager import PackageManager
from llamastead.planning.servers.unit import render
from llamastead.settings.host import Settings


@dataclass(frozen=True)
class DriverFiles:
    changes: Mapping[str, str] = field(default_factory=dict)  # an empty file is removed
    unmet_limits: Mapping[str, int] = field(default_factory=dict)  # watts, by PCI address
    decisions: tuple[Decision, ...] = ()


def plan_driver_files(
    settings: Settings,
    driver: Driver,
    cards: tuple[Card, ...],
    survey: Survey,
    passed: bool,
    manager: PackageManager,
) -> DriverFiles:
    """A card that is `passed` to containers needs its nodes before they start."""
    limits = _limits(settings.nvidia_power_limit, cards, survey)
    wanted = dict.fromkeys(wake.FILES, "")
    if driver.action == "none":
        left = {path: "" for path in wanted if path in survey.driver.files}
        return DriverFiles(left, decisions=tuple(_about_files(left)))
    # A container can load no module, and does not sleep by itself.
    has_units = settings.roles.main or (settings.llama_servers and settings.llama_runtime != "none")
    if has_units and not survey.os.container:
        wanted = wake.files()
    if "systemd" in survey.os.traits:
        # A container that we gave the card keeps it when its entry goes, and needs the nodes still.
        users = (config.uses_nvidia for config in survey.hypervisor.containers.values())
        passed = passed or (
            "nvidia-modprobe" in survey.driver.files.get(layout.CARD_UNIT, "")
            and not driver.ours
            and any(users)
        )
        needed = (driver.ours or limits or passed) and not driver.in_guest
        unit = render("nvidia.service.j2", ours=driver.ours, passed=passed, limits=limits)
        wanted[layout.CARD_UNIT] = unit if needed else ""
    if driver.ours:
        wanted |= manager.no_upgrades
        # Until the next kernel has the module, nouveau is all that could light a display.
        has_module = (
            driver.driver_source or set(kernels.may_boot(survey)) <= survey.kernels.with_module
        )
        if has_module and not driver.in_guest:
            wanted[layout.NO_NOUVEAU] = other_modules.blacklist()
    # A replacement that was cut short, and then called off, leaves its sources behind.
    if not driver.driver_source and driver.source != "nvidia":
        wanted |= manager.without_nvidia.files
    if not driver.driver_source and driver.in_guest and driver.ours and driver.source != "run":
        wanted |= manager.pin(str(driver.version))
    elif not driver.driver_source and driver.source == "nvidia":
        pins = [manager.pin(str(release)) for release in (driver.branch, driver.version)]
        if not any(pin.items() <= survey.driver.files.items() for pin in pins):
            wanted |= pins[0]
    unfinished = {
        layout.CARD_UNIT: "card-unit-enabled" not in survey.os.traits,
        layout.WAKE_UNIT: "wake-unit-enabled" not in survey.os.traits,
        layout.NO_NOUVEAU: "initramfs-is-stale" in survey.os.traits,
    }
    changes = {
        path: text
        for path, text in wanted.items()
        if survey.driver.files.get(path, "") != text or (text and unfinished.get(path))
    }
    unmet = {
        address: limit
        for address, limit in limits.items()
        if address not in survey.cards.power
        or round(survey.cards.power[address].limit or 0) != limit
    }
    decisions = [
        Decision("power", f"limit {address} to {limit} W", '"nvidia_power_limit" asks for it')
        for address, limit in limits.items()
    ]
    if " -pl " in survey.driver.files.get(layout.CARD_UNIT, "") and not limits:
        decisions.append(
            Decision(
                "power", "go back to the cards' defaults", '"nvidia_power_limit" is no longer set'
            )
        )
    return DriverFiles(changes, unmet, (*decisions, *_about_files(changes)))


def _about_files(changes: Mapping[str, str]) -> Iterator[Decision]:
    if written := [path for path, text in changes.items() if text]:
        reason = "these files keep the driver working across reboots, suspends and upgrades"
        yield Decision("driver", f"set up {', '.join(written)}", reason)
    if removed := [path for path, text in changes.items() if not text]:
        yield Decision(
            "driver", f"remove {', '.join(removed)}", "the current settings do not need these files"
        )


def _limits(watts: tuple[int, ...], cards: tuple[Card, ...], survey: Survey) -> dict[str, int]:
    if not (watts and cards):
        return {}
    if survey.os.container or "systemd" not in survey.os.traits:
        raise Refused(
            '"nvidia_power_limit" needs a host that owns the card and runs systemd.',
            "Remove it. For a container, set it on the container's host.",
        )
    if len(watts) not in (1, len(cards)):
        raise Refused(
            f'"nvidia_power_limit" has {len(watts)} values, for {len(cards)} NVIDIA card(s).',
            'Give one for all, or one for each in the order that "llamastead plan" shows.',
        )
    limits = dict(zip(cards, watts * len(cards), strict=False))
    for card, limit in limits.items():
        if (power := survey.cards.power.get(card.address)) is None:
            continue  # until the driver runs
        if power.least is None or power.most is None:
            raise Refused(
                f"{card} does not support setting a power limit.", 'Remove "nvidia_power_limit".'
            )
        if not power.least <= limit <= power.most:
            raise Refused(
                f'"nvidia_power_limit" is {limit} W, which is outside the range of {card}.',
                f"Give {power.least:.0f} to {power.most:.0f} W.",
            )
    return {card.address: limit for card, limit in limits.items()}
