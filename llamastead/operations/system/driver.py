"""Gets an installed driver running, with a reboot if we may, or says why it is not."""

import time
from functools import partial

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.operations.step import Changes, step
from llamastead.output import report
from llamastead.pyinfra_ext.internals import reconnect
from llamastead.remote.lease import take_lease
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session.deployment import Deployment

REBOOT_SECONDS = 900
INITRAMFS_SECONDS = 1200  # one for each kernel


@step
def look_after(deployment: Deployment) -> Changes:
    working = "yes" if deployment.plan.driver.working else ""
    for path, content in deployment.plan.stack.driver_files.changes.items():
        text = script("driver_file", file=path, content=content, working=working)
        yield partial(deployment.shell.must, f"set up {path}", text, INITRAMFS_SECONDS)


@step
def limit_power(deployment: Deployment) -> Changes:
    if deployment.plan.stack.driver_files.unmet_limits:
        yield lambda: _limit_power(deployment)


def _limit_power(deployment: Deployment) -> None:
    unit = layout.CARD_UNIT.rpartition("/")[2]
    deployment.shell.run(script("systemctl", ["restart", unit]))
    deployment.survey_again()
    if unmet := deployment.plan.stack.driver_files.unmet_limits:
        raise Refused(
            f"the power limit of {', '.join(unmet)} did not take effect.",
            f'"sudo journalctl -u {unit}" shows why. Or remove "nvidia_power_limit".',
        )


@step
def activate(deployment: Deployment) -> Changes:
    if deployment.plan.stack.driver_fault:
        yield lambda: _activate(deployment)


def _activate(deployment: Deployment) -> None:
    driver_fault = deployment.plan.stack.driver_fault
    # Rebooting this machine would end the run that is to carry on afterwards.
    local = deployment.host.name == "@local"
    hint = ""
    if driver_fault and driver_fault.reboot_cures and not local:
        if deployment.settings.allow_reboot:
            reboot(deployment, "to load the driver")
            driver_fault = deployment.plan.stack.driver_fault
        else:
            hint = ' Or set "allow_reboot" to True, and a deploy does both.'
    if driver_fault:
        raise Refused(
            f"{driver_fault.problem.cause} No server was started, because it would have run on "
            "the CPU.",
            driver_fault.problem.fix + hint,
        )


def reboot(deployment: Deployment, why: str) -> None:
    """pyinfra's server.reboot goes by uptime and ends in a traceback; a boot's id is exact."""
    report.progress(deployment.host, f"rebooting, {why}")
    old_boot = deployment.shell.must("reboot", script("reboot", reboot="yes")).text
    deadline = time.monotonic() + REBOOT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(5)
        try:
            if reconnect(deployment.host):
                boot = deployment.shell.run(script("reboot", reboot=""), timeout=150)
                if boot.ok and boot.text != old_boot:
                    take_lease(deployment.host, deployment.shell)  # ours went with /run
                    deployment.survey_again()
                    return
        except ConnectionLost:
            continue
    raise Refused(
        f"the host did not come back within {REBOOT_SECONDS // 60} minutes of its reboot.",
        "Look at its console. When it is up, deploy again.",
    )
