"""A host's cards, NVIDIA's driver, and its CUDA toolkits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from llamastead.facts import nvidia
from llamastead.facts.driver_record import DriverRecord, parse_record
from llamastead.facts.pci import PciDevice, parse_pci, parse_vram
from llamastead.facts.sections import Sections


@dataclass(frozen=True)
class Cards:
    pci: tuple[PciDevice, ...]
    vram: Mapping[str, int]  # by address, where the driver tells
    gtt: Mapping[str, int]  # how much of the host's RAM each of AMD's may take
    uuids: Mapping[str, str]  # of NVIDIA's cards, likewise
    lost: tuple[str, ...]  # the addresses that the driver no longer reaches
    power: Mapping[str, nvidia.Power]  # asked for only if a limit is set
    minors: Mapping[str, int]  # the N of each card's /dev/nvidiaN, by address

    @classmethod
    def parse(cls, said: Sections) -> Self:
        return cls(
            pci=parse_pci(said.text("pci")),
            vram=parse_vram(said.text("amd-vram")) | nvidia.parse_vram(said.text("vram")),
            gtt=parse_vram(said.text("amd-gtt")),
            uuids=nvidia.parse_uuids(said.text("vram")),
            lost=nvidia.parse_lost(said.text("nvidia-smi")),
            power=nvidia.parse_power(said.text("power")),
            minors=nvidia.parse_minors(said.text("minors")),
        )


@dataclass(frozen=True)
class NvidiaDriver:
    module: nvidia.LoadedModule | None
    smi: nvidia.Smi | None
    library: str | None  # the release of the libcuda on disk
    banner: nvidia.Banner | None  # asked for only if no libcuda was found
    dkms: tuple[nvidia.DkmsModule, ...]  # asked for only if no card answers
    dkms_logs: tuple[str, ...]  # of builds that failed
    record: DriverRecord | None
    files: Mapping[str, str]  # ours, around the driver
    uvm_major: int | None

    @classmethod
    def parse(cls, said: Sections) -> Self:
        library = re.search(r"libcuda\.so\.(\d{3}(?:\.\d+)+)", said.text("nvidia-library"))
        return cls(
            module=nvidia.parse_module(said.text("nvidia-module")),
            smi=nvidia.parse_smi(said.text("nvidia-smi")) if "nvidia-smi" in said else None,
            library=library[1] if library else None,
            banner=nvidia.parse_banner(said.text("nvidia-banner")),
            dkms=nvidia.parse_dkms(said.text("dkms")),
            dkms_logs=tuple(said.text("failed-dkms").split()),
            record=parse_record(said.text("driver-record")),
            files=said.each("driver-file"),
            uvm_major=nvidia.parse_uvm_major(said.text("majors")),
        )

    @property
    def listed_cards(self) -> tuple[nvidia.SmiCard, ...]:
        """By nvidia-smi. Empty where it is missing or fails."""
        return self.smi.cards if self.smi else ()


@dataclass(frozen=True)
class CudaTools:
    toolkits: Mapping[str, nvidia.Toolkit]  # by nvcc's path
    tools: frozenset[str]  # the folders that we unpacked

    @classmethod
    def parse(cls, said: Sections) -> Self:
        parsed = {path: nvidia.parse_toolkit(text) for path, text in said.each("nvcc").items()}
        return cls({path: each for path, each in parsed.items() if each}, said.words("tools"))
