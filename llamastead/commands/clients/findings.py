"""What a user must be told beside a config."""

from dataclasses import dataclass, field

from llamastead.base.problems import Problem


@dataclass
class Findings:
    hints: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
