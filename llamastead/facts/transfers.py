"""What fetch.sh says: how far it is, and how each file ended."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from llamastead.base.problems import size

_TICK = re.compile(r"(?m)^(\d+) (\d+) (\w+) (\d+) (\d+) (.*)$")


@dataclass(frozen=True)
class Ending:
    kind: str
    text: str


def endings(log: str) -> dict[str, Ending]:
    rows = (line.split("\t", 3) for line in log.split("\n") if line.startswith("ended\t"))
    return {row[1]: Ending(row[2], "".join(row[3:]).strip()) for row in rows if len(row) > 2}


def progress(ticks: str) -> str:
    rows = _TICK.findall(ticks)
    if not rows:
        return ""
    _, _, doing, total, later, path = rows[-1]
    name = path.rpartition("/")[2]
    if doing == "checking":
        return f"{name}: checking its SHA-256"
    samples = [(int(row[0]) / 1000, int(row[1])) for row in rows if row[2:] == rows[-1][2:]]
    where = {"copying": "copied ", "archiving": "archived "}.get(doing, "")
    return f"{name}: {where}{how_far(samples, int(total), int(later) if not where else 0)}"


def how_far(samples: Sequence[tuple[float, int]], total: int, later: int = 0) -> str:
    """From the seconds and bytes seen lately. `later` is the bytes of the files after this one."""
    (began, first), (now, have) = samples[0], samples[-1]
    said = f"{size(have)} of {size(total)}"
    if now <= began:
        return said
    rate = (have - first) / (now - began)
    if rate <= 0:
        return f"{said}, stalled"
    minutes, seconds = divmod(round((max(total - have, 0) + later) / rate), 60)
    left = f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes}:{seconds:02}"
    more = f" with {size(later)} more to come" if later else ""
    return f"{said} at {rate / 2**20:.1f} MiB/s, {left} left{more}"
