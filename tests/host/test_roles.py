"""Servers that embed or rerank are proven by that work."""

import json
import subprocess

import pytest

from tests.lab import cache
from tests.lab.hub import Blob
from tests.lab.site import server

pytestmark = pytest.mark.slow


@pytest.fixture
def encoders(site):
    for name, file in cache.encoders().items():
        site.hub.publish(f"lab/{name.partition('-')[0]}", {name: Blob.of(file.read_bytes())})


def test_real_ones_are_proven_and_their_lines_to_try_work(site, encoders):
    site.servers["near"] = server(model="lab/embed:Q8_0", args={"embeddings": True})
    site.servers["rank"] = server(model="lab/rerank:Q8_0", args={"reranking": True})
    site.servers["raw"] = server(
        model="lab/embed:Q8_0", args={"embeddings": True, "pooling": "none"}
    )
    said = site.converge().text
    assert said.count("closer embeddings") == 2 and "the relevant document first" in said
    lines = [line for line in said.splitlines() if line.strip().startswith("curl ")]
    replies = [subprocess.run(line, shell=True, capture_output=True).stdout for line in lines]
    words = (b"Paris", b'"embedding":[', b"relevance_score", b'"embedding":[[')
    assert all(word in reply for word, reply in zip(words, replies, strict=True)), replies

    status = site.status()
    kinds = {name: each["kind"] for name, each in status["servers"].items() if each["proven"]}
    assert kinds == {"chat": "chat", "near": "embedding", "rank": "rerank", "raw": "embedding"}
    listed = json.loads(site.folder.client("continue", "--json").succeeds().stdout)["servers"]
    assert [each["role"] for each in listed] == ["chat", "embed", "rerank", "embed"]


@pytest.mark.parametrize(
    ("model", "args", "phrase"),
    [
        (None, {"embeddings": True}, "it gives no embeddings"),
        ("lab/embed:Q8_0", {}, "it does not generate text"),
    ],
)
def test_one_that_refuses_every_request_fails_although_its_question_is_waived(
    site, encoders, model, args, phrase
):
    site.servers["odd"] = server(args=args, known_answer=False) | (
        {"model": model} if model else {}
    )
    site.deploy().fails(phrase, '"odd" is stopped')
