"""Returns servers to a generation that the host still has, and holds them there."""

from llamastead.base.problems import Refused
from llamastead.operations import prune, servers
from llamastead.operations.step import Changes, closing_step, step
from llamastead.output import report
from llamastead.planning.servers.rollback import Rollback, plan_rollback
from llamastead.planning.servers.server import ServerPlan
from llamastead.session.deployment import Deployment


def announce(deployment: Deployment) -> None:
    """Says where each server goes before pyinfra asks."""
    report.decisions(deployment.host, _rollback(deployment).decisions)


def _rollback(deployment: Deployment) -> Rollback:
    stored = prune.stored_files(deployment).generations
    return plan_rollback(deployment.plan, deployment.survey, stored, deployment.settings)


@step
def roll_back(deployment: Deployment) -> Changes:
    rollback = _rollback(deployment)
    chosen, parked = list(rollback.servers), rollback.parked
    if parked or any(server.action != "keep" for server in chosen):
        yield lambda: _go_back(deployment, chosen, parked)


def _go_back(deployment: Deployment, chosen: list[ServerPlan], parked: tuple[str, ...]) -> None:
    deployment.plan.blockers = {}  # those are about what the settings ask for
    if unusable := servers.unusable_workers(deployment, chosen):
        raise Refused.over(unusable.values())
    servers.apply(deployment, chosen, parked, parked)


@closing_step
def summarise(deployment: Deployment) -> Changes:
    if deployment.host.state.is_executing:
        for server in _rollback(deployment).servers:
            servers.report_on(deployment, server)
    yield from ()
