"""Comparing two things on a machine whose speed drifts."""

import statistics


def pairs_of(first, second, measure, count):
    """Each goes first in turn. One more pair warms both up, and is left out."""
    found = []
    for number in range(count + 1):
        order = 1 if number % 2 else -1
        found.append([measure(each) for each in (first, second)[::order]][::order])
    return found[1:]


def medians_of(rows):
    """The median of each column."""
    return [statistics.median(each) for each in zip(*rows, strict=True)]


def ratio_of(pairs):
    """The median of the second over the first, and the standard error of that median."""
    ratios = [second / first for first, second in pairs]
    return statistics.median(ratios), 1.25 * statistics.stdev(ratios) / len(ratios) ** 0.5
