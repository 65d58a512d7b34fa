"""How a host and its servers are doing, from the script host_health.sh."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.facts.sections import sections_of

_ROW = r"(?im)^[\da-f]*([\da-f]{4}:[\da-f]{2}:[\da-f]{2}\.\d) *,(.*)$"


@dataclass(frozen=True)
class CardFigures:
    used: int | None  # MiB
    total: int | None
    watts: float | None


@dataclass(frozen=True)
class Link:
    lanes: int
    most: int
    slot: int = 0  # the most that its slot has, if that is known


@dataclass(frozen=True)
class UnitHealth:
    """Its events are those of the last day, since somebody last started it."""

    state: str  # systemd's SubState
    result: str
    swapped: int
    restarts: tuple[float, ...]  # seconds ago
    oom_kills: tuple[float, ...]
    kills: tuple[float, ...]  # by SIGKILL, from whomever
    failure: str  # the log of the last start that failed
    stalls: tuple[float, ...] = ()  # restarts by the stall check


@dataclass(frozen=True)
class HostHealth:
    reboot_for: tuple[str, ...] | None  # the packages that ask for one
    new_kernels: frozenset[str]  # installed since the boot
    has_run_out: bool  # the kernel has killed something for memory since the boot
    cards: Mapping[str, CardFigures]
    links: Mapping[str, Link]
    units: Mapping[str, UnitHealth]


def parse_health(sections: Mapping[str, str]) -> HostHealth:
    now, asking = _number(sections.get("now", "")) or 0, sections.get("reboot-required")
    return HostHealth(
        reboot_for=None if asking is None else tuple(dict.fromkeys(asking.split())),
        new_kernels=frozenset(re.findall(r"vmlinuz-(\S+)", sections.get("new-kernels", ""))),
        has_run_out=bool(_number(sections.get("oom-kills", ""))),
        cards=dict(parse_figures(sections.get("cards", ""))),
        # Of two rows for a card the later is sysfs, whose most is the card's and not the slot's.
        links={
            address: Link(*(int(value or 0) for value in values))
            for address, values in _rows(sections.get("links", ""))
            if len(values) in (2, 3) and values[0] and values[1] and values[1] <= 32
        },
        units={
            name: _unit(
                text,
                *(sections.get(f"{k} {name}", "") for k in ("swap", "events", "failure")),
                now=now,
            )
            for name, text in sections_of("unit", sections).items()
        },
    )


def parse_figures(text: str) -> list[tuple[str, CardFigures]]:
    def whole(value: float | None) -> int | None:
        return None if value is None else int(value)

    return [
        (address, CardFigures(whole(values[0]), whole(values[1]), values[2]))
        for address, values in _rows(text)
        if len(values) == 3
    ]


def _rows(text: str) -> list[tuple[str, list[float | None]]]:
    rows = re.findall(_ROW, text)
    return [(address.lower(), list(map(_number, rest.split(",")))) for address, rest in rows]


def _number(text: str) -> float | None:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)( MiB| W|x)?", text.strip())
    return float(found[1]) if found else None


def _unit(properties: str, swap: str, events: str, failure: str, *, now: float) -> UnitHealth:
    values = dict(line.partition("=")[::2] for line in properties.splitlines())
    restarts: list[float] = []
    oom_kills: list[float] = []
    kills: list[float] = []
    by_itself = stopping = False
    for at, message in re.findall(r"(?m)^([0-9]{1,12}\.[0-9]+) [^:\n]*: (.*)$", events):
        ago = max(now - float(at), 0)
        if message.startswith(("Started ", "Stopping ")):
            stopping = message.startswith("Stopping ")
            if stopping or not by_itself:
                restarts, oom_kills, kills = [], [], []
            by_itself = False
        elif "Scheduled restart job" in message:
            restarts.append(ago)
            by_itself = True
        elif re.search(r"killed by the OOM killer|result 'oom-kill'|systemd-oomd killed", message):
            oom_kills.append(ago)
        elif re.search(r"Main process exited.*status=(9/KILL|137\b)", message) and not stopping:
            kills.append(ago)
    # A start by hand during the pause before a restart looks like the restart, but ends the count.
    if values.get("NRestarts") == "0" and values.get("SubState") == "running" and restarts:
        since = restarts[-1]
        restarts, kills, oom_kills = [], [], [ago for ago in oom_kills if ago < since]
    stalls = re.findall(r"(?m)^Stall ([0-9]{1,12}) (\w+)$", properties)
    is_current = bool(stalls) and stalls[-1][1] == values.get("InvocationID")
    return UnitHealth(
        state=values.get("SubState", ""),
        result=values.get("Result", ""),
        swapped=1024 * sum(map(int, re.findall(r"VmSwap:\s*([0-9]{1,12}) kB", swap))),
        restarts=tuple(restarts),
        oom_kills=tuple(oom_kills),
        kills=tuple(kills),
        failure=failure,
        stalls=tuple(ago for at, _ in stalls if is_current and (ago := now - int(at)) < 86400),
    )
