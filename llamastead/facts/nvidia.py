"""What sysfs, the kernel module, nvidia-smi and nvcc say."""

import re
from dataclasses import dataclass

_DISPLAY_CLASSES = ("0x0300", "0x0302", "0x0380")  # VGA, 3D (Teslas, laptops) and other


@dataclass(frozen=True)
class PciDevice:
    address: str
    vendor: str
    device: str
    driver: str | None = None

    @property
    def pci_id(self) -> str:
        return f"{self.vendor}:{self.device}"


@dataclass(frozen=True)
class LoadedModule:
    version: str
    flavour: str  # open or proprietary


@dataclass(frozen=True)
class SmiCard:
    address: str
    pci_id: str
    capability: str | None
    driver: str
    name: str


@dataclass(frozen=True)
class Smi:
    """nvidia-smi's cards, or else its complaint."""

    cards: tuple[SmiCard, ...]
    complaint: str


def parse_pci(text: str) -> tuple[PciDevice, ...]:
    rows = sorted(line.lower().split() for line in text.splitlines())
    return tuple(
        PciDevice(row[0], row[2].removeprefix("0x"), row[3].removeprefix("0x"), *row[4:5])
        for row in rows
        if len(row) >= 4 and row[1].startswith(_DISPLAY_CLASSES)
    )


def parse_module(text: str) -> LoadedModule | None:
    found = re.search(r"NVRM version:(.*?)\s(\d{3}\.\d+(?:\.\d+)?)\s", text + "\n")
    if not found:
        return None
    return LoadedModule(found[2], "open" if "Open Kernel" in found[1] else "proprietary")


def parse_smi(text: str) -> Smi:
    cards = []
    for line in text.splitlines():
        fields = [field.strip() for field in line.split(",", 4)]
        if len(fields) < 5 or not re.fullmatch(r"\d+(\.\d+)+", fields[3]):
            continue
        address, ids, capability, driver, name = fields
        # 0x1C0310DE is the device, then the vendor. Any field may read [N/A].
        halves = re.fullmatch(r"0x(\w{4})(\w{4})", ids.lower())
        cards.append(
            SmiCard(
                address=address.lower()[-12:],
                pci_id=f"{halves[2]}:{halves[1]}" if halves else "10de:0000",
                capability=capability if re.fullmatch(r"\d+\.\d", capability) else None,
                driver=driver,
                name=name,
            )
        )
    complaint = "" if cards else " ".join(text.split())[:300] or "(no answer)"
    return Smi(tuple(sorted(cards, key=lambda card: card.address)), complaint)


def parse_nvcc(text: str) -> str | None:
    found = re.search(r"release \d+\.\d+, V(\d+\.\d+\.\d+)", text)
    return found[1] if found else None
