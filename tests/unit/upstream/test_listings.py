"""Unsloth's repositories as third parties listed them in 2026, each with its traps."""

import pytest

from llamastead.base.problems import Refused
from llamastead.formats.quants import Listed, choose_draft, choose_model, choose_projector, on_offer

GB = 10**9


def repo(stem, quants, others):
    sizes = {f"{stem}-{quant}.gguf": 10 * GB for quant in quants.split()} | others
    return stem, quants.split(), [Listed(path, size, "a" * 64) for path, size in sizes.items()]


def shards(folder, stem, *sizes):
    name = f"{folder}/{stem}-{folder}-{{:05}}-of-{len(sizes):05}.gguf"
    return {name.format(number): size for number, size in enumerate(sizes, 1)}


def projectors(*precisions):
    return {f"mmproj-{precision}.gguf": 927607488 for precision in precisions}


DENSE = repo(
    "Qwen3.8-27B",
    "Q4_0 Q4_1 Q8_0 UD-IQ1_S UD-IQ1_M UD-IQ2_XXS UD-IQ2_S UD-Q2_K_XL UD-IQ3_XXS UD-IQ3_S "
    "UD-Q3_K_XL UD-IQ4_XS UD-Q4_K_S UD-Q4_K_M UD-Q4_K_XL UD-Q5_K_S UD-Q5_K_M UD-Q5_K_XL UD-Q6_K "
    "UD-Q6_K_M UD-Q6_K_L UD-Q6_K_XL UD-Q8_K_L UD-Q8_K_XL",
    shards("BF16", "Qwen3.8-27B", 49986159616, 4671576000)
    | projectors("BF16", "F16")
    | {"MTP/mtp-Qwen3.8-27B-Q4_0.gguf": 1369590656, "imatrix_unsloth.gguf": 13642656},
)
SMALL = repo(
    "Qwen3.5-9B",
    "BF16 IQ4_NL IQ4_XS Q3_K_M Q3_K_S Q4_0 Q4_1 Q4_K_M Q4_K_S Q5_K_M Q5_K_S Q6_K Q8_0 UD-IQ2_M "
    "UD-IQ2_XXS UD-IQ3_XXS UD-Q2_K_XL UD-Q3_K_XL UD-Q4_K_XL UD-Q5_K_XL UD-Q6_K_XL UD-Q8_K_XL",
    projectors("BF16", "F16", "F32") | {"imatrix_unsloth.gguf_file": 5000000},
)
WITH_MTP = repo(
    "Qwen3.5-35B-A3B",
    "MXFP4_MOE Q8_0 UD-IQ1_M UD-IQ2_M UD-IQ2_XXS UD-IQ3_S UD-IQ3_XXS UD-IQ4_NL UD-IQ4_XS "
    "UD-Q2_K_XL UD-Q3_K_M UD-Q3_K_XL UD-Q4_K_M UD-Q4_K_S UD-Q4_K_XL UD-Q5_K_M UD-Q5_K_S "
    "UD-Q5_K_XL UD-Q6_K UD-Q6_K_XL UD-Q8_K_XL",
    shards("BF16", "Qwen3.5-35B-A3B", 49 * GB, 21 * GB) | projectors("BF16", "F16", "F32"),
)
GEMMA = repo(
    "gemma-4-26B-A4B-it-qat",
    "UD-Q4_K_XL",
    {f"MTP/mtp-gemma-4-26B-A4B-it-{q}.gguf": 461784000 for q in ("BF16", "F16", "Q4_0", "Q8_0")}
    | {"mtp-gemma-4-26B-A4B-it.gguf": 461784000, "MTP/gemma-4-31B-it-Q5_0-MTP.gguf": 461784000}
    | projectors("BF16", "F16", "F32"),
)
LARGE = repo("", "", shards("UD-Q4_K_XL", "Qwen3.5-122B-A10B", 10943808, 49667346080, 28968190016))
OTHER_CASE = repo("gemma-4-12b-it", "Q4_K_M UD-Q4_K_M", {})


def paths(listing, choice):
    return [file.path for file in choose_model("unsloth/X-GGUF", choice, listing[2])]


@pytest.mark.parametrize("listing", [DENSE, SMALL, WITH_MTP, GEMMA, OTHER_CASE])
def test_every_quant_means_its_own_file(listing):
    stem, quants, _ = listing
    for quant in quants:
        file = f"{stem}-{quant}.gguf"
        assert paths(listing, quant.lower()) == paths(listing, file.upper()) == [file]


@pytest.mark.parametrize(
    ("listing", "choice"),
    [
        *((DENSE, c) for c in ("Q4_K_M", "Q6_K", "F16", "UD-Q8_K", "imatrix_unsloth.gguf")),
        (DENSE, "MTP/mtp-Qwen3.8-27B-Q4_0.gguf"),
        (DENSE, "mmproj-BF16.gguf"),
        *((SMALL, choice) for choice in ("F16", "F32", "UD-Q6_K", "imatrix", "unsloth")),
        *((WITH_MTP, choice) for choice in ("Q4_K_M", "Q5_K_M", "Q6_K", "MXFP4", "MTP")),
        *((GEMMA, c) for c in ("Q8_0", "BF16", "Q5_0", "mtp-gemma-4-26B-A4B-it.gguf", "MTP/")),
        (GEMMA, "MTP/gemma-4-31B-it-Q5_0-MTP.gguf"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_no_near_name_projector_imatrix_or_head_is_taken_for_the_model(listing, choice):
    with pytest.raises(Refused, match=r"Choose one of: .*UD-Q4_K_XL \(9.3 GiB\)") as caught:
        paths(listing, choice)
    assert not any(word in caught.value.problems[0].fix for word in ("mmproj", "mtp", "imatrix"))


def test_shards_are_found_by_quant_folder_or_any_of_their_paths():
    whole = [file.path for file in LARGE[2]]
    for choice in ("ud-q4_k_xl", "UD-Q4_K_XL/", whole[2]):
        assert paths(LARGE, choice) == whole
    assert len(paths(DENSE, "BF16")) == 2
    unnamed = repo("", "", {f"Q8_0/model-0000{n}-of-00002.gguf": GB for n in (1, 2)})
    assert len(paths(unnamed, "q8_0")) == 2


def test_a_model_that_is_there_whole_and_in_shards_is_named_by_path():
    split = {f"m-q4_0-0000{n}-of-00002.gguf": GB for n in (1, 2)}
    both = repo("m", "q4_0", split)
    with pytest.raises(Refused, match=r"more than one(.|\n)*00001-of-00002.gguf \(1.9 GiB\), m-q4"):
        paths(both, "Q4_0")
    assert paths(both, "m-q4_0.gguf") == ["m-q4_0.gguf"]
    assert paths(both, "m-q4_0-00002-of-00002.gguf") == list(split)


def test_a_whole_model_with_a_companions_ending_can_be_named_by_path():
    listing = repo("m", "Q8_0 Q4_0-MTP Q4_0-imatrix", {})
    for file in ("m-Q4_0-MTP.gguf", "m-Q4_0-imatrix.gguf"):
        assert paths(listing, file) == [file]


@pytest.mark.parametrize(
    ("listing", "choice", "heads_first", "path"),
    [
        (DENSE, "", True, "MTP/mtp-Qwen3.8-27B-Q4_0.gguf"),
        (DENSE, "q4_0", True, "MTP/mtp-Qwen3.8-27B-Q4_0.gguf"),
        (DENSE, "q4_0", False, "Qwen3.8-27B-Q4_0.gguf"),
        (DENSE, "UD-IQ1_S", True, "Qwen3.8-27B-UD-IQ1_S.gguf"),
        (GEMMA, "F16", False, "MTP/mtp-gemma-4-26B-A4B-it-F16.gguf"),
        (GEMMA, "mtp-gemma-4-26B-A4B-it.gguf", True, "mtp-gemma-4-26B-A4B-it.gguf"),
    ],
)
def test_a_draft_is_a_head_beside_its_model_and_a_model_elsewhere(
    listing, choice, heads_first, path
):
    assert choose_draft("o/r", choice, listing[2], heads_first=heads_first)[0].path == path


def test_one_of_several_heads_is_not_guessed():
    with pytest.raises(Refused, match=r"MTP/mtp-gemma-4-26B-A4B-it-Q8_0.gguf \(440 MiB\)"):
        choose_draft("o/r", "", GEMMA[2], heads_first=True)


def test_a_missing_head_is_named_as_such():
    with pytest.raises(Refused, match="no separate MTP head"):
        choose_draft("o/r", "", WITH_MTP[2], heads_first=True)


def test_a_precision_means_that_projector():
    for choice in ("F16", "BF16", "F32"):
        assert choose_projector("o/r", choice, SMALL[2]).path == f"mmproj-{choice}.gguf"
    assert on_offer(DENSE[2], like="mmproj-F32.gguf") == "BF16 (885 MiB), F16 (885 MiB)"
