"""What a build makes of a command line, judged before any server stops."""

import re
import textwrap
from collections.abc import Iterable, Mapping

from llamastead.base.problems import Refused, did_you_mean, quoted_lines
from llamastead.data.tables import column, table
from llamastead.facts.help_text import Usage
from llamastead.formats.preset import given_twice
from llamastead.planning.build.cache_types import FORK
from llamastead.settings.args import Option

_CORRECT = 'Correct "args".'
_WHOLE = r"[+-]?\d+(\.0*)?"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def known_fix(log: str) -> str | None:
    rows = table("start_failures")
    return next((row["fix"] for row in rows if re.search(row["pattern"], log, re.I)), None)


def check_numbers(options: Iterable[Option], usage: Mapping[str, Usage]) -> None:
    """llama-server stops reading at the first letter, so "64k" would be 64."""
    rules = table("options")
    for option in options:
        described, value = usage.get(option.flag), " ".join(option.values).strip()
        # A word such as "auto" is the binary's to judge.
        if described is None or not re.match(r"[\d.+-]", value):
            continue
        names = [name for name, each in usage.items() if each is described]
        is_whole = any(re.search(rules["whole_numbers"], x) for x in (*names, described.hint))
        if re.fullmatch(rules["list_hints"], described.hint):
            one, kind = (_WHOLE, "whole numbers") if is_whole else (_NUMBER, "numbers")
            between = " " if len(option.values) > 1 else "[,/] *"
            pattern, wanted = rf"{one}({between}{one})*", f"{kind}, with commas in a list"
        elif not re.fullmatch(rules["number_hints"], described.hint):
            continue
        elif is_whole or described.is_whole:
            pattern, wanted = _WHOLE, "a whole number, in digits alone"
        else:
            pattern, wanted = _NUMBER, "a number, with a point for any fraction"
        if not re.fullmatch(pattern, value, re.ASCII):
            raise Refused(
                f'{option.flag} in "args" is {value[:40]!r}, which llama-server would misread.',
                f"Give {wanted}.",
            )


def check_each_is_given_once(options: Iterable[Option], usage: Mapping[str, Usage]) -> None:
    """For a router's preset. Only --help knows which names are one option."""
    first: dict[int, str] = {}
    for flag in (option.flag for option in options if option.flag in usage):
        if (other := first.setdefault(id(usage[flag]), flag)) != flag:
            raise given_twice(other, flag)


def rejection(said: str, options: Iterable[Option], usage: Mapping[str, Usage]) -> Refused:
    lines = [line for line in said.partition("\nusage:")[0].splitlines() if line.strip()]
    first = next((n for n, line in enumerate(lines) if "error" in line), None)
    if first is None:
        return Refused(
            f"llama-server cannot even check its options:{quoted_lines(lines[-6:])}",
            known_fix(said) or 'This build is broken. Try another "llama_ref".',
        )
    fix = known_fix(said) or _advice(said, options, usage)
    return Refused(
        f"llama-server rejects its options:{quoted_lines(lines[first : first + 6])}", fix
    )


def _advice(said: str, options: Iterable[Option], usage: Mapping[str, Usage]) -> str:
    if re.search(r"invalid argument: (\d?[<>]|[&|;#])", said):
        return (
            'No shell reads "args", so leave out redirections, pipes and &. The log goes to the '
            "journal."
        )
    if unknown := re.search(r"invalid argument: (-\S+)", said):
        # In a dict, a short name that we do not know gets two dashes.
        short = unknown[1][1:]
        usable = [name for name, described in usage.items() if "removed" not in described.text]
        return did_you_mean(short if short in usage else unknown[1], usable) + _CORRECT
    handling = re.search(r'error while handling argument "([^"]+)"', said)
    if not handling or handling[1] not in usage:
        return _CORRECT
    flag, described = handling[1], usage[handling[1]]
    if not (valid := described.values):
        lines = textwrap.wrap(described.text, 90, break_long_words=False, break_on_hyphens=False)
        return f"{_CORRECT} {flag} takes {described.hint}, and --help says:{quoted_lines(lines)}"
    given = (value for option in options if option.flag == flag for value in option.values)
    wrong = next((v for value in given for v in value.split(",") if v not in valid), "")
    fork = f"{FORK} " if "cache data type" in described.text else ""
    return (
        f"{did_you_mean(wrong.lower(), valid)}This build has: {', '.join(valid)}. {fork}{_CORRECT}"
    )


def container_failure(said: str, of_cdi: str) -> Refused:
    errors = [line for line in of_cdi.splitlines() if re.search("(?i)level=(error|fatal)", line)]
    return Refused(
        f"it does not start in Docker:{quoted_lines([*errors[:2], *said.splitlines()[-4:]])}",
        known_fix(said)
        or 'Check that "docker run" works on the host, and any compose file of yours.',
    )


def check_architecture(said: str) -> None:
    if lines := re.findall(r"unknown model architecture.*", said):
        raise Refused(
            f"this llama.cpp cannot read its model:{quoted_lines(lines[:1])}", known_fix(said) or ""
        )


def lacks_device(said: str) -> bool:
    signs = ["invalid device", *column("backends", "lacks_device").values()]
    return re.search("|".join(signs), said, re.IGNORECASE) is not None


def missing_device(said: str, seen: Mapping[str, str]) -> Refused:
    lines = [line for line in said.splitlines() if lacks_device(line) or "failed to init" in line]
    names = ", ".join(f"{device} ({name})" for device, name in seen.items())
    return Refused(
        f"it cannot use its card:{quoted_lines(lines[:3])}\nllama.cpp sees {names or 'no GPU'}.",
        known_fix(said) or "",
    )
