"""Our note, on the host, of the driver that we install. It is written before the first change."""

import json
from dataclasses import asdict, dataclass

from llamastead.base import layout

NO_MODULE = "none"  # a container has the libraries alone


@dataclass(frozen=True)
class DriverRecord:
    driver_source: str  # in data/drivers.yaml
    version: str
    module: str
    finished: bool

    def to_json(self) -> str:
        fields = asdict(self)
        stored = {"format": layout.HOST_FORMAT, "route": fields.pop("driver_source"), **fields}
        return json.dumps(stored, indent=2)


def parse_record(text: str) -> DriverRecord | None:
    """A damaged one is none: the driver then counts as the user's, and is left alone."""
    try:
        data = json.loads(text)
        names = (str(data[key]) for key in ("route", "version", "module"))
        return DriverRecord(next(names), next(names), next(names), data["finished"] is True)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
