"""A guest's entry in "proxmox_guests" or "lxc_guests"."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from pydantic import Field

from llamastead.base.problems import Problem, Refused
from llamastead.settings.model_name import host_path
from llamastead.settings.validation import (
    Strict,
    Text,
    Whole,
    boolean,
    items,
    read_with,
    text,
    validate,
    word,
)

MAX_GUESTS = 256
MAX_CARDS = 16
PROXMOX_ID = r"[1-9]\d{2,8}"
LXC_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
_SYSTEM_FOLDERS = (
    r"/((bin|boot|dev|etc|lib|lib64|proc|run|sbin|sys|usr)(/.*)?|home|opt|root|tmp|var(/lib)?|)"
)
_UNITS = {"m": 1, "g": 2**10, "t": 2**20}


def _gpu(value: object) -> bool | tuple[str, ...]:
    if isinstance(flag := boolean(value), bool):
        return flag
    listed = items(value)
    given = list(map(word, listed)) if isinstance(listed, list | tuple) else [""]
    if given == ["all"]:
        return True
    form = r"(?:(?:0000)?([\da-f]{4}):)?([\da-f]{2}:[\da-f]{2})(?:\.\d)?"
    found = [re.fullmatch(form, each) for each in given]
    if not all(found) or len(found) > MAX_CARDS:
        raise Refused("is not understood.", 'Use True, or a PCI address such as "0000:01:00.0".')
    return tuple(dict.fromkeys(f"{f[1] or '0000'}:{f[2]}" for f in found if f)) or False


def _mebibytes(value: object, plain: str) -> int:
    """A bare number counts as pct counts it."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(?:([mgt])(?:i?b)?)?", word(value))
    if not found:
        raise Refused("is not a size.", 'Give one such as "32 GiB".')
    return round(float(found[1]) * _UNITS[found[2] or plain])


def _memory(value: object) -> int:
    if (count := _mebibytes(value, "m")) < 512:
        raise Refused(
            f"is {count} MiB, and must be at least 512 MiB.",
            'A bare number is MiB. For GiB, write "16 GiB".',
        )
    return count


def _disk(value: object) -> int:
    if not 1 <= (count := -(-_mebibytes(value, "g") // 2**10)) <= 2**16:
        raise Refused(
            f"is {count} GiB, and must be from 1 to 65536 GiB.",
            'A bare number is GiB. Give one such as "32 GiB".',
        )
    return count


def _matching(pattern: str, example: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not re.fullmatch(pattern, text(value), re.ASCII):
            raise Refused("is not understood.", f'Give one such as "{example}".')
        return text(value)

    return read


def _net(value: object) -> str:
    given = re.sub(r" *, *", ",", text(value))
    if re.fullmatch(r"[A-Za-z][\w.-]{0,14}", given, re.ASCII):
        given = f"bridge={given},ip=dhcp"
    _matching(r"[a-z][\w-]*=[\w.:/;-]+(,[a-z][\w-]*=[\w.:/;-]+)*", "bridge=vmbr0,ip=dhcp")(given)
    return given if re.search(r"(^|,)name=", given) else f"name=eth0,{given}"


def _template(value: object) -> str:
    name = re.sub(r"(?i)^https?://.*/", "", text(value))
    return _matching(r"([A-Za-z][\w.-]*:vztmpl/)?\w[\w.+~-]*", "debian-13-standard")(name)


def is_system_folder(path: str) -> bool:
    """A guest's root may write to the folder that it shares."""
    return re.fullmatch(_SYSTEM_FOLDERS, path) is not None


def _models(value: object) -> str:
    path = host_path(text(value))
    if "," in path or is_system_folder(path):
        raise Refused(
            "is one of the system's own folders, or has a comma.",
            'Give a folder for models alone, such as "/srv/models".',
        )
    return path


def _hugepages(value: object) -> str | None:
    flag = boolean(value)
    if isinstance(flag, bool):
        return "any" if flag else None
    return word(value)


class Creation(Strict):
    template: Annotated[str, read_with(_template)]
    storage: Annotated[str | None, read_with(_matching(r"[A-Za-z][\w.-]*", "local-lvm"))] = None
    disk: Annotated[int, read_with(_disk)] = 32  # GiB
    memory: Annotated[int, read_with(_memory)] = 8192  # MiB
    cores: Annotated[Whole, Field(ge=1, le=8192)] | None = None
    net: Annotated[str, read_with(_net)] = "name=eth0,bridge=vmbr0,ip=dhcp"
    hostname: Annotated[
        str | None, read_with(_matching(r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?", "llama"))
    ] = None


def _creation(value: object) -> Creation | None:
    if boolean(value) is False:
        return None
    entry = {"template": value} if isinstance(boolean(value), str) else value
    if not isinstance(entry, Mapping):
        raise Refused("is not a dict.", 'Write {"template": "debian-13-standard"}.')
    try:
        return validate(Creation, entry, {})
    except Refused as refused:
        raise Refused.over(
            Problem(f"is invalid: {p.cause}", p.fix) for p in refused.problems
        ) from None


class Guest(Strict):
    gpu: Annotated[bool | tuple[str, ...], read_with(_gpu)] = False
    mlock: bool = False
    docker: bool = False
    models: Annotated[str | None, read_with(_models)] = None
    restart: bool = False
    create: Annotated[Creation | None, read_with(_creation)] = None
    host: Text | None = None  # its name in the inventory
    hugepages: Annotated[Literal["any", "2", "1024"] | None, read_with(_hugepages)] = None
    firmware: Annotated[Literal["ovmf"] | None, read_with(word)] = None


def _guests(value: object, form: str, example: str) -> dict[str, Guest]:
    if not isinstance(value, Mapping) or len(value) > MAX_GUESTS:
        raise Refused(
            f"is not a dict of up to {MAX_GUESTS} guests.", f'Write {{{example}: {{"gpu": True}}}}.'
        )
    guests: dict[str, Guest] = {}
    problems: list[Problem] = []
    for key, entry in value.items():
        name = str(key).strip()[:80]
        try:
            if not re.fullmatch(form, name, re.ASCII) or name in guests:
                raise Refused(
                    "that is not a valid guest id, or it is listed twice.",
                    f"Give one such as {example}.",
                )
            if not isinstance(entry, Mapping | None):
                raise Refused("its entry is not a dict.", 'Write {"gpu": True, "mlock": True}.')
            guests[name] = validate(Guest, entry or {}, {})
        except Refused as refused:
            problems += refused.about(f"for {name}").problems
    if problems:
        raise Refused.over(problems)
    return dict(sorted(guests.items()))


def proxmox_guests(value: object) -> dict[str, Guest]:
    return _guests(value, PROXMOX_ID, "101")


def lxc_guests(value: object) -> dict[str, Guest]:
    return _guests(value, LXC_NAME, '"llama"')


def guest_names(value: object) -> tuple[str, ...]:
    listed = items(value)
    if not isinstance(listed, list | tuple) or len(listed) > MAX_GUESTS:
        raise Refused("is not a list of guests.", "Give their ids, such as [105].")
    return tuple(str(each).strip() for each in listed)
