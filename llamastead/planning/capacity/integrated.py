"""An integrated GPU has what the firmware sets aside for it, and then takes the host's RAM."""

from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.base.problems import size
from llamastead.facts.survey import Survey
from llamastead.planning.capacity.free_space import SPARE_RAM
from llamastead.planning.hardware.selection import Hardware

_GIB = 2**30
_PAGE = 4096


@dataclass(frozen=True)
class Integrated:
    own: int  # set aside by the firmware, and so no part of the RAM that the kernel sees
    gtt: int  # the most that it may take of that RAM; 0: its driver does not tell
    counts_in_ram: bool  # a container's limit does not cover what the GPU takes

    @property
    def whole(self) -> int:
        """ggml's Vulkan back end adds up all the heaps of such a GPU."""
        return self.gtt and self.own + self.gtt

    def in_ram(self, need: int, beside: int = 0) -> int:
        """Of `need`, where others already have `beside` on the GPU."""
        return max(0, need - max(0, self.own - beside)) * self.counts_in_ram

    def to_raise(self, need: int, ram: int) -> str | None:
        """amdgpu takes its GTT from ttm's limit as it loads, unless its own gttsize is set."""
        gtt = -(-(need - self.own) // _GIB) * _GIB
        if self.counts_in_ram and gtt > ram - SPARE_RAM:
            return None
        whose = "the kernel's command line" + " of this container's host" * (not self.counts_in_ram)
        return (
            f"Or let the GPU take {size(gtt)} of the RAM, where its GTT limit is now "
            f'{size(self.gtt)}: add "ttm.pages_limit={gtt // _PAGE}" to {whose}, remove any '
            '"amdgpu.gttsize", and reboot.'
        )


def integrated_gpus(survey: Survey, hardware: Hardware) -> Mapping[str, Integrated]:
    """By address."""
    counts_in_ram = not survey.os.container
    # NVIDIA's has no part of its own, and no limit but the RAM.
    return {
        card.address: Integrated(0, survey.memory.total * counts_in_ram, counts_in_ram)
        if card.capability
        else Integrated(
            survey.cards.vram.get(card.address, 0),
            survey.cards.gtt.get(card.address, 0),
            counts_in_ram,
        )
        for card in hardware.cards
        if card.integrated
    }
