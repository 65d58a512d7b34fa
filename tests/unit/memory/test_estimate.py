"""The estimate against figures, in MiB, from load logs that people have published."""

import pytest

from llamastead.formats.gguf import read_header
from llamastead.memory.choices import read_choices
from llamastead.memory.estimate import MIB, Model, estimate
from llamastead.memory.shape import Layer, Shape, shape_of
from llamastead.settings.args import parse_args
from tests.lab import models

Q8 = "-ctk q8_0 -ctv q8_0"


def shape(model, **options):
    header, size = model.parts(**options)
    return shape_of([read_header(lambda start, end: header[start:end].ljust(end - start), size)])


def estimated(model, words, cards=1, **parts):
    choices = read_choices(parse_args(words), {}, "--mlock" in words)
    return estimate(Model(shape(model), **parts), choices, [2**35] * cards)


def total(result, part):
    return sum(getattr(use, part) for use in (*result.cards, result.host)) / MIB


QWEN_35B = models.qwen35("35B", experts=models.IQ3_XXS)
GPT_OSS = models.gpt_oss_20b()
LITE = models.deepseek2(mla=False)


@pytest.mark.parametrize(
    ("model", "words", "kv", "recurrent"),
    [
        # That early build gave its second context the same cache type, and kept no extra states.
        (
            models.qwen35("27B", mtp=True),
            f"-c 131072 {Q8} --spec-type draft-mtp -ctkd q8_0 -ctvd q8_0 --spec-draft-n-max 0",
            4352 + 272,
            598.5,
        ),
        (models.qwen35("35B", mtp=True), f"-c 262144 -np 1 {Q8} -b 8192 -ngl 41", 2720, 62.81),
        (models.qwen35("4B", mtp=True), f"-c 131072 -np 1 {Q8}", 2176, 50.25),
        (models.qwen35("4B", mtp=True), f"-c 131072 -np 1 {Q8} --spec-type draft-mtp", 2688, 201),
        (GPT_OSS, "-c 16384 -np 8 -b 256 -ub 256 -ncmoe 20", 384 + 96, 0),
        (QWEN_35B, "-c 8192 -np 8 -ncmoe 34", 160, 502.5),
        (LITE, "-c 8192 -np 8 -ncmoe 24", 2160, 0),
        (models.llama_8b(), "-c 8192 -np 4 -fa off", 1024, 0),
        (models.gemma4("E2B"), "-c 2048 -np 1 --swa-full", 12 + 24, 0),
        (models.gemma4("26B"), "-c 8192 -np 8", 1760, 0),
        (models.deepseek2(mla=True), f"-c {152320 * 3} -np 3 {Q8}", 12535.09, 0),
        (models.qwen3(), "-c 4096 -np 1", 576, 0),
        (models.qwen3(), "-c 12288 -np 1", 1728, 0),
        *((GPT_OSS, f"-c 8192 -np 8 -ub {ub}", 192 + kv, 0) for ub, kv in [(128, 48), (1024, 192)]),
        *(
            (GPT_OSS, f"-c 8192 -np 8 -kvu -ub {n}", 192 + kv, 0)
            for n, kv in [(128, 30), (512, 36)]
        ),
        *(
            (QWEN_35B, f"-c {asked} -np {slots}", cells * 20 / 1024, 62.8125 * slots)
            for asked, slots, cells in [(8000, 8, 8192), (8193, 8, 10240), (8192, 5, 8960)]
        ),
    ],
)
def test_kv_and_recurrent_state_are_within_a_hundredth(model, words, kv, recurrent):
    result = estimated(model, words)
    assert (total(result, "kv"), total(result, "recurrent")) == pytest.approx(
        (kv, recurrent), rel=0.01
    )


def test_each_layers_cache_is_where_the_layer_is():
    split = estimated(QWEN_35B, f"-c 131072 -np 1 {Q8} -ts 9,17", cards=2)
    assert [use.recurrent / MIB for use in split.cards] == pytest.approx([25.12, 37.69], rel=0.01)
    assert split.cards[0].kv * 7 == split.cards[1].kv * 3
    partial = estimated(models.qwen35("35B", mtp=True), "-np 1 -ngl 41")
    assert partial.host.recurrent / MIB == pytest.approx(2.09, rel=0.01)
    sliding = estimated(models.gemma4("26B"), "-c 262144 -np 1 -ub 288 -ngl 30")
    assert sliding.host.kv == 12 * MIB


@pytest.mark.parametrize(
    ("model", "words", "card", "host"),
    [
        (models.qwen35("35B", mtp=True), f"-c 262144 -np 1 {Q8} -ncmoe 37", 820.53, 276.38),
        (models.qwen35("4B", mtp=True), f"-c 131072 -np 1 {Q8}", 690.28, None),
        (GPT_OSS, "-c 16384 -np 8 -ub 256 -ncmoe 20", 169.67, 6.88),
        *(
            (QWEN_35B, f"-c 8192 -np 8 -ncmoe 34 -ub {ub}", mib, None)
            for ub, mib in [(256, 205), (512, 214), (1024, 232)]
        ),
        *(
            (LITE, f"-c 8192 -np 8 -ncmoe 24 -ub {ub}", mib, None)
            for ub, mib in [(256, 124.39), (512, 149.77), (1024, 200.54)]
        ),
        (models.qwen3(), "-c 12288 -np 1", 89.01, 32.02),
    ],
)
def test_compute_is_within_a_fifth_or_150_mib_of_recent_builds(model, words, card, host):
    result = estimated(model, words)
    assert result.cards[0].compute / MIB == pytest.approx(card, rel=0.2, abs=150)
    assert host is None or result.host.compute / MIB == pytest.approx(host, rel=0.2, abs=10)


def test_u5_a_quantized_cache_needs_one_layer_in_f16_too():
    plain, small = (estimated(QWEN_35B, f"-c 262144 {kind}").cards[0] for kind in ("", Q8))
    assert 450 < (small.compute - plain.compute) / MIB <= 512


def test_u6_the_prompt_cache_checkpoints_and_what_mlock_pins_are_in_ram():
    result = estimated(QWEN_35B, "-np 1 -ncmoe 40 --ctx-checkpoints 64 --mlock --no-mmap")
    assert (result.prompt_cache, result.checkpoints) == (8192 * MIB, 64 * 62.8125 * MIB)
    assert result.locked == result.host.weights > 11 * 2**30
    assert estimated(models.llama_8b(), "-cram 0").checkpoints == 0


def test_with_mmap_each_file_is_locked_from_its_first_tensor_in_ram_to_its_last():
    sizes = {"output.weight": 1, "token_embd.weight": 2, "blk.0.a": 4, "blk.0.ffn_up_exps": 8}
    sizes |= {"blk.1.a": 16, "blk.1.ffn_up_exps": 32, "blk.2.a": 64, "blk.2.ffn_up_exps": 128}

    def locked(words, shards):
        model = Shape("llama", sizes, (Layer(),) * 3, 0, "", shards=shards)
        choices = read_choices(parse_args(words), {}, True)
        return estimate(Model(model), choices, [2**30]).locked

    assert locked("-ncmoe 2", (8,)) == 2 + 4 + 8 + 16 + 32
    assert locked("-ncmoe 2", (4, 4)) == 2 + 4 + 8 + 32
    assert locked("-ncmoe 2 --no-mmap", (8,)) == 2 + 8 + 32


def test_a_projector_a_draft_and_a_head_add_to_the_card():
    model = models.qwen35("27B", mtp=True)
    alone = estimated(model, "-c 8192 -np 1").cards[0]
    assert estimated(model, "-c 8192 -np 1", projector=MIB).cards[0].weights == alone.weights + MIB
    assert estimated(model, "-c 8192 -np 1 --no-mmproj-offload", projector=MIB).cards[0] == alone
    drafted = estimated(model, "-c 8192 -np 1", draft=shape(models.qwen3())).cards[0]
    assert (drafted.kv - alone.kv, drafted.recurrent) == (1152 * MIB, alone.recurrent)
    head = shape(model, names=[name for name in model.tensors if name.startswith("blk.64.")])
    beside = estimated(model, "-c 8192 -np 1", draft=head).cards[0]
    assert beside == estimated(model, "-c 8192 -np 1 --spec-type draft-mtp").cards[0]
    assert beside.recurrent == 4 * alone.recurrent


def test_variables_count_and_the_command_line_wins():
    env = {"LLAMA_ARG_CTX_SIZE": "100", "LLAMA_ARG_N_PARALLEL": "2", "LLAMA_ARG_KV_UNIFIED": "1"}
    choices = read_choices(parse_args({"c": 200, "kv-offload": False}), env, False)
    assert (choices.context, choices.slots, choices.unified, choices.kv_offload) == (
        200,
        2,
        True,
        False,
    )
