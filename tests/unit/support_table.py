"""Writes the card-by-system table in docs/support.md from what the planner chooses."""

import re
from pathlib import Path

from llamastead.data.tables import table
from tests.unit.hosts import SYSTEMS, cards, plan, system

PAGE = Path(__file__).parents[2] / "docs/support.md"
_SOURCES = {
    "debian": "Debian",
    "ubuntu": "Ubuntu",
    "nvidia": "NVIDIA apt",
    "run": ".run",
    "archive": "archives",
}


# Cards that the distribution's own driver does not list.
_LATE = {"Cards from 2024, such as the RTX 40 SUPER and the H200": 0x2702, "H200 NVL": 0x233B}


def _cell(name, device):
    planned = plan(system(name) | cards(f"{device:04x}"))
    if planned.problems:
        return "Refused"
    driver, cuda = planned.driver, planned.cuda
    return (
        f"{driver.branch} {driver.module} ({_SOURCES[driver.source]}), "
        f"CUDA {cuda.version} ({_SOURCES[cuda.source]})"
    )


def render():
    """Generations that get the same everywhere share a column."""
    columns = {}
    generations = [(row["name"], row["ids"][0][0]) for row in table("cards")["generations"]]
    for title, device in (*generations, *_LATE.items()):
        cells = tuple(_cell(name, device) for name in SYSTEMS)
        columns.setdefault(cells, {})[title] = True
    lines = [["System", *map(", ".join, columns.values())], ["---"] * (len(columns) + 1)]
    lines += [[name, *(cells[n] for cells in columns)] for n, name in enumerate(SYSTEMS)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def updated_page():
    between = r"(?s)(?<=<!-- make docs -->\n\n).*?(?=\n<!-- end -->)"
    page, count = re.subn(between, render(), PAGE.read_text())
    assert count == 1, f"{PAGE} has lost its markers"
    return page


if __name__ == "__main__":
    PAGE.write_text(updated_page())
