"""Brings a host's survey and plan up to date before a step, after what others did to it."""

import time

from llamastead.base.problems import Refused
from llamastead.pyinfra_ext.internals import reconnect
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment
from llamastead.session.preparing import announce, other_operations

BOOT_SECONDS = 300
ROUTE_SECONDS = 60


def catch_up(deployment: Deployment, resumes: bool, is_retry: bool) -> None:
    """The user's own operations may have mounted a disk, or added a file."""
    earlier = [each for each in other_operations(deployment) if each.is_complete()]
    deployment.known_operations.update(earlier)
    was_touched = is_retry or any(each.did_change() or each.did_error() for each in earlier)
    if deployment.waits_for:
        if resumes:
            _resume(deployment)
            announce(deployment)
    elif was_touched and not deployment.shell.lease:
        deployment.arrive()
        announce(deployment)
    elif was_touched or deployment.is_outdated:
        deployment.survey_again()


def _resume(deployment: Deployment) -> None:
    assert deployment.waits_for
    host, hypervisor = deployment.host, deployment.waits_for.host
    failed = hypervisor in host.state.failed_hosts
    awaited = deployment.waits_for.guests_step
    if awaited and not (failed or awaited.is_complete()):
        raise Refused(
            f"{hypervisor.name} has yet to change this guest. A second run is needed.",
            "Deploy again. Without --serial and --no-wait, one run does both.",
        )
    deadline = time.monotonic() + BOOT_SECONDS
    while not reconnect(host):
        if failed or time.monotonic() > deadline:
            raise Refused(
                f"it has not answered since this run changed {hypervisor.name}.",
                "Look at its console. When it is up, deploy again.",
            )
        time.sleep(3)
    deployment.shell.enter()
    text = script("guest_wait", seconds=ROUTE_SECONDS)
    has_route = (
        "no-route" not in deployment.shell.must("wait for its boot", text, BOOT_SECONDS).sections
    )
    deployment.arrive()
    # One that has a proxy, or that has been deployed to, may be meant to have no route.
    if not (
        has_route
        or deployment.survey.servers.deployed
        or any(deployment.model_sources.proxies.values())
    ):
        raise Refused(
            f"it has no default route {ROUTE_SECONDS} s after its boot, so downloads would fail.",
            f"Check its network card on {hypervisor.name}: the bridge, the VLAN tag, and either a "
            "DHCP server there, or a fixed address with a gateway. Then deploy again. If it is "
            "meant to have no such route, just deploy again.",
        )
