"""llama.cpp fails softly. Each of these servers is active and healthy, and must fail its proof."""

import random

import pytest

from tests.lab import cache
from tests.lab.site import server


def test_memory_that_is_not_really_locked_fails_and_names_the_drop_in(site):
    site.drop_in("chat", "AmbientCapabilities=\nLimitMEMLOCK=8M")
    site.machine.sh("systemctl restart llama-chat")
    for _ in range(2):
        site.deploy().fails("of the 136 MiB", "limit is 8 MiB", "lacks CAP_IPC_LOCK", "mine.conf")
    assert "Paris" in site.ask("chat")

    site.drop_in("chat", "")
    site.machine.sh("systemctl restart llama-chat")
    assert "136 MiB locked" in site.converge().text


@pytest.mark.slow
def test_a_model_that_talks_nonsense_fails_unless_the_answer_is_waived(site):
    # Zeroes in the middle of the file: it still loads, and still completes.
    weights = bytearray(cache.model().read_bytes())
    for start in random.Random(0).sample(range(2**25, len(weights), 2**16), 900):
        weights[start : start + 2**15] = bytes(len(weights[start : start + 2**15]))
    site.hub.publish("lab/broken", {"broken-Q8_0.gguf": bytes(weights)})
    site.servers["broken"] = server(model="lab/broken:Q8_0", args={"ctx-size": 256})
    site.deploy().fails('did not say "Paris"', '"known_answer"', '"broken" is stopped')
    assert not site.machine.host.service("llama-broken").is_running
    assert not site.machine.host.service("llama-broken").is_enabled

    site.servers["broken"]["known_answer"] = False
    assert "Its answers were not checked." in site.converge().text


@pytest.mark.slow
def test_another_name_or_context_than_planned_fails(site):
    for extra, phrase in (
        ("--alias a-stranger", 'answers as "a-stranger"'),
        ("--ctx-size 2048", "context of 2048 tokens, not the planned 512"),
    ):
        site.drop_in("chat", f"ExecStart=\nExecStart=/opt/llamastead/bin/llama-chat {extra}")
        site.machine.sh("systemctl restart llama-chat")
        site.deploy().fails(phrase, "drop-ins")
    site.machine.sh("systemctl stop llama-chat")


@pytest.mark.slow
def test_a_context_beyond_the_models_is_reported(site):
    site.servers["chat"]["args"] |= {"ctx-size": 10_000, "verbose": True}
    assert "8192 tokens, all that the model was trained for" in site.converge().text


@pytest.mark.slow
def test_a_start_that_has_left_the_journal_is_proven_without_a_restart(site):
    site.machine.sh("systemctl restart llama-chat")
    site.machine.sh(
        "until journalctl -I -u llama-chat | grep -q 'listening on'; do sleep 0.2; done"
    )
    site.machine.sh("journalctl --rotate && sleep 2 && journalctl --vacuum-time=1s")
    before = site.invocations()
    assert "no longer in the journal" in site.converge().text
    assert site.invocations() == before


@pytest.mark.slow
def test_a_hung_server_is_restarted_by_a_deploy_with_nothing_to_change(site):
    before = site.invocations()
    site.machine.sh("systemctl kill --signal=STOP llama-chat")
    assert "Start and prove the servers" in site.converge().changed
    assert site.invocations() != before and "Paris" in site.ask("chat")
