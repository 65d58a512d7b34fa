"""A server's entry as Python, laid out as in an inventory."""

import json
from collections.abc import Mapping


def as_python(value: object, indent: str = "") -> str:
    if isinstance(value, str) and value.isprintable() and '"' not in value:
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return f"[{', '.join(as_python(item, indent) for item in value)}]"
    if not isinstance(value, Mapping):
        return repr(value)
    inner = indent + "    "
    items = [f"{as_python(key)}: {as_python(item, inner)}" for key, item in value.items()]
    if len(items) < 2 and "\n" not in "".join(items):
        return "{" + "".join(items) + "}"
    return "{\n" + "".join(f"{inner}{item},\n" for item in items) + indent + "}"
