import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.formats.gguf import NotGguf, Truncated, metadata
from llamastead.planning.models.projector import check_pair, read_header
from tests.lab import gguf

plain = (
    st.booleans()
    | st.integers(0, 2**32 - 1)
    | st.floats(allow_nan=False, width=32)
    | st.text(max_size=9)
)
arrays = st.lists(st.text(max_size=3), max_size=4) | st.lists(st.lists(st.booleans()), max_size=3)
headers = st.dictionaries(st.text(max_size=9), plain | arrays, max_size=6)


@given(headers)
def test_plain_values_are_read_and_arrays_passed_over(keys):
    wanted = {key: value for key, value in keys.items() if not isinstance(value, list)}
    assert dict(metadata(gguf.header(keys))) == wanted


@given(headers, st.data())
def test_a_header_cut_anywhere_asks_for_more(keys, data):
    whole = gguf.header(keys)
    with pytest.raises(Truncated):
        list(metadata(whole[: data.draw(st.integers(0, len(whole) - 1))]))


@given(headers, st.integers(0, 120), st.binary(min_size=1, max_size=8))
def test_any_damage_gives_values_or_our_own_error(keys, at, noise):
    whole = gguf.header(keys)
    with suppress(NotGguf):
        found = list(metadata(whole[:at] + noise + whole[at + len(noise) :]))
        assert all(isinstance(value, int | float | str) for _, value in found)


ONE_KEY = b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + gguf.string("k")


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"<html>", "not a GGUF"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "version"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**40), "keys"),
        (ONE_KEY + struct.pack("<IQ", 8, 2**40), "64 MiB"),
        (ONE_KEY + struct.pack("<IIQ", 9, 8, 2**40), "64 MiB"),
        (ONE_KEY + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absurd_header_is_refused_without_reading_on(data, phrase):
    with pytest.raises(NotGguf, match=phrase):
        read_header(lambda count: data[:count])


def test_only_as_much_is_read_as_the_width_takes():
    width, vocabulary = {"q.embedding_length": 8}, {"tokenizer.ggml.tokens": ["token"] * 20_000}
    for keys, reads in ((width | vocabulary, 1), (vocabulary | width, 2)):
        data, asked = gguf.header({"general.architecture": "q"} | keys), []
        header = read_header(lambda count, d=data, a=asked: a.append(count) or d[:count])
        assert (header["q.embedding_length"], len(asked)) == (8, reads)


MODEL = {"general.architecture": "qwen35", "qwen35.embedding_length": 5120}
CLIP = {"general.architecture": "clip"}


@pytest.mark.parametrize(
    ("model", "projector", "phrase"),
    [
        (MODEL, CLIP | {"clip.vision.projection_dim": 5120}, None),
        (MODEL, CLIP | {"clip.vision.projection_dim": 768, "clip.has_llava_projector": True}, None),
        (MODEL, CLIP, None),
        (
            MODEL,
            CLIP | {"clip.vision.projection_dim": 2048},
            "width 2048, and the model takes 5120",
        ),
        (MODEL, CLIP | {"clip.audio.projection_dim": 9, "clip.has_audio_encoder": True}, "width 9"),
        (MODEL, MODEL, "is not a projector"),
        (CLIP, CLIP, "is a projector"),
    ],
)
def test_a_projector_is_refused_only_where_the_headers_rule_it_out(model, projector, phrase):
    if phrase is None:
        assert check_pair("m", model, "p", projector) is None
    else:
        with pytest.raises(Refused, match=phrase):
            check_pair("m", model, "p", projector)
