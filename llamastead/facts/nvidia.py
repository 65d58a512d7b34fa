"""What the kernel module, DKMS, nvidia-smi and nvcc say."""

import re
from dataclasses import dataclass

# The columns of the survey's query, unless a heading names others.
_COLUMNS = ("pci.bus_id", "pci.device_id", "compute_cap", "driver_version", "name")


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


@dataclass(frozen=True)
class Banner:
    driver: str
    cuda: str | None  # None: libcuda is missing


@dataclass(frozen=True)
class Power:
    """In watts. None where the card does not say."""

    limit: float | None
    least: float | None
    most: float | None


@dataclass(frozen=True)
class Toolkit:
    version: str  # major and minor
    capabilities: frozenset[str]  # what its nvcc says that it compiles for
    clashing: frozenset[str] | None  # functions declared without noexcept; None if not seen


@dataclass(frozen=True)
class DkmsModule:
    version: str
    kernel: str | None
    state: str  # added, built or installed


def parse_module(text: str) -> LoadedModule | None:
    found = re.search(r"NVRM version:(.*?)\s(\d{3}\.\d+(?:\.\d+)?)\s", text + "\n")
    if not found:
        return None
    return LoadedModule(found[2], "open" if "Open Kernel" in found[1] else "proprietary")


def parse_minors(text: str) -> dict[str, int]:
    lines = re.findall(r"/gpus/([\da-f:.]+)/information:Device Minor:\s*(\d+)", text)
    return {address: int(minor) for address, minor in lines}


def parse_uvm_major(devices: str) -> int | None:
    found = re.search(r"(?m)^ *(\d+) nvidia-uvm$", devices)
    return int(found[1]) if found else None


def parse_rows(text: str, columns: tuple[str, ...]) -> list[dict[str, str]]:
    """nvidia-smi's CSV. A value in brackets, such as [N/A] or [Not Supported], is left out."""
    rows = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if "driver_version" in cells:
            columns = tuple(cell.partition(" [")[0] for cell in cells)
        elif len(cells) >= len(columns):
            named = zip(columns, cells, strict=False)
            rows.append({name: cell for name, cell in named if not cell.startswith("[")})
    return rows


def parse_smi(text: str) -> Smi:
    cards = []
    for row in parse_rows(text, _COLUMNS):
        if not re.fullmatch(r"\d+(\.\d+)+", row.get("driver_version", "")):
            continue
        # 0x1C0310DE is the device, then the vendor.
        halves = re.fullmatch(r"0x([\da-f]{4})([\da-f]{4})", row.get("pci.device_id", "").lower())
        capability = row.get("compute_cap", "")
        cards.append(
            SmiCard(
                address=_address(row),
                pci_id=f"{halves[2]}:{halves[1]}" if halves else "10de:0000",
                capability=capability if re.fullmatch(r"\d+\.\d", capability) else None,
                driver=row["driver_version"],
                name=row.get("name", ""),
            )
        )
    complaint = "" if cards else " ".join(text.split())[:300] or "(no answer)"
    return Smi(tuple(sorted(cards, key=lambda card: card.address)), complaint)


def parse_power(text: str) -> dict[str, Power]:
    """By PCI address."""
    columns = ("pci.bus_id", "limit", "least", "most")
    return {
        _address(row): Power(*(_watts(row.get(name, "")) for name in columns[1:]))
        for row in parse_rows(text, columns)
    }


def parse_vram(text: str) -> dict[str, int]:
    """In bytes, by PCI address. A card that shares the host's RAM gives none."""
    rows = parse_rows(text, ("pci.bus_id", "total"))
    sizes = {_address(row): re.fullmatch(r"(\d{1,9})( MiB)?", row.get("total", "")) for row in rows}
    return {address: int(found[1]) * 2**20 for address, found in sizes.items() if found}


def parse_uuids(text: str) -> dict[str, str]:
    """By PCI address."""
    rows = parse_rows(text, ("pci.bus_id", "total", "uuid"))
    return {_address(r): r["uuid"] for r in rows if re.fullmatch(r"GPU-[\w-]+", r.get("uuid", ""))}


def parse_lost(text: str) -> tuple[str, ...]:
    """nvidia-smi names a card that fell off the bus, and lists the others as if it never was."""
    pattern = r"(?i)unable to determine the device handle for gpu.*?([\da-f]{4}:\w\w:\w\w\.\d)"
    return tuple(address.lower() for address in re.findall(pattern, text))


def _address(row: dict[str, str]) -> str:
    return row.get("pci.bus_id", "").lower()[-12:]


def _watts(text: str) -> float | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)(?: W)?", text)
    return float(found[1]) if found else None


def parse_banner(text: str) -> Banner | None:
    # Both labels changed with 610.
    found = re.search(
        r"(?:Driver|KMD) Version: *([\d.]+) +CUDA (?:UMD )?Version: *(?:(\d+\.\d+)|N/A)", text
    )
    return Banner(found[1], found[2]) if found else None


def parse_toolkit(text: str) -> Toolkit | None:
    """nvcc's version, its list of architectures, and a few lines of its math header."""
    found = re.search(r"release (\d+\.\d+), V\d", text)
    if not found:
        return None
    declared = re.findall(r"\b(sinpi|cospi|rsqrt)f?\((?:double|float) \w\)(.*)", text)
    return Toolkit(
        found[1],
        frozenset(f"{a}.{b}" for a, b in re.findall(r"(?m)^sm_(\d+)(\d)$", text)),
        frozenset(name for name, rest in declared if rest.strip() == ";") if declared else None,
    )


def parse_dkms(text: str) -> tuple[DkmsModule, ...]:
    # Before DKMS 3, a comma follows the module's name.
    lines = re.findall(r"(?m)^nvidia[\w-]*(?:/|, )([\d.]+)(?:, ([^,\s]+), \w+)?: (\w+)", text)
    return tuple(DkmsModule(version, kernel or None, state) for version, kernel, state in lines)
