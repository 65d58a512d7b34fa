"""What stands between an installed driver and a working card, now or after the next boot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from llamastead import layout
from llamastead.facts.survey import Survey
from llamastead.planning import kernels, rivals
from llamastead.planning.decision import Decision
from llamastead.planning.driver import Driver, needs_enrolling
from llamastead.planning.system import System
from llamastead.problems import Problem
from llamastead.tables import table


@dataclass(frozen=True)
class Obstacle:
    problem: Problem
    reboot_cures: bool = False


def find_obstacle(driver: Driver, survey: Survey, system: System) -> Obstacle | None:
    if driver.action == "none" or driver.working or (driver.in_guest and driver.route):
        return None
    complaint = survey.smi.complaint if survey.smi else ""
    loaded = survey.module
    stale = loaded and (loaded.version, loaded.flavour) != (driver.version, driver.module)
    mismatch = bool(stale) or "version mismatch" in complaint
    if loaded and (not mismatch or survey.container):
        rows = table("smi_failures")
        return Obstacle(
            Problem(
                f"the NVIDIA driver {loaded.version} is loaded, but nvidia-smi says: {complaint}",
                next(row["fix"] for row in rows if re.search(row["pattern"], complaint)),
            )
        )

    cause = "the NVIDIA driver is installed, but it is not loaded"
    if loaded:
        cause = f"the loaded NVIDIA module, {loaded.version}, is not the one now installed"
    if lacking := _without_module(survey):
        cause += f", and {_why_no_module(survey, lacking)}."
        return Obstacle(Problem(cause, _to_build(driver, survey, system, lacking)))
    # A module of the same maker that loaded once will load again.
    if needs_enrolling(survey, system, driver.prebuilt) and not loaded:
        return Obstacle(
            Problem(
                f"{cause}, and Secure Boot admits only modules whose key is enrolled.",
                f'Run "mokutil --import {system["signing_key"]}", reboot, confirm the key at the '
                "console, and deploy again.",
            )
        )
    rival = rivals.holder(survey)
    held = f" ({rival} holds the card)" if rival else ""
    # This run writes it anew, as after an upgrade of llamastead that blocks more.
    to_block = rival and driver.ours and survey.upkeep.get(layout.NO_NOUVEAU) != rivals.blacklist()
    fresh = "driver-installed-this-boot" in survey.traits
    if mismatch and not fresh and "rebooted-by-us" in survey.traits:
        return Obstacle(
            Problem(
                f"{cause}, and was so from the boot on.",
                'Run "update-initramfs -u -k all" and reboot. If that does not help, '
                '"ldconfig -p | grep nvidia" shows what another driver left behind.',
            )
        )
    if mismatch or fresh or to_block:
        problem = Problem(
            f"{cause}{held}: a reboot is needed.", "Reboot the host, then deploy again."
        )
        return Obstacle(problem, reboot_cures=True)
    fix = (
        'Reboot the host, then deploy again. If you have, "modprobe nvidia" and '
        '"dmesg | grep -i nvidia" show the cause.'
    )
    if rival:
        block = f'Put "blacklist {rival}" into a .conf file in /etc/modprobe.d'
        unload = f"Take {rival} out of /etc/modules and /etc/initramfs-tools/modules"
        fix = (
            f'{unload if driver.ours else block}, run "update-initramfs -u -k all", reboot, '
            "and deploy again."
        )
    return Obstacle(Problem(f"{cause}{held}.", fix))


def foresee(driver: Driver, obstacle: Obstacle | None, allow_reboot: bool) -> Iterator[Decision]:
    """How the run will end, since a reboot must not come as a surprise."""
    if (driver.route and not driver.in_guest) or (obstacle and obstacle.reboot_cures):
        when = "if the new driver needs it" if driver.route else "to load the driver"
        if allow_reboot:
            yield Decision(
                "reboot", f"reboot {when}", '"allow_reboot" is set; @local is never rebooted', True
            )
        else:
            yield Decision(
                "reboot",
                f"stop and ask for a reboot {when}",
                '"allow_reboot" is not set',
                not driver.route,
            )
    elif obstacle:
        yield Decision("driver", f"stop: {obstacle.problem.cause}", obstacle.problem.fix, True)


def warnings(driver: Driver, survey: Survey, system: System) -> Iterator[Decision]:
    if problem := missing_module(driver, survey, system):
        yield Decision("driver", problem.cause.removesuffix("."), problem.fix, warning=True)


def missing_module(driver: Driver, survey: Survey, system: System) -> Problem | None:
    # With no module in any list, the driver came in a way that we cannot judge.
    if driver.working and survey.kernels_with_module and (lacking := _without_module(survey)):
        cause = f"do not reboot yet: there is no module for the kernel {lacking}."
        return Problem(cause, _to_build(driver, survey, system, lacking))
    return None


def _without_module(survey: Survey) -> str | None:
    lacking = (k for k in kernels.may_boot(survey) if k not in survey.kernels_with_module)
    return None if survey.container else next(lacking, None)


def _why_no_module(survey: Survey, kernel: str) -> str:
    if survey.dkms_logs:
        return f"DKMS failed to build it for the kernel {kernel}: see {survey.dkms_logs[-1]}"
    built = sorted({module.kernel for module in survey.dkms if module.kernel})
    elsewhere = f" (DKMS has it only for {', '.join(built)})" if built else ""
    return f"there is no module for the kernel {kernel}{elsewhere}"


def _to_build(driver: Driver, survey: Survey, system: System, kernel: str) -> str:
    if driver.prebuilt:
        return 'Run "apt-get dist-upgrade", which brings the kernel\'s signed module, then reboot.'
    if survey.dkms_logs:
        return 'Set "nvidia_driver" to a newer branch or version, or boot an older kernel.'
    return (
        f'Run "apt-get install {system["headers"]}-{kernel}" and "dkms autoinstall -k {kernel}" '
        "(or NVIDIA's installer, if you used it without DKMS), then reboot."
    )
