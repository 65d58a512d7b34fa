"""The driver, the toolkit and the build's packages. All is simulated and downloaded first.

pyinfra's own operations install inside the connection, where Ctrl-C would stop them half way.
"""

from llamastead.base.problems import Refused
from llamastead.operations import jobs
from llamastead.operations.step import Changes, step
from llamastead.operations.system import apt, docker, downloads, driver_install
from llamastead.operations.system.installer import Installer
from llamastead.session.deployment import Deployment

_INSTALLERS = {"apt": apt.Apt}  # by the keys of data/packages.yaml


def installer(deployment: Deployment) -> Installer:
    return _INSTALLERS[deployment.plan.system["packages"]](deployment)


@step
def install(deployment: Deployment) -> Changes:
    if _has_work(deployment) or "old-driver-copied" in deployment.survey.os.traits:
        yield lambda: bring_in(deployment)


def _has_work(deployment: Deployment) -> bool:
    plan = deployment.plan
    return bool(plan.packages.missing or plan.packages.tools or plan.driver.driver_source)


def bring_in(deployment: Deployment) -> None:
    jobs.wait(deployment, jobs.PACKAGES, "an earlier run's packages")
    deployment.survey_again()
    if "old-driver-copied" in deployment.survey.os.traits:
        # From a whole driver again, what the settings ask for today is planned as on any host.
        driver_install.restore(deployment)
        deployment.survey_again()
        if deployment.plan.problems:
            raise Refused.over(deployment.plan.problems)
    if not _has_work(deployment):
        return
    _trust_the_web(deployment)
    with installer(deployment).on_trial() as sources:
        plan = deployment.plan
        simulated = sources.simulate()
        for download in plan.packages.downloads:
            downloads.fetch(deployment, download)
    rest = [*plan.packages.for_build]
    if plan.driver.driver_source:
        driver_install.install(deployment, plan.driver.driver_source, simulated, sources)
    else:
        rest += simulated.placeholder.split()
    if rest:
        docker.seed_settings(deployment)
        _add(deployment, rest)
    for tool in plan.packages.tools:
        downloads.unpack(deployment, tool)


def _trust_the_web(deployment: Deployment) -> None:
    """The one package that has to come before NVIDIA's key and files can be checked."""
    plan = deployment.plan
    from_nvidia = (
        plan.driver.driver_source or plan.packages.downloads or plan.packages.toolkit_repository
    )
    if from_nvidia and "ca-certificates" not in deployment.survey.packages.installed:
        installer(deployment).update()
        _add(deployment, ["ca-certificates"])


def _add(deployment: Deployment, packages: list[str]) -> None:
    jobs.start(
        deployment, jobs.PACKAGES, installer(deployment).install_script(packages), again=True
    )
    result = jobs.wait(deployment, jobs.PACKAGES, "packages")
    if result.status != 0:
        manager = deployment.plan.system["packages"]
        raise result.failure(
            f"{manager} could not install the packages", "Fix that error, and deploy again."
        )
