"""What became of each host of a run, for its last words and for the hosts that follow it."""

from collections import defaultdict
from dataclasses import dataclass, field

from pyinfra.api.host import Host
from pyinfra.api.operation import OperationMeta
from pyinfra.api.state import State

from llamastead.base.problems import Problem
from llamastead.output.summary import Outcome, Progress, summary
from llamastead.pyinfra_ext import internals


@dataclass
class Outcomes:
    state: State
    problems: defaultdict[Host, list[Problem]] = field(default_factory=lambda: defaultdict(list))
    connect_errors: dict[Host, str] = field(default_factory=dict)
    held_by: dict[Host, Host] = field(default_factory=dict)  # an earlier host that failed
    # While changes are listed: those whose failure would hold one of this host's back.
    follows: dict[Host, list[Host]] = field(default_factory=dict)
    on_this_machine: list[OperationMeta] = field(default_factory=list)  # they change no host
    has_ended_in_order: bool = False

    def first_failed(self, hosts: list[Host]) -> Host | None:
        """Through a fault of its own. One that is unreachable says nothing about a change."""
        failed = (h for h in hosts if h in self.state.activated_hosts and self._has_failed(h))
        return next(failed, None)

    def _has_failed(self, host: Host) -> bool:
        """Also under _ignore_errors, which must not take a bad change to every host."""
        failed = host in self.state.failed_hosts or bool(self.problems[host])
        return failed and host not in self.held_by

    def summary(self, hosts: list[Host]) -> str:
        listed = self.state.check_for_changes and self.has_ended_in_order
        progress: Progress = "listed" if listed else "unlisted"
        outcomes = [self._outcome(host) for host in hosts]
        return summary(outcomes, "executed" if self.state.is_executing else progress)

    def _outcome(self, host: Host) -> Outcome:
        state, operations = self.state, internals.operations_of(host)
        on_host = [each for each in operations if each not in self.on_this_machine]
        held_by = self.held_by.get(host)
        if state.is_executing:
            changed = any(each.is_complete() and each.did_change() for each in on_host)
        else:
            changed = state.check_for_changes and any(each.will_change for each in on_host)
            held_by = self.first_failed(self.follows.get(host, []))
        if not (reachable := host in state.activated_hosts):
            failure = self.connect_errors.get(host, "")
        else:
            failure = next((each.cause for each in self.problems[host]), internals.failure_of(host))
        return Outcome(
            host.name,
            reachable=reachable,
            failure=failure if self._has_failed(host) else "",
            held_by=held_by.name if held_by else "",
            finished=all(each.is_complete() for each in operations),
            changed=changed,
        )
