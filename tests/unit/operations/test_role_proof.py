import json
from types import SimpleNamespace

import pytest

from llamastead.base.problems import Refused
from llamastead.facts.reply import Reply
from llamastead.operations.proof.role_proof import check_role
from llamastead.planning.proof.answer import check_answer
from llamastead.settings.server import Question
from tests.unit.hosts import plan


def check(args, reply, **keys):
    api = SimpleNamespace(ask=lambda *_: Reply(200, json.dumps(reply)))
    return check_role(api, plan({}, {"args": args} | keys).servers[0])


def vectors(*rows):
    return {"data": [{"embedding": row} for row in rows]}


def scores(*values):
    return {"results": [{"index": n, "relevance_score": v} for n, v in enumerate(values)][::-1]}


@pytest.mark.parametrize(
    ("args", "reply", "phrase"),
    [
        ("--embeddings", vectors([1, 0], [1, 0.1], [1, 1], [0, 1]), "does not put"),
        ("--embeddings", vectors(*[[1, 2]] * 4), "does not put"),
        ("--embeddings", vectors(*[[0, 0]] * 4), "all zero"),
        ("--embeddings", vectors(*[[None, 1]] * 4), "not numbers"),
        ("--reranking", scores(2, 1, 0), "does not put"),
        ("--pooling rank", scores(0, 0, 0), "does not put"),
        ("--reranking", scores(0, None, 0), "ranks no documents"),
    ],
)
def test_wrong_or_empty_results_fail(args, reply, phrase):
    with pytest.raises(Refused, match=phrase):
        check(args, reply)


def test_right_ones_pass_at_any_length_and_a_waiver_takes_any_order():
    assert "closer embeddings" in check(
        "--embeddings", vectors([1, 0], [90, 90], [0.1, 0.01], [0, 1])
    )
    assert "first" in check("--reranking", scores(-9, -1, -5))
    assert check("--reranking", scores(2, 1, 0), known_answer=False) is None


def test_silence_is_not_blamed_on_the_build():
    with pytest.raises(Refused, match="it hangs, or has crashed") as caught:
        check_answer(Question(), "\n")
    assert "miscompiled" not in str(caught.value)
