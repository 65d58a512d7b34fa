"""Runs the job that installs a driver, and says what the host is left with if it fails."""

import re
from dataclasses import replace

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.driver_record import DriverRecord
from llamastead.operations import jobs
from llamastead.operations.system.installer import Simulation, Sources
from llamastead.output import report
from llamastead.planning.gpu import host_driver
from llamastead.planning.gpu.driver_sources import DriverSource
from llamastead.planning.package_manager import package_manager
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment

_REMOVING = "== Removing the old driver"
_RESTORING = "== Putting the old driver back"
_RESTORED = "== The old driver is back"
_NOT_RESTORED = (
    f"Its copy is in {layout.OLD_DRIVER}, and the next deploy tries again. Delete that folder to "
    "go on without it. Do not reboot until then."
)


def install(
    deployment: Deployment, driver_source: DriverSource, simulated: Simulation, sources: Sources
) -> None:
    plan, survey = deployment.plan, deployment.survey
    # If it fails, what this run or an earlier one of ours brought goes again, and nothing else.
    brought = {n for n, v in simulated.arriving.items() if host_driver.is_part(n, v)}
    earlier = set(host_driver.parts(survey))
    own_already = plan.driver.replaces or (
        survey.driver.record and not survey.driver.record.finished
    )
    # A container's old libraries do not match its host's module, so they are not worth a copy.
    replaces_module = plan.driver.replaces and not plan.driver.in_guest
    old = host_driver.find_host_driver(survey) if replaces_module else None
    text = script(
        "driver_install",
        [*plan.packages.for_driver, *simulated.offered],
        begun=DriverRecord(
            driver_source.key, driver_source.version, driver_source.module, False
        ).to_json(),
        finished=DriverRecord(
            driver_source.key, driver_source.version, driver_source.module, True
        ).to_json(),
        version=driver_source.version,
        module=driver_source.module,
        prebuilt="yes" if plan.driver.prebuilt else "",
        installer=plan.packages.installer.path if plan.packages.installer else "",
        replacing="yes" if plan.driver.replaces else "",
        with_copy="yes" if old and not old.unfinished else "",
        old_source=sources.as_found(layout.NVIDIA_SOURCE),
        old_key=sources.as_found(layout.NVIDIA_KEY),
        old_pin=sources.as_found(layout.NVIDIA_PIN),
        removes=" ".join(plan.packages.removes),
        stand_in=simulated.placeholder,
        take_back=" ".join(sorted(brought | earlier if own_already else brought - earlier)),
        pinned_kernel=survey.kernels.pinned or "",
        secure_boot="yes" if "secure-boot" in survey.os.traits else "",
    )
    jobs.start(deployment, jobs.PACKAGES, text, again=True)
    result = jobs.wait(deployment, jobs.PACKAGES, "driver")
    if result.status == 0:
        return
    untouched = "== Stopped before any removal" in result.log
    if plan.driver.replaces and (untouched or _RESTORED in result.log):
        sources.undo()
    raise _failure(deployment, result, driver_source)


def restore(deployment: Deployment) -> None:
    text = script("driver_restore", pinned_kernel=deployment.survey.kernels.pinned or "")
    jobs.start(deployment, jobs.PACKAGES, text, again=True)
    result = jobs.wait(deployment, jobs.PACKAGES, "the old driver")
    if result.status != 0:
        raise result.failure("the old driver could not be put back", _NOT_RESTORED)
    report.progress(deployment.host, _what_is_left(deployment, result.log))


def _failure(deployment: Deployment, result: jobs.Result, driver_source: DriverSource) -> Refused:
    log = result.log.partition(_RESTORING)[0]
    if "== No copy" in log:
        return replace(result, log=log.rpartition("== Copying")[2]).failure(
            "the old driver could not be copied, so a failed replacement could not be undone",
            f"The old driver was left as it is. Check the free space for {layout.OLD_DRIVER}. Or "
            "remove the old driver yourself, reboot, and deploy again.",
        )
    what, fix = (
        f"the driver {driver_source.version} could not be installed",
        "Fix that error, and deploy again.",
    )
    compiler_said = log.partition("== The module's make.log\n")[2].partition("== ")[0]
    if compiler_said or re.search(r"(?i)module build|building (the )?kernel module", log):
        what = f"DKMS failed to build the module of the driver {driver_source.version}"
        fix = 'Set "nvidia_driver" to a newer branch or version, or remove that kernel.'
    fix = " ".join(filter(None, (_what_is_left(deployment, result.log), fix)))
    return replace(result, log=compiler_said or log).failure(what, fix)


def _what_is_left(deployment: Deployment, log: str) -> str:
    if _RESTORED in log:
        said = "The old driver was put back."
        if kernel := re.search(r"(?m)^== No module for (\S+)", log):
            said += f" Do not reboot yet: it has no module for the kernel {kernel[1]}."
        if "== Not configured" in log:
            repair = package_manager(deployment.plan.system).data["commands"]["repair"]
            said += f' Its files are in place, but "{repair}" fails for its packages.'
        return said
    if _RESTORING in log:
        return f"The old driver could not be put back. {_NOT_RESTORED}"
    if "== Stopped before any removal" in log:
        return "Nothing was removed."
    said = "The new driver was removed again." if "== Taken out" in log else ""
    if _REMOVING in log:
        said += " There was no usable driver to go back to, so none is installed now."
    return said.strip()
