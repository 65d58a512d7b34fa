"""One thing that the plan settled, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    subject: str
    choice: str
    reason: str
    warning: bool = False
