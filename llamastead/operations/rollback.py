"""Returns servers to a generation that the host still has, and holds them there."""

from llamastead.operations import prune, servers
from llamastead.operations.step import Changes, controller_step, step
from llamastead.output import report
from llamastead.planning.servers.rollback import Rollback, plan_rollback
from llamastead.run import current_deployment, refusing
from llamastead.session.deployment import Deployment


def roll_back(*, name: str) -> bool:
    """Says where each server goes before pyinfra asks. False if the host is refused."""
    deployment = current_deployment()
    with refusing(deployment.host):
        report.decisions(deployment.host, _rollback(deployment).decisions)
        step(_changes)(name=name)
        return True
    return False


def _rollback(deployment: Deployment) -> Rollback:
    stored = prune.stored_files(deployment).generations
    return plan_rollback(deployment.plan, deployment.survey, stored, deployment.settings)


def _changes(deployment: Deployment) -> Changes:
    rollback = _rollback(deployment)
    chosen, parked = list(rollback.servers), rollback.parked
    if parked or any(server.action != "keep" for server in chosen):
        yield lambda: servers.apply(deployment, chosen, parked, parked)


@controller_step
def summarise(deployment: Deployment) -> Changes:
    if deployment.host.state.is_executing:
        for server in _rollback(deployment).servers:
            servers.report_on(deployment, server)
    yield from ()
