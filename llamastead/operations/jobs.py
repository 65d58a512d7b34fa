"""Long work runs on the host by itself, so it outlives the connection and can be attached to."""

import math
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count

from llamastead.base import layout
from llamastead.base.problems import Refused, quoted_lines
from llamastead.facts import job_log, transfers
from llamastead.output import report
from llamastead.remote.scripts import exports, script
from llamastead.remote.shell import Output
from llamastead.session.deployment import Deployment

POLL_SECONDS = 10
PACKAGES = "packages"  # one name for all that installs, so that a later run waits for any of it


@dataclass(frozen=True)
class Result:
    job: str
    status: int | None  # None: it was killed, or never ran
    log: str

    def failure(self, what: str, fix: str) -> Refused:
        why = quoted_lines(job_log.first_error(self.log))
        if self.status is None:
            why, fix = " it was killed.", "Run the same command again."
        return Refused(
            f"{what}:{why}\nThe whole log is {layout.LOGS}/{self.job}.log on the host.", fix
        )


def start(
    deployment: Deployment,
    job: str,
    text: str,
    again: bool = False,
    *,
    environment: Mapping[str, str] | None = None,
    secrets: Mapping[str, str] | None = None,
) -> None:
    """Does nothing if the job is running, or, without `again`, if this run has started it.

    `text` is stored on the host. `environment`, and `secrets`, which is more variables, are not.
    """
    if again or job not in deployment.started_jobs:
        lines = [exports(environment or {})]
        lines += [f"{key}={shlex.quote(value)}" for key, value in (secrets or {}).items()]
        # dpkg holds locks that others wait for, so it keeps its priority.
        gentle = "" if job == PACKAGES else "yes"
        text = script("job_start", job=job, text=text, secrets="\n".join(lines), gentle=gentle)
        deployment.shell.must(f"start the job {job}", text)
        deployment.started_jobs.add(job)


def cancel_others(deployment: Deployment, kind: str, wanted: list[str]) -> None:
    """An interrupted run may have left a job for settings that have since changed."""
    deployment.shell.must(
        f"end the {kind} jobs of earlier runs", script("job_cancel", wanted, kind=kind)
    )


def wait(
    deployment: Deployment,
    job: str,
    label: str,
    growing: str = "",
    describe: Callable[[Output], str] = lambda output: job_log.progress(output["running"]),
) -> Result:
    """Shows how far it is, and how far any model's download beside it."""
    began = time.monotonic()
    said: dict[str, float] = {}  # the lines last shown, and when
    for polls in count(1):
        text = script("job_wait", job=job, seconds=min(3 * polls, POLL_SECONDS), growing=growing)
        if "running" not in (output := deployment.shell.must(f"follow {job}", text)).sections:
            break
        now, own = time.monotonic(), describe(output)
        minutes, seconds = divmod(int(now - began), 60)
        lines = filter(None, (own and f"{label}: {own}", transfers.progress(output["transfer"])))
        said = {line: said[line] if now - said.get(line, -math.inf) < 60 else now for line in lines}
        for line in (line for line, at in said.items() if at == now):
            report.progress(deployment.host, f"{line} ({minutes}:{seconds:02})")
    status = output["status"]
    return Result(job, int(status) if status.isdecimal() else None, output["log"])
