"""The search: one kind of setting at a time, and a second measurement before any change is kept."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from llamastead.base.problems import OutOfTime, Refused
from llamastead.commands.bench.noise import Spread, exceeds

Changes = Mapping[str, str | None]  # an option's new value; or None, for it or a key to go
Speeds = Mapping[str, Sequence[float]]  # of "prompt" and "generation", in tokens a second

LEAST_GAIN = 0.03
UNFINISHED = "not finished within the budget"
SCREENING_RUNS, CONFIRMING_RUNS = 2, 3
_SECONDS = {"prompt": 1.5, "generation": 1.0}  # that a run should last
_SIZES = {"prompt": (16, 512), "generation": (4, 128)}


@dataclass(frozen=True)
class Round:
    """Alternatives to the present settings, of which at most one is kept."""

    candidates: Sequence[Changes]
    affects: tuple[str, ...] = ("prompt", "generation")
    sizes: Mapping[str, int] = field(default_factory=dict)  # where it shows only in longer runs
    needs_server: bool = False
    slower_start: float = 0  # seconds that a candidate may take longer, and still be faster


@dataclass(frozen=True)
class Dimension:
    name: str
    # From the changes so far, and their speeds. Text says why there is nothing to try.
    round: Callable[[Changes, Mapping[str, float]], Round | str]


class Failed(Refused):
    """The settings that were tried do not work. The host still does."""


class Meter(Protocol):
    def needs_server(self, changes: Changes) -> bool: ...

    def measure(
        self, changes: Changes, sizes: Mapping[str, int], runs: int, seconds: float, served: bool
    ) -> Speeds: ...

    def verify(self, changes: Changes, seconds: float) -> None: ...


@dataclass(frozen=True)
class Step:
    dimension: str
    outcome: str
    kept: Changes = field(default_factory=dict)
    before: Mapping[str, Spread] = field(default_factory=dict)
    after: Mapping[str, Spread] = field(default_factory=dict)


def merged(steps: Sequence[Step]) -> dict[str, str | None]:
    return {flag: value for step in steps for flag, value in step.kept.items()}


def words(changes: Changes) -> str:
    return ", ".join(
        f"no {flag.lstrip('-')}" if value is None else f"{flag.lstrip('-')} {value}"
        for flag, value in changes.items()
    )


class _BudgetSpent(Exception):
    pass


class Search:
    def __init__(
        self,
        meter: Meter,
        goal: Mapping[str, int],
        seconds: float,
        tell: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._meter, self._goal, self._tell, self._clock = meter, goal, tell, clock
        self._deadline = clock() + seconds
        self._reserve = 0.0  # for the last check
        self._served = False
        self._speeds: dict[str, float] = {}
        self.steps: list[Step] = []

    def run(self, dimensions: Sequence[Dimension]) -> list[Step]:
        began = self._clock()
        try:
            self._begin()
        except _BudgetSpent:
            raise Refused(
                "even loading the model took more than the time budget.", "Raise --budget."
            ) from None
        self._reserve = min(1.5 * (self._clock() - began), self._left() / 2)
        for dimension in dimensions:
            try:
                self._explore_safely(dimension)
            except _BudgetSpent:
                self.steps.append(Step(dimension.name, UNFINISHED))
        self._verify()
        return self.steps

    def _begin(self) -> None:
        least = {metric: _SIZES[metric][0] for metric in _SIZES}
        self._served = self._meter.needs_server({})
        try:
            self._learn(self._measure({}, least, 1, self._served))
        except Failed:
            if self._served:
                raise
            self._served = True  # the server takes some values that llama-bench does not
            self._learn(self._measure({}, least, 1, True))

    def _explore_safely(self, dimension: Dimension) -> None:
        """What was kept through llama-bench may fail the first time that a server gets it."""
        try:
            self._explore(dimension)
        except Failed as refused:
            if self._verify():
                self._explore_safely(dimension)
            else:
                self.steps.append(Step(dimension.name, f"not tried: {_brief(refused)}"))

    def _explore(self, dimension: Dimension) -> None:
        while True:
            tried = dimension.round(merged(self.steps), self._speeds)
            if isinstance(tried, str):
                self.steps.append(Step(dimension.name, f"not tried: {tried}"))
                return
            if not (sizes := self._sizes(tried)):
                self.steps.append(
                    Step(
                        dimension.name, "not tried: it does not affect the speed that --goal names"
                    )
                )
                return
            step = self._contest(dimension.name, tried, sizes)
            self.steps.append(step)
            # Runs sized for a far slower start were too short to tell the good ones apart.
            if not (step.kept and any(n >= 4 * sizes[m] for m, n in self._sizes(tried).items())):
                return

    def _sizes(self, tried: Round) -> dict[str, int]:
        def size(metric: str) -> int:
            least, most = _SIZES[metric]
            return min(max(int(self._speeds[metric] * _SECONDS[metric]), least), most)

        return {m: tried.sizes.get(m) or size(m) for m in tried.affects if m in self._goal}

    def _contest(self, name: str, tried: Round, sizes: Mapping[str, int]) -> Step:
        present = merged(self.steps)
        every = [present, *({**present, **candidate} for candidate in tried.candidates)]
        served = self._served or tried.needs_server or any(map(self._meter.needs_server, every))
        began = self._clock()
        to_beat = self._cost(self._learn(self._measure(present, sizes, SCREENING_RUNS, served)))
        took = self._clock() - began
        self._tell(f"{name}: current settings, {self._said(sizes)}")
        costs: dict[int, float] = {}
        failures = []
        for number, candidate in enumerate(tried.candidates):
            # What is left must do for confirming one that already leads.
            if costs and self._left() < 7 * took:
                failures.append(f"{words(candidate)}: no time left to try it")
                continue
            most = 3 * took + 20 + tried.slower_start
            try:
                speeds = self._measure(every[number + 1], sizes, SCREENING_RUNS, served, most)
            except (Failed, OutOfTime) as refused:
                why = (
                    _brief(refused) if isinstance(refused, Failed) else f"not done in {most:.0f} s"
                )
                failures.append(f"{words(candidate)}: {why}")
                self._tell(f"{name}: {failures[-1]}")
                continue
            self._tell(f"{name}: {words(candidate)}, {_said(_means(speeds))}")
            if self._cost(speeds).mean * (1 + LEAST_GAIN) < to_beat.mean:
                costs[number] = self._cost(speeds).mean
        aside = f" ({'; '.join(failures)})" * bool(failures)
        if not costs:
            return Step(name, f"none of {len(tried.candidates)} is faster{aside}")
        best = min(costs, key=costs.__getitem__)
        self._tell(f"{name}: measuring {words(tried.candidates[best])} again")
        try:
            return self._confirm(name, tried.candidates[best], sizes, served)
        except Failed as refused:
            return Step(name, f"{words(tried.candidates[best])} failed later: {_brief(refused)}")

    def _confirm(
        self, name: str, candidate: Changes, sizes: Mapping[str, int], served: bool
    ) -> Step:
        """Anew, since the best of many is partly luck. In the order ABBA, which cancels a drift."""
        present = merged(self.steps)
        arms = (present, {**present, **candidate})
        taken: tuple[list[Speeds], list[Speeds]] = ([], [])
        for arm in (0, 1, 1, 0):
            taken[arm].append(self._measure(arms[arm], sizes, CONFIRMING_RUNS, served))
        old, new = ({m: [s for each in arm for s in each[m]] for m in sizes} for arm in taken)
        # The runs of one process resemble each other, so each of its starts must win too.
        always = max(self._cost(s).mean for s in taken[1]) < min(
            self._cost(s).mean for s in taken[0]
        )
        before, after = ({m: Spread.of(arm[m]) for m in sizes} for arm in (old, new))
        if not (always and exceeds(self._score(new), self._score(old), LEAST_GAIN)):
            outcome = (
                f"{words(candidate)} was fastest at first, but within the noise when measured again"
            )
            return Step(name, outcome, {}, before, after)
        self._learn(new)
        return Step(name, f"keep {words(candidate)}", candidate, before, after)

    def _verify(self) -> bool:
        """llama-bench has a small context and asks nothing, so the server has the last word.

        True if a change had to be dropped.
        """
        whole = merged(self.steps)
        if not whole or not (failure := self._failure(whole)):
            return False
        for number, step in [(n, step) for n, step in enumerate(self.steps) if step.kept]:
            so_far = merged(self.steps[: number + 1])
            if why := failure if so_far == whole else self._failure(so_far):
                outcome = f"{words(step.kept)} is faster, but the server fails: {why}"
                self.steps[number] = Step(step.dimension, outcome)
        return True

    def _failure(self, changes: Changes) -> str:
        self._tell(f"starting the server with {words(changes)}, to check its answer")
        try:
            self._meter.verify(changes, max(self._left(), 2 * self._reserve, 60))
        except (Failed, OutOfTime) as refused:
            return _brief(refused)
        return ""

    def _left(self) -> float:
        return self._deadline - self._clock()

    def _measure(
        self, changes: Changes, sizes: Mapping[str, int], runs: int, served: bool, most: float = 1e9
    ) -> Speeds:
        if (left := self._left() - self._reserve) <= 0:
            raise _BudgetSpent
        try:
            return self._meter.measure(changes, sizes, runs, min(left, most), served)
        except OutOfTime:
            if left <= most:
                raise _BudgetSpent from None
            raise

    def _learn(self, speeds: Speeds) -> Speeds:
        self._speeds |= _means(speeds)
        return speeds

    def _costs(self, speeds: Speeds) -> list[float]:
        """Run by run, the seconds that the goal's request would take."""
        times = ([self._goal[metric] / speed for speed in speeds[metric]] for metric in speeds)
        return list(map(sum, zip(*times, strict=True)))

    def _cost(self, speeds: Speeds) -> Spread:
        return Spread.of(self._costs(speeds))

    def _score(self, speeds: Speeds) -> Spread:
        # As a speed: a slow arm's times spread so widely that they would hide any gain.
        return Spread.of([1000 / cost for cost in self._costs(speeds)])

    def _said(self, sizes: Mapping[str, int]) -> str:
        return _said({metric: self._speeds[metric] for metric in sizes})


def _means(speeds: Speeds) -> dict[str, float]:
    return {metric: statistics.fmean(samples) for metric, samples in speeds.items()}


def _said(means: Mapping[str, float]) -> str:
    return ", ".join(f"{metric} {speed:.1f} t/s" for metric, speed in means.items())


def _brief(refused: Refused) -> str:
    """On one line, with the first line of the program's own words in quotes."""
    ours, *quoted = refused.problems[0].cause.splitlines()
    return " ".join([ours, *(f'"{line.lstrip(" |")}"' for line in quoted[:1])])
