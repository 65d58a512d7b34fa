import json
import random
import re
import subprocess
from pathlib import Path

import pytest

from llamastead.base.problems import Refused
from llamastead.commands.logs.entries import Entry, parse_entries
from llamastead.commands.logs.lines import Line, Sieve, routine_in_json
from llamastead.commands.logs.unit_choice import unit_with
from llamastead.commands.logs.view import print_logs

# A real router's, which loads and asks "one" and then "two".
LOG = (Path(__file__).parents[1] / "recorded/swap-group.log").read_text().splitlines()


def sifted(texts, **options):
    return Sieve(**options).lines(Entry("", 0, text) for text in texts)


def as_journal(message):
    return json.dumps({"__CURSOR": "c", "__REALTIME_TIMESTAMP": "1500000", "MESSAGE": message})


def test_of_a_request_only_its_timings_and_its_end_are_left():
    lines = [line.text for line in sifted(LOG) if line.member == "two"]
    after = lines[next(n for n, text in enumerate(lines) if "monitoring thread" in text) + 1 :]
    kinds = {re.search(r"\| +([a-z ]+?)( =|:)", text)[1] for text in after if " I " in text}
    assert kinds == {"prompt eval time", "eval time", "total time", "stop processing"}
    assert not [text for text in after if text.startswith("\t")]
    assert len(sifted(LOG, everything=True)) == len(LOG)


def test_the_load_log_is_whole():
    def load(lines):
        texts = [line.text for line in lines if line.member == "one"]
        return texts[: next(n for n, text in enumerate(texts) if "listening on" in text)]

    assert load(sifted(LOG)) == load(sifted(LOG, everything=True))
    assert len(load(sifted(LOG))) > 150


@pytest.mark.parametrize("level", ["W", "E"])
def test_no_warning_or_error_is_hidden_whatever_it_says(level):
    raised = [text.replace(" I ", f" {level} ", 1) for text in LOG if " I " in text]
    assert len(sifted(raised)) == len(raised)


def test_grep_on_the_host_leaves_out_the_same_lines():
    journal = "".join(f"{as_journal(text)}\n" for text in LOG).replace('": "', '":"')
    command = ["grep", "-avE", "-e", routine_in_json()]
    kept = subprocess.run(command, input=journal, text=True, capture_output=True, check=True)
    assert kept.stderr == ""
    texts = [entry.text for entry in parse_entries(kept.stdout)]
    assert sifted(texts, everything=True) == sifted(LOG)


def test_lines_that_came_through_compose_are_sifted_alike():
    journal = "".join(as_journal(list(f"\x1b[2K{text}".encode())) + "\n" for text in LOG)
    command = ["grep", "-avE", "-e", routine_in_json()]
    kept = subprocess.run(command, input=journal, text=True, capture_output=True, check=True)
    texts = [entry.text for entry in parse_entries(kept.stdout)]
    assert texts == [text for text in LOG if "all slots are idle" not in text] != LOG
    assert sifted(texts) == sifted(LOG)


def test_a_member_gets_its_own_lines_and_the_trouble_of_its_group():
    trouble = [
        "0.09.000.000 E srv  run: name=one failed",
        "llama-main.service: Failed.",
        "[    7] x",
    ]
    lines = sifted([*LOG, *trouble], member="two")
    texts = [line.text for line in lines]
    assert {line.member for line in lines} == {None, "two"}
    assert texts[-3:] == trouble
    assert not [text for text in texts[:-3] if re.search(r"name=one|load: +one$", text)]
    assert [text for text in texts if re.search(r"load: +two$", text)]


def test_a_port_that_is_given_again_changes_its_owner():
    spawn = "0.1 I srv  load: spawning server instance with name={} on port 999".format
    lines = sifted([spawn("a"), "[  999] first", spawn("b"), "[  999] second"], member="a")
    assert [line.text for line in lines if line.member] == ["first"]


def test_any_bytes_become_text_that_cannot_steer_a_terminal():
    chance = random.Random(1)
    for _ in range(500):
        raw = chance.randbytes(chance.randrange(1, 40)) + "\x9b\x1b]0;x\x07\r".encode()
        for message in (list(raw), raw.decode(errors="replace"), ["one", list(raw)]):
            (entry,) = parse_entries(as_journal(message))
            shown = "".join(line.text for line in Sieve().lines([entry]))
            assert shown.endswith("??]0;x??")
            assert not re.search(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", shown)


def test_colours_are_dropped_so_that_routine_lines_are_still_known():
    coloured = b"\x1b[34m0.00.1\x1b[0m \x1b[32mI \x1b[0msrv  update_slots: all slots are idle"
    assert Sieve().lines(parse_entries(as_journal(list(coloured)))) == []


@pytest.mark.parametrize(
    ("planned", "installed", "unit"),
    [
        ("main", {"chat": []}, "chat"),
        ("chat", {"main": ["chat", "fast"]}, "main"),
        ("main", {"chat": [], "main": ["chat"]}, "main"),
        ("main", {}, "main"),
    ],
)
def test_the_unit_that_is_installed_comes_before_the_one_in_the_settings(planned, installed, unit):
    assert unit_with("chat", planned, installed) == unit


def test_several_hosts_are_merged_by_time_and_one_that_fails_hides_no_other(capsys):
    found = [
        ("den", [Line(1, "first"), Line(3, "third", "fast")]),
        ("gone", Refused("cannot connect.", "Check it.")),
        ("attic", [Line(2, "second")]),
    ]
    assert print_logs(["den", "attic", "gone"], found, follow=False, as_json=False)
    said = capsys.readouterr()
    assert re.sub(r"[\d-]{10} [\d:]{8} ", "", said.out).splitlines() == [
        "den   | first",
        "attic | second",
        "den   | [fast] third",
    ]
    assert said.err.startswith("gone: cannot connect.")
