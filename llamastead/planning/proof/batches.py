"""How long a prompt proves a server's large batches, and whether its two results agree."""

from collections.abc import Mapping
from typing import Any

from llamastead.facts.reply import dig
from llamastead.memory.choices import read_choices
from llamastead.planning.servers.server import ServerPlan

Chances = dict[int, float]  # of the likeliest next tokens

LEAST = 64  # tokens. From 32 on, a card also works on the weights that are in RAM.
SECONDS = 15  # that a slow CPU gets for one prompt
_APART, _NOTABLE = 0.4, 0.05


def prompt_length(server: ServerPlan, props: Mapping[str, Any], question: Mapping[str, Any]) -> int:
    """The reply to the `question` tells how fast the server is."""
    choices = read_choices(server.options or server.settings.args, server.settings.env, False)
    context = int(dig(props, "default_generation_settings", "n_ctx") or 0)
    # Slots that share one cache all fail when it is full, so its clients keep half.
    is_shared = choices.unified and choices.slots > 1
    count = min(choices.ubatch, context // 2 if is_shared else context - 8)
    is_slow = not server.placement.devices or server.placement.workers
    if is_slow and (speed := dig(question, "timings", "prompt_per_second")):
        return min(count, max(int(speed * SECONDS), LEAST))
    return count


def agree(whole: Chances, stepped: Chances) -> bool:
    apart = (abs(whole.get(token, 0) - stepped.get(token, 0)) for token in {*whole, *stepped})
    has_opinion = max(stepped.values(), default=0) >= _NOTABLE
    is_unrelated = has_opinion and whole.keys().isdisjoint(stepped)
    return bool(whole) and max(apart) < _APART and not is_unrelated
