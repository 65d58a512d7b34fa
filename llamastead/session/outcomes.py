"""Keeps what became of each host of a run, for its summary and for the hosts that follow it."""

import atexit
import sys
from functools import cache

from pyinfra.api.host import Host
from pyinfra.api.operation import OperationMeta
from pyinfra.api.state import State

from llamastead.output.summary import Outcome, Progress, summary
from llamastead.pyinfra_ext import several_hosts

_causes: dict[Host, str] = {}
_held_by: dict[Host, Host] = {}
_follows: dict[Host, list[Host]] = {}
_on_this_machine: list[OperationMeta] = []


def note_failure(host: Host, cause: str) -> None:
    _causes.setdefault(host, cause)


def note_held(host: Host, failed: Host) -> None:
    _held_by[host] = failed


def note_rolling(host: Host, earlier: list[Host]) -> None:
    """While changes are listed: it has one that a failure of any of those would hold back."""
    _follows[host] = earlier


def note_harmless(operation: OperationMeta) -> None:
    """What it changes, such as the lock, is not on the host."""
    _on_this_machine.append(operation)


def first_failed(hosts: list[Host]) -> Host | None:
    """Through a fault of its own. One that is unreachable says nothing about a change."""
    failed = (host for host in hosts if host in host.state.failed_hosts and host not in _held_by)
    return next((host for host in failed if host in host.state.activated_hosts), None)


@cache
def end_with_summary(state: State) -> None:
    """Registered before report.at_the_end's words, so that it is printed after them."""
    several_hosts.go_on_after_failures(state)
    atexit.register(_summarise, state)


def _summarise(state: State) -> None:
    hosts = several_hosts.hosts_of_run(state)
    if len(hosts) < 2:
        return
    progress: Progress = "listed" if several_hosts.has_listed_changes(state) else "unlisted"
    outcomes = [_outcome(host) for host in hosts]
    text = summary(outcomes, "executed" if state.is_executing else progress)
    print(f"\n{text}", file=sys.stderr)


def _outcome(host: Host) -> Outcome:
    state = host.state
    operations = [each.operation_meta for each in state.ops[host].values()]
    on_host = [each for each in operations if each not in _on_this_machine]
    held_by = _held_by.get(host)
    if state.is_executing:
        changed = any(each.is_complete() and each.did_change() for each in on_host)
    else:
        changed = state.check_for_changes and any(each.will_change for each in on_host)
        held_by = first_failed(_follows.get(host, []))
    failure = _causes.get(host) or several_hosts.failure_of(host)
    return Outcome(
        host.name,
        reachable=host in state.activated_hosts,
        failure=failure if host in state.failed_hosts and host not in _held_by else "",
        held_by=held_by.name if held_by else "",
        finished=all(each.is_complete() for each in operations),
        changed=changed,
    )
