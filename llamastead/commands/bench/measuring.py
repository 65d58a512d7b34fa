"""Measures one server as it is deployed, or as a trial if it is not running."""

import posixpath
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.commands.bench.prompts import Prompts
from llamastead.commands.bench.requests import time_requests
from llamastead.commands.bench.results import Hardware, Result, Run
from llamastead.operations import trial
from llamastead.operations.proof.evidence import wait_until_healthy
from llamastead.output import report
from llamastead.planning.capacity.demand import places_of
from llamastead.planning.servers.server import LOAD_SECONDS, ServerPlan
from llamastead.remote.api import Api
from llamastead.remote.awake import kept_awake
from llamastead.remote.scripts import script
from llamastead.session.inspection import Inspection

DEPTHS = (128, 1024, 4096, 8192)
TOKENS = 128
REQUEST_SECONDS = 6 * 3600
_OF_SPEED = r"(CUDA|GGML|LLAMA_ARG|OMP)_(?!.*(KEY|TOKEN$))"  # others may hold secrets
_SLACK = 8  # tokens. A server stops short of its context's end.


@dataclass(frozen=True)
class Method:
    depths: Sequence[int]  # none: those of DEPTHS that fit
    tokens: int | None
    runs: int

    def within(self, context: int) -> tuple[list[int], int]:
        tokens = self.tokens or min(TOKENS, context // 4)
        most = context - tokens - _SLACK
        if max(self.depths, default=32) > most:
            raise Refused(
                f"one request gets {context} tokens, which leaves {max(most, 0)} for a prompt.",
                'Give a smaller --depth or --tokens, or a larger "ctx-size".',
            )
        defaults = {min(depth, most // 32 * 32) for depth in DEPTHS}
        return sorted({*self.depths} or defaults), tokens


def measure(host: Inspection, server: ServerPlan, method: Method, consent: trial.Consent) -> Result:
    assert server.installed
    if server.installed.active or server.installed.idle:
        with kept_awake(host.shell, server):
            if server.settings.idle_stop:
                wait_until_healthy(host, server.generation.server)
            return _measure(host, server, Api.of(host.shell, server), method, True)
    if server.group or server.installed.at_boot:
        raise Refused("it is not running.", '"llamastead status" says why, and names the fix.')
    trial.check_may_try(host, server)
    with trial.pausing(host, trial.in_the_way(host, server), consent):
        report.progress(host.host, f'server "{server.name}": starting it for the measurement')
        with trial.serving(host, server, server.generation.launcher, LOAD_SECONDS) as api:
            return _measure(host, server, api, method, False)


def context_of(api: Api) -> int:
    reply = api.ask("/props", seconds=LOAD_SECONDS if api.routed else 60)
    if not isinstance(context := reply.at("default_generation_settings", "n_ctx"), int):
        raise Refused(
            f"its /props endpoint does not give its context size:{reply}",
            'Run "llamastead status".',
        )
    return context


def _measure(
    host: Inspection, server: ServerPlan, api: Api, method: Method, in_unit: bool
) -> Result:
    context = context_of(api)
    depths, tokens = method.within(context)
    # Two requests may share one context. They are short, so that both generate for most of it.
    pair = min(depths[0], DEPTHS[0], context // 4)
    pair_tokens = min(tokens, context // 2 - pair - _SLACK)
    prompts = Prompts(api, depths[-1])
    slots = min(int(api.ask("/props").at("total_slots") or 1), 16)
    cards = places_of(server.settings, server.placement, host.plan.stack.hardware)

    def run(depth: int, generated: int, requests: int = 1) -> Run:
        _wait_until_idle(host, api)
        # A slot first copies its last prompt to RAM, which would count as the wait for this one.
        for slot in range(slots):
            emptying = {"prompt": prompts.of(1), "n_predict": 1, "cache_prompt": False}
            api.ask("/completion", emptying | {"id_slot": slot}, LOAD_SECONDS)
        return time_requests(
            api,
            [prompts.of(depth) for _ in range(requests)],
            generated,
            seconds=REQUEST_SECONDS,
            unit=server.generation.server * in_unit,
            cards=cards,
        )

    run(pair, min(pair_tokens, 16))  # so that its weights are paged in, and its kernels compiled
    runs, concurrent = [], []
    # Round by round, so that a machine which warms up or gets busy shows in the spread.
    for number in range(1, method.runs + 1):
        report.progress(host.host, f'server "{server.name}": run {number} of {method.runs}')
        runs += [run(depth, tokens) for depth in depths]
        concurrent.append(run(pair, pair_tokens, requests=2))
    return _result(host, server, tokens, runs, concurrent)


def _wait_until_idle(host: Inspection, api: Api) -> None:
    deadline = time.monotonic() + host.settings.llama_drain_seconds
    while api.slots().busy:
        if time.monotonic() > deadline:
            raise Refused(
                "it is busy with other requests, which would spoil the figures.",
                'Run this when its clients are idle, or raise "llama_drain_seconds".',
            )
        time.sleep(1)


def _result(
    host: Inspection, server: ServerPlan, tokens: int, runs: list[Run], concurrent: list[Run]
) -> Result:
    survey, file = host.survey, server.files.weights[0]
    known = survey.models.files[file.path].sha256 if file.path in survey.models.files else None
    text = script("identify", file="" if known else file.path)
    output = host.shell.must("identify the hardware and the model", text, timeout=LOAD_SECONDS)
    source = survey.builds.sources.get(posixpath.dirname(server.program))
    launch = server.generation.launch
    assert launch
    return Result(
        host=host.host.name,
        server=server.name,
        date=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        commit=source.commit if source else None,
        model=posixpath.basename(file.path),
        sha256=known or output["sha256"],
        args=server.args,
        env={name: value for name, value in launch.env.items() if re.match(_OF_SPEED, name)},
        hardware=Hardware(
            cpu=output["cpu"],
            cores=survey.cpu.cores,
            ram_mib=survey.memory.total >> 20,
            gpus=tuple(map(str, host.plan.cards)),
            driver=host.plan.driver.version,
            kernel=survey.kernels.running,
        ),
        tokens=tokens,
        runs=tuple(sorted(runs, key=lambda run: run.depth)),
        concurrent=tuple(concurrent),
    )
