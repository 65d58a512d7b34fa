"""One host at a time, and none after the first that fails: "llama_rolling", and --serial."""

import time
from collections.abc import Iterator

from pyinfra.api.host import Host

from llamastead.base.problems import Refused
from llamastead.output import report
from llamastead.pyinfra_ext import internals
from llamastead.session import guest_map
from llamastead.session.gateway_map import offers_others
from llamastead.session.host_roles import is_worker
from llamastead.session.outcomes import Outcomes
from llamastead.settings.host import read_settings
from llamastead.settings.validation import folded

_POLL_SECONDS = 0.1


class Rolling:
    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        hosts = internals.hosts_of_run(outcomes.state)
        # The inventory's, but a guest needs its hypervisor first, and a server its workers.
        self.order = sorted(hosts, key=_rank)
        self._rolling = [host for host in self.order if _rolls(host)]

    def serially(self) -> Iterator[Host]:
        """A gateway's host comes last, since it is proven against the hosts that it offers."""
        self.order.sort(key=lambda h: (_rank(h), offers_others(h)))
        self._rolling.sort(key=self.order.index)
        for host in self._outcomes.state.inventory.get_active_hosts():
            if failed := self._outcomes.first_failed(self.order[: self.order.index(host)]):
                self._outcomes.held_by[host] = failed
            else:
                yield host

    def wait_for_earlier(self, host: Host) -> None:
        """Until they are through the current operation. The lease is renewed meanwhile."""
        if host not in self._rolling:
            return
        earlier = self._rolling[: self._rolling.index(host)]
        if not host.state.is_executing:
            self._outcomes.follows[host] = earlier
            return
        said = None
        while not (failed := self._outcomes.first_failed(earlier)):
            ahead = [other for other in earlier if internals.is_yet_to_run(other, host)]
            if not ahead:
                return
            if not said:
                report.progress(host, said := f"waiting for {ahead[-1].name}: one host at a time")
            time.sleep(_POLL_SECONDS)
        self._outcomes.held_by[host] = failed
        raise Refused(
            f"its servers were not switched, since {failed.name} failed before it.",
            f"Fix {failed.name}, or leave it out with --exclude, and run the same command again.",
        )


def _rank(host: Host) -> tuple[bool, bool, bool]:
    """A worker that is no guest goes even before a hypervisor, which it may work for."""
    is_first = is_worker(host) and not guest_map.is_named_guest(host)
    return not is_first, not guest_map.is_hypervisor(host), not is_worker(host)


def _rolls(host: Host) -> bool:
    """Read alone, since a host that is refused for another setting must still stop the rest."""
    data = {key: value for key, value in host.data.dict().items() if folded(key) == "llama_rolling"}
    try:
        return bool(data) and read_settings(data).llama_rolling
    except Refused:
        return True
