"""A server's entry, laid over its profile's."""

from collections.abc import Iterator, Mapping
from typing import Any

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.settings.args import Option, Options, parse_args, removed_flags
from llamastead.settings.lora import LORA_FLAGS
from llamastead.settings.option_names import flag_of_variable, identity
from llamastead.settings.validation import fold_keys, folded

# What --load-mode decides, and three flags did before it.
_LOADING = {"--load-mode", "mlock", "--mmap", "--direct-io"}
# These describe one file, and would be wrong for another.
_OF_THE_MODEL = {"revision", "sha256"}
# None puts any other key back to its default.
_NO_DEFAULT = ("model", "args", "env")


def override(profile: Mapping[str, object], entry: Mapping[Any, object]) -> dict[Any, object]:
    """Whatever the entry speaks of, as a key, an option or a variable, leaves the profile."""
    given = fold_keys(entry)
    args, env = given.get("args", {}), given.get("env", {})
    try:
        options = parse_args(args)
        flags = [*(option.flag for option in options), *removed_flags(args)]
    except Refused as refused:
        raise refused.about('"args"') from None

    keys = {k: v for k, v in entry.items() if v is not None or folded(k) not in _NO_DEFAULT}
    stated = {*map(folded, keys), *map(_subject, flags)}
    if isinstance(env, Mapping):
        # On the command line, the profile's option would win over the variable.
        stated |= {_of_variable(name) for name, value in env.items() if value is not None}
    if "--load-mode" in stated:
        stated |= _LOADING
    if "lora" in stated:
        stated |= {*LORA_FLAGS}
    if stated & {*LORA_FLAGS}:
        stated |= {"lora"}
    if "model" in stated:
        stated |= _OF_THE_MODEL

    inherited = parse_args(profile.get("args", {}))
    if stated & _LOADING:
        inherited = tuple(_with_load_mode_apart(inherited))
    merged = {key: value for key, value in profile.items() if key not in stated}
    merged |= {key: value for key, value in keys.items() if folded(key) not in ("args", "env")}
    merged["args"] = (*(o for o in inherited if _subject(o.flag) not in stated), *options)
    merged["env"] = _variables(profile.get("env"), env, stated)
    return merged


def _subject(flag: str) -> str:
    """The server key that covers an option, or else its identity."""
    name = identity(flag)
    more = {"--mlock": "mlock", "--mmproj-auto": "mmproj", "--spec-draft-model": "draft"}
    return str((table("options")["server_keys"] | more).get(name, name))


def _of_variable(variable: object) -> str:
    flag = flag_of_variable(str(variable))
    return identity(flag) if flag else ""


def _with_load_mode_apart(options: Options) -> Iterator[Option]:
    """As the flags that it stands for, so that locking and mapping can be overridden alone."""
    modes = table("options")["load_modes"]
    for option in options:
        mode = " ".join(option.values).lower()
        if option.flag == "--load-mode" and mode in modes:
            yield from map(Option, modes[mode])
        else:
            yield option


def _variables(inherited: object, given: object, stated: set[str]) -> object:
    if not isinstance(given, Mapping):
        return given  # validation reports it
    theirs = inherited.items() if isinstance(inherited, Mapping) else ()
    merged = {name: value for name, value in theirs if _of_variable(name) not in stated - {""}}
    return {name: value for name, value in {**merged, **given}.items() if value is not None}
