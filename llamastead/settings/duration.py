"""A length of time, as people write it."""

import re
from datetime import timedelta

from llamastead.base.problems import Refused
from llamastead.settings.validation import word

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST = 30 * _UNITS["d"]
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_PART = rf"({_NUMBER}) ?(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_EXAMPLES = 'Give one such as "90s", "15m" or "1h30m".'


def parse_duration(value: object) -> int:
    """In whole seconds."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    else:
        # Pasted text may have any kind of space.
        said = word(" ".join(value.split()) if isinstance(value, str) else value)
        if re.fullmatch(_NUMBER, said) and float(said):
            raise Refused(
                f"is {said}, which may be seconds or minutes.", f'Write "{said}s" or "{said}m".'
            )
        if not re.fullmatch(rf"{_PART}(?:,? ?(?:and )?{_PART}){{0,3}}", said):
            raise Refused("is not a length of time.", _EXAMPLES)
        seconds = sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_PART, said))
    if not 1 <= seconds <= _LONGEST:
        raise Refused(f"must be between 1 s and {duration_text(_LONGEST)}.", _EXAMPLES)
    return round(seconds)


def duration_text(seconds: int) -> str:
    parts = []
    for name, length in zip(("d", "h", "min", "s"), _UNITS.values(), strict=True):
        count, seconds = divmod(seconds, length)
        parts += [f"{count} {name}"] * bool(count)
    return " ".join(parts)
