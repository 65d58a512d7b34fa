"""Frees what no server and no rollback needs, and only what we put there."""

from llamastead import report
from llamastead.deployment import Deployment
from llamastead.facts.leftovers import parse_leftovers
from llamastead.operations.step import Changes, step
from llamastead.planning.leftovers import Pruning, plan_pruning
from llamastead.problems import Refused, size
from llamastead.pyinfra_internals import drop_host
from llamastead.run import current_deployment
from llamastead.scripts import script


def prune(*, name: str) -> None:
    """Lists what goes before pyinfra asks, and deletes no more than it listed."""
    listed: set[str] = set()

    def changes(deployment: Deployment) -> Changes:
        deployment.changed()  # time has passed at the prompt
        if paths := [path for path in _pruning(deployment).paths if path in listed]:
            yield lambda: _delete(deployment, paths)

    deployment = current_deployment()
    try:
        pruning = _pruning(deployment)
    except Refused as refused:
        report.problems(deployment.host, refused.problems)
        drop_host(deployment.host)
        return
    report.decisions(deployment.host, pruning.decisions)
    listed.update(pruning.paths)
    step(changes)(name=name)


def _pruning(deployment: Deployment) -> Pruning:
    plan = deployment.plan
    if plan.problems:  # it would lack the servers that they concern
        raise Refused.over(plan.problems)
    text = script("leftovers", **deployment.supply.store)
    leftovers = parse_leftovers(deployment.shell.must("list our files", text).sections)
    return plan_pruning(plan, deployment.survey.servers, leftovers, deployment.settings)


def _delete(deployment: Deployment, paths: list[str]) -> None:
    text = script("prune", paths, **deployment.supply.store)
    output = deployment.shell.must("delete what is not needed", text, timeout=3600)
    if "busy" in output.sections:
        raise Refused(
            "a build or a download is under way, so nothing was deleted.",
            "Deploy, which waits for it or ends it, then prune again.",
        )
    report.at_the_end(f"{deployment.host.name}: freed {size(int(output['freed']))}.")
