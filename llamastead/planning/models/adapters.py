"""Whether an adapter suits its model, from the two headers."""

import re
from collections.abc import Iterator, Sequence

from llamastead.base.problems import Problem
from llamastead.memory.estimate import Model

_FIX = 'In "lora", name a LoRA adapter that was made for this model, as a GGUF file.'


def misfits(model: Model, model_name: str, adapter_names: Sequence[str]) -> Iterator[Problem]:
    base = model.shape
    if base.adapter:
        yield Problem(
            f"{model_name} is an adapter, and cannot serve on its own.",
            'Name its model in "model", and this file in "lora".',
        )
    for name, adapter in zip(adapter_names, model.adapters, strict=True):
        layers = (re.match(r"blk\.(\d{1,9})\.", tensor) for tensor in adapter.tensors)
        count = max((int(found[1]) + 1 for found in layers if found), default=0)
        if adapter.adapter != "lora":
            yield Problem(f"{name} is not a LoRA adapter.", _FIX)
        elif adapter.architecture != base.architecture:
            yield Problem(
                f'{name} is for the architecture "{adapter.architecture}", and {model_name} is '
                f'"{base.architecture}".',
                _FIX,
            )
        elif count > len(base.layers) > 0:
            yield Problem(
                f"{name} is for a model of at least {count} layers, and {model_name} has "
                f"{len(base.layers)}.",
                _FIX,
            )
