"""YAML from the user's folder, read within limits."""

from typing import Any

import yaml

# The C loader is several times faster, where PyYAML was built with it.
Loader: type[yaml.SafeLoader] = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def load_yaml(
    content: bytes, max_bytes: int, max_nesting: int, loader: type[yaml.SafeLoader] = Loader
) -> Any:
    """A ValueError says what is wrong, and quotes no value: one may be a misplaced secret."""
    if len(content) > max_bytes:
        limit = f"{max_bytes // 2**20} MiB" if max_bytes >= 2**20 else f"{max_bytes // 2**10} KiB"
        raise ValueError(f"it is larger than {limit}")
    if b"\n<<<<<<< " in b"\n" + content:
        raise ValueError("it holds an unresolved merge conflict")
    try:
        _check_shape(content, max_nesting)
        return yaml.load(content, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            f"line {mark.line + 1} is not YAML" if mark else "it is not text"
        ) from None


def _check_shape(content: bytes, max_nesting: int) -> None:
    """Before loading: aliases and depth can exhaust memory, and a repeated key hides a value."""
    open_nodes: list[list[Any] | None] = []  # a mapping's keys and values so far
    for event in yaml.parse(content, Loader):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            raise ValueError(f"line {line} has a YAML alias")
        if getattr(event, "tag", None):
            raise ValueError(f"line {line} has a YAML tag, which is not supported")
        if isinstance(event, yaml.NodeEvent) and open_nodes and open_nodes[-1] is not None:
            open_nodes[-1].append(getattr(event, "value", None))
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append([] if isinstance(event, yaml.MappingStartEvent) else None)
            if len(open_nodes) > max_nesting:
                raise ValueError(f"line {line} is nested more than {max_nesting} deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            keys = (open_nodes.pop() or [])[::2]
            if len(set(keys)) < len(keys):
                raise ValueError(f"a key is repeated above line {line}")
