import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.settings.api_key import KeySource
from llamastead.settings.args import Option
from llamastead.settings.host import UPSTREAM, Settings, read_settings
from llamastead.settings.model_name import HubModel, parse_model
from llamastead.settings.server import Server

MODEL = "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"


def one(**keys):
    return read_settings({"llama_servers": {"chat": {"model": MODEL} | keys}}).llama_servers["chat"]


def test_defaults_are_loopback_8080_unlocked_and_the_newest_release(monkeypatch):
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    settings = read_settings({"ssh_user": "me", "_sudo": True, "llama_ref": None})
    assert (settings.llama_repo, settings.llama_ref) == (UPSTREAM, "latest")
    assert (settings.llama_hub, settings.allow_reboot) == ("https://huggingface.co", False)
    assert (one().listen, one().port, one().mlock) == ("127.0.0.1", 8080, False)


def test_the_hub_follows_hf_endpoint(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "https://mirror.example/")
    assert read_settings({}).llama_hub == "https://mirror.example"


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("llama_ref", " Latest\r\n", "latest"),
        ("llama_ref", "\ufeffv1.0.0", "v1.0.0"),
        ("llama_ref", "AB" * 20, "ab" * 20),
        ("llama_repo", f"{UPSTREAM}.git/", UPSTREAM),
        ("llama_hub", "http://[::1]:8080/", "http://[::1]:8080"),
        ("llama_backends", "CUDA", ("cuda",)),
        ("llama_backends", ["Auto"], None),
        ("llama_runtime", "None", "none"),
        ("llama_cmake_args", "-DA=1 '-DB=x y'", ("-DA=1", "-DB=x y")),
        ("llama_models_dir", "//mnt//a/../models/", "/mnt/models"),
        ("LLAMA_LOCKED", "yes", True),
        ("allow_reboot", "False", False),
        ("nvidia_driver", 550, "550"),
        ("nvidia_cuda", 12.4, "12.4"),
        ("nvidia_cuda", "/opt/cuda/bin/nvcc", "/opt/cuda"),
        ("nvidia_compute_capability", 86, "8.6"),
        ("nvidia_compute_capability", "sm_120", "12.0"),
        ("nvidia_compute_capability", 8.6, "8.6"),
    ],
)
def test_ordinary_variations_mean_the_same(key, written, meant):
    assert getattr(read_settings({key: written}), key.lower()) == meant


def test_a_servers_keys_may_vary_too():
    assert one(Port="8081", MLOCK="True", listen="LocalHost") == one(port=8081, mlock=True)
    assert one(listen="[::]", **{"api-key": "false"}).listen == "::"
    assert one(gpus="0, 1").gpus == (0, 1)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        ({"llama_server": {}}, 'Did you mean "llama_servers"?'),
        ({"lama_servers": {}}, 'Did you mean "llama_servers"?'),
        ({"allow_reboots": True}, 'Did you mean "allow_reboot"?'),
        ({"lxc_guest": {}}, 'Did you mean "lxc_guests"?'),
        ({"llama_ref": 1234567}, "must be text"),
        ({"llama_ref": "--upload-pack=x"}, "not a tag, branch or commit"),
        ({"llama_repo": "ext::sh -c id"}, "not a git URL"),
        ({"llama_hub": "huggingface.co"}, "not an http or https URL"),
        ({"llama_models_dir": "models"}, "not an absolute path"),
        ({"llama_servers": ["chat"]}, "not a dict"),
        ({"llama_servers": {"chat": MODEL}}, "Give a dict"),
        ({"llama_servers": {"chat": {}}}, '"model" is missing'),
        ({"llama_servers": {"../x": {"model": MODEL}}}, "unit's name"),
        ({"llama_servers": {"a@b": {"model": MODEL}}}, "unit's name"),
        ({"llama_servers": {f"s{n}": {} for n in range(65)}}, "up to 64"),
        ({"llama_runtime": "podman"}, '"docker" or "none"'),
        ({"llama_docker_base": "debian\\ RUN x"}, "is not a Docker image name"),
        ({"llama_backends": ["rocm"]}, '"vulkan" and "cpu"'),
        ({"nvidia_power_limit": "80%"}, "Give whole watts"),
        ({"nvidia_power_limit": []}, "Give whole watts"),
        ({"llama_vram_reserve": 1}, "may be MiB or GiB"),
        ({"llama_ref": "a", "LLAMA_REF": "b"}, "given twice"),
    ],
)
def test_bad_settings_name_their_cause(data, phrase):
    with pytest.raises(Refused) as caught:
        read_settings(data)
    assert phrase in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"mlok": True}, 'Did you mean "mlock"?'),
        ({"ctx-size": 1}, '"ctx-size" is not a setting'),
        ({"jinja": True}, 'goes in "args"'),
        ({"port": True}, "whole number"),
        ({"port": 99999}, "65535"),
        ({"port": 80.5}, "is 80.5, but must be a whole number"),
        ({"mlock": "maybe"}, "True or False"),
        ({"listen": "0.0.0.0:80"}, "not an IP address"),
        ({"listen": "192.0.2.1"}, "no API key"),
        ({"args": "--host 0.0.0.0"}, "no API key"),
        ({"args": "--port 9", "port": 8}, 'disagrees with "port"'),
        ({"args": "--port 9 --port 8"}, 'disagrees with "port"'),
        ({"args": "--mlock", "mlock": False}, 'disagrees with "mlock"'),
        ({"args": "--load-mode none", "mlock": True}, 'disagrees with "mlock"'),
        ({"args": "-m models/a.gguf"}, '--model in "args" disagrees with "model"'),
        ({"args": "-hf other/repo:Q8_0"}, 'disagrees with "model"'),
        ({"args": {"ctx-size": "64k"}}, "whole number of tokens"),
        ({"args": "--alias other"}, "rename the server"),
        ({"args": "-hfd other/repo:Q8_0", "draft": "o/r:Q4_0"}, 'disagrees with "draft"'),
        ({"args": "-md /srv/d.gguf", "draft": "/srv/d.gguf"}, "both name a draft"),
        ({"model": "/m.gguf", "draft": True}, 'no repository to take "draft"'),
        ({"mmproj": "https://hf.co/x/y/blob/main/mmproj-F16.gguf"}, "another repository"),
        ({"draft": "https://other.example/a/b/resolve/main/m.gguf"}, '"llama_hub"'),
        ({"args": "-lv 1"}, "a deploy reads"),
        ({"args": ["-c", "1"]}, "Give a dict"),
        ({"env": {"A B": "1"}}, "not a valid variable name"),
        ({"sha256": "abc"}, "64 hexadecimal"),
        ({"model": "model.gguf"}, "names no model"),
        ({"model": "models/m.gguf"}, "names no model"),
        ({"model": "https://other.example/a/b/resolve/main/m.gguf"}, '"llama_hub"'),
        ({"model": "/m.gguf", "mmproj": "F16"}, "absolute path"),
        ({"profile": "x"}, 'no profile "x"'),
    ],
)
def test_bad_servers_are_named_with_their_cause(keys, phrase):
    with pytest.raises(Refused) as caught:
        one(**keys)
    assert str(caught.value).startswith('server "chat": ')
    assert phrase in str(caught.value)


def test_every_mistake_is_reported_at_once():
    with pytest.raises(Refused) as caught:
        read_settings({"llama_reff": 1, "llama_servers": {"a": {"port": "x"}, "b": 3}})
    assert len(caught.value.problems) == 4


@pytest.mark.parametrize(
    "data",
    [
        {"llama_repo": "https://me:hunter2@git.example/x"},
        {"llama_hub": "https://hunter2@hub.example"},
        *(
            {"llama_servers": {"chat": {"model": MODEL} | keys}}
            for keys in (
                {"api_key": "hunter2"},
                {"apikey": "hunter2"},
                {"args": "--api-key hunter2"},
                {"args": "--api-key=hunter2"},
                {"args": {"--api-key hunter2": True}},
                {"args": "HF_TOKEN=hunter2 llama-server"},
                {"env": {"LLAMA_API_KEY": "hunter2"}},
                {"model": "https://me:hunter2@huggingface.co/a/b/resolve/main/m.gguf"},
            )
        ),
    ],
)
def test_a_misplaced_secret_is_refused_without_being_repeated(data):
    with pytest.raises(Refused) as caught:
        read_settings(data)
    assert "hunter2" not in str(caught.value)


def test_options_that_a_key_covers_are_read_as_that_key():
    pasted = {"args": f"-hf {MODEL} --port 9000 --host 0.0.0.0 --mlock -c 1", "api_key": False}
    server = read_settings({"llama_servers": {"chat": pasted}}).llama_servers["chat"]
    assert server == one(port=9000, listen="0.0.0.0", mlock=True, api_key=False, args="-c 1")
    assert one(port=9000, args="--port 9000").args == ()
    assert one(args="-lm mlock").mlock
    assert one(args="-lm mlock").args == (Option("--load-mode", ("mlock",)),)


def test_a_disabled_server_may_share_a_port():
    servers = {"a": {"model": MODEL}, "b": {"model": MODEL, "enabled": False}}
    assert list(read_settings({"llama_servers": servers}).llama_servers) == ["a", "b"]


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("Owner/Repo:q4_k_m", "owner/repo:Q4_K_M"),
        ("hf.co/owner/repo:Q4_K_M", "owner/repo:Q4_K_M"),
        ("https://huggingface.co/owner/repo: Q4_K_M", "owner/repo:Q4_K_M"),
        ("owner/repo:Sub/File.gguf", "owner/repo:Sub/File.gguf"),
        ("https://huggingface.co/owner/repo/blob/main/a%20b.gguf", "owner/repo:a b.gguf"),
        ("https://hf.co/owner/repo/resolve/v2/m.gguf?download=true", "owner/repo@v2:m.gguf"),
    ],
)
def test_every_spelling_of_a_model_has_one_name_in_the_lock(written, key):
    assert parse_model(written).key == key


def test_revision_becomes_part_of_the_model():
    assert one(revision="v2").model == HubModel("unsloth/Qwen3.5-4B-GGUF", "Q4_K_M", "v2")


@pytest.mark.parametrize("key", ["", "#looks-like-a-comment", "two words", "a\nb", "é", "x" * 1025])
def test_a_key_that_llama_server_would_misread_is_refused(tmp_path, key):
    (tmp_path / "k").write_text(key)
    with pytest.raises(Refused, match="API key"):
        KeySource("file", "k").read(tmp_path)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=5,
)


@given(
    st.sampled_from(sorted(Settings.model_fields)),
    st.sampled_from(sorted(Server.model_fields)),
    anything,
)
def test_any_value_is_either_read_or_refused_with_a_fix(setting, key, value):
    for data in ({setting: value}, {"llama_servers": {"chat": {"model": MODEL, key: value}}}):
        try:
            assert isinstance(read_settings(data), Settings)
        except Refused as refused:
            assert all(problem.cause and problem.fix for problem in refused.problems)
