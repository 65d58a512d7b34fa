"""Knowledge that ages lives in data/*.yaml."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

# The C loader is several times faster, where PyYAML was built with it.
Loader: type[yaml.SafeLoader] = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@cache
def table(name: str) -> Any:
    return yaml.load((Path(__file__).parent / "data" / f"{name}.yaml").read_bytes(), Loader)
