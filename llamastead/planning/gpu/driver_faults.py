"""What stands between an installed driver and a working card, now or after the next boot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.base.problems import Problem
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import other_modules
from llamastead.planning.gpu.driver import Driver, needs_enrolling
from llamastead.planning.gpu.provided import to_change_the_driver
from llamastead.planning.hardware import kernels
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import package_manager


@dataclass(frozen=True)
class DriverFault:
    problem: Problem
    reboot_cures: bool = False


def find_driver_fault(driver: Driver, survey: Survey, system: System) -> DriverFault | None:
    if driver.action == "none" or driver.working or (driver.in_guest and driver.driver_source):
        return None
    complaint = survey.driver.smi.complaint if survey.driver.smi else ""
    loaded = survey.driver.module
    stale = loaded and (loaded.version, loaded.flavour) != (driver.version, driver.module)
    mismatch = bool(stale) or "version mismatch" in complaint
    if loaded and (not mismatch or survey.os.container):
        cause = f'the NVIDIA driver {loaded.version} is loaded, but nvidia-smi says: "{complaint}".'
        return DriverFault(Problem(cause, _to_answer(complaint, survey)))

    cause = "the NVIDIA driver is installed, but it is not loaded"
    if loaded:
        cause = f"the loaded NVIDIA module, {loaded.version}, is not the one now installed"
    if lacking := _without_module(survey):
        cause += f", and {_why_no_module(survey, lacking)}."
        return DriverFault(Problem(cause, _to_build(driver, survey, system, lacking)))
    # A module of the same maker that loaded once will load again.
    if needs_enrolling(survey, system, driver.prebuilt) and not loaded:
        return DriverFault(
            Problem(
                f"{cause}, and Secure Boot loads only modules whose key is enrolled.",
                f'Run "mokutil --import {system["signing_key"]}", reboot, confirm the key at the '
                "console, and deploy again.",
            )
        )
    other_module = other_modules.holder(survey)
    held = f" ({other_module} holds the card)" if other_module else ""
    # This run writes it anew, as after an upgrade of llamastead that blocks more.
    to_block = (
        other_module
        and driver.ours
        and survey.driver.files.get(layout.NO_NOUVEAU) != other_modules.blacklist()
    )
    fresh = "driver-installed-this-boot" in survey.os.traits
    if mismatch and not fresh and "rebooted-by-us" in survey.os.traits:
        return DriverFault(
            Problem(
                f"{cause}, even after a reboot.",
                'Run "update-initramfs -u -k all" and reboot. If that does not help, '
                '"ldconfig -p | grep nvidia" shows what another driver left behind.',
            )
        )
    if mismatch or fresh or to_block:
        problem = Problem(
            f"{cause}{held}: a reboot is needed.", "Reboot the host, then deploy again."
        )
        return DriverFault(problem, reboot_cures=True)
    fix = (
        'Reboot the host, then deploy again. If you have already rebooted, "modprobe nvidia" and '
        '"dmesg | grep -i nvidia" show the cause.'
    )
    if other_module:
        block = f'Put "blacklist {other_module}" into a .conf file in /etc/modprobe.d'
        unload = f"Take {other_module} out of /etc/modules and /etc/initramfs-tools/modules"
        fix = (
            f'{unload if driver.ours else block}, run "update-initramfs -u -k all", reboot, '
            "and deploy again."
        )
    return DriverFault(Problem(f"{cause}{held}.", fix))


def foresee(
    driver: Driver, driver_fault: DriverFault | None, allow_reboot: bool
) -> Iterator[Decision]:
    """How the run will end, since a reboot must not come as a surprise."""
    if (driver.driver_source and not driver.in_guest) or (
        driver_fault and driver_fault.reboot_cures
    ):
        when = "if the new driver needs it" if driver.driver_source else "to load the driver"
        if allow_reboot:
            yield Decision(
                "reboot",
                f"reboot {when}",
                '"allow_reboot" is set. If the host is "@local", the deploy stops instead, for '
                "you to reboot it",
                True,
            )
        else:
            yield Decision(
                "reboot",
                f"stop and ask for a reboot {when}",
                '"allow_reboot" is not set',
                not driver.driver_source,
            )
    elif driver_fault:
        yield Decision(
            "driver", f"stop: {driver_fault.problem.cause}", driver_fault.problem.fix, True
        )


def warnings(driver: Driver, survey: Survey, system: System) -> Iterator[Decision]:
    if problem := missing_module(driver, survey, system):
        yield Decision("driver", problem.cause.removesuffix("."), problem.fix, warning=True)


def missing_module(driver: Driver, survey: Survey, system: System) -> Problem | None:
    # With no module in any list, the driver came in a way that we cannot judge.
    if driver.working and survey.kernels.with_module and (lacking := _without_module(survey)):
        cause = f"do not reboot yet: there is no module for the kernel {lacking}."
        return Problem(cause, _to_build(driver, survey, system, lacking))
    return None


def _to_answer(complaint: str, survey: Survey) -> str:
    row = next(row for row in table("smi_failures") if re.search(row["pattern"], complaint))
    if "by_a_deploy" in row:
        return f"{row['fix']} {to_change_the_driver(survey, row['by_a_deploy'])}"
    return str(row["fix"])


def _without_module(survey: Survey) -> str | None:
    lacking = (k for k in kernels.may_boot(survey) if k not in survey.kernels.with_module)
    return None if survey.os.container else next(lacking, None)


def _why_no_module(survey: Survey, kernel: str) -> str:
    if survey.driver.dkms_logs:
        return f"DKMS failed to build it for the kernel {kernel}: see {survey.driver.dkms_logs[-1]}"
    built = sorted({module.kernel for module in survey.driver.dkms if module.kernel})
    elsewhere = f" (DKMS has it only for {', '.join(built)})" if built else ""
    return f"there is no module for the kernel {kernel}{elsewhere}"


def _to_build(driver: Driver, survey: Survey, system: System, kernel: str) -> str:
    commands = package_manager(system).data["commands"]
    if driver.prebuilt:
        return (
            f'Run "{commands["upgrade"]}", which brings the kernel\'s signed module, then reboot.'
        )
    if survey.driver.dkms_logs:
        newer = 'Set "nvidia_driver" to a newer branch or version.'
        return f"{to_change_the_driver(survey, newer)} Or boot an older kernel."
    return (
        f'Run "{commands["install"]} {system["headers"]}-{kernel}" and '
        f'"dkms autoinstall -k {kernel}" '
        "(or NVIDIA's installer, if you used it without DKMS), then reboot."
    )
