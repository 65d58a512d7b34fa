"""Removes what we added to a host. Models and the driver go only if asked."""

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.operations import jobs, prune
from llamastead.operations.step import Changes, Step
from llamastead.operations.system.driver import INITRAMFS_SECONDS
from llamastead.operations.system.packages import installer
from llamastead.output import report
from llamastead.planning.uninstall import PATHS, STAYING_PACKAGES, Removal, plan_removal
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment
from llamastead.session.run import Run
from llamastead.session.shared_models import shared_models


def announce(deployment: Deployment) -> None:
    """Lists what goes before pyinfra asks."""
    report.decisions(deployment.host, _removal(deployment).decisions, exact=True)


def _removal(deployment: Deployment) -> Removal:
    found = deployment.shell.must("list our files", script("owned_paths", PATHS))
    return plan_removal(
        deployment.settings,
        deployment.survey,
        prune.stored_files(deployment),
        found.text.splitlines(),
        tuple(found["accounts"].split()),
        found["packages"].split(),
        shared_models(deployment),
    )


def _changes(deployment: Deployment) -> Changes:
    if _removal(deployment):
        yield lambda: _remove(deployment)


uninstall = Step(_changes, replans=False)


def _remove(deployment: Deployment) -> None:
    shell = deployment.shell
    # An interrupted run may have left jobs, which would put things back.
    for kind in ("build", "export", "image", "model", "download"):
        jobs.cancel_others(deployment, kind, [])
    jobs.wait(deployment, jobs.PACKAGES, "an earlier run's packages")
    deployment.survey_again()
    removal = _removal(deployment)

    servers, accounts = " ".join(removal.servers), " ".join(removal.accounts)
    text = script("uninstall", removal.paths, servers=servers, accounts=accounts)
    shell.must("remove the servers, builds and users", text, timeout=3600)
    deployment.survey_again()
    removal = _removal(deployment)
    if removal.models:
        prune.delete(deployment, list(removal.models))
    if removal.packages:
        _remove_packages(
            deployment, "the packages", installer(deployment).remove_script(STAYING_PACKAGES)
        )
    if removal.driver is not None:
        _check_dependents(deployment, removal.driver)
    # Before the driver, which is needed to take a power limit back.
    for path in removal.driver_files:
        text = script("driver_file", file=path, content="", working="")
        shell.must(f"remove {path}", text, INITRAMFS_SECONDS)
    if removal.driver is not None:
        _remove_packages(deployment, "the driver", script("driver_remove", removal.driver))
    records = [*removal.records, layout.LOGS]  # the jobs above have written there
    shell.must(
        "remove our records", script("uninstall_folders", records, **deployment.model_sources.store)
    )
    shell.lease = ""
    kept = [f"We {d.choice}: {d.reason}." for d in removal.decisions if d.choice.startswith("keep")]
    Run.of(deployment.host.state).at_the_end(
        "\n  ".join([f"{deployment.host.name}: llamastead is removed.", *kept])
    )


def _check_dependents(deployment: Deployment, packages: tuple[str, ...]) -> None:
    if others := installer(deployment).dependents(packages):
        raise Refused(
            f"to remove the driver, {deployment.plan.system['packages']} would also remove "
            f"{', '.join(others[:20])}.",
            "Everything else has been removed. Remove those packages yourself and run this again, "
            "or keep the driver.",
        )


def _remove_packages(deployment: Deployment, what: str, text: str) -> None:
    jobs.start(deployment, jobs.PACKAGES, text, again=True)
    result = jobs.wait(deployment, jobs.PACKAGES, f"removing {what}")
    if result.status != 0:
        raise result.failure(f"{what} could not be removed", "Fix that error, and run this again.")
