"""How llama.cpp writes several paths in one value: as a row of CSV, each perhaps with a scale."""

import csv
import io
import re
from collections.abc import Iterable

_SCALED = re.compile(r"(?s)(.*):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


def split_paths(value: str, scaled: bool) -> list[tuple[str, str]]:
    """Each path, with its scale as written or none."""
    try:
        parts = next(csv.reader([value]))
    except csv.Error:  # a line break
        parts = [value]
    return [
        (found[1], found[2]) if scaled and (found := _SCALED.fullmatch(part)) else (part, "")
        for part in parts
    ]


def join_paths(parts: Iterable[tuple[str, str]]) -> str:
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(f"{p}:{n}" if n else p for p, n in parts)
    return row.getvalue()
