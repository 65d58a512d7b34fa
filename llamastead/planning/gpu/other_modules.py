"""The kernel's own drivers, such as nouveau, that take a card before NVIDIA's can."""

from llamastead.data.tables import table
from llamastead.facts.survey import Survey


def modules() -> tuple[str, ...]:
    return tuple(table("drivers")["other_modules"])


def blacklist() -> str:
    lines = "".join(f"blacklist {name}\n" for name in modules())
    return f"# Written by llamastead.\n{lines}options nouveau modeset=0\n"


def holder(survey: Survey) -> str | None:
    """The module of the one that has a card now."""
    bound = {device.driver for device in survey.cards.pci}
    modules: dict[str, list[str]] = table("drivers")["other_modules"]
    return next((module for module, names in modules.items() if bound.intersection(names)), None)
