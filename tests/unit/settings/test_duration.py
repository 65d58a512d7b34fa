"""`idle_stop`, as people write it."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.settings.duration import duration_text, parse_duration
from llamastead.settings.server import read_server


def read(value):
    return read_server("chat", {"model": "o/r:Q8_0", "idle_stop": value}).idle_stop


@pytest.mark.parametrize(
    "value",
    [
        *("90m", "90 min", "90\u00a0Minutes\n", "1h30m", "1h 30min", "1.5h", "5400s", "5400 secs"),
        *("1 hour and 30 minutes", "1 hr, 30 mins", timedelta(minutes=90)),
    ],
)
def test_each_spelling_gives_the_same_time(value):
    assert read(value) == 5400


@pytest.mark.parametrize("value", [None, False, "false", "never", "Off"])
def test_it_can_be_turned_off(value):
    assert read(value) is None


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (15, 'Write "15s" or "15m"'),
        ("15", "may be seconds or minutes"),
        (True, "does not say after how long"),
        *((each, "between 1 s and 30 d") for each in ("0s", "31d", timedelta(-1))),
        *((each, "not a length of time") for each in (0, "-5m", "1h30", "500ms", "1 month")),
    ],
)
def test_what_is_unclear_is_refused(value, said):
    with pytest.raises(Refused, match=f'(?s)"idle_stop".*{said}'):
        read(value)


@given(st.integers(1, 30 * 86400))
def test_a_time_is_read_back_as_it_is_shown(seconds):
    assert parse_duration(duration_text(seconds)) == seconds


@given(st.text("0123456789. ,dhmsinand-"))
def test_any_text_is_a_time_in_range_or_is_refused(text):
    try:
        seconds = parse_duration(text)
    except Refused as refused:
        assert refused.problems[0].fix
    else:
        assert 1 <= seconds <= 30 * 86400
