"""A server's "lora", from its entry to its proof."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.launch_migration import migrate
from llamastead.formats.gguf import read_header
from llamastead.formats.lock_file import FilePin, Lock, ModelPin, dump, parse_lock
from llamastead.formats.lora_options import read_adapters, write_adapters
from llamastead.formats.quants import Listed, choose_adapter
from llamastead.memory.shape import shape_of
from llamastead.planning.capacity.demand import Knowledge
from llamastead.planning.proof.adapters import check_adapters
from llamastead.planning.servers.difference import difference
from llamastead.planning.servers.stored import stored_plan
from llamastead.settings.server import read_server
from tests.lab import gguf
from tests.unit.hosts import PINS, plan, survey
from tests.unit.planning.capacity.test_budget import DENSE, PATH, card

PIN = ModelPin(
    repo="o/l", commit="e" * 40, files=(FilePin(path="l.gguf", sha256="f" * 64, size=9),)
)
WITH_ADAPTER = PINS.overlaid(Lock(models={"o/l: as lora": PIN}))
STORED = f"/var/lib/llamastead/models/{'f' * 64}/l.gguf"
OWN = {"file /srv/a,b.gguf": "5 1.5 1 1", "file /srv/a:b.gguf": "5 1.5 1 1"}
HALF = {"model": "o/l", "scale": 0.5}


def planned(lora, sections=OWN, **more):
    return plan(sections, {"lora": lora}, pins=WITH_ADAPTER, **more)


def adapter(**keys):
    data = gguf.adapter(**{"layers": [0]} | keys)
    return shape_of([read_header(lambda start, end: data[start:end], len(data))])


@pytest.mark.parametrize(
    ("lora", "key"),
    [
        (" O/L:f16 ", "o/l:F16 as lora"),
        ([{"Model": "o/l", "scale": "0.5", "revision": "v2"}], "o/l@v2: as lora"),
        ("https://hf.co/o/l/blob/main/x/l.gguf", "o/l:x/l.gguf as lora"),
    ],
)
def test_an_adapter_is_named_as_a_model_is(lora, key):
    assert [m.key for m in read_server("c", {"model": "/m", "lora": lora}).hub_models] == [key]
    lock = Lock(models={key: PIN})
    assert parse_lock(dump(lock).encode()) == lock


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        ({"lora": True}, "must be text"),
        ({"lora": "l.gguf"}, "names no model"),
        ({"lora": {"scale": 1}}, '"model" is missing'),
        ({"lora": HALF | {"scael": 1}}, 'Did you mean "scale"'),
        *(({"lora": HALF | {"scale": s}}, "not a number") for s in (True, "nan", "half", 10**400)),
        ({"lora": ["o/l", HALF]}, "names o/l twice"),
        ({"lora": {"model": "/l", "revision": "v"}}, 'no "revision"'),
        ({"lora": "o/l", "args": "--lora-scaled /l:1"}, "both name adapters"),
    ],
)
def test_a_wrong_entry_is_refused(entry, phrase):
    with pytest.raises(Refused, match=phrase):
        read_server("c", {"model": "o/r:Q8_0"} | entry)


@pytest.mark.parametrize(
    ("choice", "paths", "chosen"),
    [
        ("", ["README.md", "x.gguf"], "x.gguf"),
        ("f16", ["m-F16.gguf", "m-lora-f16.gguf", "m-lora-q8_0.gguf"], "m-lora-f16.gguf"),
        ("f16", ["m-BF16-LoRA.gguf", "m-F16-LoRA.gguf"], "m-F16-LoRA.gguf"),
        ("b.gguf", ["a-lora.gguf", "b.gguf"], "b.gguf"),
    ],
)
def test_a_name_picks_the_adapter_and_not_the_model_beside_it(choice, paths, chosen):
    (pin,) = choose_adapter("o/l", choice, [Listed(path, 9, "a" * 64) for path in paths])
    assert pin.path == chosen


@pytest.mark.parametrize(
    ("paths", "phrase"),
    [(["adapter_model.safetensors"], "convert_lora"), (["a.gguf", "b.gguf"], "a.gguf.*b.gguf")],
)
def test_a_repository_without_one_clear_adapter_is_refused(paths, phrase):
    with pytest.raises(Refused, match=phrase):
        choose_adapter("o/l", "", [Listed(path, 9, "a" * 64) for path in paths])


@pytest.mark.parametrize(
    ("lora", "known", "words"),
    [
        (["o/l", "/srv/a:b.gguf"], "--ui-config", f"--lora {STORED},/srv/a:b.gguf"),
        (["/srv/a,b.gguf", HALF], "--ui-config", f'--lora-scaled "/srv/a,b.gguf:1",{STORED}:0.5'),
        (["o/l", "/srv/a:b.gguf"], "--temp", f"--lora {STORED} --lora /srv/a:b.gguf"),
        (["/srv/a,b.gguf", HALF], "--temp", f"/srv/a,b.gguf 1 --lora-scaled {STORED} 0.5"),
    ],
)
def test_each_build_gets_its_own_spelling_and_a_rollback_reads_it(lora, known, words):
    sections = OWN | {f"build {planned(lora[1:]).build.folder}": known}
    (server,) = planned(lora, sections).servers
    assert f"{words} --alias" in " ".join(server.args)
    assert migrate(server.generation.launcher) == server.generation.launch
    assert server.generation.launch.files == [file.path for file in server.files.all]
    stored = stored_plan(server.generation, "", survey(sections), server.files.all)
    assert stored.files.adapters == server.files.adapters


def test_a_colon_beside_a_scale_is_refused():
    assert "that path has a colon" in str(planned(["/srv/a:b.gguf", HALF]).problems)


def test_those_in_args_are_no_model_files():
    (server,) = plan(server={"args": "--lora /srv/l.gguf"}).servers
    assert server.generation.launch.files == [PATH]


@given(
    st.lists(
        st.tuples(st.text('a," 1.').map("/{}".format), st.sampled_from([1, 0, -0.25, 100])),
        min_size=1,
    ),
    st.booleans(),
)
def test_options_read_back_as_the_adapters(adapters, takes_lists):
    assert read_adapters(write_adapters(adapters, takes_lists)) == adapters


def test_a_changed_scale_is_named():
    old, new = (planned(lora).servers[0].generation.launch for lora in ("o/l", HALF))
    assert difference(old, new) == 'with "lora" l.gguf at 0.5'


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"kind": "model"}, "l.gguf is not a LoRA adapter"),
        ({"architecture": "qwen3"}, 'is for the architecture "qwen3"'),
        ({"layers": [79]}, "at least 80 layers"),
    ],
)
def test_an_adapter_that_does_not_suit_the_model_fails_the_plan(keys, phrase):
    known = Knowledge(shapes={PATH: DENSE, STORED: adapter(**keys)})
    assert phrase in planned("o/l", known=known).problems[0].cause


def test_it_counts_where_its_layers_are():
    known = Knowledge(shapes={PATH: DENSE, STORED: adapter()})
    plans = [planned(lora, card(24576), known=known) for lora in (None, "o/l")]
    assert not plans[1].problems
    without, with_it = (each.budget.demands["chat"].estimate() for each in plans)
    assert with_it.cards[0].total - without.cards[0].total == 4 * 4 * (1536 + 576)
    assert with_it.host == without.host


@pytest.mark.parametrize(
    ("reply", "phrase"),
    [
        ([], "has not loaded"),
        ({"error": {"code": 404}}, "has not loaded"),
        ([{"path": "/other", "scale": 0.5}], "has not loaded"),
        ([{"path": STORED, "scale": 1.0}], "has the scale 1, not 0.5"),
    ],
)
def test_the_proof_wants_each_adapter_with_its_scale(reply, phrase):
    (server,) = planned(HALF).servers
    check_adapters(server, json.dumps([{"path": STORED, "scale": 0.50000001}]))
    with pytest.raises(Refused, match=phrase):
        check_adapters(server, json.dumps(reply))
