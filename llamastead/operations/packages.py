"""The driver, the toolkit and the build's packages. All is simulated and downloaded first.

pyinfra's apt.packages runs dpkg inside the connection, where Ctrl-C would stop it half way.
"""

import re

from llamastead.base.problems import Refused, quoted_lines
from llamastead.operations import apt_sources, docker, downloads, driver_install, jobs
from llamastead.operations.step import Changes, step
from llamastead.planning.apt.simulation import check_kernel, check_simulation
from llamastead.remote.scripts import script
from llamastead.remote.shell import Output
from llamastead.session.deployment import Deployment


@step
def install(deployment: Deployment) -> Changes:
    if _has_work(deployment) or "old-driver-copied" in deployment.survey.os.traits:
        yield lambda: _install(deployment)


def _has_work(deployment: Deployment) -> bool:
    plan = deployment.plan
    return bool(plan.packages.missing or plan.packages.tools or plan.driver.driver_source)


def _install(deployment: Deployment) -> None:
    jobs.wait(deployment, jobs.PACKAGES, "an earlier run's packages")
    deployment.changed()
    if "old-driver-copied" in deployment.survey.os.traits:
        # From a whole driver again, what the settings ask for today is planned as on any host.
        driver_install.restore(deployment)
        deployment.changed()
        if deployment.plan.problems:
            raise Refused.over(deployment.plan.problems)
    if not _has_work(deployment):
        return
    _trust_the_web(deployment)
    with apt_sources.on_trial(deployment) as sources:
        plan = deployment.plan
        simulated = _simulate(deployment, sources.errors)
        for download in plan.packages.downloads:
            downloads.fetch(deployment, download)
    rest = [*plan.packages.for_build]
    if plan.driver.driver_source:
        driver_install.install(deployment, plan.driver.driver_source, simulated, sources)
    else:
        rest += simulated["placeholder"].split()
    if rest:
        docker.seed_settings(deployment)
        _apt_install(deployment, rest)
    for tool in plan.packages.tools:
        downloads.unpack(deployment, tool)


def _trust_the_web(deployment: Deployment) -> None:
    """The one package that has to come before NVIDIA's key and files can be checked."""
    plan = deployment.plan
    from_nvidia = (
        plan.driver.driver_source or plan.packages.downloads or plan.packages.toolkit_repository
    )
    if from_nvidia and "ca-certificates" not in deployment.survey.packages.installed:
        deployment.shell.must("update apt's lists", script("apt_update"), apt_sources.APT_SECONDS)
        _apt_install(deployment, ["ca-certificates"])


def _apt_install(deployment: Deployment, packages: list[str]) -> None:
    jobs.start(deployment, jobs.PACKAGES, script("apt_install", packages), again=True)
    result = jobs.wait(deployment, jobs.PACKAGES, "packages")
    if result.status != 0:
        raise result.failure(
            "apt could not install the packages", "Put that right and deploy again."
        )


def _simulate(deployment: Deployment, update_errors: list[str]) -> Output:
    plan, survey = deployment.plan, deployment.survey
    planned = plan.packages
    text = script(
        "apt_simulate",
        planned.missing,
        if_offered=" ".join(planned.if_offered),
        placeholder=planned.placeholder,
        removes=" ".join(planned.removes),
    )
    output = deployment.shell.run(text, apt_sources.APT_SECONDS)
    check_simulation(
        output["removal"], plan.driver, survey.packages.installed, may_go=planned.removes
    )
    if not output.ok:
        said = output["simulation"] or output["removal"] or output.text
        fix = 'Check that "apt-get update" works on the host, and that no pin or held package '
        fix += "stands in the way."
        if re.search(r"(?m)^E: .*proxmox-", said):
            fix = (
                "The kernel's headers come from Proxmox's own repository. Without a subscription, "
                'enable "No-Subscription" under Updates, Repositories.'
            )
        raise Refused(
            "apt cannot install the packages:"
            + quoted_lines([*update_errors[:3], *said.splitlines()[-8:]]),
            f"Nothing was installed. {fix}",
        )
    check_simulation(output["simulation"], plan.driver, survey.packages.installed)
    if plan.driver.driver_source and not plan.driver.in_guest:
        check_kernel(output["simulation"], survey)
    return output
