"""One call of bench: measures the servers one by one, saves each result, and compares."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from pyinfra.api.host import Host

from llamastead.base.problems import Refused
from llamastead.commands.bench import plot, results, view
from llamastead.commands.bench.comparison import slowdowns
from llamastead.commands.bench.measuring import Method, measure
from llamastead.commands.bench.results import Result
from llamastead.commands.hosts import connected
from llamastead.operations.trial import Consent
from llamastead.output import report
from llamastead.remote.shell import ConnectionLost
from llamastead.session.inspection import Inspection, inspect


@dataclass
class Session:
    folder: Path
    method: Method
    consent: Consent
    price: float | None
    against: Result | None
    as_json: bool
    measured: list[tuple[Result, Path]] = field(default_factory=list)
    data: dict[str, dict[str, Any]] = field(default_factory=dict)
    has_findings: bool = False

    def visit(self, host: Host, names: Sequence[str]) -> None:
        """With no `names`, the servers that run. One that fails does not stop the others."""
        self.data[host.name] = {}
        try:
            with connected(host):
                seen = inspect(host, self.folder)
                for name in names or [
                    n for n, s in seen.settings.llama_servers.items() if s.enabled
                ]:
                    self._bench(seen, name, named=bool(names))
        except Refused as refused:
            self._fail(host, refused)

    def side_by_side(self) -> None:
        """Each of the others beside the first."""
        if len(self.measured) < 2:
            return
        (first, _), *others = self.measured
        drawn = plot.write(others[-1][1].with_suffix(".all.svg"), [r for r, _ in self.measured])
        for result, _ in others:
            self.data[result.host][result.server]["beside"] = view.comparison_data(first, result)
            if not self.as_json:
                view.print_comparison(first, result)
        if not self.as_json:
            view.say(f"Plot: {self._short(drawn)}")

    def _bench(self, host: Inspection, name: str, named: bool) -> None:
        try:
            server = host.deployed(name)
            if server.role != "chat":
                if named:
                    raise Refused(
                        "it generates no text, and bench measures only text generation.",
                        "Name a chat server.",
                    )
                return
            if all(server.generation != planned.generation for planned in host.plan.models):
                said = (
                    "the inventory or the lock file differs from what is deployed; measuring what "
                    "is deployed"
                )
                report.progress(host.host, f'server "{name}": {said}')
            self._keep(measure(host, server, self.method, self.consent))
        except ConnectionLost:
            raise
        except Refused as refused:
            self._fail(host.host, refused.about(f'server "{name}"'))

    def _keep(self, result: Result) -> None:
        old = self.against or results.latest(self.folder, result.host, result.server)
        data = self.data[result.host][result.server] = view.result_data(result, self.price)
        data["comparison"] = old and view.comparison_data(old, result)
        self.has_findings |= bool(old and slowdowns(old, result))
        if not self.as_json:
            view.print_result(result, self.price)
            if old:
                view.print_comparison(old, result)
        path = results.save(self.folder, result)
        self.measured.append((result, path))
        drawn = plot.write(path.with_suffix(".svg"), [old, result] if old else [result])
        data |= {"file": str(path), "plot": str(drawn)}
        if not self.as_json:
            view.say(f"Kept as {self._short(path)}, with a plot in {drawn.name}\n")

    def _short(self, path: Path) -> Path:
        return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path

    def _fail(self, host: Host, refused: Refused) -> None:
        self.has_findings = True
        for problem in refused.problems:
            click.secho(f"{host.name}: {problem}", fg="red", err=True)
