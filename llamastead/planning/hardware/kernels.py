"""Which kernel boots next, and which packages keep a module building for those to come."""

import re

from llamastead.facts.survey import Survey
from llamastead.planning.hardware.system import System

_COMPILER = "build-essential"  # DKMS does not depend on one, and only Debian's headers do


def next_kernel(survey: Survey) -> str:
    return survey.kernels.pinned or (survey.kernels.installed or (survey.kernels.running,))[-1]


def to_build_for(survey: Survey) -> tuple[str, ...]:
    """A kernel that came from outside, as a hypervisor may boot one, gets no module from DKMS."""
    own = survey.kernels.running in survey.kernels.with_headers or re.search(
        "-(amd64|pve|generic)$", survey.kernels.running
    )
    return survey.kernels.installed or ((survey.kernels.running,) if own else ())


def may_boot(survey: Survey) -> tuple[str, ...]:
    """With a boot entry chosen by hand, the running kernel is as likely as the newest."""
    by_hand = "chosen-boot-entry" in survey.os.traits and not survey.kernels.pinned
    return tuple(dict.fromkeys((next_kernel(survey), *[survey.kernels.running] * by_hand)))


def _flavours(survey: Survey) -> list[str]:
    """Of the installed metapackages that bring the next kernel's successors, newest last."""
    own = re.search(r"[\d.]+(?:-\d+|\+\w+)-([a-z][\w-]*)$", next_kernel(survey))
    names = (
        re.fullmatch(r"linux-image-(?!unsigned|extra)([a-z].*)", n)
        for n in survey.packages.installed
    )
    fitting = [
        found[1]
        for found in names
        # "virtual" is the generic kernel with fewer modules.
        if found and own and f"{found[1]}-".replace("virtual", "generic").startswith(f"{own[1]}-")
    ]
    return sorted(fitting, key=len)  # hwe is the longer name, and the newer kernel


def ubuntu_flavour(survey: Survey) -> str | None:
    """Such as generic-hwe-24.04."""
    return next((name.replace("virtual", "generic") for name in _flavours(survey)[::-1]), None)


def metapackages(survey: Survey) -> tuple[str, ...]:
    """Headers and signed modules come for the archive's newest kernel, so that must come too.

    Pulled in by them alone, Ubuntu's would lack its network drivers.
    """
    return tuple(f"linux-image-{name}" for name in _flavours(survey)[-1:])


def headers(survey: Survey, system: System) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those that must come, and those that may: archives drop the headers of old kernels."""
    prefix, kernel = system["headers"], next_kernel(survey)
    kernels = [
        k for k in dict.fromkeys((survey.kernels.running, kernel)) if k in survey.kernels.installed
    ]
    exact = tuple(f"{prefix}-{name}" for name in kernels)
    if "proxmox" in survey.os.traits:
        # A kernel series that was opted into has a metapackage of its own.
        series = [
            n for n in survey.packages.installed if re.fullmatch(r"proxmox-kernel-\d+\.\d+", n)
        ]
        return (
            ("proxmox-default-headers", f"{prefix}-{kernel}", _COMPILER),
            (*exact, *(name.replace("kernel", "headers") for name in sorted(series))),
        )
    if system["origin"] == "Ubuntu":
        return (f"{prefix}-{ubuntu_flavour(survey) or kernel}", _COMPILER), exact
    variant = re.search(r"((cloud|rt)-)?amd64$", kernel)
    return (f"{prefix}-{variant[0] if variant else 'amd64'}",), exact
