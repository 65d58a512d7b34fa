import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.formats.quants import Listed, choose_draft, choose_model, choose_projector
from llamastead.planning.models.files import safe_name

QUANTS = ["Q4_0", "Q8_0", "UD-IQ3_XXS", "UD-Q4_K_M", "UD-Q6_K", "UD-Q6_K_XL", "MXFP4_MOE"]
SHARDS = [f"BF16/Qwen3.8-27B-BF16-0000{n}-of-00002.gguf" for n in (1, 2)]
OTHERS = [
    "MTP/mtp-Qwen3.8-27B-Q4_0.gguf",
    "MTP/Qwen3.8-27B-Q5_0-MTP.gguf",
    "imatrix_unsloth.gguf",
    "imatrix_unsloth.gguf_file",
    "mmproj-BF16.gguf",
    "mmproj-F16.gguf",
    "README.md",
]


def listing(*paths):
    return [Listed(path, 2**30, "a" * 64) for path in paths]


FILES = listing(*(f"Qwen3.8-27B-{quant}.gguf" for quant in QUANTS), *SHARDS, *OTHERS)


def paths(choice, files=FILES):
    return [file.path for file in choose_model("o/r", choice, files)]


@given(st.sampled_from(QUANTS), st.permutations(FILES), st.sampled_from([str.lower, str.upper]))
def test_a_quant_means_its_own_file_in_any_order_and_case(quant, files, case):
    assert paths(case(quant), files) == [f"Qwen3.8-27B-{quant}.gguf"]


@pytest.mark.parametrize("choice", ["Q4_K_M", "Q6_K", "F16", "Q5_0", "Q4", "mmproj-F16.gguf"])
def test_nothing_is_substituted_and_the_offer_is_listed(choice):
    with pytest.raises(Refused, match=r"Choose one of: .*UD-Q4_K_M \(1.0 GiB\).*BF16 \(2.0 GiB\)"):
        paths(choice)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["m-BF16", "m-Q8_0", "m-q4_k_m", "m-Q4_K_S"], "m-q4_k_m"),
        (["m-Q8_0", "m-UD-Q4_K_M"], "m-UD-Q4_K_M"),
        (["m-BF16", "m-Q8_0", "m-IQ4_K_M", "mtp-m-Q4_K_M"], "m-Q8_0"),
        (["z-Q4_0", "mmproj-Q8_0", "imatrix", "n"], "n"),
    ],
)
def test_no_quant_means_what_llama_cpp_would_take(names, chosen):
    files = listing(*(f"{name}.gguf" for name in names))
    assert paths("", files) == [f"{chosen}.gguf"]
    assert choose_draft("o/r", "", files, heads_first=False)[0].path == f"{chosen}.gguf"


def test_no_quant_takes_every_shard_and_never_a_drafter():
    assert paths("", listing(*SHARDS, *OTHERS[:1])) == SHARDS
    files = listing("assistant-Q4_K_M.gguf", "m-Q8_0.gguf")
    (pin,) = choose_model("o/r", "", files, lambda group: "assistant" in group[0].path)
    assert pin.path == "m-Q8_0.gguf"
    with pytest.raises(Refused, match="holds no GGUF model"):
        paths("", listing("mmproj-F16.gguf", "README.md"))


def test_shards_come_whole_and_in_order():
    assert paths("bf16", FILES[::-1]) == paths(SHARDS[1]) == SHARDS
    with pytest.raises(Refused, match=f"lacks {SHARDS[0]}"):
        paths("BF16", listing(SHARDS[1]))


@pytest.mark.parametrize("kind", ["dflash-", "eagle3-", "dspark-", "mtp-", "DFlash/"])
def test_a_drafter_is_never_the_model_and_makes_none_ambiguous(kind):
    drafter = f"{kind}Big-Q8_0.gguf"
    with pytest.raises(Refused, match=r'no model "Q8_0".\s+Choose one of: Q4_K_M \(1.0 GiB\)\.'):
        paths("Q8_0", listing("Big-Q4_K_M.gguf", drafter))
    files = listing("Big-Q8_0.gguf", drafter)
    assert paths("Q8_0", files) == ["Big-Q8_0.gguf"]
    assert choose_draft("o/r", "Q8_0", files, heads_first=True)[0].path == drafter


@pytest.mark.parametrize("name", ["Big-Q4_K_M-mtp", "Big-mtp-Q4_K_M", "Big-DFlash-Q4_K_M"])
def test_where_a_name_leaves_doubt_the_header_decides_and_else_the_size(name):
    file, other = Listed(f"{name}.gguf", 2**26, "a" * 64), listing("Big-Q8_0.gguf")
    assert paths("Q4_K_M", [file]) == [file.path]
    assert choose_model("o/r", "Q4_K_M", [file, *other], lambda _: False)[0].path == file.path
    with pytest.raises(Refused):
        paths("Q4_K_M", [file, *other])
    with pytest.raises(Refused):
        choose_model("o/r", "Q4_K_M", [file], lambda _: True)


def test_a_whole_model_under_a_drafters_name_is_taken_on_its_headers_word():
    files = listing("MTP/Big-Q4_K_M.gguf", "Big-Q8_0.gguf")
    for choice in ("Q4_K_M", files[0].path):
        assert choose_model("o/r", choice, files, lambda _: False)[0].path == files[0].path


def test_of_two_plain_names_the_one_whose_header_drafts_is_passed_over():
    files = listing("Big-Q8_0.gguf", "Big-assistant-Q8_0.gguf")
    (pin,) = choose_model("o/r", "Q8_0", files, lambda group: "assistant" in group[0].path)
    assert pin.path == "Big-Q8_0.gguf"


def test_two_matches_are_refused_with_both_paths():
    with pytest.raises(Refused, match=r"a-Q8_0.gguf .*b-Q8_0.gguf"):
        paths("Q8_0", listing("a-Q8_0.gguf", "b-Q8_0.gguf"))


@pytest.mark.parametrize("digest", ["", "*" * 64, "a" * 40])
def test_a_file_without_a_real_hash_is_refused(digest):
    with pytest.raises(Refused, match="no usable SHA-256"):
        paths("Q8_0", [Listed("m-Q8_0.gguf", 1, digest)])


@pytest.mark.parametrize(
    ("choice", "path"),
    [
        ("auto", "mmproj-F16.gguf"),
        ("bf16", "mmproj-BF16.gguf"),
        ("MMPROJ-bf16.gguf", "mmproj-BF16.gguf"),
    ],
)
def test_a_projector_is_chosen_by_precision_or_path(choice, path):
    assert choose_projector("o/r", choice, FILES).path == path


def test_a_missing_projector_is_refused():
    with pytest.raises(Refused, match="holds no projector"):
        choose_projector("o/r", "auto", listing("m-Q8_0.gguf"))


@given(st.text(st.sampled_from("a.-/ $'\n\\é") | st.characters(), max_size=300))
def test_any_name_from_the_hub_becomes_one_plain_file_name(name):
    safe = safe_name(f"{name}-00001-of-00002.gguf")
    assert safe.endswith("-00001-of-00002.gguf")
    assert safe[0] not in ".-"
    assert len(safe) < 250
    assert all(char.isascii() and (char.isalnum() or char in "._+-") for char in safe)
