"""Vulkan: a loader and each maker's driver, and a launcher that finds its cards by address."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from llamastead.base.problems import Refused
from llamastead.formats.device_names import UsedCard
from llamastead.planning.backends.backend import Backend, LauncherPart, Platform, Setup, View
from llamastead.planning.decision import Decision
from llamastead.planning.hardware.cards import Card
from llamastead.settings.server import Server

_LOOKUP = """\
# Vulkan numbers its devices anew at each start, and would put another in a missing card's place.
export NODEVICE_SELECT=1
GGML_VK_VISIBLE_DEVICES=$(vulkaninfo 2>/dev/null | awk -v wanted=@CARDS@ '
    /^GPU[0-9]+:/ { gpu = substr($1, 4) + 0 }
    $1 ~ /^pci(Domain|Bus|Device|Function)$/ { pci[$1] = $3 }
    $1 == "pciFunction" {
        at = sprintf("%04x:%02x:%02x.%x", pci["pciDomain"], pci["pciBus"], pci["pciDevice"], $3)
        if (!(at in found)) found[at] = gpu
    }
    END {
        for (n = 1; n <= split(wanted, cards, " "); n++) {
            if (!(cards[n] in found)) {
                print "error: Vulkan does not list the card at " cards[n] > "/dev/stderr"
                exit 1
            }
            printf "%s%d", (n > 1 ? "," : ""), found[cards[n]]
        }
    }') || exit 1
export GGML_VK_VISIBLE_DEVICES"""


class VulkanBackend(Backend):
    lists_any_device = True
    wrong_card_fix = 'Remove any Vulkan or Mesa variable from "env" and from its drop-ins.'

    def set_up(self, platform: Platform) -> Setup:
        setup, cards = super().set_up(platform), platform.cards
        known, packages, makers = self.packages(platform.system), [*setup.packages], []
        if any(card.capability for card in cards):
            packages += [*known["nvidia"], *_nvidias(platform, known["nvidia_driver"])]
            makers.append("NVIDIA's driver")
        if not cards or not all(card.capability for card in cards):
            packages += known["mesa"]
            makers.append("Mesa's drivers")
        choice = f"use {' and '.join(makers)}"
        doubt = next(filter(None, map(self._doubt, cards)), None)
        decision = Decision(
            "Vulkan",
            choice,
            doubt or "each make of card needs its own Vulkan driver",
            warning=bool(doubt),
        )
        return replace(setup, packages=tuple(packages), decisions=(decision,))

    def _doubt(self, card: Card) -> str | None:
        if not card.driven:
            return (
                f'no kernel driver is bound to {card}: install its firmware, drop "nomodeset", '
                "and reboot"
            )
        if card.render_group not in (None, *self.groups):
            groups = " or ".join(self.groups)
            return f"the node of {card} in /dev/dri must be open to the group {groups}"
        return None

    def view(
        self, server: Server, used: Sequence[str], cards: Sequence[Card], uuids: Mapping[str, str]
    ) -> View:
        if self.variable in server.env:
            return View(on_nvidia=bool(used) and any(card.capability for card in cards))
        named = _numbers(" ".join(value for option in server.args for value in option.values))
        numbers = _numbers(" ".join(used))
        # A number in "args" counts on every card having its own.
        shown = range(len(cards))[: max(named + numbers) + 1] if named else numbers
        own = {
            f"Vulkan{number}": UsedCard(number, cards[number].address, f"Vulkan{n}")
            for n, number in enumerate(shown)
            if number in numbers
        }
        return View(
            tuple(cards[number].address for number in shown),
            tuple(own.values()),
            any(cards[number].capability for number in shown),
            {name: card.device for name, card in own.items()},
        )

    def launcher_part(self, shown: Sequence[str], cards: Sequence[UsedCard]) -> LauncherPart:
        if not shown:
            return LauncherPart(defaults={"GGML_DISABLE_VULKAN": "1"})
        script = _LOOKUP.replace("@CARDS@", shlex.quote(" ".join(shown)))
        return LauncherPart(script=script, exports={"NODEVICE_SELECT": "1"})


BACKEND = VulkanBackend("vulkan")


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?i)(?<![\w/.-])Vulkan(\d{1,2})\b", text)]


def _nvidias(platform: Platform, by_cuda_package: Mapping[str, str]) -> tuple[str, ...]:
    driver, survey = platform.driver, platform.survey
    if driver.source == "run" or (not driver.driver_source and "nvidia-vulkan" in survey.os.traits):
        return ()
    for package in (
        driver.driver_source.packages if driver.driver_source else survey.packages.installed
    ):
        for pattern, name in by_cuda_package.items():
            if found := re.fullmatch(pattern, package):
                return (found.expand(name),)
    raise Refused(
        f"the host's NVIDIA driver {driver.version} has no Vulkan driver (nvidia_icd.json).",
        'Run its installer again without --no-opengl-files, or take "vulkan" out of '
        '"llama_backends".',
    )
