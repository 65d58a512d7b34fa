"""What the Vulkan back end needs at run time: the loader, each maker's driver, and access."""

import re
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.hardware.cards import Card
from llamastead.planning.hardware.selection import Hardware

_LOADER = ("libvulkan1", "vulkan-tools")  # the launcher finds its cards with vulkaninfo
_MESA = "mesa-vulkan-drivers"
# NVIDIA's Vulkan driver is part of its OpenGL library, and fails to load without these.
_FOR_NVIDIA = ("libegl1", "libgl1", "libglvnd0", "libglx0")


@dataclass(frozen=True)
class Vulkan:
    packages: tuple[str, ...]
    groups: tuple[str, ...]  # that the service user has yet to join
    decision: Decision


def plan_vulkan(hardware: Hardware, driver: Driver, survey: Survey) -> Vulkan:
    packages, makers = [*_LOADER], []
    if hardware.nvidia:
        packages += [*_FOR_NVIDIA, *_nvidias(driver, survey)]
        makers.append("NVIDIA's driver")
    if len(hardware.nvidia) < len(hardware.cards) or not hardware.cards:
        packages.append(_MESA)
        makers.append("Mesa's drivers")
    # A container's node may belong to any group. Joining one that grants more is the user's call.
    groups = tuple(
        sorted(({"render", "video"} & survey.accounts.groups) - survey.accounts.service_groups)
    )
    choice = f"use {' and '.join(makers)}"
    doubt = next(filter(None, map(_doubt, hardware.cards)), None)
    decision = Decision("Vulkan", choice, doubt or "by the cards' makers", warning=bool(doubt))
    return Vulkan(tuple(packages), groups, decision)


def _doubt(card: Card) -> str | None:
    if not card.driven:
        return f'no kernel driver holds {card}: install its firmware, drop "nomodeset", and reboot'
    if card.render_group not in (None, "render", "video"):
        return f"the node of {card} in /dev/dri must be open to the group render or video"
    return None


def _nvidias(driver: Driver, survey: Survey) -> tuple[str, ...]:
    if driver.source == "run" or (not driver.driver_source and "nvidia-vulkan" in survey.os.traits):
        return ()
    for package in (
        driver.driver_source.packages if driver.driver_source else survey.packages.installed
    ):
        for pattern, name in table("drivers")["vulkan_packages"].items():
            if found := re.fullmatch(pattern, package):
                return (found.expand(name),)
    raise Refused(
        f"the host's NVIDIA driver {driver.version} has no Vulkan driver (nvidia_icd.json).",
        'Run its installer again without --no-opengl-files, or take "vulkan" out of '
        '"llama_backends".',
    )
