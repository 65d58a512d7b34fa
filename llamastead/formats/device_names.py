"""A launcher shows its server only some cards, and a back end numbers those anew from 0.

Plans, proofs and messages keep the names that the user knows. Only the launcher has the others.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from string import digits

from llamastead.data.tables import column, table
from llamastead.settings.option_names import long_name


@dataclass(frozen=True)
class UsedCard:
    number: int  # as "gpus" counts
    address: str
    device: str  # as the user knows it, such as CUDA1
    uuid: str = ""  # with one, the launcher shows its back end this card by it


def _pattern() -> str:
    return rf"({'|'.join(column('backends', 'prefix').values())})(\d{{1,2}})"


def split_device(name: str) -> tuple[str, int] | None:
    """CUDA1 as its prefix and its number. None for what is no card's name."""
    found = re.fullmatch(_pattern(), name)
    return (found[1], int(found[2])) if found else None


def _in_text() -> re.Pattern[str]:
    return re.compile(rf"(?i)(?<![a-z0-9]){_pattern()}(?!\d)")


def inner_names(cards: Iterable[UsedCard]) -> dict[str, str]:
    """What the server itself calls each."""
    shown = (card.device for card in cards if card.uuid)
    return {
        device: f"{prefix}{n}"
        for prefix, devices in groupby(shown, lambda device: device.rstrip(digits))
        for n, device in enumerate(devices)
    }


def outer_names(cards: Iterable[UsedCard]) -> dict[str, str]:
    return {inner: outer for outer, inner in inner_names(cards).items()}


def renamed(text: str, names: Mapping[str, str]) -> str:
    folded = {old.upper(): new for old, new in names.items()}
    return _in_text().sub(lambda found: folded.get(found[0].upper(), found[0]), text)


def _takes_devices(flag: str) -> bool:
    return long_name(flag) in table("options")["name_devices"]


def renamed_words(words: Sequence[str], names: Mapping[str, str]) -> tuple[str, ...]:
    pairs = pairwise(["", *words])
    return tuple(renamed(word, names) if _takes_devices(flag) else word for flag, word in pairs)


def renamed_variables(env: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    return {k: renamed(value, names) if _takes_devices(k) else value for k, value in env.items()}


def named_devices(words: Sequence[str], env: Mapping[str, str]) -> set[str]:
    """In capitals."""
    pairs = [*pairwise(words), *env.items()]
    values = (value for flag, value in pairs if _takes_devices(flag))
    return {found[0].upper() for value in values for found in _in_text().finditer(value)}
