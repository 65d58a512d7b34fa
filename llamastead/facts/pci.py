"""The graphics devices on the PCI bus, as sysfs shows them with or without a driver."""

import re
from dataclasses import dataclass

_DISPLAY_CLASSES = ("0x0300", "0x0302", "0x0380")  # VGA, 3D (Teslas, laptops) and other


@dataclass(frozen=True)
class PciDevice:
    address: str
    vendor: str
    device: str
    driver: str | None = None
    render_group: str | None = None  # of its node in /dev/dri, if it has one
    in_processor: bool = False
    render_node: str | None = None

    @property
    def pci_id(self) -> str:
        return f"{self.vendor}:{self.device}"


def parse_vram(text: str) -> dict[str, int]:
    """The VRAM or the GTT of AMD's cards, in bytes, by address."""
    lines = re.findall(r"/([\da-f:.]+)/mem_info_(?:vram|gtt)_total:(\d{1,15})", text)
    return {address: int(count) for address, count in lines}


def parse_pci(text: str) -> tuple[PciDevice, ...]:
    devices = []
    for line in sorted(text.splitlines()):
        found = re.match(
            r"([\da-f]+:[\da-f]+:[\da-f]+\.\d) (\w+) 0x([\da-f]{4}) 0x([\da-f]{4})", line.lower()
        )
        if found and found[2].startswith(_DISPLAY_CLASSES):
            words = line[found.end() :].split()
            traits = dict(word.split("=", 1) for word in words if "=" in word)
            driver = next((word for word in words if "=" not in word), None)
            in_processor = traits.get("sensor") == "vddnb"
            devices.append(
                PciDevice(
                    found[1],
                    found[3],
                    found[4],
                    driver,
                    traits.get("group") or None,
                    in_processor,
                    traits.get("node") or None,
                )
            )
    return tuple(devices)
