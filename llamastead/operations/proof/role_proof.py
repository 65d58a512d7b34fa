"""Proves a server that embeds or reranks, or whose question is waived, by its kind of work."""

import math
from typing import TYPE_CHECKING, Any

from llamastead.base.problems import Refused
from llamastead.facts.reply import Reply, dig
from llamastead.planning.servers.server import ServerPlan, pooling_of

if TYPE_CHECKING:
    from llamastead.remote.api import Api

QUERY = "What is the capital of France?"
# The relevant one is not first, so that a server that keeps their order does not pass.
DOCUMENTS = (
    "Stir two eggs into 300 grams of flour, and bake for an hour.",
    "Paris is the capital of France.",
    "My old bicycle needs new brakes and tyres.",
)
_RELEVANT = 1
_SECONDS = 900
_FIX = (
    'Check that the model is made for embedding or reranking, and that "pooling" in "args" suits '
    "it. A miscompiled build or a broken quant can also cause this. To skip this check, set "
    '"known_answer" to False.'
)


def check_role(api: "Api", server: ServerPlan) -> str | None:
    """What it was shown to do. With its question waived, it need only serve one request."""
    if server.role == "chat":
        _check_text(api)
        return None
    scores = _similarities(api, server) if server.role == "embed" else _ranks(api)
    if server.settings.known_answer is None:
        return None
    others = [score for number, score in enumerate(scores) if number != _RELEVANT]
    if not scores[_RELEVANT] > max(others):
        best = DOCUMENTS[scores.index(max(others))]
        raise Refused(
            f'for "{QUERY}", it does not put "{DOCUMENTS[_RELEVANT]}" before "{best}" '
            f"({scores[_RELEVANT]:.3g} against {max(others):.3g}).",
            _FIX,
        )
    if server.role == "embed":
        return "Similar texts got closer embeddings than unrelated ones."
    return "It ranked the relevant document first."


def _check_text(api: "Api") -> None:
    question = [{"role": "user", "content": QUERY}]
    reply = api.ask("/v1/chat/completions", {"messages": question, "max_tokens": 1}, _SECONDS)
    # A template for one special job may refuse a plain message.
    plain = {"prompt": QUERY, "n_predict": 1}
    if reply.code != 200 and api.ask("/completion", plain, _SECONDS).code != 200:
        raise Refused(
            f"it does not generate text:{reply}",
            'In "args", an embedding model needs "embeddings": True, and a reranker "reranking".',
        )


def _similarities(api: "Api", server: ServerPlan) -> list[float]:
    texts = [QUERY, *DOCUMENTS]
    if pooling_of(server.settings) == "none":  # a vector for each token, at llama.cpp's own path
        replies = [api.ask("/embeddings", {"content": text}, _SECONDS) for text in texts]
        rows = [dig(each.as_list(), 0, "embedding") or () for each in replies]
        reply, vectors = replies[0], [_mean(row) for row in rows]
    else:
        reply = api.ask("/v1/embeddings", {"input": texts}, _SECONDS)
        vectors = [reply.at("data", number, "embedding") for number in range(len(texts))]
    if reply.code != 200:
        raise Refused(
            f"it gives no embeddings:{reply}",
            'If the model does not say how to pool them, set "pooling" in "args", to "mean", '
            '"cls" or "last" as its makers say.',
        )
    if not all(_are_numbers(v) and any(v) and len(v) == len(vectors[0]) for v in vectors):
        raise Refused("its embeddings are all zero, or are not numbers.", _FIX)
    query, *documents = ([x / math.hypot(*vector) for x in vector] for vector in vectors)
    return [sum(a * b for a, b in zip(query, each, strict=True)) for each in documents]


def _mean(rows: Any) -> list[float]:
    is_sound = all(map(_are_numbers, rows))
    return [sum(column) / len(rows) for column in zip(*rows, strict=False)] if is_sound else []


def _ranks(api: "Api") -> list[float]:
    reply: Reply = api.ask("/v1/rerank", {"query": QUERY, "documents": DOCUMENTS}, _SECONDS)
    found = {dig(each, "index"): dig(each, "relevance_score") for each in reply.at("results") or ()}
    scores: Any = [found.get(number) for number in range(len(DOCUMENTS))]
    if not _are_numbers(scores):
        raise Refused(f"it ranks no documents:{reply}", "Check that the model is a reranker.")
    return list(scores)


def _are_numbers(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(each, int | float) for each in values)
