"""Whether what apt proposes is safe, judged before it installs anything."""

import re
from collections.abc import Collection, Mapping

from llamastead.base.problems import Refused
from llamastead.base.versions import kernel_order, within
from llamastead.facts.survey import Survey
from llamastead.planning.gpu import host_driver
from llamastead.planning.gpu.driver import Driver


def arriving(simulation: str) -> dict[str, str]:
    """Packages with their new versions."""
    return dict(re.findall(r"(?m)^Inst ([^\s:]+)\S* (?:\[\S+\] )?\(([^\s)]+)", simulation))


def going(simulation: str, but: Collection[str]) -> list[str]:
    names = re.findall(r"(?m)^(?:Remv|Purg) ([^\s:]+)", simulation)
    return [name for name in names if name not in but]


def check_kernel(simulation: str, survey: Survey) -> None:
    """The kernel that will boot must get its headers, or a prebuilt module."""
    new = arriving(simulation)
    names = (re.fullmatch(r"linux-image-(\d.*)", name.replace("-unsigned", "")) for name in new)
    images = [found[1] for found in names if found]
    newest = max(
        (*survey.kernels.installed, *images), key=kernel_order, default=survey.kernels.running
    )
    kernel = survey.kernels.pinned or newest
    served = any(name.endswith(f"-{kernel}") and re.search("headers|nvidia", name) for name in new)
    if not served and kernel not in survey.kernels.with_headers | survey.kernels.with_module:
        raise Refused(
            f"apt has neither headers nor a module for the kernel {kernel}, which boots next.",
            "Nothing was installed. Install the distribution's current kernel, or this kernel's "
            "headers, and deploy again.",
        )


def check_simulation(
    simulation: str, driver: Driver, installed: Mapping[str, str], may_go: Collection[str] = ()
) -> None:
    if removed := going(simulation, but=may_go):
        raise Refused(
            f"to install what is needed, apt would remove {', '.join(removed[:20])}.",
            "Nothing was installed. If those can go, remove them yourself and deploy again.",
        )
    parts = {n: v for n, v in arriving(simulation).items() if host_driver.is_part(n, v)}
    releases = host_driver.core_releases(parts)
    wrong = [f"{n} {r}" for n, r in releases.items() if not within(r, driver.version or "")]
    if driver.action == "install" and wrong:
        raise Refused(
            f"apt would mix {', '.join(wrong[:6])} into the driver {driver.version}.",
            'Nothing was installed. "apt-cache policy PACKAGE" shows the source or pin that it '
            "comes from: remove that, and deploy again.",
        )
    if driver.in_guest and (modules := [n for n in parts if host_driver.is_module(n)]):
        raise Refused(
            f"apt would bring {', '.join(modules)} into this container, which cannot load kernel "
            "modules.",
            "Nothing was installed. Install the driver's libraries yourself, and set "
            '"nvidia_driver" to "keep".',
        )
    if driver.action == "keep":
        # A driver from dpkg may gain a part of its own release. Nothing of any is replaced.
        packaged = bool(host_driver.core_releases(installed))
        touched = [n for n in parts if n in installed or not packaged] or wrong
        if touched:
            raise Refused(
                f"apt would change the host's driver: {', '.join(touched[:20])}.",
                "Nothing was installed. Upgrade the driver yourself and reboot. Or install the "
                'missing packages from the same source as the driver, and set "nvidia_cuda" to '
                "the folder of your CUDA toolkit.",
            )
