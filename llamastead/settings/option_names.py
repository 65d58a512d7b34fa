"""Which of llama-server's names, short or long, old or new, mean the same option."""

from functools import cache

from llamastead.data.tables import table


@cache
def spellings() -> dict[str, str]:
    """Those that we always rewrite, because we read their option."""
    return {other: flag for flag, rest in table("options")["spellings"].items() for other in rest}


@cache
def _long_names() -> dict[str, str]:
    names = table("option_names")["names"]
    return spellings() | {other: flag for flag, rest in names.items() for other in rest}


@cache
def _newest_names() -> dict[str, str]:
    rules = table("options")
    return {name: names[0] for names in rules["renamed"] + rules["replaced"] for name in names}


def is_short(flag: str) -> bool:
    return not flag.startswith("--") and flag in _long_names()


def long_name(flag: str) -> str:
    return _long_names().get(flag, flag)


def identity(flag: str) -> str:
    """The same for every name of an option, and for its opposite."""
    name = long_name(flag)
    if name.startswith("--no-"):
        name = long_name(f"--{name.removeprefix('--no-')}")
    return _newest_names().get(name, name)


def flag_of_variable(variable: str) -> str | None:
    if flag := table("option_names")["variables"].get(variable):
        return str(flag)
    name = variable.removeprefix("LLAMA_ARG_")
    return None if name == variable else long_name(f"--{name.lower().replace('_', '-')}")
