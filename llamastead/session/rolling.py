"""One host at a time, and none after the first that fails: "llama_rolling", and --serial."""

import time
from functools import cache

from pyinfra.api.host import Host
from pyinfra.api.state import State

from llamastead.base.problems import Refused
from llamastead.output import report
from llamastead.pyinfra_ext import several_hosts
from llamastead.session import guest_map, outcomes
from llamastead.settings.host import read_settings
from llamastead.settings.validation import folded

_POLL_SECONDS = 0.1


@cache
def _order(state: State) -> list[Host]:
    """The inventory's, but a guest may need what its hypervisor is about to do."""
    hosts = several_hosts.hosts_of_run(state)
    return sorted(hosts, key=lambda host: not guest_map.is_hypervisor(host))


@cache
def set_order(state: State) -> None:
    several_hosts.keep_order(state, _order(state), _may_start)


def _before(host: Host) -> list[Host]:
    order = _order(host.state)
    return order[: order.index(host)]


def _may_start(host: Host) -> bool:
    if failed := outcomes.first_failed(_before(host)):
        outcomes.note_held(host, failed)
    return not failed


@cache
def _rolls(host: Host) -> bool:
    """Read alone, since a host that is refused for another setting must still stop the rest."""
    data = {key: value for key, value in host.data.dict().items() if folded(key) == "llama_rolling"}
    try:
        return read_settings(data).llama_rolling
    except Refused:
        return True


def wait_for_earlier(host: Host) -> None:
    """Until they are through the current operation. Any turn's heartbeat goes on meanwhile."""
    if not _rolls(host):
        return
    earlier = list(filter(_rolls, _before(host)))
    if not host.state.is_executing:
        outcomes.note_rolling(host, earlier)
        return
    said = None
    while not (failed := outcomes.first_failed(earlier)):
        ahead = [other for other in earlier if several_hosts.is_yet_to_run(other, host)]
        if not ahead:
            return
        if not said:
            report.progress(host, said := f"waiting for {ahead[-1].name}: one host at a time")
        time.sleep(_POLL_SECONDS)
    outcomes.note_held(host, failed)
    raise Refused(
        f"its servers were not switched, since {failed.name} failed before it.",
        f"Mend {failed.name} or leave it out with --exclude, and run the same command again.",
    )
