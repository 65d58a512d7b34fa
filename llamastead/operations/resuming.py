"""Brings a host's survey and plan up to date before a step, after what others did to it."""

import time

from pyinfra.api.operation import OperationMeta

from llamastead.base.problems import Refused
from llamastead.pyinfra_ext.internals import reconnect
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment
from llamastead.session.preparing import announce

BOOT_SECONDS = 300


def catch_up(deployment: Deployment, earlier: list[OperationMeta], resumes: bool) -> None:
    """`earlier` are the user's own operations, which may have mounted a disk or added a file."""
    was_touched = any(op.is_complete() and (op.did_change() or op.did_error()) for op in earlier)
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
    if not (failed or deployment.waits_for.has_served_guests):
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
    deployment.shell.must("wait for its boot", script("guest_wait"), BOOT_SECONDS)
    deployment.arrive()
