"""A server's options in llama-bench's words, and what that then says."""

import json

from llamastead.data.tables import table
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.translation import ALL_LAYERS
from llamastead.settings.option_names import long_name


def bench_arguments(server: ServerPlan) -> list[str] | None:
    """None where llama-bench would measure something else than the server does."""
    rules, given = table("tuning")["llama_bench"], dict[str, str]()
    if any(name.startswith("LLAMA_ARG_") for name in server.settings.env):
        return None
    for option in server.options:
        flag, value = long_name(option.flag), " ".join(option.values)
        if flag in rules["beyond"] or (flag == "--n-gpu-layers" and value in ("auto", "-1")):
            return None
        if flag in rules["switches"]:
            given |= [rules["switches"][flag]]
        elif flag in rules["lists"]:
            # The server adds up its rules for tensors, and takes the last of any other.
            earlier = [given[flag]] if flag == "--override-tensor" and flag in given else []
            given[flag] = rules["lists"][flag].join([*earlier, *value.split(",")])
        elif flag in rules["same"] and "," in value:
            return None
        elif flag in rules["same"]:
            given[flag] = str(ALL_LAYERS) if value == "all" else value
    return [word for pair in given.items() for word in pair]


def parse_speeds(text: str) -> dict[str, list[float]]:
    try:
        return {
            "prompt" if test["n_prompt"] else "generation": list(map(float, test["samples_ts"]))
            for test in json.loads(text)
        }
    except (ValueError, LookupError, TypeError):
        return {}
