"""Times requests on the server's own host, so that no network is in the figures."""

from collections.abc import Sequence

from llamastead.commands.bench.results import Run
from llamastead.commands.bench.timings import parse_run
from llamastead.remote.api import Api
from llamastead.remote.scripts import script


def time_requests(
    api: Api,
    prompts: Sequence[Sequence[int]],
    tokens: int,
    *,
    seconds: int,
    unit: str = "",
    cards: Sequence[str] = (),
) -> Run:
    """All at once. Without a `unit`, the server is a trial."""
    bodies = [
        api.body(
            {
                "prompt": prompt,
                "n_predict": tokens,
                "ignore_eos": True,
                "cache_prompt": False,
                "stream": True,
                "seed": 1,
                "response_fields": ["timings"],
            }
        )
        for prompt in prompts
    ]
    text = script(
        "timed",
        bodies,
        url=api.address("/completion"),
        key_file=api.key_file,
        seconds=seconds,
        unit=unit,
        sampled="yes" * bool(cards),
    )
    output = api.shell.must("time the server", text, timeout=seconds + 120)
    return parse_run(output.sections, len(prompts[0]), cards)
