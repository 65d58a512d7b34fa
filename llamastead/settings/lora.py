"""A server's `lora`: its adapters, each with its scale."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import InstanceOf

from llamastead.base.problems import Problem, Refused
from llamastead.settings.model_name import HubModel, at_revision, parse_model, parse_sha256
from llamastead.settings.validation import Strict, Text, boolean, read_with, text, validate

LORA_FLAGS = ("--lora", "--lora-scaled")
MAX_ADAPTERS = 32
MAX_SCALE = 100


def _scale(value: object) -> float:
    try:
        scale = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        scale = math.nan
    if isinstance(value, bool) or not abs(scale) <= MAX_SCALE:
        raise Refused(f"is not a number from -{MAX_SCALE} to {MAX_SCALE}.", "Give one such as 0.5.")
    return round(scale, 4) or 0.0  # which is never -0


class Adapter(Strict):
    model: Annotated[InstanceOf[HubModel] | str, read_with(lambda v: parse_model(text(v)))]
    scale: Annotated[float, read_with(_scale)] = 1.0
    revision: Text | None = None
    sha256: Annotated[str | None, read_with(parse_sha256)] = None


def parse_lora(value: object) -> tuple[Adapter, ...]:
    if boolean(value) is False:
        return ()
    given = value if isinstance(value, list | tuple) else [value]
    if len(given) > MAX_ADAPTERS:
        raise Refused(f"has more than {MAX_ADAPTERS} adapters.", "Give fewer.")
    try:
        adapters = tuple(map(_adapter, given))
    except Refused as refused:
        wrong = (
            Problem(f"has an adapter that is not valid: {p.cause}", p.fix) for p in refused.problems
        )
        raise Refused.over(wrong) from None
    names = [getattr(adapter.model, "key", adapter.model) for adapter in adapters]
    for adapter, name in zip(adapters, names, strict=True):
        if names.count(name) > 1:
            raise Refused(f"names {adapter.model} twice.", 'Name it once, with a "scale".')
    return adapters


def _adapter(value: object) -> Adapter:
    adapter = validate(Adapter, value if isinstance(value, Mapping) else {"model": value}, {})
    if isinstance(adapter.model, HubModel):
        model = replace(at_revision(adapter.model, adapter.revision), is_adapter=True)
        return adapter.model_copy(update={"model": model})
    if adapter.revision:
        raise Refused('a file on the host has no "revision".', 'Remove "revision".')
    return adapter
