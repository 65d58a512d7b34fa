"""Which unit has a server's log."""

from collections.abc import Mapping, Sequence


def unit_with(name: str, planned: str, installed: Mapping[str, Sequence[str]]) -> str:
    """Until a deploy, a server may be in another unit than the settings say."""
    having = [unit for unit, members in installed.items() if name in (members or [unit])]
    return having[0] if having and planned not in having else planned
