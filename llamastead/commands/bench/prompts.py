"""Prompts of an exact number of tokens. No two are alike, and each ends in a request for prose."""

import random

from llamastead.base.problems import Refused
from llamastead.data.words import WORDS
from llamastead.remote.api import Api

_TOPICS = (
    "how rivers shape cities",
    "why bread rises",
    "how a compiler works",
    "the history of maps",
    "how bees find flowers",
    "what makes a bridge stand",
    "how to sort a list in Python",
)
_SPARE = 1024  # tokens, so that each prompt can begin somewhere else


class Prompts:
    def __init__(self, api: Api, longest: int) -> None:
        self._endpoint, self._count = api, 0
        chance = random.Random(0)
        # A word is at least a token.
        words = chance.choices(WORDS, k=longest + _SPARE)
        text = " ".join(word + "." * (chance.random() < 0.1) for word in words)
        self._first, *self._filler = self._tokens(text, special=True)
        self._endings: dict[str, list[int]] = {}

    def of(self, count: int) -> list[int]:
        self._count += 1
        topic = _TOPICS[self._count % len(_TOPICS)]
        if topic not in self._endings:
            self._endings[topic] = self._tokens(f"\n\n# A long essay on {topic}\n\n", special=False)
        ending, start = self._endings[topic], self._count * 37 % (_SPARE // 2)
        filler = self._filler[start : start + max(count - 1 - len(ending), 0)]
        return [self._first, *filler, *ending][:count]

    def _tokens(self, text: str, special: bool) -> list[int]:
        reply = self._endpoint.ask("/tokenize", {"content": text, "add_special": special}, 1800)
        tokens = reply.at("tokens")
        if not (isinstance(tokens, list) and tokens):
            raise Refused(f"it does not turn text into tokens:{reply}", 'Run "llamastead status".')
        return tokens
