import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.formats.lock_file import (
    FilePin,
    HostPin,
    InstallerPin,
    Lock,
    ModelPin,
    SourcePin,
    add_to_lock,
    dump,
    read_lock,
)
from tests.unit.hosts import RECORDINGS

FORMAT_1 = RECORDINGS / "format-1.lock"
FORMAT_2 = FORMAT_1.with_name("format-2.lock")


def in_format_5(path):
    return re.sub(r"(?m)^format: \d$", "format: 5", path.read_text())


def source(ref, commit):
    return Lock(llama_cpp={"repo": {ref: SourcePin(commit=commit * 40)}})


def test_a_format_1_lock_opens_whole_and_keeps_its_pins_in_format_5():
    lock = read_lock(FORMAT_1)
    model = lock.models["unsloth/qwen3.5-4b-gguf:Q4_K_M"]
    assert (model.files[0].size, list(model.mmproj)) == (2740937888, ["F16"])
    assert dump(lock) == in_format_5(FORMAT_1)


@pytest.mark.parametrize(
    "vary",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: (
            text.replace("format: 1", "format: '1'").replace("2740937888", "'2740937888'").encode()
        ),
        lambda text: text.replace("00fe7986ff", "00FE7986FF").encode(),
    ],
)
def test_an_editors_variations_read_the_same(tmp_path, vary):
    (tmp_path / "lock").write_bytes(vary(FORMAT_1.read_text()))
    assert read_lock(tmp_path / "lock") == read_lock(FORMAT_1)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "no format version"),
        ("format: 5\ninstallers: {'580': {}}", "installers > 580"),
        ("- a", "no format version"),
        ("format: 6\nanything: new", "newer llamastead"),
        ("format: 1\nmodels: [", "not YAML"),
        ("format: 1\n<<<<<<< HEAD\n", "merge conflict"),
        ("format: 1\nmodels: {}\nmodels: {}", "repeated"),
        ("format: 1\na: &a [1]\nb: *a", "alias"),
        ("format: 1\na: " + "[" * 17 + "]" * 17, "nested more than 16"),
        ("format: 1\nb: " + "[" * 100_000, "is damaged"),
        ("format: 1\nmodels: !!python/object:os.system {}", "has a YAML tag"),
        ("format: 1\nllama_cpp: {r: {latest: {commit: abc}}}", "llama_cpp > r > latest > commit"),
        (FORMAT_1.read_text().replace("00fe7986ff", ""), "sha256"),
        ("#" * (4 * 2**20 + 1), "larger than 4 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_or_newer_lock_is_refused_and_never_overwritten(tmp_path, content, phrase):
    (tmp_path / "lock").write_text(content)
    with pytest.raises(Refused, match=phrase):
        add_to_lock(tmp_path / "lock", source("latest", "a"))
    assert (tmp_path / "lock").read_text() == content


def test_a_hosts_pin_is_added_to_a_format_1_lock_which_loses_nothing(tmp_path):
    path = tmp_path / "lock"
    path.write_text(FORMAT_1.read_text())
    pin = HostPin(cards=("10de:1c03",), driver=580, cuda="13.0")
    add_to_lock(path, Lock(hosts={"box.lan": pin}), move=True)
    assert path.read_text() == in_format_5(FORMAT_2)
    assert read_lock(path).model_copy(update={"hosts": {}}) == read_lock(FORMAT_1)
    path.write_text(
        path.read_text().replace("'13.0'", "13.0").replace("580", "'580'").replace("10de", "10DE")
    )
    assert read_lock(path) == read_lock(FORMAT_2)
    path.write_text(FORMAT_1.read_text().replace("format: 1", "format: 2\nhosts:"))
    assert read_lock(path) == read_lock(FORMAT_1)


def test_adding_keeps_other_pins_and_moves_none_unless_asked(tmp_path):
    path = tmp_path / "lock"
    add_to_lock(path, source("latest", "a"))
    add_to_lock(path, source("nightly", "b"))
    with pytest.raises(Refused, match="changed during this run"):
        add_to_lock(path, source("latest", "c"))
    assert read_lock(path) == source("latest", "a").overlaid(source("nightly", "b"))
    add_to_lock(path, source("latest", "c"), move=True)
    assert read_lock(path) == source("latest", "c").overlaid(source("nightly", "b"))
    assert [file.name for file in tmp_path.iterdir()] == ["lock"]


names = st.text(st.characters(min_codepoint=32, exclude_categories=["Cs"]), min_size=1, max_size=9)
names |= st.sampled_from(["null", "no", "1e3", "0123", "~", "- a: [", "<<"])


@given(names, st.text("01e", min_size=40, max_size=40))
def test_any_name_and_an_all_digit_commit_survive_yaml(tmp_path_factory, name, commit):
    file = FilePin(path=name, sha256="1" * 64, size=1)
    lock = Lock(
        llama_cpp={name: {name: SourcePin(commit=commit, tag=name)}},
        models={name: ModelPin(repo="a/b", commit=commit, files=(file,), mmproj={name: file})},
    )
    path = tmp_path_factory.getbasetemp() / "any.lock"
    path.write_text(dump(lock))
    assert read_lock(path) == lock


@given(st.integers(0, 700), st.binary(max_size=6), st.integers(0, 40))
def test_any_damage_gives_a_lock_or_a_refusal(tmp_path_factory, at, noise, cut):
    content, path = FORMAT_1.read_bytes(), tmp_path_factory.getbasetemp() / "damaged.lock"
    path.write_bytes(content[:at] + noise + content[at + cut :])
    try:
        assert all(len(f.sha256) == 64 for m in read_lock(path).models.values() for f in m.files)
    except Refused as refused:
        assert "damaged" in str(refused) or "newer" in str(refused)


def test_a_format_3_lock_opens_whole_and_keeps_its_pins_in_format_5():
    path = FORMAT_1.with_name("format-3.lock")
    (pin,) = (pin for refs in read_lock(path).llama_cpp.values() for pin in refs.values())
    assert (pin.build, pin.web_chat) == (11500, "3f" * 32)
    assert dump(read_lock(path)) == in_format_5(path)


def test_a_format_4_lock_opens_whole_and_keeps_its_pins_in_format_5():
    path = FORMAT_1.with_name("format-4.lock")
    pin = read_lock(path).fitted["box.lan"]["chat"]
    assert (pin.basis, pin.ctx_size, pin.n_cpu_moe) == ("01234567890a", 65536, 0)
    assert dump(read_lock(path)) == in_format_5(path)


@pytest.mark.parametrize("earlier", [1, 2, 3, 4])
def test_an_installers_pin_makes_any_earlier_lock_format_5_and_loses_nothing(tmp_path, earlier):
    sample, path = FORMAT_1.with_name(f"format-{earlier}.lock"), tmp_path / "lock"
    assert dump(read_lock(sample)) == in_format_5(sample)
    path.write_text(sample.read_text())
    pin = InstallerPin(sha256="a" * 64, size=5)
    add_to_lock(path, Lock(installers={"595.80": pin}))
    assert "\nformat: 5\n" in path.read_text()
    assert read_lock(path) == read_lock(sample).model_copy(update={"installers": {"595.80": pin}})
    with pytest.raises(Refused, match="changed during this run"):
        add_to_lock(path, Lock(installers={"595.80": InstallerPin(sha256="b" * 64, size=5)}))


@pytest.mark.parametrize("earlier", [1, 2, 3, 4])
@pytest.mark.parametrize("move", [False, True])
def test_an_earlier_lock_is_not_rewritten_for_pins_that_it_has(tmp_path, earlier, move):
    sample, path = FORMAT_1.with_name(f"format-{earlier}.lock"), tmp_path / "lock"
    path.write_text(sample.read_text())
    add_to_lock(path, read_lock(sample), move=move)
    assert path.read_text() == sample.read_text()


def test_a_format_5_lock_opens_whole_and_is_written_back_the_same(tmp_path):
    path = FORMAT_1.with_name("format-5.lock")
    assert read_lock(path).installers["595.80"] == InstallerPin(sha256="7d" * 32, size=423000000)
    assert dump(read_lock(path)) == path.read_text()
    # Its last entry was deleted by hand.
    (tmp_path / "lock").write_text("format: 5\ninstallers:\n")
    assert read_lock(tmp_path / "lock") == Lock()
