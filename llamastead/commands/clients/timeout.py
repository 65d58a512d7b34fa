"""How long a client must wait for a full context to be read, and then answered."""

import math
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from llamastead.commands.bench.results import Hardware, Result
from llamastead.facts.installed import Proof
from llamastead.facts.survey import Survey
from llamastead.planning.servers.server import ServerPlan
from llamastead.settings.option_names import long_name

MARGIN = 2
LEAST = 600  # seconds: the default of OpenAI's libraries
MOST = 24 * 24 * 3600  # a JavaScript timer of over 2**31 ms fires at once
_LOAD_RATE = 50e6  # bytes a second, as from a slow disk
# Past the deepest run, a token's cost is taken to double within this many, whatever was measured.
_DOUBLING = 32768
# Tokens a second, of prompt and of answer, over a whole context.
_CAUTIOUS = {"the CPU": (10, 2), "partial offload": (50, 4), "full offload": (200, 10)}
_KEEP_ON_CPU = {"--cpu-moe", "--n-cpu-moe", "--n-cpu-ffn", "--override-tensor", "--no-kv-offload"}
_PLACING = {"--device", "--n-gpu-layers", "--tensor-split", "--threads", *_KEEP_ON_CPU}


@dataclass(frozen=True)
class Timeout:
    seconds: int
    basis: str


def timeout_for(
    server: ServerPlan, proof: Proof, answer: int, survey: Survey, result: Result | None
) -> Timeout:
    """`answer` is in tokens. Some clients time the whole request, so it counts too."""
    change = _change_since(result, server, survey) if result else None
    if result and not change:
        prompt = _speed_at(proof.context, [(r.depth, r.prompt_tps) for r in result.runs])
        generation = _speed_at(proof.context, [(r.depth, r.generation_tps) for r in result.runs])
        source = f"from the bench of {result.date[:10]}"
    else:
        prompt, generation = _CAUTIOUS[offload := _offload(server, proof)]
        why = (
            f"the last bench was run with {change}"
            if change
            else 'run "llamastead bench" to measure the speed'
        )
        source = f"a cautious guess for {offload}; {why}"
    # A member of a swap group, or a server that sleeps, is loaded by the request.
    load = sum(file.size for file in server.files.all) / _LOAD_RATE
    needed = MARGIN * (proof.context / prompt + answer / generation) + load
    basis = f"{proof.context} tokens read at {_figure(prompt)} a second"
    if answer:
        basis += f", and {answer} written at {_figure(generation)}"
    return Timeout(
        min(max(60 * math.ceil(min(needed, MOST) / 60), LEAST), MOST),
        f"at least twice the time for {basis} ({source})",
    )


def _figure(speed: float) -> str:
    return f"{speed:.0f}" if speed >= 10 else f"{speed:.2g}"


def _speed_at(context: int, measured: list[tuple[int, float]]) -> float:
    """At the end of the context, where it is lowest. A token's cost grows in line with depth."""
    costs = sorted((depth, 1 / max(speed, 1e-6)) for depth, speed in measured)
    (first, shallow), (last, deep) = costs[0], costs[-1]
    if context <= last:
        enough = next(depth for depth, _ in costs if depth >= context)
        return 1 / max(cost for depth, cost in costs if depth <= enough)
    worst = max(cost for _, cost in costs)
    growth = max((deep - shallow) / max(last - first, 1), worst / _DOUBLING)
    return 1 / (worst + growth * (context - last))


def _offload(server: ServerPlan, proof: Proof) -> str:
    if not proof.devices or any("llvmpipe" in note for note in proof.notes):
        return "the CPU"
    on_cards, _, of = (proof.layers or "").partition("/")
    kept = any(flag in _KEEP_ON_CPU and value != "0" for flag, value in _placing(server.args))
    # llama.cpp may have kept experts in RAM by itself. The embeddings always stay there.
    spilled = proof.host_weights > sum(file.size for file in server.files.weights) / 3
    return "partial offload" if on_cards != of or kept or spilled else "full offload"


def _placing(words: Sequence[str]) -> set[tuple[str, str]]:
    return {
        (long_name(flag), "" if value.startswith("--") else value)
        for flag, value in pairwise([*words, ""])
        if long_name(flag) in _PLACING
    }


def _change_since(result: Result, server: ServerPlan, survey: Survey) -> str | None:
    weights = server.files.weights[0]
    if result.sha256:
        # The folder is named for the hash, of all shards too.
        same = result.sha256 in (weights.sha256, *weights.path.split("/"))
    else:
        same = posixpath.basename(result.model) == posixpath.basename(weights.path)
    if not same:
        return "another model"
    if not _is_this_host(result.hardware, survey):
        return "other hardware"
    if _placing(result.args) != _placing(server.args):
        return "other devices, layers or threads"
    return None


def _is_this_host(then: Hardware, survey: Survey) -> bool:
    # Another kernel keeps a little more or less of the RAM to itself.
    same_ram = math.isclose(then.ram_mib, survey.memory.total / 2**20, rel_tol=0.05)
    # Only NVIDIA's driver names its cards. Of the others, "--device" tells how many are used.
    cards = survey.driver.listed_cards
    marks = [mark.lower() for card in cards for mark in (card.name, card.pci_id) if mark]
    same_cards = not marks or any(mark in gpu.lower() for gpu in then.gpus for mark in marks)
    return then.cores == survey.cpu.cores and same_ram and (same_cards or not then.gpus)
