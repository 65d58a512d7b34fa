"""Frees what no server and no rollback needs, and only what we put there."""

from llamastead.base.problems import Refused, size
from llamastead.facts.stored_files import StoredFiles, parse_stored_files
from llamastead.operations.step import Changes, Step
from llamastead.output import report
from llamastead.planning.models.unused_files import (
    Pruning,
    needed_folders,
    outdated_builds,
    plan_pruning,
)
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment
from llamastead.session.run import Run
from llamastead.session.shared_models import shared_models


def announce(deployment: Deployment) -> Step:
    """Lists what goes before pyinfra asks. The step deletes no more than was listed."""
    listed = _pruning(deployment, stored_files(deployment))
    report.decisions(deployment.host, listed.decisions, exact=True)

    def changes(deployment: Deployment) -> Changes:
        deployment.survey_again()  # time has passed at the prompt
        found = stored_files(deployment)
        paths = [path for path in _pruning(deployment, found).paths if path in listed.paths]
        # Another host may be waiting to delete a model that this one has stopped using.
        # The script keeps a model marked while any launcher's text has its folder.
        launchers = "".join(generation.launcher for generation in found.generations)
        marked = deployment.survey.models.in_use - needed_folders(deployment.plan)
        if paths or any(folder not in launchers for folder in marked):
            yield lambda: delete(deployment, paths)

    return Step(changes)


def trim(deployment: Deployment) -> None:
    """After a deploy, so that weekly updates do not fill the disk. Models wait for a prune."""
    depth = deployment.settings.llama_rollback_depth
    if len(deployment.survey.builds.options) <= depth + 1:
        return
    deployment.survey_again()
    plan, found = deployment.plan, stored_files(deployment)
    pruning = plan_pruning(plan, deployment.survey, found, deployment.settings, {})
    if not plan.problems and (paths := outdated_builds(pruning, found, depth)):
        output = deployment.shell.must("delete old builds", _script(deployment, paths))
        if output["freed"]:
            why = f'"llama_rollback_depth" is {depth}'
            report.progress(
                deployment.host, f"deleted {size(int(output['freed']))} of old builds ({why})"
            )


def stored_files(deployment: Deployment) -> StoredFiles:
    archive = deployment.settings.llama_model_archive or ""
    text = script("stored_files", archive=archive, **deployment.model_sources.store)
    return parse_stored_files(deployment.shell.must("list our files", text).sections)


def _pruning(deployment: Deployment, found: StoredFiles) -> Pruning:
    plan = deployment.plan
    if plan.problems:  # it would lack the servers that they concern
        raise Refused.over(plan.problems)
    return plan_pruning(
        plan, deployment.survey, found, deployment.settings, shared_models(deployment)
    )


def _script(deployment: Deployment, paths: list[str]) -> str:
    needed = " ".join(sorted(needed_folders(deployment.plan)))
    return script("prune", paths, needed=needed, **deployment.model_sources.store)


def delete(deployment: Deployment, paths: list[str]) -> None:
    text = _script(deployment, paths)
    output = deployment.shell.must("delete what is not needed", text, timeout=3600)
    if "busy" in output.sections:
        raise Refused(
            "a build or a download is under way, so nothing was deleted.",
            "Deploy, which waits for that job or cancels it. Then prune again.",
        )
    Run.of(deployment.host.state).at_the_end(
        f"{deployment.host.name}: freed {size(int(output['freed']))}."
    )
