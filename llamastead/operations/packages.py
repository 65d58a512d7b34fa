"""All packages in one apt transaction, simulated first so that a refusal installs nothing.

pyinfra's apt.packages runs dpkg inside the connection, where Ctrl-C would stop it half way.
"""

import re

from llamastead import report
from llamastead.deployment import Deployment
from llamastead.operations import jobs
from llamastead.operations.step import Changes, step
from llamastead.planning.apt_sources import our_sources
from llamastead.planning.packages import check_simulation
from llamastead.problems import Refused, quoted_lines
from llamastead.scripts import script
from llamastead.shell import ConnectionLost, Output

_JOB = "packages"
_APT_SECONDS = 1200


@step
def install(deployment: Deployment) -> Changes:
    if deployment.plan.packages.missing:
        yield lambda: _install(deployment)


def _install(deployment: Deployment) -> None:
    jobs.wait(deployment, _JOB, "an earlier run's packages")
    lists = _update(deployment)
    undo = _add_components(deployment, lists)
    try:
        packages = _simulate(deployment, _update(deployment) if undo else lists)
    except ConnectionLost:
        raise
    except Refused:
        _write_sources(deployment, undo)
        raise
    jobs.start(deployment, _JOB, script("apt_install", packages))
    result = jobs.wait(deployment, _JOB, "packages")
    if result.status != 0:
        raise result.failure(
            "apt could not install the packages", "Put that right and deploy again."
        )


def _update(deployment: Deployment) -> Output:
    report.progress(deployment.host, "packages: updating apt's lists")
    return deployment.shell.must("update apt's lists", script("apt_update"), _APT_SECONDS)


def _add_components(deployment: Deployment, lists: Output) -> dict[str, str]:
    """Returns the files that it changed, with what they held before."""
    components = deployment.plan.packages.components
    if not components:
        return {}
    files = {
        name.removeprefix("source "): text
        for name, text in lists.sections.items()
        if name.startswith("source ")
    }
    wanted = our_sources(files, lists["targets"], deployment.survey.codename, components)
    changes = {path: text for path, text in wanted.items() if files.get(path, "") != text}
    _write_sources(deployment, changes)
    return {path: files.get(path, "") for path in changes}


def _write_sources(deployment: Deployment, files: dict[str, str]) -> None:
    for path, content in files.items():
        mode = 600 if re.search(r"//[^/\s]*@", content) else 644  # a mirror's login
        text = script("apt_source", file=path, content=content, mode=mode)
        deployment.shell.must(f"write {path}", text)


def _simulate(deployment: Deployment, lists: Output) -> list[str]:
    planned = deployment.plan.packages
    text = script(
        "apt_simulate",
        planned.missing,
        if_offered=" ".join(planned.if_offered),
        placeholder=planned.placeholder,
    )
    output = deployment.shell.run(text, _APT_SECONDS)
    if not output.ok:
        said = [
            *lists["errors"].splitlines()[:3],
            *(output.text + output["simulation"]).splitlines()[-8:],
        ]
        raise Refused(
            f"apt cannot install the packages:{quoted_lines(said)}",
            'Nothing was installed. Check that "apt-get update" works on the host, and that no '
            "pin or held package stands in the way.",
        )
    check_simulation(output["simulation"], deployment.plan.driver)
    return output["packages"].split()
