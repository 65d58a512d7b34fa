"""Options as people have published them, on the real llama-server."""

import pytest

# Less the model's own files and its MTP head, and with the port left to the lab.
PUBLISHED = {
    "long context": """LLAMA_ARG_CONTEXT_SHIFT=1 llama-server -ngl 99 -fa 1 -c 163840
        --cache-type-k q4_0 --cache-type-v q4_0 --swa-full --ctx-checkpoints 64 --kv-unified
        --context-shift --cache-reuse 512 --reasoning-format deepseek-legacy --perf --no-warmup
        --mlock --slot-prompt-similarity 0.0 -np 1 -b 512 -ub 256 -t 8 -tb 8 --threads-http 8
        --no-mmap --jinja""",
    "small card": "-ngl 99 --n-cpu-moe 36 --no-mmap --mlock --cache-type-k q4_0",
    "laptop": """llama serve --cache-type-k q4_0 --cache-type-v q4_0 --n-gpu-layers all
        --gpu-layers-draft all --flash-attn on --spec-type ngram-mod --spec-draft-n-max 2
        --top-p 0.95 --top-k 20 --min-p 0.0 --temp 1.0 --ctx-size 32000 --load-mode mlock
        --chat-template-kwargs '{"preserve-thinking": true, "reasoning_effort": "medium"}'""",
    "big card": "llama-server -c 16384 -fa on --jinja -ngl 99",
    "comparison": "-ngl 999 -c 4096 -np 1",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_command_starts_a_server(site, name):
    site.servers["chat"]["args"] = PUBLISHED[name]
    site.converge()
    assert site.machine.locked_kib("chat") > 139_000


def test_old_options_are_translated_and_those_that_it_turns_off_reported(site):
    port = site.servers["chat"]["port"]
    pasted = (
        f"llama-server -c 256 -c 512 -t 1 \\\r\n  --no-mmap --mlock --port {port} -fa --swa-full "
        "--draft-max 4 -dt 0.1"
    )
    site.servers = {"chat": {"model": site.servers["chat"]["model"], "args": pasted}}
    ending = site.converge().text.partition("Disconnecting")[2]
    for phrase in (
        f":{port}/v1",
        "512 tokens",
        "--no-mmap --mlock as --load-mode mlock",
        "--flash-attn as --flash-attn on",
        "--draft-max 4 as --spec-draft-n-max 4",
        "-dt 0.1 by leaving it out",
        'It turned --swa-full off: "swa_full is not supported by this model',
    ):
        assert phrase in ending
    assert site.machine.locked_kib("chat") > 139_000


def test_what_the_build_rejects_or_would_misread_fails_before_anything_stops(site):
    before = site.invocations()
    for args, *phrases in (
        ("--batch-sise 64", "invalid argument: --batch-sise", '"--batch-size"?'),
        ("-ctk q4_0 -ctv q3_0", '"q4_0"? This build has: f32, f16, bf16', '"llama_repo"'),
        ("--jinja && echo done", "would start another command"),
        ("--cache-ram 8G", "'8G'", "a whole number"),
    ):
        site.servers["chat"]["args"] = args
        site.deploy("-y", "--no-wait").fails(*phrases)
    assert site.invocations() == before
    assert "Paris" in site.ask("chat")
