import pytest

from llamastead.output.summary import Outcome, summary


def line(progress, **facts):
    return summary([Outcome("box", **facts)], progress).splitlines()[1].removeprefix("    box  ")


def test_a_cause_is_cut_to_its_first_line_and_cannot_steer_the_terminal():
    cause = "llama.cpp \x1b[2J did not build:\n  | error"
    assert line("executed", failure=cause) == "failed: llama.cpp ?[2J did not build"


def test_a_run_that_ended_early_calls_no_host_done():
    assert line("executed", changed=True).startswith("unfinished")
    assert line("executed", changed=True, finished=True) == "changed"


@pytest.mark.parametrize(
    ("progress", "facts", "said"),
    [
        ("listed", {"changed": True}, "would change"),
        ("listed", {}, "nothing to change"),
        ("listed", {"changed": True, "held_by": "a"}, "would not be switched, since a failed"),
        ("unlisted", {}, "not checked for changes"),
        ("unlisted", {"reachable": False}, "unreachable"),
    ],
)
def test_a_run_that_executed_nothing_claims_nothing(progress, facts, said):
    assert line(progress, **facts) == said
    assert "nothing was done" in summary([Outcome("box", **facts)], progress)


def test_a_fix_is_named_only_for_what_went_wrong():
    good, gone = Outcome("a", finished=True), Outcome("far", reachable=False, failure="no route")
    assert summary([good], "executed") == "--> Hosts:\n    a  unchanged"
    assert summary([good, gone], "executed").splitlines()[-1].startswith('Check that "ssh"')
