"""The kernel's own formats: memory, limits, capabilities and sockets."""

import ipaddress
import re
from dataclasses import dataclass

CAP_IPC_LOCK = 1 << 14
CAP_SYS_RESOURCE = 1 << 24


@dataclass(frozen=True)
class Listener:
    address: str
    port: int
    inode: str
    uid: str = ""


def kilobytes(text: str, key: str) -> int:
    """In bytes, a line such as "VmLck:  139680 kB"."""
    found = re.search(rf"(?m)^{key}[:=]\s*(\d+) kB", text)
    return int(found[1]) * 1024 if found else 0


def capabilities(status: str, key: str) -> int:
    found = re.search(rf"(?m)^{key}:\s*([0-9a-f]+)", status)
    return int(found[1], 16) if found else 0


def memlock_limit(limits: str, soft: bool = False) -> int | None:
    """In bytes; None for no limit."""
    found = re.search(r"Max locked memory\s+(\S+)\s+(\S+)", limits)
    limit = found[1 if soft else 2] if found else ""
    return int(limit) if limit.isdecimal() else None


def parse_listeners(text: str) -> tuple[Listener, ...]:
    listeners = []
    for fields in map(str.split, text.splitlines()):
        if len(fields) > 9 and fields[3] == "0A":
            packed, port = fields[1].split(":")
            # Each 32-bit word is in the CPU's byte order.
            words = (bytes.fromhex(packed[i : i + 8])[::-1] for i in range(0, len(packed), 8))
            address = ipaddress.ip_address(b"".join(words))
            address = getattr(address, "ipv4_mapped", None) or address
            listeners.append(Listener(str(address), int(port, 16), fields[9], fields[7]))
    return tuple(listeners)
