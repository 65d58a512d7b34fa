"""What apt really has. It is known only once a route's sources are on the host and updated."""

from collections.abc import Iterable, Mapping

from llamastead.planning.apt.nvidia_repository import MARK

Question = tuple[str, str]  # a source, such as "nvidia", and a package
AptCandidates = Mapping[
    Question, tuple[str, ...]
]  # the versions; a question not yet asked is absent


def read_candidates(madison: str, questions: Iterable[Question]) -> AptCandidates:
    rows = [[cell.strip() for cell in line.split("|")] for line in madison.splitlines()]
    rows = [row for row in rows if len(row) == 3 and row[2].endswith("Packages")]
    return {
        (source, package): tuple(
            version
            for name, version, origin in rows
            if name == package and (MARK in origin) == (source == "nvidia")
        )
        for source, package in questions
    }
