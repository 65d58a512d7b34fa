"""A launcher shows its server only some cards, and CUDA numbers those anew from 0.

Plans, proofs and messages keep the names that the user knows. Only the launcher has the others.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from llamastead.data.tables import table
from llamastead.settings.option_names import long_name

VISIBLE = "CUDA_VISIBLE_DEVICES"
_NAME = re.compile(r"(?i)(?<![a-z0-9])CUDA\d{1,2}(?!\d)")


@dataclass(frozen=True)
class UsedCard:
    number: int  # as "gpus" counts
    address: str
    device: str  # as the user knows it, such as CUDA1
    uuid: str = ""  # with one, the launcher shows CUDA this card by it


def inner_names(cards: Iterable[UsedCard]) -> dict[str, str]:
    """What the server itself calls each."""
    shown = (card.device for card in cards if card.uuid)
    return {device: f"CUDA{n}" for n, device in enumerate(shown)}


def outer_names(cards: Iterable[UsedCard]) -> dict[str, str]:
    return {inner: outer for outer, inner in inner_names(cards).items()}


def renamed(text: str, names: Mapping[str, str]) -> str:
    return _NAME.sub(lambda found: names.get(found[0].upper(), found[0]), text)


def _takes_devices(flag: str) -> bool:
    return long_name(flag) in table("options")["name_devices"]


def renamed_words(words: Sequence[str], names: Mapping[str, str]) -> tuple[str, ...]:
    pairs = pairwise(["", *words])
    return tuple(renamed(word, names) if _takes_devices(flag) else word for flag, word in pairs)


def renamed_variables(env: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    return {k: renamed(value, names) if _takes_devices(k) else value for k, value in env.items()}


def named_devices(words: Sequence[str], env: Mapping[str, str]) -> set[str]:
    pairs = [*pairwise(words), *env.items()]
    values = (value for flag, value in pairs if _takes_devices(flag))
    return {name.upper() for value in values for name in _NAME.findall(value)}
