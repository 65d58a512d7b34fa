"""What `llamastead client` was asked for."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyinfra.api.host import Host


@dataclass(frozen=True)
class Request:
    kind: str
    inventory: Path
    folder: Path
    hosts: Sequence[Host]  # those that --limit selects
    names: Sequence[str]
    show_key: bool
    key_name: str | None
    direct: bool
    rules_only: bool
    out: Path | None

    def command(self, kind: str) -> str:
        """That of another kind, for the same inventory."""
        return shlex.join(["llamastead", "client", kind, str(self.inventory)])
