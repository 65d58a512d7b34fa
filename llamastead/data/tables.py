"""Knowledge that ages lives in data/*.yaml."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from llamastead.base.user_yaml import Loader


@cache
def table(name: str) -> Any:
    return yaml.load((Path(__file__).parent / f"{name}.yaml").read_bytes(), Loader)


def column(name: str, key: str) -> dict[str, Any]:
    """Of the rows that have it."""
    return {each: row[key] for each, row in table(name).items() if key in row}
