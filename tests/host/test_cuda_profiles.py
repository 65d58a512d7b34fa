"""Full-size models, as a header and a hole, through the real CUDA build on a simulated card."""

import pytest

from llamastead.memory.choices import read_choices
from llamastead.memory.estimate import Model, estimate
from llamastead.memory.shape import shape_of
from llamastead.settings.args import parse_args
from llamastead.settings.profile import profile_names
from llamastead.upstream.headers import local_header
from tests.lab import models
from tests.lab.full_size import serve_profile
from tests.lab.simulated import Card
from tests.lab.site import server

pytestmark = pytest.mark.slow


def hollow(site, model, **keys):
    path = model.write(site.machine.root / "srv/hollow.gguf", extra=model.tokenizer())
    return path, server(model="/srv/hollow.gguf", known_answer=False, **{"mlock": False} | keys)


@pytest.mark.parametrize("name", profile_names(None))
def test_a_profile_loads_on_its_card_within_a_fiftieth_of_the_plan(cuda, gpus, name):
    ran, vram = serve_profile(cuda, gpus, name)
    print(name, vram)
    assert "On CUDA0" in ran.text
    assert vram.planned == pytest.approx(vram.allocated, rel=0.02)
    if name == "qwen3.6-35b-6gb":
        assert cuda.machine.locked_kib("chat") > 15.5 * 2**20


def test_auto_from_a_run_that_found_the_card_full_is_not_refused_later(cuda, gpus):
    gpus.fit(Card(mib=8192))
    gpus.compute_nothing()
    cuda.servers["chat"] = hollow(cuda, models.llama_8b(), args={"ctx-size": "auto"})[1]
    cuda.converge()
    serve_profile(cuda, gpus, "qwen3.6-35b-6gb")  # which is disabled at first
    assert f"ctx_size: {cuda.option('chat', '--ctx-size')}" in cuda.folder.lock.read_text()


def test_two_large_servers_with_no_context_both_find_room(cuda, gpus):
    gpus.fit(Card(mib=16384))
    gpus.compute_nothing()
    for name in ("a", "b"):
        cuda.servers[name] = hollow(cuda, models.qwen35("9B"), args={"ctx-size": None})[1]
    cuda.converge()
    assert cuda.option("a", "--ctx-size") == cuda.option("b", "--ctx-size")
    assert 15_300 < gpus.used()[0] < 16_000


@pytest.mark.parametrize("words", ["-ncmoe 12", r"-ot 'blk\.1?[13579]\.ffn_.*_exps=CPU'"])
def test_under_mmap_the_estimate_is_what_is_really_locked(cuda, gpus, words):
    gpus.fit(Card(mib=24576))
    gpus.compute_nothing()
    args = f"-c 4096 {words}"
    path, cuda.servers["chat"] = hollow(cuda, models.qwen35("35B"), mlock=True, args=args)
    cuda.converge()
    model, choices = Model(shape_of([local_header(path)])), read_choices(parse_args(args), {}, True)
    result = estimate(model, choices, [24576 << 20])
    assert result.locked == pytest.approx(cuda.machine.locked_kib("chat") << 10, rel=0.001)
    assert result.locked > 1.03 * result.host.weights


def test_auto_fills_the_card_for_an_architecture_that_only_the_build_knows(cuda, gpus):
    gpus.fit(Card(mib=8192))
    gpus.compute_nothing()
    model = models.llama_8b()
    model.architecture = "minicpm"
    path, cuda.servers["chat"] = hollow(cuda, model, args={"ctx-size": "auto"})
    assert shape_of([local_header(path)]).unknown
    cuda.converge()
    assert f"ctx_size: {cuda.option('chat', '--ctx-size')}" in cuda.folder.lock.read_text()
    assert 7200 < gpus.used()[0] < 7700
