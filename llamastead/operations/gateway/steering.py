"""Has gateways send new requests to other hosts, while this one's servers are restarted."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host

from llamastead.base.problems import Refused
from llamastead.facts.gateway import unit_id
from llamastead.output import report
from llamastead.planning.gateway.config import mark
from llamastead.planning.servers.server import LOAD_SECONDS
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell
from llamastead.session.deployment import Deployment
from llamastead.session.gateway_map import gateways_for
from llamastead.session.run import Run


@contextmanager
def steered_away(
    deployment: Deployment, units: Collection[str], new_keys: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Otherwise a busy server would never drain, and a stream that had just begun would be cut.

    If all goes well, the gateways get the units' `new_keys` before they send requests again.
    """
    host = deployment.host
    marks = [mark(unit_id(host.name, unit)) for unit in units]
    sharing = [gateway for gateway, hosts in gateways_for(host).items() if hosts != [gateway]]
    seconds = deployment.settings.llama_drain_seconds * len(units) + 2 * LOAD_SECONDS
    elsewhere: list[Shell] = []
    with ExitStack() as stack:
        for gateway in sharing if marks else ():
            try:
                shell = _shell_on(gateway, deployment)
                shell.must("steer the gateway", script("gateway_avoid", marks, seconds=seconds))
                stack.callback(_steer_back, shell, marks)
                elsewhere += [shell] * (gateway is not host)
            except (Refused, PyinfraError):
                report.progress(
                    host,
                    f"the gateway on {gateway.name} is not in this run, or cannot be reached: it "
                    "goes on sending requests here until the restart, which may cut some off",
                )
        yield
        for unit, key in (new_keys or {}).items():
            for shell in elsewhere:
                with suppress(Refused):  # the gateway's own step does it too, but later
                    shell.run(
                        script("gateway_keys", [f"{unit_id(host.name, unit)}.key", f"{key}\n"])
                    )


def _steer_back(shell: Shell, marks: list[str]) -> None:
    with suppress(Refused):  # the marks expire
        shell.run(script("gateway_avoid", marks, seconds=0))


def _shell_on(gateway: Host, deployment: Deployment) -> Shell:
    """It takes no lease there: a mark is only a preference."""
    if gateway is deployment.host:
        return deployment.shell
    if not gateway.state.is_host_in_limit(gateway):
        raise Refused("it is not in this run.", "Add it to --limit.")
    theirs = Run.of(gateway.state).hosts[gateway].deployment
    if isinstance(theirs, Deployment) and gateway.connected:
        return theirs.shell
    gateway.connect(show_errors=False, raise_exceptions=True)
    shell = Shell(gateway, deployment.shell.token)
    shell.enter()
    return shell
