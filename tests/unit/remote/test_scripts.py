from pathlib import Path

import pytest

from llamastead.remote import scripts
from llamastead.remote.scripts import Source, parts, script, sources
from tests.unit.remote.script_lint import faults

LIBRARIES = {
    "low": "# Takes: depth\n# Sets: found\nlook() { own=$depth && found=$own; }\n",
    "high": "# Uses: low\nclimb() { look; }\n",
}


@pytest.fixture
def given(monkeypatch):
    def add(text):
        texts = LIBRARIES | {"sample": text}
        known = {**sources(), **{name: Source(each) for name, each in texts.items()}}
        monkeypatch.setattr(scripts, "sources", lambda: known)

    return add


def test_every_file_is_found_under_a_name_of_its_own():
    assert sorted(sources()) == sorted(p.stem for p in Path(scripts.__file__).parent.rglob("*.sh"))


def test_only_libraries_are_used_and_each_of_them_is():
    used = {part for name in sources() for part in parts(name)[:-1]}
    assert used == {path.stem for path in Path(scripts.__file__).parent.glob("lib/*.sh")}


def test_a_library_comes_once_and_before_its_users(given):
    given("# Uses: high low\nclimb\n")
    assert parts("sample") == ["prelude", "low", "high", "sample"]


def test_a_script_needs_the_values_of_its_libraries_too(given):
    given("# Uses: high\n# Takes: one\n# Takes: two\n# Optional: three\n")
    with pytest.raises(TypeError, match=r"sample needs depth, two$"):
        script("sample", one=1)


def test_an_optional_value_is_set_only_when_given(given):
    given("# Optional: colour\n")
    assert "\ncolour='a b'\n" in script("sample", colour="a b")
    assert "colour=" not in script("sample")


@pytest.mark.parametrize("key", ["unknown", "secret", "late", "STATE"])
def test_a_value_that_the_header_does_not_ask_for_is_refused(given, key):
    given("# Inherits: secret\ntrue\n# Optional: late\n")
    with pytest.raises(TypeError, match=f"sample does not take {key}"):
        script("sample", **{key: ""})


def test_the_lint_passes_a_script_that_declares_what_it_needs(given):
    given(
        "# Uses: low\n# Takes: word\n"
        "look # then climb\necho \"$found $word $depth $STATE; climb\" '; climb' climb\n"
    )
    assert faults(["sample", *LIBRARIES]) == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('echo "$word"', "sample:1: SC2154 word"),
        ('echo "$word"', "sample (assembled):"),
        ('echo "$NOWHERE"', "SC2154 NOWHERE"),
        ('echo "${word:+yes}"', "SC2154 word"),
        ('# Uses: low\nlook; echo "$own"', "SC2154 own"),
        ("# Takes: word\ntrue", "SC2034 word"),
        ("# Sets: word\ntrue", "SC2154 word"),
        ("# Uses: low\ntrue", "needs nothing of the library low"),
        ("look", "calls look"),
        ('echo "it\'s $((1 + $(look)))"', "calls look"),
        ("case $1 in a) ! look ;; esac", "calls look"),
        ("# Uses: high\nclimb && look", "calls look"),
        ("# Uses: low\nlook() { true; }\nlook", "two functions called look"),
    ],
)
def test_the_lint_finds(given, text, fault):
    given(f"{text}\n")
    assert fault in "\n".join(faults(["sample"]))
