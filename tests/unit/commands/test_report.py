import random
import string
from pathlib import Path

import pytest
from pyinfra.api import Inventory

from llamastead.commands.bug_report.privacy import Privacy, is_plain
from llamastead.commands.bug_report.view import markdown


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("no route to 192.168.1.20:8080.", "no route to [address]:8080."),
        ("on fe80::1%eth0 and 2001:db8::7", "on [address] and [address]"),
        ("link 3c:7c:3f:aa:01:9b", "link [address]"),
        ("from https://me:word@git.example.org/a.git failed", "from [url] failed"),
        ("ssh ada@attic", "ssh [user@host]"),
        ("at nas.home.arpa.", "at [host]."),
        ("Authorization: Bearer abc.def", "Authorization: Bearer [secret]"),
        ("hf_abcdefghijklmnop", "[secret]"),
        ("GPU-011c035e-51a7 at 0000:01:00.0", "[uuid] at [slot]"),
        ("/home/ada/m.gguf", "/home/[user]/m.gguf"),
        ("since it changes: with --api-prefix /mine, without --x Acme…", "since it changes."),
        ("\"listen\" is 'nas.fritz.box', which is not", "\"listen\" is '…', which is not"),
    ],
)
def test_what_looks_private_is_replaced(text, clean):
    assert Privacy().clean(text) == clean


@pytest.mark.parametrize(
    "text",
    [
        "535.309.01, proprietary module",
        "kernel 6.12.48+deb13-amd64",
        "kernel 5.15.167.4-microsoft-standard-WSL2",
        "unsloth/Qwen3.5-9B-GGUF:UD-Q4_K_XL (10de:1c03)",
        "ggml-cuda.cu:97:12: error at 12:30:45",
        "what(): std::bad_alloc",
        "0.00.110.562 E unknown model architecture: 'qwen9'.",
    ],
)
def test_what_a_bug_report_needs_stays(text):
    assert Privacy().clean(text) == text


def test_a_host_is_found_in_any_case_and_not_in_our_own_words():
    privacy = Privacy(names={"Attic-PC", "llama", "server", "proxy"})
    ours = 'llama.cpp, llama-server and "llama_proxy"'
    assert privacy.clean(f"attic-pc: {ours} on llama") == f"[name]: {ours} on [name]"


def test_no_key_token_password_or_name_of_the_inventory_survives(monkeypatch):
    chance = random.Random(15)
    for _ in range(30):
        words = ["".join(chance.choices(string.ascii_letters, k=9)) for _ in range(9)]
        name, other, user, password, key, token, variable, proxy, prefix = words
        monkeypatch.setenv("HF_TOKEN", token)
        monkeypatch.setenv("MY_KEY", key)
        entry = {"model": "a/b:Q8_0", "api_key": {"env": "MY_KEY"}, "env": {"MINE": variable}}
        servers = {"faulty": {}, "chat": entry | {"args": {"api-prefix": prefix}}}
        data = {"ssh_user": user, "_sudo_password": password, "llama_servers": servers}
        data["llama_proxy"] = f"http://{proxy}:3128"
        privacy = Privacy.of(Inventory(([(f"{name}.lan", data), other], {})), Path("/srv/llama"))
        chance.shuffle(words)
        text = "".join(word + chance.choice(' -_"\n/:') for word in words)
        clean = str(privacy.clean({"errors": [text]}))
        assert [word for word in words if word in clean] == []


@pytest.mark.parametrize(
    ("name", "value", "plain"),
    [
        ("--ctx-size", "4096", True),
        ("--tensor-split", "3,1", True),
        ("--cache-type-k", "q8_0", True),
        ("GGML_CUDA_GRAPH_OPT", "1", True),
        ("--port", "8080", False),
        ("--rpc", "10.0.0.2", False),
        ("--chat-template", "You work for Ada", False),
        ("MY_PIN", "1234", False),
    ],
)
def test_only_a_plain_setting_shows_its_value(name, value, plain):
    assert is_plain(name, value) is plain


def test_a_log_cannot_end_its_own_block():
    text = markdown([{"facts": {}, "gpus": [], "servers": [], "errors": ["a\n```\nb"]}])
    assert text.endswith("````text\na\n```\nb\n````")
