"""Whether two sets of runs differ by more than they spread."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Student's t that chance passes once in a hundred, one-sided, by degrees of freedom.
_T = {1: 31.82, 2: 6.96, 3: 4.54, 4: 3.75, 5: 3.36, 6: 3.14, 8: 2.90, 10: 2.76, 15: 2.60, 30: 2.46}


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float
    count: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Spread":
        deviation = statistics.stdev(samples) if len(samples) > 1 else 0.0
        return cls(statistics.fmean(samples), deviation, len(samples))

    def __str__(self) -> str:
        digits = 0 if self.mean >= 100 else 1 if self.mean >= 10 else 2
        return f"{self.mean:.{digits}f} ± {self.deviation:.{digits}f}"


def exceeds(one: Spread, other: Spread, least: float) -> bool:
    """By Welch's test, and by the share `least`, since runs in a row spread less than days do.

    It is of logarithms, since a busy machine takes a share of any speed, and not an amount.
    """
    if min(one.count, other.count) < 2 or one.mean < other.mean * (1 + least):
        return False
    parts = [
        ((each.deviation / each.mean) ** 2 / each.count, each.count - 1) for each in (one, other)
    ]
    variance = sum(part for part, _ in parts)
    if variance < 1e-18:
        return True
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    needed = _T[max(degrees for degrees in _T if degrees <= max(round(freedom), 1))]
    return math.log(one.mean / other.mean) > needed * math.sqrt(variance)
