"""`llamastead fit`, on files here and on a stand-in for the Hub."""

import json
import struct
import tracemalloc

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.cli.fit import fit as command
from llamastead.formats.gguf import NotGguf, read_header
from llamastead.memory.choices import read_choices
from llamastead.memory.estimate import Model, estimate
from llamastead.memory.shape import shape_of
from tests.lab import gguf, models
from tests.lab.hub import Blob, Hub

FIRST_SET_UP = (
    "-ngl 99 -fa 1 -c 163840 --cache-type-k q4_0 --cache-type-v q4_0 --swa-full "
    "--ctx-checkpoints 64 --kv-unified --mlock -np 1 -b 512 -ub 256 --no-mmap --host 0.0.0.0"
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hub(monkeypatch):
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


def fit(model, options, code=0):
    ran = CliRunner().invoke(command, [str(model), *options.split()])
    assert isinstance(ran.exception, Refused | SystemExit | None), ran.exception
    assert ran.exit_code == code, (ran.output, ran.exception)
    if isinstance(ran.exception, Refused):
        return str(ran.exception)
    return json.loads(ran.stdout) if "--json" in options else " ".join(ran.output.split())


def test_the_first_set_up_has_900_mib_of_kv_and_62_8_of_state(tmp_path):
    path = models.qwen35("35B", experts=models.IQ3_XXS).write(tmp_path / "m.gguf")
    said = fit(path, f"--vram 16GiB --json -- {FIRST_SET_UP}")
    assert (said["gpus"][0]["kv"], said["gpus"][0]["recurrent"]) == (900, 62.81)
    assert said["max_context_by_type"]["f16"] < said["max_context"] == 262144
    shown = fit(path, f"--vram 16GB --ram 32g -- {FIRST_SET_UP}")
    for phrase in (
        "[WWWW",
        "900.0",
        "62.8",
        "It fits",
        "memory lock",
        "KV cache type",
        "an estimate",
    ):
        assert phrase in shown


def test_a_20_gb_model_on_6_gb_gets_33_to_37_layers_of_experts_on_the_cpu(tmp_path):
    path = models.qwen35("35B", body=models.Q8_0).write(tmp_path / "m.gguf")
    assert 20e9 < path.stat().st_size < 21e9
    count = fit(path, "--vram 6GiB --json -- -c 4096 --n-cpu-moe auto")["n_cpu_moe"]
    assert 33 <= count <= 37
    said = fit(path, f"--vram 6GiB --json -- -c 4096 --n-cpu-moe {count - 1}", 1)
    assert f'"n-cpu-moe": {count}' in said["nearest"]


def test_the_largest_context_fits_and_the_next_does_not_and_each_suggestion_does(tmp_path):
    path = models.llama_8b().write(tmp_path / "m.gguf")
    most = fit(path, "--vram 8GiB --json")["max_context"]
    fit(path, f"--vram 8GiB -- -c {most}")
    nearest = fit(path, f"--vram 8GiB --json -- -c {most + 256}", 1)["nearest"]
    assert len(nearest) == 4
    for change in nearest[:3]:
        words = " ".join(f"--{k} {v}" for k, v in json.loads(f"{{{change}}}").items())
        fit(path, f"--vram 8GiB -- -c {most + 256} {words}")
    assert fit(path, "--vram 4GiB,4GiB --json -- -c 4096")["gpus"][1]["kv"] == 240
    assert fit(path, "--vram 2GiB --json -- -ngl auto")["host"]["weights"] > 2500


def test_u6_a_default_prompt_cache_can_outgrow_the_ram(tmp_path):
    path = models.qwen35("35B", experts=models.IQ3_XXS).write(tmp_path / "m.gguf")
    options = "--vram 6GiB --ram 16GiB --json -- -c 4096 -ncmoe 34"
    change = json.loads(f"{{{fit(path, options)['nearest'][0]}}}")
    assert not fit(path, options + "".join(f" --{k} {v}" for k, v in change.items()))["nearest"]


def test_an_unknown_architecture_gets_its_weights_and_no_guess(tmp_path):
    model = models.llama_8b()
    model.architecture = "novel"
    path = model.write(tmp_path / "m.gguf")
    said = fit(path, "--vram 8GiB --json", 1)
    assert (said["fits"], said["max_context"], said["gpus"][0]["kv"]) == (None, None, None)
    assert said["gpus"][0]["weights"] > 4000
    assert 'do not know the architecture "novel"' in fit(path, "--vram 8GiB", 1)
    assert fit(path, "--vram 2GiB --json", 1)["fits"] is False


def test_only_headers_travel_each_once_and_one_vocabulary_serves_all_quants(hub, tmp_path):
    model, names = models.qwen35("9B"), list(models.qwen35("9B").tensors)
    shards = {
        "m-Q4_K_M-00001-of-00002.gguf": model.parts(words=True, names=names[:100]),
        "m-Q4_K_M-00002-of-00002.gguf": model.parts(names=names[100:]),
    }
    others = {
        f"m-{name}.gguf": models.qwen35("9B", body=kind).parts(words=True)
        for name, kind in (("Q8_0", models.Q8_0), ("Q6_K", models.Q6_K))
    }
    hub.publish("o/r", {name: Blob.hollow(*parts) for name, parts in (shards | others).items()})
    said = fit("o/r:q4_k_m", "--vram 8GiB --json")
    assert said == fit(model.write(tmp_path / "m.gguf"), "--vram 8GiB --json")
    assert 0 < hub.bytes_sent <= 2 * sum(len(header) for header, _ in shards.values())

    hub.reset()
    quants = fit("o/r", "--vram 8GiB --json")["quants"]
    assert {name: each["fits"] for name, each in quants.items()} == {
        "Q4_K_M": True,
        "Q6_K": True,
        "Q8_0": False,
    }
    assert quants["Q4_K_M"]["max_context"] == said["max_context"] > quants["Q6_K"]["max_context"]
    assert 0 < hub.bytes_sent < 2**20
    hub.reset()
    assert "the quant Q6_K" in fit("o/r:Q8_0", "--vram 8GiB", 1)
    assert hub.bytes_sent == 0
    for file in (tmp_path / "cache").rglob("*.json"):
        file.write_text('{"values": 1')
    assert fit("o/r:q4_k_m", "--vram 8GiB --json") == said


def _array(kind, count):
    return struct.pack("<IIQ", 9, kind, count)


ONE_KEY = b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + gguf.string("k")
WHOLE, SIZE = models.qwen3().parts()


@pytest.mark.parametrize(
    ("content", "size", "phrase"),
    [
        (b"", 0, "ends inside its header"),
        (b"<html>Sign in</html>", 2**30, "not a GGUF file"),
        (WHOLE[:-40], len(WHOLE) - 40, "ends inside its header"),
        (WHOLE, SIZE // 2, "ends inside its tensor"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 1), 2**30, "declares over 100000"),
        (ONE_KEY + _array(8, 2**40), 2**30, "declares a size of over 64 MiB"),
        (ONE_KEY + struct.pack("<IQ", 8, 2**62), 2**30, "declares a size of over 64 MiB"),
        (ONE_KEY + _array(9, 1) + struct.pack("<IQ", 9, 1) * 999, 2**30, "nested too deep"),
        (ONE_KEY + _array(9, 5_000_000), 2**30, "too many arrays"),
        (gguf.projector(8), 999, "it is a projector"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_whole_model_is_refused_in_bounded_memory(
    tmp_path, content, size, phrase
):
    with (path := tmp_path / "m.gguf").open("wb") as file:
        file.write(content)
        file.truncate(size)
    tracemalloc.start()
    try:
        assert phrase in fit(path, "--vram 8GiB", 1)
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "code", "phrase"),
    [
        ("--vram 16", 2, "may be MiB or GiB"),
        ("--vram 8GiB -c 4096", 2, "go after --"),
        ("--vram 8GiB -- --ctx-sise 9", 0, "Did you mean --ctx-size?"),
        ("--vram 8GiB -- -dev CUDA1", 1, "a card whose memory is not given with --vram"),
        ("--vram 1GiB -- -dev none", 0, "It fits"),
        ("--vram lots", 2, "is not a size"),
        ("--vram 8GiB -- -c 64k", 1, "a whole number of tokens"),
        ("--vram 8GiB -- -ub 2k", 1, "would misread"),
        ("--vram 8GiB -- -ts a,b", 1, "Give numbers"),
        ("--vram 8GiB -- -ctk q3_0", 1, 'the cache type "q3_0"'),
        ("--vram 8GiB --mmproj ./missing.gguf", 1, "is not a file"),
    ],
)
def test_bad_options_name_their_cause(tmp_path, options, code, phrase):
    assert phrase in fit(models.qwen3().write(tmp_path / "m.gguf"), options, code)


SMALL, SMALL_SIZE = models.gemma4("26B").parts(
    names=["token_embd.weight", "blk.3.ffn_up_exps.weight"]
)


@given(
    st.lists(
        st.tuples(st.integers(0, len(SMALL) - 1), st.binary(min_size=1, max_size=4)), max_size=4
    )
)
def test_a_damaged_header_is_refused_or_estimated_and_never_read_twice_over(damage):
    data, fetched = bytearray(SMALL), []
    for at, junk in damage:
        data[at : at + len(junk)] = junk

    def fetch(start, end):
        fetched.append(end - start)
        return bytes(data[start:end]).ljust(end - start, b"\0")

    try:
        header = read_header(fetch, SMALL_SIZE)
        result = estimate(Model(shape_of([header])), read_choices((), {}, False), [2**33, 0])
    except NotGguf:
        return
    assert sum(fetched) <= 2 * header.length
    assert all(use.total >= 0 for use in result.cards)
