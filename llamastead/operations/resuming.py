"""Takes a guest up again once its hypervisor has made, changed or restarted it."""

import time

from llamastead.base.problems import Refused
from llamastead.pyinfra_ext.internals import reconnect
from llamastead.remote.scripts import script
from llamastead.run import announce
from llamastead.session.deployment import Deployment

BOOT_SECONDS = 300


def resume(deployment: Deployment) -> None:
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
                f"it does not answer since {hypervisor.name} was changed.",
                "Look at its console. When it is up, deploy again.",
            )
        time.sleep(3)
    deployment.shell.check_entry()
    deployment.shell.must("wait for its boot", script("guest_wait"), BOOT_SECONDS)
    deployment.arrive()
    announce(deployment)
