"""The summary that ends a run with several hosts: a line for what became of each."""

from dataclasses import dataclass
from typing import Literal

from llamastead.base.problems import printable


@dataclass(frozen=True)
class Outcome:
    host: str
    reachable: bool = True
    failure: str = ""  # its first cause, or why it could not be reached
    held_by: str = ""  # the earlier host whose failure stopped it
    finished: bool = False  # all its operations ran
    changed: bool = False  # or would be


# "listed" is --dry, or a no at the prompt. "unlisted" is --dry -y, or an end before the list.
Progress = Literal["executed", "listed", "unlisted"]


def summary(outcomes: list[Outcome], progress: Progress) -> str:
    width = max(len(outcome.host) for outcome in outcomes)
    lines = ["--> Hosts:" if progress == "executed" else "--> Hosts (nothing was done):"]
    lines += [f"    {each.host:<{width}}  {_words(each, progress)}" for each in outcomes]
    if not all(outcome.reachable for outcome in outcomes):
        lines.append(
            'Check that "ssh" reaches each unreachable host with the user, port and key in the '
            "inventory."
        )
    if any(outcome.failure and outcome.reachable for outcome in outcomes):
        lines.append("Each failure's fix is above. Apply it, then run the same command again.")
    return printable("\n".join(lines))


def _words(outcome: Outcome, progress: Progress) -> str:
    cause = outcome.failure.partition("\n")[0].rstrip(": ")
    if not outcome.reachable:
        return f"unreachable: {cause}" if cause else "unreachable"
    if outcome.held_by and progress == "executed":
        return f"not reached, since {outcome.held_by} failed: its servers were not switched"
    if cause:
        return f"failed: {cause}"
    if progress == "executed":
        said = "changed" if outcome.changed else "unchanged"
        return said if outcome.finished else f"unfinished, since the run ended early: {said} so far"
    if progress == "unlisted":
        return "not checked for changes"
    if outcome.held_by:
        return f"would not be switched, since {outcome.held_by} failed"
    return "would change" if outcome.changed else "nothing to change"
