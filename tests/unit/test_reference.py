"""The tables of settings in docs/ name every key, with the default that the code has.

A default is a Python literal in backticks, as a user would write it. Words stand for a key that is
unset by default, and "required" for one that has no default.
"""

import ast
import re
from pathlib import Path

import pytest

from llamastead.settings.gateway import Gateway
from llamastead.settings.guest import Creation, Guest
from llamastead.settings.host import PREFIXES, Settings
from llamastead.settings.model_name import HUB_HOSTS
from llamastead.settings.server import Server
from llamastead.settings.validation import validate
from llamastead.settings.workers import Worker

DOCS = Path(__file__).parents[2] / "docs"
# A table's page, heading and first column.
COMPLETE = {
    ("settings.md", "Host", "Key"): Settings,
    ("settings.md", "Server", "Key"): Server,
    ("gateway.md", "Settings", "Key"): Gateway,
    ("workers.md", "Settings", "Key"): Worker,
    ("proxmox.md", "A guest's entry", "Key"): Guest,
    ("proxmox.md", "A guest's entry", "In `create`"): Creation,
}
TABLES = COMPLETE | {
    ("models.md", "Downloading", "Key"): Settings,
    ("workers.md", "On the worker", "Key"): Settings,
}
REQUIRED = {
    Worker: {"host": "attic"},
    Server: {"model": "o/r:Q8_0"},
    Creation: {"template": "debian-13-standard"},
}


def tables():
    """Each table's rows of cells, the header first."""
    for page in sorted(DOCS.rglob("*.md")):
        heading, text = "", re.sub(r"(?ms)^```.*?^```", "", page.read_text())
        for block in re.findall(r"(?m)^#+ .*|(?:^\|.*\n?)+", text):
            if block.startswith("#"):
                heading = block.lstrip("# ")
                continue
            header, _, *rows = (
                [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
                for line in block.splitlines()
            )
            yield (page.name, heading, header[0]), [header, *rows]


def defaults_in(place):
    ((header, *rows),) = (rows for where, rows in tables() if where == place)
    column = header.index("Default")
    return [(key, row[column]) for row in rows for key in re.findall(r"`([^`]+)`", row[0])]


@pytest.mark.parametrize("place", COMPLETE, ids=" ".join)
def test_a_table_lists_every_key_once_and_no_other(place):
    assert sorted(key for key, _ in defaults_in(place)) == sorted(COMPLETE[place].model_fields)


@pytest.mark.parametrize(
    ("model", "key", "stated"),
    [
        pytest.param(model, key, stated, id=f"{place[0]} {key}")
        for place, model in TABLES.items()
        for key, stated in defaults_in(place)
    ],
)
def test_a_stated_default_is_the_codes(model, key, stated, monkeypatch):
    def value(**given):
        return getattr(validate(model, REQUIRED.get(model, {}) | given, {}), key)

    assert stated
    assert model.model_fields[key].is_required() == (stated == "required")
    if key == "llama_hub":
        variable = re.fullmatch(r"`(\w+)`, else the Hub", stated)[1]
        monkeypatch.delenv(variable, raising=False)
        assert value().removeprefix("https://") in HUB_HOSTS
        monkeypatch.setenv(variable, "http://mirror.lan")
        assert value() == "http://mirror.lan"
    elif literal := re.fullmatch(r"`([^`]+)`", stated):
        written = ast.literal_eval(literal[1])
        assert value(**{key: written}) == value()
        # The servers are read after validation, which so takes any dict of them for none.
        assert key != "llama_servers" or written == value()
    elif stated != "required":
        assert not value() and value() is not False, "give the default as a literal"


def test_every_table_of_keys_and_defaults_is_one_of_those_checked():
    found = {place for place, (header, *_) in tables() if header[:2] == ["Key", "Default"]}
    assert found <= TABLES.keys()


def test_no_table_on_any_page_names_a_host_key_that_does_not_exist():
    named = {
        (place[0], key)
        for place, rows in tables()
        for row in rows
        for key in re.findall(rf"`((?:{'|'.join(PREFIXES)})\w+)[`=]", " ".join(row))
    }
    assert {key for _, key in named} >= {"llama_servers", "nvidia_driver"}
    assert not {(page, key) for page, key in named if key not in Settings.model_fields}
