"""A server's options in the words of one build, whichever release they were written for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from llamastead.data.tables import table
from llamastead.settings.args import Option, value_of
from llamastead.settings.server import Server

Known = frozenset[str] | None  # a build's options. Until it exists, we plan for today's.

ALL_LAYERS = 999  # older builds do not know "all"
_LAYER_FLAGS = ("--n-gpu-layers", "--n-gpu-layers-draft", "--gpu-layers-draft", "-ngld")
_MAPPING = ("--mmap", "--no-mmap")
_DIRECT = ("--direct-io", "-dio", "--dio")
_NOT_DIRECT = ("--no-direct-io", "-ndio", "--ndio")


@dataclass(frozen=True)
class Translation:
    options: tuple[Option, ...]
    changes: tuple[str, ...]  # for the user


def translate(server: Server, known: Known) -> Translation:
    options: list[Option] = []
    changes = []
    for given in server.args:
        named = _rename(given, known)
        switched = named and _switch(named, known)
        option = switched and _revalue(switched, known)
        options += filter(None, [option])
        # False becoming its opposite flag is no news.
        if named != given or (option != switched) or (not option and not given.off):
            changes.append(_change([given], filter(None, [option])))

    loading = [o for o in options if o.flag in ("--load-mode", *_MAPPING, *_DIRECT, *_NOT_DIRECT)]
    old_words = known is not None and "--load-mode" not in known
    foreign = [option for option in loading if (option.flag == "--load-mode") == old_words]
    added = list(_load_flags(loading, server.mlock) if old_words else _mode(loading, server.mlock))
    if foreign:
        locking = [Option("--mlock")] * (server.mlock and not old_words)
        changes.append(_change([*foreign, *locking], added))
    kept = [option for option in options if option not in foreign]
    return Translation((*kept, *added), tuple(changes))


def _change(before: list[Option], after: Iterable[Option]) -> str:
    words = " ".join(map(str, after))
    return " ".join(map(str, before)) + (f" as {words}" if words else " by leaving it out")


def _opposite(flag: str) -> str:
    name = flag.lstrip("-")
    return f"--{name[3:]}" if name.startswith("no-") else f"--no-{name}"


def _rename(option: Option, known: Known) -> Option | None:
    rules = table("options")
    flag = option.flag
    negative = flag.startswith("--no-")
    name = _opposite(flag) if negative else flag

    def has(other: str) -> bool:
        return known is None or other in known or _opposite(other) in known

    for names in rules["dropped"]:
        if flag in names and (known is None or names[0] not in known):
            return None
    for kind in ("replaced", "renamed"):
        for names in (names for names in rules[kind] if name in names):
            # --help's short names are not recorded, so one counts as the long name before it.
            works = has(name if name.startswith("--") else names[names.index(name) - 1])
            if kind == "replaced" and has(names[0]):
                name = names[0]
            elif not works:
                name = next(filter(has, names), name)
    return replace(option, flag=_opposite(name) if negative else name)


def _switch(option: Option, known: Known) -> Option | None:
    """False gives the opposite flag. A build with only one of a pair has the other as default."""
    flag, opposite = option.flag, _opposite(option.flag)
    wanted, other = (opposite, flag) if option.off else (flag, opposite)
    if option.values or not flag.startswith("--"):
        return Option(flag, option.values)
    loading = wanted in (*_MAPPING, *_DIRECT, *_NOT_DIRECT)
    if known is None or wanted in known or (loading and "--load-mode" in known):
        return Option(wanted)
    # An unknown name is kept, so that the binary rejects it.
    return None if other in known else Option(flag)


def _revalue(option: Option, known: Known) -> Option | None:
    value = " ".join(option.values).lower()
    if option.flag == "--flash-attn":
        # It took a value after --context-shift came, and before --cache-ram did.
        if known is None or "--cache-ram" in known:
            return replace(option, values=option.values or ("on",))
        if "--context-shift" in known:
            return option
        if value in ("off", "0", "false", "disabled", "auto", "-1"):
            return None
        return Option(option.flag) if value in ("on", "1", "true", "enabled") else option
    # The word came soon after --fit.
    if option.flag in _LAYER_FLAGS and value == "all" and known and "--fit" not in known:
        return replace(option, values=(str(ALL_LAYERS),))
    return option


def _mode(given: list[Option], mlock: bool) -> Iterator[Option]:
    if value_of(tuple(given), "--load-mode") is not None:
        return

    def last(*flags: str) -> str:
        return next((option.flag for option in reversed(given) if option.flag in flags), "")

    unmapped, direct = last(*_MAPPING) == "--no-mmap", last(*_DIRECT, *_NOT_DIRECT) in _DIRECT
    if mlock:
        yield Option("--load-mode", ("mlock" if unmapped or direct else "mmap+mlock",))
    elif direct or unmapped:
        yield Option("--load-mode", ("dio" if direct else "none",))


def _load_flags(given: list[Option], mlock: bool) -> Iterator[Option]:
    mode = value_of(tuple(given), "--load-mode") or ("mmap+mlock" if mlock else "auto")
    flags = table("options")["load_modes"].get(mode)
    # A mode that we do not know is left for the binary to reject.
    yield from [Option("--load-mode", (mode,))] if flags is None else map(Option, flags)
