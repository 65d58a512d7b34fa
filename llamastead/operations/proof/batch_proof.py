"""Sends a server a whole micro-batch. llama.cpp takes other kernels for that than for a question.

The prompt is a list of words, repeated, so most models are sure of the next one. A model that is
not may only be weak: then it gets the same prompt in small batches, and the two must agree.
"""

import math
import random
import time
from collections.abc import Mapping
from typing import Any

from llamastead.base.problems import Refused
from llamastead.data.words import WORDS
from llamastead.facts.reply import Reply, dig
from llamastead.planning.proof.batches import LEAST, SECONDS, Chances, agree, prompt_length
from llamastead.planning.servers.server import ServerPlan
from llamastead.remote.api import Api

_SMALL = 16  # fewer than the question has
_LIST = 24  # words
_SURE = 0.5


class _Busy(Exception):
    """Its clients hold the context, or took the slot."""


def check_batches(
    api: Api, server: ServerPlan, props: Mapping[str, Any], question: Mapping[str, Any]
) -> list[str]:
    """Notes for the proof. `question` is the reply to its known one."""
    count = prompt_length(server, props, question)
    if count < 2 * _SMALL:
        return ["Its batches or its context are too small for a long prompt, so none was tried."]
    try:
        # A second prompt, since rounding alone can tip one close call.
        for seed in range(2):
            *prompt, expected = _prompt(api, count + 1, seed)
            whole = _next(api, server, prompt, cache_prompt=False)
            if _chances(whole).get(expected, 0) >= _SURE:
                return []
            fed, stepped = _in_small_batches(api, server, prompt)
            if fed < count:
                whole = _next(api, server, prompt[:fed], cache_prompt=False)
            if agree(_chances(whole), _chances(stepped)):
                return [f"It is slow, so only {fed} tokens were tried at once."] * (fed < count)
    except _Busy:
        return ["It was busy, so no long prompt was tried."]
    raise Refused(
        f"it computes long prompts wrongly: after {fed} tokens in one batch it predicts "
        f"{_best(whole)}, but after the same tokens in small batches {_best(stepped)}.",
        'Either a GPU kernel for large batches or the card is faulty. Try another "llama_ref" or '
        '"nvidia_cuda". Or set "flash-attn": False or "no-op-offload": True in "args". If the '
        "card is overclocked, return it to its stock clocks.",
    )


def _prompt(api: Api, count: int, seed: int) -> list[int]:
    words = random.Random(seed).sample(WORDS, min(_LIST, count // 4))
    text = " ".join(words * (count // len(words) + 1))  # a word is at least a token
    reply = api.ask("/tokenize", {"content": text, "add_special": True})
    tokens = reply.at("tokens")
    if not isinstance(tokens, list) or len(tokens) < count:
        raise Refused(f"it does not turn text into tokens:{reply}", 'Try another "llama_ref".')
    return tokens[:count]


def _next(api: Api, server: ServerPlan, prompt: list[int], **more: object) -> Reply:
    values = {"prompt": prompt, "n_predict": 1, "n_probs": 10, "temperature": 0, "ignore_eos": True}
    fields = ["completion_probabilities", "id_slot", "timings"]
    reply = api.ask("/completion", {**values, "response_fields": fields, **more}, 900)
    if "grammar" in reply.text and reply.code != 200 and "ignore_eos" not in more:
        # A server that has one refuses ignore_eos. The chances are those before any grammar.
        return _next(api, server, prompt, **more, ignore_eos=False)
    if "context size has been exceeded" in reply.text.lower():
        raise _Busy
    if reply.code != 200:
        raise Refused(
            f"it fails on a prompt of {len(prompt)} tokens:{reply}",
            f'"llamastead logs {server.name}" says why. If memory ran out, lower "ubatch-size" or '
            '"ctx-size" in "args", or raise "llama_vram_reserve".',
        )
    return reply


def _in_small_batches(api: Api, server: ServerPlan, prompt: list[int]) -> tuple[int, Reply]:
    """Each request adds to what its slot has kept. Returns how far it got in the time."""
    deadline, fed = time.monotonic() + 2 * SECONDS, _SMALL
    reply = _next(api, server, prompt[:fed], cache_prompt=False)
    while fed < len(prompt) and (fed < LEAST or time.monotonic() < deadline):
        fed = min(fed + _SMALL, len(prompt))
        reply = _next(api, server, prompt[:fed], cache_prompt=True, id_slot=reply.at("id_slot"))
        if (reply.at("timings", "prompt_n") or 0) >= 2 * _SMALL:
            raise _Busy
    return fed, reply


def _likeliest(reply: Reply) -> list[dict[str, Any]]:
    """A chance that is no number, as a faulty kernel's NaN, comes as null."""
    listed = reply.at("completion_probabilities", 0, "top_logprobs") or ()
    return [each for each in listed if isinstance(dig(each, "logprob"), int | float)]


def _chances(reply: Reply) -> Chances:
    return {each["id"]: math.exp(min(each["logprob"], 0)) for each in _likeliest(reply)}


def _best(reply: Reply) -> str:
    for each in _likeliest(reply):
        return f"{each['token']!r} ({math.exp(min(each['logprob'], 0)):.0%})"
    return "nothing"
