"""The one owner of a run's state. It hangs on pyinfra's State, so two runs share nothing."""

import atexit
import gc
import secrets
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyinfra
from gevent.lock import Semaphore
from pyinfra import logger
from pyinfra.api.host import Host
from pyinfra.api.operation import OperationMeta
from pyinfra.api.state import State

from llamastead.base import project
from llamastead.base.problems import Problem, Refused, printable
from llamastead.formats.lock_file import read_lock
from llamastead.output import report
from llamastead.planning.decision import Decision
from llamastead.pyinfra_ext import internals, patches
from llamastead.session.deployment import Deployment, Kind
from llamastead.session.outcomes import Outcomes
from llamastead.session.rolling import Rolling
from llamastead.upstream.pins import Resolver


@dataclass
class HostRun:
    """How far one host has come."""

    loading: Semaphore = field(default_factory=Semaphore)
    deployment: Deployment | Refused | None = None
    replaced: list[Deployment] = field(default_factory=list)  # earlier tasks still use them
    tasks: set[str] = field(default_factory=set)  # that are added, and under no condition
    steps: list[OperationMeta] = field(default_factory=list)
    added: dict[object, OperationMeta] = field(default_factory=dict)  # the same, by their Step
    may_change: bool = False  # through the operations so far, ours or the user's
    failed_step: str | None = None  # its hash
    decisions_shown: set[Decision] = field(default_factory=set)
    diffs_shown: set[tuple[str, str]] = field(default_factory=set)


class Run:
    def __init__(self, state: State) -> None:
        self.state = state
        self.hosts: defaultdict[Host, HostRun] = defaultdict(HostRun)
        self.outcomes = Outcomes(state)
        self.serves_guests = False  # a guest is then planned after its hypervisor
        self.pinning: defaultdict[str, Semaphore] = defaultdict(Semaphore)  # by installer
        self.compiling: defaultdict[Host, Semaphore] = defaultdict(Semaphore)  # by builder
        # One for the whole run, so that a host with two names does not wait for itself.
        self._lease_token = secrets.token_hex(8)
        self._resolvers: dict[Path, Resolver] = {}
        self._rolling: Rolling | None = None
        self._is_patched = self._has_last_word = False
        self._last_words: list[str] = []

    @classmethod
    def of(cls, state: State) -> "Run":
        if "llamastead" not in vars(state):
            vars(state)["llamastead"] = cls(state)
        run: Run = vars(state)["llamastead"]
        return run

    def load(self, kind: type[Kind], host: Host, folder: Path, adding: bool = True) -> Kind:
        """Reads its settings, keys and pins. It does not touch the host."""
        if folder not in self._resolvers:
            project.check_version(folder)
            self._resolvers[folder] = Resolver(read_lock(folder / project.LOCK_NAME))
        return kind.load(host, folder, self._resolvers[folder], self._lease_token, adding)

    def configure(self) -> None:
        """As early as can be: config.py calls it before pyinfra connects."""
        if self._is_patched or not pyinfra.is_cli:
            return
        self._is_patched = True
        gc.freeze()  # collecting among the imported modules frees nothing, and slows a short run
        patches.fail_when_interrupted(self._interrupted)
        patches.fail_without_hosts(self.state)
        patches.confirm_without_traceback()
        patches.read_any_bytes()
        patches.order_operations_quickly()
        if internals.runs_deploy_files(self.state):
            self._has_last_word = True
            patches.go_on_after_failures(self.state, self.outcomes.connect_errors.setdefault)
            patches.on_orderly_end(lambda: setattr(self.outcomes, "has_ended_in_order", True))
            atexit.register(lambda: print(self._closing_words(), end="", file=sys.stderr))

    def start(self) -> Rolling:
        """Once the inventory is known."""
        if self._rolling is None:
            self.configure()
            self._rolling = Rolling(self.outcomes)
            self.state.add_callback_handler(internals.RecordFailure())
            patches.keep_order(self.state, self._rolling.order)
            if pyinfra.is_cli:
                patches.stop_serial_at_failure(self._rolling.serially)
        return self._rolling

    def at_the_end(self, text: str) -> None:
        """After pyinfra's own table of results. Its Python API has no end that we would see."""
        if self._has_last_word:
            self._last_words.append(printable(text))
        else:
            logger.info(printable(text))

    def fail(self, host: Host, problems: Iterable[Problem]) -> None:
        """A lone host's problems wait, to be the last word. With more, the run goes on."""
        found = list(problems)
        self.outcomes.problems[host] += found
        if not self._holds_problems():
            for problem in found:
                logger.error(report.problem(host, problem).replace("\n", "\n    "))

    def _holds_problems(self) -> bool:
        return self._has_last_word and len(internals.hosts_of_run(self.state)) == 1

    def _closing_words(self, summarised: bool = True) -> str:
        hosts, parts = internals.hosts_of_run(self.state), ["\n".join(self._last_words)]
        if self._holds_problems() and (problems := self.outcomes.problems[hosts[0]]):
            parts.append("\n".join(report.problem(hosts[0], each) for each in problems))
        elif summarised and (len(hosts) > 1 or self.state.failed_hosts):
            parts.append(self.outcomes.summary(hosts))
        return "".join(f"\n{part}\n" for part in parts if part)

    def _interrupted(self) -> str:
        going_on = (
            " Builds and downloads go on. If a server's new settings were not yet proven, the "
            "host restores the previous ones by itself. Run the same command again to finish."
        )
        said = self._closing_words(summarised=False).lstrip()
        return f"{said}Interrupted." + going_on * bool(self.state.op_meta)
