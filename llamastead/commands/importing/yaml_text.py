"""Another program's YAML: with anchors, within limits, and every value as it was written."""

import re
from collections.abc import Mapping

import yaml

from llamastead.base.problems import Refused
from llamastead.base.user_yaml import Loader
from llamastead.commands.importing.scope import MAX_EXPANDED
from llamastead.commands.importing.words import shown

MAX_NESTING = 32
MAX_ENTRIES = 500  # services or models, whatever they run

_TAG = "tag:yaml.org,2002:"
_NODE_COST = 20


class _AsWritten(Loader):  # type: ignore[valid-type, misc]
    """PyYAML would make numbers of 8080:80 and 0.60, and a truth value of "on"."""


def _text(_: object, node: yaml.ScalarNode) -> str:
    is_truth = node.tag == f"{_TAG}bool" and node.value.lower() in ("true", "false")
    return str(node.value.lower() if is_truth else node.value)


for _kind in ("int", "float", "bool", "timestamp", "value"):
    _AsWritten.add_constructor(f"{_TAG}{_kind}", _text)


def read_yaml(text: str) -> object:
    try:
        _check_shape(text)
        return yaml.load(text, _AsWritten)
    except yaml.YAMLError as error:
        # Its own message would quote the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise Refused(
            f"{f'line {mark.line + 1}' if mark else 'the text'} is not valid YAML.",
            "Give one whole file, indented with spaces.",
        ) from None


def mapping(value: object, what: str) -> Mapping[str, object]:
    if value is not None and not isinstance(value, dict):
        raise Refused(f'"{what}" is not a mapping of keys to values.', "Check its indentation.")
    return {str(key): item for key, item in (value or {}).items()}


def entries(value: object, what: str) -> Mapping[str, object]:
    if len(found := mapping(value, what)) > MAX_ENTRIES:
        raise Refused(f"it has more than {MAX_ENTRIES} {what}.", "Give those for one host.")
    return found


def sequence(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value is None else [value]


def scalar(value: object, what: str) -> str:
    if value is not None and not isinstance(value, str):
        raise Refused(
            f'"{what}" has a list or a mapping in place of text.',
            'Check its indentation, and put text with ": " or brackets in quotes.',
        )
    return value or ""


def _check_shape(text: str) -> None:
    """Before loading: aliases and depth can exhaust memory, and a repeated key hides a value."""
    total = 0
    sizes: dict[str | None, int] = {}
    # Of each open collection: its anchor, the total before it, and a mapping's keys and values.
    open_nodes: list[tuple[str | None, int, list[str | None] | None]] = []
    for event in yaml.parse(text, Loader):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if (tag := getattr(event, "tag", None)) and tag != f"{_TAG}str":
            raise Refused(
                f"line {line} has a YAML tag.",
                'Remove it. For several compose files, import what "docker compose config" prints.',
            )
        if isinstance(event, yaml.NodeEvent):
            value = getattr(event, "value", None)
            if open_nodes and (seen := open_nodes[-1][2]) is not None:
                seen.append(value)
            if isinstance(event, yaml.CollectionStartEvent):
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                open_nodes.append((event.anchor, total, [] if is_mapping else None))
                sizes[event.anchor] = MAX_EXPANDED  # an alias inside itself has no end
            elif isinstance(event, yaml.AliasEvent):
                total += sizes.get(event.anchor, 0)
            else:
                sizes[event.anchor] = len(value or "")
            total += _NODE_COST + len(value or "")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, seen = open_nodes.pop()
            sizes[anchor] = total - before
            _check_keys([key for key in (seen or [])[::2] if key not in (None, "<<")], line)
        if len(open_nodes) > MAX_NESTING or total > MAX_EXPANDED:
            raise Refused(
                f"at line {line}, it is nested more than {MAX_NESTING} deep, or its aliases expand "
                f"to more than {MAX_EXPANDED} characters.",
                "Give only the part for llama.cpp.",
            )


def _check_keys(keys: list[str | None], line: int) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            name = f'"{shown(key)}"' if key and re.fullmatch(r"[\w./:-]+", key) else "a key"
            raise Refused(f"{name} is given twice above line {line}.", "Keep one of them.")
        seen.add(key)
