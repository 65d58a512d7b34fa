"""Errors meant for users: a cause and a fix, never a traceback."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Problem:
    cause: str
    fix: str

    def __str__(self) -> str:
        return printable(f"{self.cause}\n{self.fix}")


class Refused(Exception):
    """One or more problems that stop the work on a host."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.problems: tuple[Problem, ...] = (Problem(cause, fix),)

    @staticmethod
    def over(problems: Iterable[Problem]) -> "Refused":
        found = tuple(problems)
        refused = Refused(found[0].cause, found[0].fix)
        refused.problems = found
        return refused

    def about(self, subject: str) -> "Refused":
        return self.over(Problem(f"{subject}: {p.cause}", p.fix) for p in self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Unreachable(Refused):
    """This machine gets no answer from the Hub. The host still may."""


class OutOfTime(Refused):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"it took more than {seconds:.0f} s.", "Run it again with a longer time limit."
        )


def printable(text: str) -> str:
    """Text from a host or the Hub must not steer the terminal."""
    return _CONTROL.sub("?", text)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    # Of equals, the first in order: q4_0 is nearer to q3_0 than q8_0 is.
    close = sorted(difflib.get_close_matches(name, list(known), n=10, cutoff=cutoff))
    return max(close, key=lambda c: difflib.SequenceMatcher(None, c, name).ratio(), default=None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    match = nearest(name, known)
    return f'Did you mean "{match}"? ' if match else ""


def quoted_lines(lines: Iterable[str]) -> str:
    """A program's own words, set off inside a cause."""
    return "".join(f"\n  | {line.rstrip()[:300]}" for line in lines if line.strip())


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
