"""Measures settings on the host: through llama-bench where it can, and else through a server."""

import json
import math
import posixpath
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from llamastead.base.problems import OutOfTime, Refused
from llamastead.commands.bench.measuring import context_of
from llamastead.commands.bench.prompts import Prompts
from llamastead.commands.bench.requests import time_requests
from llamastead.commands.tune.dimensions import threads_of
from llamastead.commands.tune.llama_bench import bench_arguments, parse_speeds
from llamastead.commands.tune.search import Changes, Failed, Speeds
from llamastead.commands.tune.subject import Subject
from llamastead.facts.launcher import words_of
from llamastead.facts.reply import as_object
from llamastead.memory.choices import read_choices
from llamastead.operations import trial
from llamastead.operations.proof.batch_proof import check_batches
from llamastead.planning.proof import answer
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.unit import render_launcher
from llamastead.remote.api import Api
from llamastead.remote.shell import ConnectionLost
from llamastead.session.inspection import Inspection


@contextmanager
def _trying() -> Iterator[None]:
    try:
        yield
    except (ConnectionLost, OutOfTime):
        raise
    except Refused as refused:
        raise Failed(refused.problems[0].cause, refused.problems[0].fix) from None


def _sets_context(server: ServerPlan) -> bool:
    return read_choices(server.options, server.settings.env, False).context is not None


class HostMeter:
    def __init__(self, host: Inspection, subject: Subject) -> None:
        self._host, self._subject = host, subject
        self._bench = f"{posixpath.dirname(subject.server.program)}/llama-bench"
        # Before --load-mode, llama-bench read "on" as 0 and said nothing.
        self._has_bench = self._bench in host.survey.builds.programs and "--load-mode" in (
            subject.known or ()
        )

    def needs_server(self, changes: Changes) -> bool:
        return not self._has_bench or bench_arguments(self._subject.changed(changes)) is None

    @_trying()
    def measure(
        self, changes: Changes, sizes: Mapping[str, int], runs: int, seconds: float, served: bool
    ) -> Speeds:
        deadline, server = time.monotonic() + seconds, self._subject.changed(changes)
        if served:
            return self._serve(server, sizes, runs, deadline)
        threads = dict(
            zip(("generation", "prompt"), threads_of(self._subject, changes), strict=True)
        )
        speeds: dict[str, list[float]] = {}
        # It has one count of threads, so two counts take two starts.
        for count in dict.fromkeys(threads[metric] for metric in sizes):
            own = {metric: size for metric, size in sizes.items() if threads[metric] == count}
            speeds |= self._run_bench(server, count, own, runs, deadline - time.monotonic())
        return speeds

    @_trying()
    def verify(self, changes: Changes, seconds: float) -> None:
        server = self._subject.changed(changes)
        question = server.chat_question
        with self._serving(server, seconds) as api:
            before, now = self._subject.context, context_of(api)
            if now < 0.98 * before and not _sets_context(server):
                raise Refused(f"its context shrinks from {before} to {now}.", 'Set "ctx-size".')
            if question is None:
                return
            for tokens in answer.ANSWER_TOKENS:
                body = json.loads(answer.request_body(server.name, question, tokens))
                said = api.ask("/v1/chat/completions", body, 900).text
                if not answer.needs_longer(question, said):
                    break
            answer.check_answer(question, said)
            check_batches(api, server, as_object(api.ask("/props").text), as_object(said))

    def _launcher(self, server: ServerPlan, program: str, args: list[str]) -> str:
        return render_launcher(
            server.name, server.settings, program, args, server.files, server.placement
        )

    def _serving(self, server: ServerPlan, seconds: float) -> AbstractContextManager[Api]:
        launcher = self._launcher(server, server.program, list(words_of(server.options)))
        return trial.serving(self._host, server, launcher, seconds)

    def _run_bench(
        self, server: ServerPlan, threads: int, sizes: Mapping[str, int], runs: int, seconds: float
    ) -> dict[str, list[float]]:
        args = [*(bench_arguments(server) or ()), "--threads", str(threads), "--output", "json"]
        args += ["--n-prompt", str(sizes.get("prompt", 0)), "--repetitions", str(runs)]
        args += ["--n-gen", str(sizes.get("generation", 0))]
        output = trial.run(self._host, server, self._launcher(server, self._bench, args), seconds)
        speeds = parse_speeds(output["out"])
        if speeds.keys() != sizes.keys() or output["status"] != "0":
            raise trial.failure(server, "llama-bench fails", output)
        return speeds

    def _serve(
        self, server: ServerPlan, sizes: Mapping[str, int], runs: int, deadline: float
    ) -> Speeds:
        with self._serving(server, deadline - time.monotonic()) as api:
            available = context_of(api) - 8
            tokens = min(sizes.get("generation", 2), available // 2)
            depth = min(sizes.get("prompt", 32), available - tokens)
            prompts, timed = Prompts(api, depth), []
            for size, generated in [(16, 2), *[(depth, tokens)] * runs]:  # the first warms it up
                left = max(deadline - time.monotonic(), 1)
                try:
                    asked = [prompts.of(size)]
                    timed.append(time_requests(api, asked, generated, seconds=math.ceil(left)))
                except Refused:
                    if time.monotonic() < deadline:
                        raise
                    raise OutOfTime(left) from None
        return {metric: [getattr(run, f"{metric}_tps") for run in timed[1:]] for metric in sizes}
