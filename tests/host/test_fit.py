"""The estimate against the real llama-fit-params, and in a deploy."""

import random
import shlex
from pathlib import Path

import pytest

from llamastead.memory.choices import read_choices
from llamastead.memory.estimate import HOST, MIB, Model, estimate
from llamastead.memory.shape import shape_of
from llamastead.settings.args import parse_args
from llamastead.upstream.headers import local_header
from tests.lab import cache, models
from tests.lab.hub import Blob
from tests.lab.site import server


@pytest.fixture(scope="module")
def machine(first_deploy):
    machine = first_deploy[0].machine
    source, ggml = Path(models.__file__).with_name("cards_backend.c"), cache.source() / "ggml"
    (machine.root / "srv/fit").mkdir()
    includes = (f"-I{ggml}/include", f"-I{ggml}/src")
    cache.run("gcc", "-shared", "-fPIC", *includes, source, "-o", machine.root / "srv/fit/cards.so")
    yield machine
    machine.sh("rm -r /srv/fit")


def spread(family, layers):
    chance = random.Random(family)
    for cards in (0, 1, 1, 1, 2, 2):
        flash = chance.random() < 0.8
        kinds = ["f16", "q8_0", "q4_0", "q5_1"] if flash else ["f16"]
        kind = chance.choice(kinds)
        words = f"-c {chance.choice([2048, 8193, 32000, 100000])} -np {chance.choice([1, 2, 5])}"
        words += f" -ub {chance.choice([128, 512, 1024])} -fa {'on' if flash else 'off'}"
        words += f" -ctk {kind} -ctv {kind if 'MLA' in family else chance.choice(kinds)}"
        words += chance.choice(["", "", " --swa-full"])
        words += f" -dev {','.join(f'CUDA{n}' for n in range(cards)) or 'none'}"
        if cards:
            words += f" -ngl {chance.choice([999, 999, chance.randint(1, layers)])}"
            words += f" -ncmoe {chance.choice([0, chance.randint(1, layers)])}"
            words += chance.choice(["", "", "", " -nkvo", r" -ot 'blk\.1\d\.ffn_up=CPU'"])
        if cards == 2:
            words += chance.choice(["", " -ts 9,17", " -ts 3,1"])
        yield cards, words


@pytest.mark.parametrize("family", models.FAMILIES)
def test_weights_and_context_are_within_a_hundredth_of_llama_fit_params(machine, family):
    path = models.FAMILIES[family]().write(machine.root / "srv/fit/model.gguf")
    shape = shape_of([local_header(path)])
    for cards, words in spread(family, shape.main_layers):
        said = machine.sh(
            "GGML_BACKEND_PATH=/srv/fit/cards.so llama-fit-params -m /srv/fit/model.gguf "
            f"--fit-print on --no-repack {shlex.join(shlex.split(words))}"
        )
        theirs = [[int(figure) for figure in line.split()[1:]] for line in said.splitlines()]
        result = estimate(Model(shape), read_choices(parse_args(words), {}, False), [2**34] * cards)
        assert not result.unknown
        for place, (weights, context, _) in zip([*range(cards), HOST], theirs, strict=True):
            # It prints whole MiB, rounded down.
            ours = (result.on(place).weights // MIB, result.context_on(place) // MIB)
            assert ours == pytest.approx((weights, context), rel=0.01, abs=1), words


def test_a_deploy_refuses_before_the_download_and_auto_stays_what_it_came_to(site):
    chat, before = site.servers["chat"], site.invocations()
    header, size = models.llama_8b().parts(words=True)
    site.hub.publish("lab/large", {"large-Q4_K_M.gguf": Blob.hollow(header, size)})
    site.hub.reset()
    site.servers["large"] = server(model="lab/large:Q4_K_M", args={"ctx-size": 8_000_000})
    site.deploy().fails("this host's RAM has", "by the build's llama-fit-params", '"ctx-size": ')
    assert site.hub.bytes_sent < 4 * len(header)
    assert site.machine.sh("ls /var/tmp | grep llamastead; true") == ""
    del site.servers["large"]
    assert site.invocations() == before

    chat["args"]["ctx-size"] = "auto"
    assert '"auto" is ctx-size 8192' in site.converge().text
    assert site.option("chat", "--ctx-size") == "8192"
    assert "ctx_size: 8192" in site.folder.lock.read_text()
    site.folder.lock.write_text(site.folder.lock.read_text().replace("size: 8192", "size: 1024"))
    site.converge()
    assert site.option("chat", "--ctx-size") == "1024"
