"""Field types shared by the settings, and pydantic's errors in our own words."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from llamastead.base.problems import Problem, Refused, did_you_mean

_Model = TypeVar("_Model", bound="Strict")
# By the type of pydantic's error, or by its first word.
_EXPECTED = {
    "bool": "True or False",
    "int": "a whole number",
    "finite": "a whole number",
    "greater_than": "more than {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than_equal": "at most {le}",
    "literal": "{expected}",
    "tuple": "a list",
    "string_pattern_mismatch": "text that matches {pattern}",
}


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _Invalid(ValueError):
    """Carries a refusal through pydantic, which collects only ValueErrors."""

    def __init__(self, refused: Refused) -> None:
        self.problems = refused.problems


def read_with(function: Callable[[Any], Any]) -> BeforeValidator:
    def validate(value: object) -> object:
        try:
            return function(value)
        except Refused as refused:
            raise _Invalid(refused) from None

    return BeforeValidator(validate)


def text(value: object) -> str:
    """Text, without what copying and pasting leaves around it."""
    if not isinstance(value, str):
        raise Refused(
            f"must be text, and is of type {type(value).__name__}.",
            """Put it in quotes. With --data, write key='"value"'.""",
        )
    value = value.removeprefix("\ufeff").strip()
    if not 0 < len(value) <= 4096 or not value.isprintable():
        raise Refused("is empty, too long or not printable.", "Give 1 to 4096 plain characters.")
    return value


def word(value: object) -> str:
    """A keyword in any letter case, or a version that was written as a number."""
    return str(value) if type(value) in (int, float) else text(value).lower()


def boolean(value: object) -> object:
    """True or False written as text. Any other value is left as it is."""
    words = {"true": True, "false": False}
    return words.get(value.strip().lower(), value) if isinstance(value, str) else value


def items(value: object) -> object:
    """A list, which may be written as one value or with commas."""
    if isinstance(value, str):
        return value.split(",")
    return [value] if type(value) in (int, float) else value


def memory_size(value: object) -> int:
    """In bytes. Memory is sold in powers of two, so GB is GiB."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(?:([mgt])(?:i?b)?)?", word(value))
    if not found:
        raise Refused("is not a size.", 'Give one such as "16 GiB" or "512 MiB".')
    number = float(found[1])
    if not found[2] and 0 < number < 100:
        raise Refused(f"is {found[1]}, which may be MiB or GiB.", f'Write "{found[1]} GiB".')
    return int(number * 1024 ** (2 + "mgt".index(found[2] or "m")))


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise Refused(f"must be a whole number, but is {value}.", "Give a whole number.")
    return value


Text = Annotated[str, read_with(text)]
Whole = Annotated[int, read_with(_number), Field(ge=0)]


def validate(
    model: type[_Model], data: Mapping[Any, object], unsupported: Mapping[str, str]
) -> _Model:
    given = fold_keys(data)
    problems = [
        Problem(f'"{key}" is not supported by this version.', fix)
        for key, fix in unsupported.items()
        if given.pop(key, None)
    ]
    try:
        result = model.model_validate(given)
    except ValidationError as error:
        written = {folded(key): str(key)[:80] for key in data}
        for detail in error.errors():
            key = str(detail["loc"][0])
            problems += _explain(written.get(key, key), detail, model, unsupported)
    if problems:
        raise Refused.over(dict.fromkeys(problems))
    return result


def fold_keys(data: Mapping[Any, object]) -> dict[str, object]:
    """Keys in one spelling, less those set to None, which take their default."""
    found: dict[str, object] = {}
    for key, value in data.items():
        name = folded(key)
        if name in found and found[name] != value:
            raise Refused(f'"{name}" is given twice, in two spellings.', "Keep one of them.")
        if value is not None:
            found[name] = value
    return found


def folded(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def _explain(
    key: str, detail: Mapping[str, Any], model: type[Strict], reserved: Iterable[str]
) -> list[Problem]:
    error = detail.get("ctx", {}).get("error")
    if isinstance(error, _Invalid):
        return [Problem(f'"{key}" {problem.cause}', problem.fix) for problem in error.problems]
    if detail["type"] == "extra_forbidden":
        known = sorted(model.model_fields)
        fix = (
            did_you_mean(folded(key), [*known, *reserved]) or f"The keys are: {', '.join(known)}. "
        )
        if "args" in known:
            fix += 'An option of llama-server goes in "args".'
        return [Problem(f'"{key}" is not a setting.', fix.strip())]
    if detail["type"] == "missing":
        return [Problem(f'"{key}" is missing.', "Add it.")]
    is_item = any(isinstance(part, int) for part in detail["loc"])
    given = f'"{key}" {"has an item that " * is_item}is {_given(detail["input"])}'
    return [Problem(f"{given}, but must be {_expected(detail)}.", "Correct the value.")]


def _given(value: object) -> str:
    """Text and long numbers are not repeated: one may be a misplaced secret."""
    if isinstance(value, int | float):
        return "a very large number" if abs(value) >= 10**7 else str(value)
    if isinstance(value, str):
        return "unrecognised text"
    return f"of type {type(value).__name__}"


def _expected(detail: Mapping[str, Any]) -> str:
    kind, limits = detail["type"], detail.get("ctx", {})
    if wanted := _EXPECTED.get(kind) or _EXPECTED.get(kind.partition("_")[0]):
        return wanted.format(**limits).replace("'", '"')
    return "a valid value for this setting"
