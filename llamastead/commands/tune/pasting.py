"""A server's `args` with the changes in them, in the form in which its user wrote them."""

import shlex
from collections.abc import Mapping

from llamastead.commands.tune.search import Changes
from llamastead.data.tables import table
from llamastead.facts.launcher import words_of
from llamastead.settings.args import Option, as_number, parse_args, read_flag, split_variables
from llamastead.settings.option_names import identity
from llamastead.settings.validation import fold_keys


def written_entry(data: Mapping[str, object], name: str) -> Mapping[str, object]:
    servers = fold_keys(data)["llama_servers"]
    assert isinstance(servers, Mapping)
    return fold_keys(servers[name])


def _flag(name: object) -> str:
    return identity(read_flag(str(name).strip()))


def new_args(entry: Mapping[str, object], changes: Changes) -> dict[str, object] | str:
    """All else stays as written: "auto", and options that stand for a key, such as --port."""
    options = {flag: value for flag, value in changes.items() if flag.startswith("-")}
    variables, written = split_variables(entry.get("args") or {})
    # A key that goes may have been written as its option.
    keyed = {flag: None for flag, key in table("options")["server_keys"].items() if key in changes}
    if isinstance(written, str):
        options |= keyed
        kept = [option for option in parse_args(written) if identity(option.flag) not in options]
        kept += [Option(flag, (value,)) for flag, value in options.items() if value is not None]
        first = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        return " ".join([*first, shlex.join(words_of(kept))])
    assert isinstance(written, Mapping)
    names = {_flag(name): name for name in written}
    options |= {flag: None for flag in keyed if flag in names}
    args = {n: v for n, v in written.items() if n in names.values() or _flag(n) not in options}
    for flag, value in options.items():
        # None takes an option out of a profile too.
        args[names.get(flag, flag[2:])] = None if value is None else as_number(value)
    return args
