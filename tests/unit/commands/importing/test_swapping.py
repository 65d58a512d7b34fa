"""llama-swap's config, and the router's preset."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.formats.preset import read_preset
from tests.unit.commands.importing.results import KEY, SECRET, entry, gaps, imported, refusal, said

CMD = "llama-server --port ${PORT} -m /m.gguf"
MEMBER = {"model": "/m.gguf", "swap_group": "main"}


def config(models, **keys):
    return json.dumps({"models": {n: {"cmd": CMD} | m for n, m in models.items()}} | keys)


def test_a_config_with_nested_macros_cards_containers_and_other_programs():
    text = f"""\
healthCheckTimeout: 300
globalTTL: 300
apiKeys: ["${{env.SWAP_KEY}}", {SECRET}]
macros:
  ctx: 4096
  dir: /srv
  server: >
    /opt/llama-server --host 0.0.0.0 --port ${{PORT}}
    -c ${{ctx}} -m ${{dir}}/${{MODEL_ID}}.gguf
models:
  coder:
    macros: {{ctx: 8}}
    env: [CUDA_VISIBLE_DEVICES=2,1, LLAMA_ARG_JINJA=0]
    name: Coder
    cmd: |
      ${{server}} \\
      # --temp ${{gone}}
      -ot "blk\\.(1|2)=CUDA0" -ot exps$=CPU
  "qwen/3:8b":
    ttl: 3600
    cmd: |
      docker run --rm --name ${{MODEL_ID}} -p ${{PORT}}:8080 -v ${{dir}}:/m --gpus device=0
      example.org/llama.cpp:server -m /m/q.gguf --api-key {SECRET}
    cmdStop: docker stop ${{MODEL_ID}}
  whisper:
    cmd: whisper-server --port ${{PORT}} -m /srv/w.bin
""".replace("[CUDA_VISIBLE_DEVICES=2,1,", '["CUDA_VISIBLE_DEVICES=2,1",')
    shared = {"swap_group": "main", "idle_stop": "1h", "api_key": {"env": "SWAP_KEY"}}
    args = {"no-jinja": True, "ctx-size": 8, "override-tensor": "blk\\.(1|2)=CUDA2,exps$=CPU"}
    assert entry(text) == {
        "coder": shared | {"model": "/srv/coder.gguf", "gpus": [2, 1], "args": args},
        "qwen-3-8b": shared | {"model": "/srv/q.gguf", "gpus": [0]},
    }
    notes = said(imported(text))
    for phrase in ("whisper", "healthCheckTimeout", "cmdStop", "5m becomes 1h", '"qwen/3:8b"'):
        assert phrase in notes


@pytest.mark.parametrize("nested", [False, True])
def test_groups_that_unload_each_other_become_one_and_the_others_get_ports(nested):
    groups = {
        "big": {"members": ["a"]},
        "small": {"exclusive": False, "members": ["c", "d"]},
        "always": {"swap": False, "persistent": True, "members": ["e", "gone"]},
    }
    keys = {"groups": groups}
    keys = {"routing": {"router": {"use": "group", "settings": keys}}} if nested else keys
    servers = entry(config({name: {} for name in "abcde"}, **keys))
    assert {name: (s.get("swap_group"), s["port"]) for name, s in servers.items()} == {
        "a": ("main", 8080),
        "b": ("main", 8080),
        "c": ("small", 8081),
        "d": ("small", 8081),
        "e": (None, 8082),
    }


@pytest.mark.parametrize(
    ("ttls", "idle_stop"),
    [((90, 90), "1m30s"), ((-1, None), "10m"), ((900, 0), None), ((5,), "5s")],
)
def test_ttl_becomes_idle_stop_unless_a_member_is_to_stay_loaded(ttls, idle_stop):
    servers = entry(config({f"m{n}": {"ttl": ttl} for n, ttl in enumerate(ttls)}, globalTTL=600))
    assert [server.get("idle_stop") for server in servers.values()] == [idle_stop] * len(ttls)


@pytest.mark.parametrize(
    ("program", "is_taken"),
    [
        ("/opt/llama-server-b1234", True),
        ("ik_llama-server", True),
        ("${env.BIN}", True),
        ("/opt/llama.cpp/server", True),
        ("/opt/whisper.cpp/server", False),
        ("/opt/llama-server/llama-bench", False),
        ("llama-server-start.sh", False),
    ],
)
def test_a_build_under_another_name_is_known_by_its_options(program, is_taken):
    servers = entry(config({"a": {}, "b": {"cmd": CMD.replace("llama-server", program)}}))
    assert ("b" in servers) == is_taken


def test_a_value_that_a_deploy_refuses_costs_only_its_own_server():
    result = imported(config({"a": {}, "b": {"cmd": f"{CMD} -c 8k"}, "c": {}}))
    assert result.entry == {"llama_servers": {"a": MEMBER, "c": MEMBER}}
    assert gaps(result).startswith('"b": --ctx-size')


def test_a_group_shares_its_key_and_is_not_named_as_a_member():
    servers = entry(config({"main": {}, "b": {"cmd": f"{CMD} --api-key {SECRET}"}}))
    assert [*servers.values()] == [MEMBER | {"swap_group": "main-2", "api_key": KEY}] * 2


@pytest.mark.parametrize(
    ("model", "keys", "phrase"),
    [
        ({"aliases": ["gpt-4o"]}, {}, "a: Its aliases are left out: gpt-4o"),
        ({"filters": {"stripParams": "top_p"}}, {}, '"filters"'),
        ({"env": ["GGML_X=1"]}, {}, "must have the same GGML_X"),
        ({"cmd": f"{CMD} --no-webui"}, {}, "must have the same --no-webui"),
        ({"cmd": f"{CMD} --grammar 'a;b'"}, {}, "preset file cannot hold"),
        ({"cmd": "llama-server -m ${env.HOME}/m.gguf"}, {}, "It is $HOME/m.gguf"),
        ({"cmd": "C:\\ai\\llama-server.exe\n-m D:\\new\\m.gguf"}, {}, "D:\\new\\m.gguf is not"),
        ({}, {"matrix": {"sets": {"x": "a & b"}}}, '"matrix"'),
    ],
)
def test_what_a_swap_group_cannot_do_is_to_be_filled_in(model, keys, phrase):
    assert phrase in gaps(imported(config({"a": model, "b": {}}, **keys)))


@given(st.lists(st.text(" a'\"\\$;|`", min_size=1, max_size=6), min_size=1, max_size=3))
def test_a_quoted_value_comes_back_through_a_macro(values):
    macros = {f"m{n}": f"--x{n} {shlex.quote(value)}" for n, value in enumerate(values)}
    cmd = "\n".join([CMD, *(f"${{{name}}}" for name in macros)])
    args = entry(config({"a": {"cmd": cmd}}, macros=macros))["a"]["args"]
    assert args == {f"x{n}": value for n, value in enumerate(values)}


def test_a_preset_with_every_kind_of_key():
    text = """\
version = 1
threads = 2

[*]  ; for all
ctx-size = 8192
jinja = true
mlock = 1
metrics = on
ot = a=CPU
port = 9

[lab/Big-GGUF:Q8_0]
c = 4096#less
LLAMA_ARG_CACHE_RAM = 0
override-tensor = b=CPU
load-on-startup = true
fa = true
np = 1

[ small ]
m = "/srv/a b.gguf"
no-jinja = 1
mlock = false
metrics = off
mmap = false
no-warmup = false
chat-template-kwargs = {"a": "50%"}
new-flag = true
"""
    assert entry(text) == {
        "lab-Big-GGUF-Q8_0": {
            "model": "lab/Big-GGUF:Q8_0",
            "mlock": True,
            "swap_group": "main",
            "args": {
                "ctx-size": 4096,
                "jinja": True,
                "metrics": True,
                "override-tensor": "b=CPU",
                "cache-ram": 0,
                "flash-attn": "true",
                "parallel": 1,
            },
        },
        "small": {
            "model": "/srv/a b.gguf",
            "swap_group": "main",
            "args": {
                "ctx-size": 8192,
                "no-jinja": True,
                "override-tensor": "a=CPU",
                "no-mmap": True,
                "warmup": True,
                "chat-template-kwargs": '{"a": "50%"}',
                "new-flag": True,
            },
        },
    }
    for phrase in ("to no model: --threads", "port, load-on-startup"):
        assert phrase in said(imported(text))


def test_repeats_in_a_preset_count_as_for_the_router():
    text = "[a]\njinja = 1\n[a]\nmodel = /x\nmodel = /m.gguf\nctx-size = 8\nc = 9\n"
    assert entry(text) == {"a": {"model": "/m.gguf", "args": {"ctx-size": 8}}}


def test_the_routers_own_command_points_to_its_preset():
    result = imported("llama-server --models-preset /etc/models.ini --models-max 1 --port 81")
    assert result.entry == {"port": 81}
    assert "Import its preset file" in gaps(result)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (f"[a]\nmodel = /m.gguf\n--api-key {SECRET}", "line 3 of the preset"),
        ("[a]\nmodel = /m.gguf\njinja = perhaps", "neither true nor false"),
        ("[*]\nc = 8", "no section for a model"),
        ("[a]\nmodel = /m.gguf\nC = 8\nNGL = 9", 'no option "NGL"'),
        (config({"a": {}, "b": {"cmd": None}}), '"b": it has no "cmd"'),
        ("[program:llama]\ncommand = llama-server -c 8", "neither a unit's"),
        (config({"a": {"cmd": "${server} -c 8"}}), "${server} is not defined"),
        (config({"a": {"ttl": "5m"}}), "number of seconds"),
        (config({"a": {"cmd": "vllm serve x"}}), "nothing in the file"),
    ],
)
def test_a_config_or_preset_that_is_unclear_is_refused(text, phrase):
    assert phrase in refusal(text)


names = st.text("a/:. *[\u00e9", min_size=1, max_size=6).map(lambda name: f"a{name}b")
values = st.text("a =[]%\\\"':", max_size=8).map(str.strip)


@given(
    st.dictionaries(names, st.dictionaries(st.sampled_from(["c", "a.b-c", "A_B"]), values)),
    st.sampled_from(["", " ", "\t"]),
    st.sampled_from(["", ";x = 1", "#[y]"]),
)
def test_a_presets_values_come_back_whatever_stands_around_them(sections, blank, comment):
    lines = []
    for name, settings in sections.items():
        lines += ["", f"[{blank}{name}]", *(f"{k}{blank}={blank}{v}" for k, v in settings.items())]
    assert read_preset("\n".join(f"{line}{blank}{comment}" for line in lines)) == sections


def test_the_routers_own_options_reach_no_model():
    result = imported("[*]\nmodels-max = 2\nmodels-autoload = 0\n[a]\nmodel = /a.gguf")
    assert result.entry["llama_servers"] == {"a": {"model": "/a.gguf"}}
    assert "models-max, models-autoload" in said(result)
