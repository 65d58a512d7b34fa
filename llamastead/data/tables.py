"""Knowledge that ages lives in data/*.yaml."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from llamastead.base.user_yaml import Loader


@cache
def table(name: str) -> Any:
    return yaml.load((Path(__file__).parent / f"{name}.yaml").read_bytes(), Loader)
