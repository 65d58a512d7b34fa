"""A result's runs as means and spreads, and two results side by side."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from llamastead.commands.bench.noise import Spread, exceeds
from llamastead.commands.bench.results import Result, Run

METRICS = {
    "prompt_tps": "Prompt, t/s",
    "generation_tps": "Generation, t/s",
    "ttft_ms": "First token, ms",
}
LEAST_CHANGE = 0.05
LARGE_CHANGE = 0.2  # too much to be called noise


@dataclass(frozen=True)
class Row:
    requests: int
    depth: int
    figures: dict[str, Spread]
    ram_mib: int | None
    peak_vram_mib: int | None
    watts: float | None

    @property
    def label(self) -> str:
        return f"{self.requests} x {self.depth}" if self.requests > 1 else str(self.depth)

    @property
    def tokens_per_watt(self) -> float | None:
        """Tokens a second for each watt, which is tokens a joule."""
        return self.figures["generation_tps"].mean / self.watts if self.watts else None

    def cost(self, price: float | None) -> float | None:
        """Of a million generated tokens, at that price for a kWh."""
        per_joule = self.tokens_per_watt
        return None if price is None or not per_joule else 1e6 / per_joule / 3.6e6 * price


def rows_of(result: Result) -> list[Row]:
    return [
        _row(requests, depth, list(runs))
        for requests, every in ((1, result.runs), (2, result.concurrent))
        for depth, runs in groupby(sorted(every, key=_depth), key=_depth)
    ]


def _depth(run: Run) -> int:
    return run.depth


def _row(requests: int, depth: int, runs: list[Run]) -> Row:
    watts = [run.watts for run in runs if run.watts]
    return Row(
        requests,
        depth,
        {metric: Spread.of([getattr(run, metric) for run in runs]) for metric in METRICS},
        max((run.ram_mib for run in runs if run.ram_mib is not None), default=None),
        max((run.peak_vram_mib for run in runs if run.peak_vram_mib is not None), default=None),
        Spread.of(watts).mean if watts else None,
    )


@dataclass(frozen=True)
class Change:
    row: str
    metric: str
    old: Spread
    new: Spread
    verdict: str  # "slower", "faster" or "unsure"; none within the noise

    @property
    def percent(self) -> float:
        return 100 * (self.new.mean / self.old.mean - 1)


def changes(old: Result, new: Result) -> Iterator[Change]:
    before = {row.label: row for row in rows_of(old)}
    for metric in METRICS:
        for row in (row for row in rows_of(new) if row.label in before):
            then, now = before[row.label].figures[metric], row.figures[metric]
            more, less = ("slower", "faster") if metric == "ttft_ms" else ("faster", "slower")
            rose, fell = exceeds(now, then, LEAST_CHANGE), exceeds(then, now, LEAST_CHANGE)
            unsure = "unsure" * (abs(math.log(now.mean / then.mean)) > math.log1p(LARGE_CHANGE))
            yield Change(row.label, metric, then, now, more if rose else less if fell else unsure)


def slowdowns(old: Result, new: Result) -> list[Change]:
    """Of one model on one server. Another may well be slower."""
    same = (old.host, old.server, old.sha256) == (new.host, new.server, new.sha256)
    return [change for change in changes(old, new) if same and change.verdict == "slower"]


def differences(old: Result, new: Result) -> Iterator[str]:
    if old.commit != new.commit:
        yield f"llama.cpp {(old.commit or '?')[:12]} to {(new.commit or '?')[:12]}"
    if old.sha256 != new.sha256:
        yield f"the model, {old.model} to {new.model}"
    then, now = _options(old), _options(new)
    for flag in sorted(then.keys() | now.keys()):
        if then.get(flag) != now.get(flag) and flag not in _NAMING:
            yield f"{flag} {then.get(flag, 'unset')} to {now.get(flag, 'unset')}"
    for part, value in old.hardware:
        if value != getattr(new.hardware, part):
            yield f"{part} {value} to {getattr(new.hardware, part)}"
    if old.tokens != new.tokens:
        yield f"--tokens {old.tokens} to {new.tokens}"


_NAMING = ("--alias", "--api-key-file", "--host", "--model", "--port")


def _options(result: Result) -> dict[str, str]:
    words: dict[str, list[str]] = {}
    flag = ""
    for word in result.args:
        if word.startswith("-") and word.lstrip("-")[:1].isalpha():
            words.setdefault(flag := word, [])
        else:
            words.setdefault(flag, []).append(word)
    return {flag: " ".join(values) or "set" for flag, values in words.items()} | result.env
