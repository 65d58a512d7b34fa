"""Options from one release on the build of another, and what a build says of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.help_text import parse_usage
from llamastead.planning.servers.option_check import check_numbers, rejection
from llamastead.planning.servers.translation import translate
from llamastead.settings.args import parse_args
from llamastead.settings.server import read_server
from tests.unit.hosts import cards, plan, refusal

SHARED = "--flash-attn --draft-max --n-gpu-layers --temp --no-context-shift --no-webui"
NEWER = "--fit --cache-ram --context-shift --spec-draft-n-max --ui --no-ui --webui --temperature"
BUILDS = {
    "1.0.0": f"{SHARED} {NEWER} --load-mode",
    "b9222": f"{SHARED} {NEWER} --mlock --mmap --no-mmap --direct-io --defrag-thold",
    "b5649": f"{SHARED} --mlock --no-mmap --defrag-thold",
}


def translated(args, build):
    server = read_server("chat", {"model": "o/r:Q8_0", "args": args})
    return translate(server, frozenset(BUILDS[build].split()))


@pytest.mark.parametrize(
    ("args", "on_each_build"),
    [
        ("--no-mmap", ["--load-mode none", "--no-mmap", "--no-mmap"]),
        ("--no-mmap --mlock", ["--load-mode mlock", *["--no-mmap --mlock"] * 2]),
        ("--mlock --no-mmap", ["--load-mode mlock", *["--no-mmap --mlock"] * 2]),
        ("-lm mlock", ["--load-mode mlock", *["--no-mmap --mlock"] * 2]),
        ("-lm mmap+mlock", ["--load-mode mmap+mlock", "--mlock", "--mlock"]),
        ("-lm auto", ["--load-mode auto", "", ""]),
        ("-lm odd", ["--load-mode odd"] * 3),
        ("--no-mmap --mmap", ["", "--no-mmap --mmap", "--no-mmap"]),
        ("--direct-io", ["--load-mode dio", "--direct-io", "--direct-io"]),
        ("-fa", ["--flash-attn on", "--flash-attn on", "--flash-attn"]),
        ("-fa off", ["--flash-attn off", "--flash-attn off", ""]),
        ("--draft 8", ["--spec-draft-n-max 8", "--spec-draft-n-max 8", "--draft-max 8"]),
        ("--spec-draft-n-max 8", ["--spec-draft-n-max 8", "--spec-draft-n-max 8", "--draft-max 8"]),
        ("--temperature 1", ["--temperature 1", "--temperature 1", "--temp 1"]),
        ("--temp 1", ["--temp 1"] * 3),
        ({"ui": False}, ["--no-ui", "--no-ui", "--no-webui"]),
        ("--no-ui", ["--no-ui", "--no-ui", "--no-webui"]),
        ("--context-shift", ["--context-shift", "--context-shift", ""]),
        ("-dt 0.1", ["", "-dt 0.1", "-dt 0.1"]),
        ("-ngl all", ["--n-gpu-layers all", "--n-gpu-layers all", "--n-gpu-layers 999"]),
        ("--unheard-of -zz 1", ["--unheard-of -zz 1"] * 3),
    ],
)
def test_each_build_gets_its_own_words_and_the_user_is_told(args, on_each_build):
    for build, expected in zip(BUILDS, on_each_build, strict=True):
        result = translated(args, build)
        words = " ".join(map(str, result.options))
        assert words == expected, build
        if isinstance(args, str) and "mlock" not in args and "odd" not in args:
            assert bool(result.changes) == (words != " ".join(map(str, parse_args(args)))), build


def test_variables_before_a_pasted_command_are_its_env():
    entry = {"model": "o/r:Q8_0", "args": "A=1 \\\r\n B='x y' llama-server -c 8", "env": {"A": 1}}
    server = read_server("chat", entry)
    assert (server.env, server.args) == ({"A": "1", "B": "x y"}, parse_args("-c 8"))
    for change, phrase in (
        ({"env": {"A": 2}}, "disagrees"),
        ({"args": "HF_TOKEN=x -c 8"}, "may not"),
    ):
        with pytest.raises(Refused, match=phrase):
            read_server("chat", entry | change)


USAGE = parse_usage("""
----- common -----

-b,    --batch-size N                   how many (default: 2048)
--temp, --temperature N                 how hot (default: 0.80)
-ngl,  --n-gpu-layers N                 a number or 'all' (default: auto)
-ts,   --tensor-split N0,N1,N2,...      shares
-ctv,  --cache-type-v TYPE              KV cache data type for V
                                        allowed values: f16, q8_0,
                                        q4_0
-sm,   --split-mode {none,layer,row}    how to split
-ctxcp, --ctx-checkpoints N
                                        how many (default: 32)
-tb,   --threads-batch N                how many (default: same as --threads)
--poll-batch <0|1>                      whether (default: same as --poll)
-fitt, --fit-target MiB0,MiB1,...       margins, default: 1024
--rope-scale N                          a factor
--alias STRING                          a name
--perf, --no-perf                       whether
""")


@pytest.mark.parametrize(
    "args",
    [
        "-b 2k",
        "-b 1e3",
        "-b 1,024",
        "-b 1.5",
        "--temp 0,7",
        "-ts 3:1",
        "-ngl 9x",
        "-ctxcp 4k",
        "-tb 2.5",
        "--poll-batch 0.5",
        "--fit-target 512,1.5",
    ],
)
def test_a_number_that_would_be_misread_is_refused(args):
    with pytest.raises(Refused, match="would misread"):
        check_numbers(parse_args(args), USAGE)


@given(st.integers(), st.floats(allow_nan=False, allow_infinity=False))
def test_any_real_number_passes_and_fails_with_a_letter_after_it(whole, fraction):
    args = {
        "batch-size": whole,
        "temp": fraction,
        "rope-scale": fraction,
        "tensor-split": [whole, fraction],
    }
    check_numbers(parse_args(args | {"alias": "7b", "ngl": "all"}), USAGE)
    with pytest.raises(Refused):
        check_numbers(parse_args({"temp": f"{fraction}k"}), USAGE)


@given(st.text("-ab N,\n{}|:", max_size=80))
def test_any_help_text_gives_only_names_that_it_holds(text):
    for name, usage in parse_usage(text).items():
        assert name in text
        assert all(value in text for value in usage.values)


@pytest.mark.parametrize(
    ("args", "said", "advice"),
    [
        ("--tensor-spilt 1", "error: invalid argument: --tensor-spilt", '"--tensor-split"?'),
        ({"ctxcp": 1}, "error: invalid argument: --ctxcp", '"-ctxcp"?'),
        ("-sm layers", 'error while handling argument "-sm": invalid value', '"layer"?'),
        ("-ctv Q8_0", 'error while handling argument "--cache-type-v": no', '"q8_0"?'),
        (
            "-ctv q3_0",
            'error while handling argument "--cache-type-v": no',
            "f16, q8_0, q4_0. A type from a fork",
        ),
        (
            "-b x",
            'error while handling argument "--batch-size": stoi',
            "takes N, and --help says:\n  | how many",
        ),
        ("", "error while handling argument: failed to open file '/home/t'", "cannot see /home"),
        ("", "Segmentation fault", "build is broken"),
    ],
)
def test_a_rejection_names_the_nearest_valid_name_or_value(args, said, advice):
    (problem,) = rejection(f"a warning\n{said}\n\nusage:\nlong", parse_args(args), USAGE).problems
    assert said in problem.cause
    assert advice in problem.fix


def kernels(args, sections=None, **settings):
    build = plan(cards("2204") if sections is None else sections, {"args": args}, **settings).build
    return build.folder, [word for word in build.cmake if "FA_" in word]


def test_flash_attention_is_built_for_the_pairs_in_use_and_nothing_else_rebuilds():
    plain = kernels("")
    for args in (
        "-ctk q8_0 -ctv q8_0",
        "-ctk f8_e4m3 -ctv f8_e4m3",
        "-ctk q4_1 -fa off",
        "-ctv q3_0",
    ):
        assert kernels(args) == plain
    folder, flags = kernels("-fa on -ctk q4_1 -ctv q8_0")
    assert folder != plain[0]
    assert flags == ["-DGGML_CUDA_FA_QUANTS=bf16-bf16;f16-f16;q4_0-q4_0;q4_1-q8_0;q8_0-q8_0"]
    assert "q8_0-f16" in kernels("-ctkd q8_0")[1][0]
    assert kernels("-ctk q4_1", {}) == kernels("", {})
    own = ["-DGGML_CUDA_FA_QUANTS=all"]
    assert kernels("-ctk q4_1", llama_cmake_args=own)[1] == own


def test_cache_types_that_cannot_work_are_known_before_the_build():
    assert "needs flash attention" in refusal({}, {"args": "-ctv q8_0 -fa off"})
    (warning,) = (d for d in plan({}, {"args": "-ctv q3_0"}).decisions if d.warning)
    assert "q4_0" in warning.reason
    assert "llama_repo" in warning.reason
