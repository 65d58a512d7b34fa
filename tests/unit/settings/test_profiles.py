import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.planning.servers.translation import translate
from llamastead.settings.args import Option, parse_args, value_of
from llamastead.settings.host import read_settings
from llamastead.settings.profile import MAX_BYTES, MAX_NESTING, profile_names
from llamastead.settings.server import read_profile, read_server
from tests.lab.folder import Folder

LONG = "qwen3.5-35b-16gb"
MODELS = {
    LONG: ("Qwen3.5-35B-A3B-GGUF:UD-IQ3_XXS", "163840"),
    "qwen3.5-9b-16gb": ("Qwen3.5-9B-GGUF:UD-Q4_K_XL", "262144"),
    "qwen3.6-35b-6gb": ("Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M", "auto"),
    "qwen3.8-27b-16gb": ("Qwen3.8-27B-GGUF:UD-IQ3_XXS", "32000"),
    "qwen3.5-4b": ("Qwen3.5-4B-GGUF:Q8_0", "16384"),
    "qwen3.6-27b": ("Qwen3.6-27B-GGUF:Q4_K_M", "4096"),
    "qwen3.6-35b": ("Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M", "4096"),
}
MINE = """format: 1
summary: Mine
model: o/r:Q8_0
mlock: true
args:
  ctx-size: 8192
  jinja: true
hardware:
  description: A desktop
  cards:
    - {name: GTX 1060, pci_id: "10de:1c03", compute_capability: "6.1", vram_mib: 6144}
"""


def server(profile=LONG, folder=None, **keys):
    return read_server("chat", {"profile": profile} | keys, folder)


def words(server):
    return set(map(str, translate(server, None).options))


@pytest.fixture
def mine(tmp_path):
    def write(content, file="mine.yaml", **keys):
        (tmp_path / "profiles").mkdir(exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "profiles" / file).write_bytes(data)
        return server(file.rpartition(".")[0], tmp_path, **keys)

    return write


def test_the_published_set_ups_are_shipped():
    assert profile_names(None) == sorted(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_a_profile_is_a_whole_safe_server_that_says_where_it_ran(name):
    whole = read_settings({"llama_servers": {"chat": {"profile": name}}}).llama_servers["chat"]
    model, context = MODELS[name]
    assert (str(whole.model), value_of(whole.args, "--ctx-size")) == (f"unsloth/{model}", context)
    assert whole.on_loopback
    assert {"--min-p 0.0", "--top-k 20", "--top-p 0.95", "--temp 1.0"} <= words(whole)
    about = read_profile(name).about
    (card,) = about.hardware.cards
    assert all((about.summary, about.reported, about.differs, about.hardware.ram_mib))
    assert all((card.pci_id, card.compute_capability, card.vram_mib))


@pytest.mark.parametrize(
    ("keys", "gone", "new"),
    [
        ({"args": {"ctx-size": 8}}, "--ctx-size 163840", "--ctx-size 8"),
        ({"ARGS": {"CTX_SIZE": 8}}, "--ctx-size 163840", "--ctx-size 8"),
        ({"args": "llama-server -c 8"}, "--ctx-size 163840", "--ctx-size 8"),
        ({"args": {"c": None}}, "--ctx-size 163840", None),
        ({"args": {"ctx-size": "auto"}}, "--ctx-size 163840", "--ctx-size auto"),
        ({"args": "-tb 2"}, "--threads-batch 8", "-tb 2"),
        ({"args": {"tb": 2}}, "--threads-batch 8", "-tb 2"),
        ({"args": {"sps": None}}, "--slot-prompt-similarity 0.0", None),
        ({"args": "--temperature 0.6"}, "--temp 1.0", "--temperature 0.6"),
        ({"args": "--swa-checkpoints 2"}, "--ctx-checkpoints 64", "--swa-checkpoints 2"),
        ({"args": "--no-jinja"}, "--jinja", "--no-jinja"),
        ({"args": {"jinja": False}}, "--jinja", "--no-jinja"),
        ({"args": {"no-jinja": None}}, "--jinja", None),
        ({"args": {"warmup": True}}, "--no-warmup", "--warmup"),
        ({"args": "-no-kvu"}, "--kv-unified", "-no-kvu"),
        ({"args": {"kvu": False}}, "--kv-unified", "--no-kv-unified"),
        ({"args": {"fa": False}}, "--flash-attn on", "--flash-attn off"),
        ({"env": {"LLAMA_ARG_N_PARALLEL": 2}}, "--parallel 1", None),
        ({"args": "LLAMA_ARG_TOP_K=2 llama-server"}, "--top-k 20", None),
        ({"args": {"seed": 1}}, None, "--seed 1"),
        ({"args": {"seed": None}}, None, None),
        ({"args": None, "env": None, "model": None}, None, None),
    ],
)
def test_an_option_replaces_the_profiles_in_any_spelling_and_nothing_else(keys, gone, new):
    before, after = words(server()), words(server(**keys))
    assert (before - after, after - before) == ({gone} - {None}, {new} - {None})


@pytest.mark.parametrize(
    "loading",
    ["mlock: true\nargs: {no-mmap: true}", "args: --mlock --no-mmap", "args: {load-mode: mlock}"],
)
@pytest.mark.parametrize(
    ("keys", "mode"),
    [
        ({}, "mlock"),
        ({"mlock": True}, "mlock"),
        ({"args": "--mlock"}, "mlock"),
        ({"args": "--no-mmap"}, "mlock"),
        ({"mlock": False}, "none"),
        ({"mlock": None}, "none"),
        ({"args": {"mlock": False}}, "none"),
        ({"args": {"mlock": None}}, "none"),
        ({"args": "--mmap"}, "mmap+mlock"),
        ({"args": {"no-mmap": False}}, "mmap+mlock"),
        ({"args": {"no-mmap": None}}, "mmap+mlock"),
        ({"args": "-lm dio"}, "dio"),
        ({"args": {"load-mode": "mmap+mlock"}}, "mmap+mlock"),
        ({"args": {"load-mode": None}}, None),
        ({"mlock": False, "args": {"mmap": True}}, None),
    ],
)
def test_locking_and_mapping_are_overridden_apart_or_together(mine, loading, keys, mode):
    merged = mine(f"model: o/r:Q8_0\n{loading}", **keys)
    assert words(merged) == ({f"--load-mode {mode}"} if mode else set())
    assert merged.mlock == ("mlock" in (mode or ""))


def test_keys_and_the_options_that_they_cover_override_each_other(mine):
    with_keys = f"model: o/r:Q8_0\nrevision: v2\nsha256: {'a' * 64}\nmmproj: F16\nport: 9"
    assert mine(with_keys).model.revision == "v2"
    merged = mine(with_keys, args="-hf x/y:Q4_0 --port 10 --no-mmproj")
    assert (merged.model.key, merged.sha256) == ("x/y:Q4_0", None)
    assert (merged.port, merged.mmproj) == (10, None)
    assert mine(with_keys, mmproj=None, args="A=1 llama-server").mmproj is None

    pasted = "args: llama-server -hf o/r:Q8_0 --port 9 -md /d.gguf -c 1"
    merged = mine(pasted, model="x/y:Q4_0", port=10, draft=True)
    assert (merged.model.key, merged.port, merged.args) == ("x/y:Q4_0", 10, parse_args("-c 1"))


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"args": "--host 0.0.0.0"}, "no API key"),
        ({"args": "--port 9", "port": 8}, 'disagrees with "port"'),
        ({"args": "-lm none", "mlock": True}, 'disagrees with "mlock"'),
        ({"args": ["-c"]}, "Give a dict"),
        ({"env": "A=1"}, "Give a dict"),
        ({"mlok": True}, 'Did you mean "mlock"?'),
        ({"profile": "qwen3.6-35b-6g"}, 'Did you mean "qwen3.6-35b-6gb"?'),
        ({"profile": "../options"}, "no profile"),
        ({"profile": 3}, "must be text"),
    ],
)
def test_an_entry_with_a_profile_is_held_to_the_usual_rules(keys, phrase):
    with pytest.raises(Refused) as caught:
        server(**keys)
    assert phrase in str(caught.value)


def test_env_merges_by_variable(mine):
    profile = "model: o/r:Q8_0\nenv: {A: 1, B: 2, C: 3, LLAMA_ARG_JINJA: 1}\nargs: D=4 -c 1"
    merged = mine(profile, env={"B": "b", "C": None}, args="D=d E=e --no-jinja")
    assert merged.env == {"A": "1", "B": "b", "D": "d", "E": "e"}


def test_a_users_profile_wins_over_ours(mine):
    assert mine(MINE, f"{LONG}.yaml").model.key == "o/r:Q8_0"
    assert server().model.repo.startswith("unsloth/")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + MINE.replace("\n", "\r\n"),
        MINE.encode("utf-16"),
        MINE.upper().replace("O/R", "o/r"),
        "---\n" + MINE.replace("true", "yes").replace("8192", '"8192"').replace("x-s", "x_s"),
        MINE.removeprefix("format: 1\n"),
    ],
)
def test_a_profile_is_read_however_it_was_saved(mine, tmp_path, content):
    clean = mine(MINE)
    (tmp_path / "profiles/mine.yaml").unlink()
    assert mine(content, "Mine.YML") == clean


@pytest.mark.parametrize("value", ["0xFF", "010", "3:1", "1_000", "0.60", "2026-01-01", "1e-5"])
def test_a_value_reaches_the_server_as_it_was_written(mine, value):
    assert mine(f"model: o/r:Q8_0\nargs:\n  x-y: {value}").args == (Option("--x-y", (value,)),)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("format: 2\nnovelty: 1", "from a newer llamastead"),
        ("format: one", "not a version"),
        ("", "not a mapping"),
        ("- a", "not a mapping"),
        ("modle: o/r", 'Did you mean "model"?'),
        ("sumary: x", 'Did you mean "summary"?'),
        ("profile: qwen3.5-4b", "not a key of a profile"),
        ("hardware: {description: x, ram_mb: 1}", 'Did you mean "ram_mib"?'),
        ("hardware: {description: x, cards: [{name: x, pci_id: 1c03}]}", '"pci_id"'),
        ("port: 1\nport: 2", "repeated"),
        ("port: 1\nPort: 2", "given twice"),
        ("args: {c: 1, ctx-size: 2}", "--ctx-size twice"),
        ("args: {jinja: true, no-jinja: true}", "--jinja twice"),
        ("args:\n  jinja:\n", "has no value"),
        ("args: {ctx-size: 64k}", "whole number"),
        ("port: 99999", "65535"),
        ("args: {api-key: hunter2}", "may not hold --api-key"),
        ("env: {HF_TOKEN: hunter2}", "may not set"),
        ("args:\n\tc: 1", "line 2 is not YAML"),
        ("summary: &a x\nreported: *a", "alias"),
        ("mlock: !!bool hunter2", "tag"),
        (b"summary: \xe9\x00", "not text"),
        ("args: " + "[" * MAX_NESTING + "]" * MAX_NESTING, "nested more than 16"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than 256 KiB", id="large"),
    ],
)
def test_a_bad_profile_is_refused_with_its_file_and_cause(mine, content, phrase):
    with pytest.raises(Refused) as caught:
        mine(content)
    assert "profiles/mine.yaml: " in str(caught.value)
    assert phrase in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_two_files_for_one_name_and_a_pipe_are_refused(mine, tmp_path):
    mine(MINE)
    with pytest.raises(Refused, match="the same profile"):
        mine(MINE, "MINE.yml")
    os.mkfifo(tmp_path / "profiles/pipe.yaml")
    with pytest.raises(Refused, match="not a regular file"):
        server("pipe", tmp_path)


@given(
    st.integers(0, len(MINE)), st.integers(0, 12), st.text(":-[]{}?,&*!|>'\"#= \n1ax~", max_size=4)
)
def test_a_damaged_profile_is_read_or_refused_with_a_fix(tmp_path_factory, at, cut, inserted):
    folder = tmp_path_factory.mktemp("damaged")
    (folder / "profiles").mkdir()
    (folder / "profiles/mine.yaml").write_text(MINE[:at] + inserted + MINE[at + cut :])
    try:
        assert server("mine", folder).profile == "mine"
    except Refused as refused:
        assert all(problem.cause and problem.fix for problem in refused.problems)


def test_the_commands_see_the_users_profiles(tmp_path):
    folder = Folder(tmp_path / "mine")
    (folder.path / "profiles").mkdir()
    (folder.path / "profiles/mine.yaml").write_text(MINE)
    listed = json.loads(folder.run("llamastead", "profiles", "--json").succeeds().stdout)
    assert list(listed) == ["mine", *sorted(MODELS)]
    assert listed["mine"]["server"]["args"] == {"ctx-size": 8192, "jinja": True}
    shown = folder.run("llamastead", "profiles", "qwen3.6-35b-6gb").succeeds().stdout
    assert all(part in shown for part in ('"n-cpu-moe": 36', "GTX 1060", "17 tok/s", "q3_0"))

    (folder.path / "profiles/broken.yaml").write_text("format: 9")
    folder.run("llamastead", "profiles").fails("(yours) Mine", "broken.yaml: it has format 9")
    folder.inventory(box={"llama_servers": {"chat": {"profile": "broken"}}})
    folder.llamastead("update").fails('box: server "chat": ', "broken.yaml: it has format 9")
