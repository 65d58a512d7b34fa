"""What a server answered. None of it is trusted to have the shape that it should."""

import json
from dataclasses import dataclass
from typing import Any

from llamastead.base.problems import quoted_lines


def as_object(text: str) -> dict[str, Any]:
    try:
        reply = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return reply if isinstance(reply, dict) else {}


def dig(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


@dataclass(frozen=True)
class Reply:
    code: int  # 0: there was none
    text: str

    def at(self, *path: str | int) -> Any:
        return dig(as_object(self.text), *path)

    def as_list(self) -> Any:
        return dig(as_object(f'{{"list": {self.text}}}'), "list")

    def __str__(self) -> str:
        """For the end of a cause."""
        said = self.at("error", "message") or self.text.strip() or "(no reply)"
        return quoted_lines(str(said).splitlines()[:3])
