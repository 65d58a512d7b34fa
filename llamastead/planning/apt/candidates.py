"""What apt really has. It is known only once a plan's sources are on the host and updated."""

from collections.abc import Iterable

from llamastead.planning.apt.repositories import MARK
from llamastead.planning.package_manager import Candidates, Question


def read_candidates(madison: str, questions: Iterable[Question]) -> Candidates:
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
