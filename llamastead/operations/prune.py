"""Frees what no server and no rollback needs, and only what we put there."""

from llamastead import report
from llamastead.deployment import Deployment
from llamastead.facts.leftovers import parse_leftovers
from llamastead.operations.step import Changes, step
from llamastead.planning.leftovers import Pruning, plan_pruning
from llamastead.problems import Refused, size
from llamastead.run import current_deployment
from llamastead.scripts import script


def announce() -> None:
    """Before pyinfra asks, and under --dry."""
    deployment = current_deployment()
    try:
        report.decisions(deployment.host, _pruning(deployment).decisions)
    except Refused as refused:
        report.problems(deployment.host, refused.problems)


@step
def prune(deployment: Deployment) -> Changes:
    if (pruning := _pruning(deployment)).paths:
        yield lambda: _delete(deployment, pruning)


def _pruning(deployment: Deployment) -> Pruning:
    text = script("leftovers", **deployment.supply.store)
    leftovers = parse_leftovers(deployment.shell.must("list our files", text).sections)
    depth = deployment.settings.llama_rollback_depth
    return plan_pruning(deployment.plan, deployment.survey.servers, leftovers, depth)


def _delete(deployment: Deployment, pruning: Pruning) -> None:
    text = script("prune", pruning.paths, **deployment.supply.store)
    output = deployment.shell.must("delete what is not needed", text, timeout=3600)
    if "busy" in output.sections:
        raise Refused(
            "a build or a download is under way, so nothing was deleted.",
            "Deploy, which waits for it or ends it, then prune again.",
        )
    report.at_the_end(f"{deployment.host.name}: freed {size(int(output['freed']))}.")
