"""One call of tune: pauses the server, searches, brings it back, and says what to paste."""

import posixpath
import time
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from llamastead.base.problems import Refused
from llamastead.commands.tune.dimensions import Dimensions, threads_of
from llamastead.commands.tune.meter import HostMeter
from llamastead.commands.tune.pasting import new_args, written_entry
from llamastead.commands.tune.search import UNFINISHED, Changes, Search, Step, merged, words
from llamastead.commands.tune.subject import Subject
from llamastead.data.tables import table
from llamastead.formats.python_literal import as_python
from llamastead.operations import trial
from llamastead.output import report
from llamastead.planning.servers.server import ServerPlan
from llamastead.session.inspection import Inspection


@dataclass(frozen=True)
class Outcome:
    steps: list[Step]
    changes: Changes
    args: dict[str, object] | str
    seconds: float

    @property
    def keys_to_remove(self) -> list[str]:
        return [key for key in self.changes if not key.startswith("-")]

    def as_data(self) -> dict[str, Any]:
        return {
            "args": self.args,
            "changed": {flag[2:]: v for flag, v in self.changes.items() if flag.startswith("-")},
            "remove": self.keys_to_remove,
            "steps": [asdict(step) for step in self.steps],
            "seconds": round(self.seconds),
        }

    def lines(self, host: str, name: str) -> Iterator[str]:
        yield f'{host}: "{name}", after {self.seconds / 60:.1f} minutes'
        for step in self.steps:
            yield f"  {step.dimension}: {step.outcome}"
            for metric, before in step.before.items():
                yield f"      {metric} {before} to {step.after[metric]} t/s"
        if ran_out := any(step.outcome == UNFINISHED for step in self.steps):
            yield "The time ran out, so there may be more to gain. Raise --budget."
        if not self.changes:
            yield from ["Nothing is faster beyond the noise. Keep its settings."] * (not ran_out)
            return
        yield f'Nothing is deployed yet. Put this in the entry of "{name}", and deploy:'
        yield f'"args": {as_python(self.args)},'
        yield from (f'"{key}": None,' for key in self.keys_to_remove)


def tune(
    host: Inspection,
    name: str,
    seconds: float,
    goal: str,
    allowed: Collection[str],
    consent: trial.Consent,
) -> Outcome:
    server = _ready(host, name)
    units, budget = trial.in_the_way(host, server), host.weigh()
    if name in budget.misread:
        raise budget.misread[name]
    demand = budget.demands[name]
    if {*units} <= {server.generation.server}:
        demand = budget.as_running(demand)
    known = host.survey.builds.options[posixpath.dirname(server.program)]
    subject, weights = Subject(server, known, budget, demand), table("tuning")["goals"][goal]

    def ask(question: str) -> None:
        consent(f"{question} It takes up to {seconds / 60:g} minutes.")

    with trial.pausing(host, units, ask):
        began = time.monotonic()
        search = Search(
            HostMeter(host, subject),
            weights,
            seconds,
            lambda line: report.progress(host.host, line),
        )
        steps = search.run(Dimensions(subject, weights, allowed).all())
        took = time.monotonic() - began
        # Now, so that it is not lost if a server does not come back.
        report.progress(host.host, f"found: {words(merged(steps)) or 'nothing faster'}")
    changes = merged(steps)
    # Left out, it follows --threads.
    plain = {flag: value for flag, value in changes.items() if flag != "--threads-batch"}
    if threads_of(subject, plain) == threads_of(subject, changes):
        changes = plain
    entry = written_entry(host.host.data.dict(), name)
    return Outcome(steps, changes, new_args(entry, changes), took)


def _ready(host: Inspection, name: str) -> ServerPlan:
    """It is the inventory's settings that are tuned, so their build and files must be there."""
    if host.plan.problems:
        raise Refused.over(host.plan.problems)
    server = next((model for model in host.plan.models if model.name == name), None)
    if server is None or server.hold:
        raise Refused(
            "it is rolled back.",
            "First restore the lock file and the settings that it runs with, and deploy.",
        )
    if server.role != "chat":
        raise Refused(
            "it generates no text, and tune works only on text generation.", "Name a chat server."
        )
    has_files = all(file.action == "keep" for file in server.files.all)
    has_build = posixpath.dirname(server.program) in host.survey.builds.options
    has_key = not server.keyed or (server.installed and server.installed.key)
    if not (server.installed and has_files and has_build and has_key):
        raise Refused(
            "the host lacks the build, model files or API key that its settings need.",
            "Deploy first.",
        )
    trial.check_may_try(host, server)
    return server
