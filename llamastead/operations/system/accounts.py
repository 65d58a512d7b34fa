"""Our unprivileged users, and our folders."""

from llamastead.base import layout
from llamastead.operations.step import Changes, step
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment


@step
def create(deployment: Deployment) -> Changes:
    survey = deployment.survey
    if not (deployment.plan.build or deployment.plan.gateway):
        return
    users: tuple[str, ...] = (
        (layout.SERVICE_USER, layout.BUILD_USER) if deployment.plan.build else ()
    )
    users += (layout.WORKER_USER,) * bool(deployment.plan.worker)
    users += (layout.LINK_USER,) * bool(deployment.plan.link_files)
    missing = [user for user in users if user not in survey.accounts.users]
    groups = sorted({group for setup in deployment.plan.stack.setups for group in setup.groups})
    if missing or groups:
        text = script("accounts", missing, groups=",".join(groups))
        yield lambda: deployment.shell.must("make our users", text)
    if not survey.records.format or "folders" not in survey.os.traits:
        yield lambda: deployment.shell.must("make our folders", script("folders"))
