"""Whether to install a driver, and what stands between it and a working card."""

import re
from dataclasses import dataclass
from typing import Literal

from llamastead.facts.survey import Survey
from llamastead.planning.cards import Card
from llamastead.planning.decision import Decision
from llamastead.planning.system import System
from llamastead.problems import Problem, Refused
from llamastead.settings.host import Settings
from llamastead.versions import numbers

_MODULE_PACKAGE = re.compile(r"(linux-modules-)?nvidia-(.*-)?(dkms|kernel)(-\d.*)?")
_DESKTOP_PACKAGES = ("xserver-xorg-core", "xwayland", "gnome-shell", "plasma-workspace", "sway")
_BY_HAND = "Install NVIDIA's driver and a CUDA toolkit yourself; a deploy then keeps and uses them."


@dataclass(frozen=True)
class Driver:
    action: Literal["install", "keep", "none"]
    decision: Decision
    version: str | None = None
    module: str | None = None
    source: str | None = None
    working: bool = False
    packages: tuple[str, ...] = ()
    packages_if_offered: tuple[str, ...] = ()

    @property
    def branch(self) -> int | None:
        return numbers(self.version)[0] if self.version else None


NO_DRIVER = Driver("none", Decision("driver", "none", "no card is used"))


def plan_driver(
    settings: Settings, survey: Survey, system: System, cards: tuple[Card, ...]
) -> Driver:
    if not cards:
        return NO_DRIVER
    driver = _existing(survey, system) or _debians(settings, survey, system, cards)
    wanted = numbers(settings.nvidia_driver)
    if wanted and numbers(driver.version or "")[: len(wanted)] != wanted:
        can = "installs only" if driver.action == "install" else "does not replace the host's"
        raise Refused(
            f'"nvidia_driver" is {settings.nvidia_driver}, but this version {can} '
            f"{driver.version or 'driver'}.",
            'Set it to "auto", or install that driver yourself.',
        )
    return driver


def _debian_modules(survey: Survey, system: System) -> dict[str, str]:
    """The flavours of the distribution's own module that are on the host, even half-installed."""
    if "driver" not in system:
        return {}
    present = {**survey.packages, **survey.unfinished_packages}
    branch = numbers(system["driver"]["version"])[:1]
    return {
        flavour: present[package]
        for flavour, package in system["driver"]["module"].items()
        if numbers(present.get(package, ""))[:1] == branch
    }


def _existing(survey: Survey, system: System) -> Driver | None:
    """A driver that works, or one from elsewhere that we must not install over."""
    cards = survey.smi.cards if survey.smi else ()
    debians = _debian_modules(survey, system)
    packaged = [v for name, v in survey.packages.items() if _MODULE_PACKAGE.fullmatch(name)]
    foreign = not debians and (packaged or "run-installer" in survey.traits)
    if not (cards or survey.module or foreign):
        return None

    version = cards[0].driver if cards else survey.module.version if survey.module else None
    if version is None and packaged:
        version = packaged[0].partition("-")[0]
    # nvidia-smi is optional. Without it, the server's own check of its device has the last word.
    working = bool(cards) or (survey.module is not None and survey.smi is None)
    reason = "it works, and is left alone" if working else "it is installed, though not working"
    return Driver(
        "keep",
        Decision("driver", f"keep {version or 'it'}", reason, warning=not working),
        version=version,
        module=survey.module.flavour if survey.module else None,
        source="debian" if debians else "host",
        working=working,
    )


def _debians(settings: Settings, survey: Survey, system: System, cards: tuple[Card, ...]) -> Driver:
    started = _debian_modules(survey, system)
    if not started:
        _check_may_install(settings, survey, system, cards)
    route = system["driver"]
    closed_only = [card for card in cards if not card.open_module]
    flavour = next(iter(started), "proprietary" if closed_only else "open")
    desktop = "display-manager" in survey.traits or any(
        package in survey.packages for package in _DESKTOP_PACKAGES
    )
    # The metapackage brings the headers of each kernel to come, so that DKMS keeps up.
    newest = (survey.installed_kernels or ("",))[-1]
    variant = re.search(r"((cloud|rt)-)?amd64$", newest)
    packages = (
        f"linux-headers-{variant[0] if variant else 'amd64'}",
        route["module"][flavour],
        *route["headless"],
        *(route["desktop"] if desktop else ()),
    )
    install = settings.nvidia_driver != "keep" and not survey.packages.keys() >= set(packages)
    why = f"the open module cannot drive {closed_only[0]}" if closed_only else "the cards take it"
    choice = f"Debian's {route['version']}, {flavour} module, {'with' if desktop else 'no'} desktop"
    return Driver(
        "install" if install else "keep",
        Decision("driver", f"install {choice}", f"no driver is loaded; {why}")
        if install
        else Decision("driver", f"keep {choice}", "it is installed, though not loaded", True),
        version=route["version"],
        module=flavour,
        source="debian",
        packages=packages if install else (),
        # Debian's archive drops the headers of old kernels.
        packages_if_offered=tuple(
            f"linux-headers-{kernel}"
            for kernel in dict.fromkeys((survey.kernel, newest))
            if install and kernel in survey.installed_kernels
        ),
    )


def _check_may_install(
    settings: Settings, survey: Survey, system: System, cards: tuple[Card, ...]
) -> None:
    if settings.nvidia_driver == "keep":
        raise Refused(
            f'"nvidia_driver" is "keep", but {cards[0]} has no driver.',
            'Set it to "auto", or install the driver yourself.',
        )
    if survey.container:
        raise Refused(
            f"this is a container ({survey.container}), and no driver is loaded for {cards[0]}.",
            "Install the driver on the container's host, pass /dev/nvidia* in, and install the "
            'same version\'s libraries here. Or set "llama_backends" to ["cpu"].',
        )
    if "driver" not in system or "proxmox" in survey.traits:
        name = "Proxmox VE" if "proxmox" in survey.traits else survey.system_name
        raise Refused(f"this version installs a driver only on Debian 13, not {name}.", _BY_HAND)
    route = system["driver"]
    for card in cards:
        if card.first_driver > numbers(route["version"])[0]:
            raise Refused(
                f"{card} needs driver {card.first_driver} or newer, "
                f"and Debian has {route['version']}.",
                _BY_HAND,
            )
    for kernel in survey.installed_kernels:
        if numbers(kernel) >= numbers(route["first_failing_kernel"]):
            raise Refused(
                f"Debian's driver {route['version']} does not build for the kernel {kernel}.",
                f"Use Debian's standard kernel alone. Or: {_BY_HAND}",
            )


@dataclass(frozen=True)
class Obstacle:
    """Why an installed driver does not work, and whether a reboot is the whole cure."""

    problem: Problem
    reboot_cures: bool = False


def find_obstacle(driver: Driver, survey: Survey) -> Obstacle | None:
    if driver.action == "none" or driver.working:
        return None
    complaint = survey.smi.complaint if survey.smi else ""
    mismatch = "version mismatch" in complaint
    if survey.module and (not mismatch or survey.container):
        return Obstacle(
            Problem(
                f"the NVIDIA driver {driver.version} is loaded, but nvidia-smi says: {complaint}",
                "In a container, pass /dev/nvidia* in and install the libraries of exactly that "
                'version. Elsewhere, "dmesg | grep NVRM" shows the cause.',
            )
        )
    cause = "the NVIDIA driver is installed, but it is not loaded"
    if mismatch:
        cause = f"the loaded NVIDIA module, {driver.version}, is not the one now installed"
    next_kernel = (survey.installed_kernels or (survey.kernel,))[-1]
    if not survey.container and next_kernel not in survey.kernels_with_module:
        return Obstacle(
            Problem(
                f"{cause}, and there is no module for the kernel {next_kernel}.",
                f'Run "apt-get install linux-headers-{next_kernel}" and "dkms autoinstall -k '
                f"{next_kernel}\" (or NVIDIA's installer, if you used it), reboot, deploy again.",
            )
        )
    if "secure-boot" in survey.traits and not mismatch:
        return Obstacle(
            Problem(
                f"{cause}, and Secure Boot admits only modules whose key is enrolled.",
                'Run "mokutil --import /var/lib/dkms/mok.pub", reboot, confirm the key at the '
                "console, and deploy again.",
            )
        )
    if mismatch or "driver-installed-this-boot" in survey.traits:
        held = " (nouveau holds the card)" if "nouveau" in survey.traits else ""
        return Obstacle(
            Problem(f"{cause}{held}: a reboot is needed.", "Reboot the host, then deploy again."),
            reboot_cures=True,
        )
    return Obstacle(
        Problem(
            f"{cause}.",
            'Reboot the host, then deploy again. If you have, "modprobe nvidia" and '
            '"dmesg | grep -i nvidia" show the cause.',
        )
    )
