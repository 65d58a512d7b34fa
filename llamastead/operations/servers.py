"""The servers' steps of a deploy: switch and prove, tidy up, and report."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.operations import prune
from llamastead.operations.gateway.steering import steered_away
from llamastead.operations.gateway.steps import follow_after_failure
from llamastead.operations.proof.worker_proof import faults
from llamastead.operations.step import Changes, Step, closing_step, step
from llamastead.operations.switch import switch
from llamastead.output import report
from llamastead.output.gateway import gateway_summary
from llamastead.planning.plan import Plan
from llamastead.planning.servers.installed import plan_publication
from llamastead.planning.servers.removal import record_of
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.steps import has_new_key, old_keys, ports_held, to_undo
from llamastead.planning.servers.stored import describe, staying_put
from llamastead.planning.servers.swap_group import former_groups
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session import preparing
from llamastead.session.deployment import Deployment
from llamastead.session.revert_hint import revert_hint
from llamastead.session.run import Run
from llamastead.settings.duration import duration_text


def name_of_step(plan: Plan) -> str:
    """For pyinfra's table of changes, where a removal must not pass unseen."""
    names = ", ".join(f'"{name}"' for name in plan.retired)
    return "Start and prove the servers" + f"; REMOVE {names}" * bool(names)


@step
def serve(deployment: Deployment) -> Changes:
    servers, retired = _unblocked(deployment)
    if retired or any(server.action != "keep" for server in servers):
        yield lambda: _serve(deployment)
    elif blockers := deployment.plan.blockers:
        raise Refused.over([*blockers.values(), *_old_keys(deployment, servers)])


def _serve(deployment: Deployment) -> None:
    before = deployment.plan.decisions
    deployment.ask_the_build()
    plan = deployment.plan
    preparing.show(deployment, [d for d in plan.decisions if d not in before])
    if plan.problems:
        raise Refused.over(plan.problems)
    plan.blockers |= unusable_workers(deployment, plan.servers)
    servers, retired = _unblocked(deployment)
    parked = [server.name for server in plan.parked]
    apply(
        deployment,
        servers,
        retired,
        parked,
        [*plan.blockers.values(), *_old_keys(deployment, servers)],
    )
    prune.trim(deployment)


def unusable_workers(deployment: Deployment, servers: list[ServerPlan]) -> dict[str, Problem]:
    """Found while the servers that they are for still run as they did."""
    found = {}
    for server in (each for each in servers if each.runs and each.action != "keep"):
        if server.name not in deployment.plan.blockers:
            for fault in faults(deployment.shell, server):
                found[server.name] = Problem(f'server "{server.name}": {fault.cause}', fault.fix)
    return found


def _unblocked(deployment: Deployment) -> tuple[list[ServerPlan], list[str]]:
    """A server that is blocked stays as it is, but for its key. The others go on."""
    plan, survey = deployment.plan, deployment.survey
    if not plan.blockers:
        return plan.servers, plan.retired
    # As after the failure itself, nothing is removed, and whatever waits for a port waits on.
    new_ports = {server.name: server.settings.port for server in plan.servers if server.runs}
    waiting = to_undo([*plan.blockers, *plan.retired], ports_held(survey), new_ports)
    waiting |= former_groups(waiting, plan.servers, survey)
    each = (staying_put(s, survey) if s.name in waiting else s for s in plan.servers)
    return [server for server in each if server], []


def _old_keys(deployment: Deployment, going_on: list[ServerPlan]) -> list[Problem]:
    names = {server.name for server in going_on}
    return old_keys(server for server in deployment.plan.servers if server.name not in names)


def apply(
    deployment: Deployment,
    servers: list[ServerPlan],
    retired: Sequence[str],
    parked: Collection[str] = (),
    blockers: Collection[Problem] = (),
) -> None:
    """The `parked` among the `retired` are still in the settings."""
    plan, survey = deployment.plan, deployment.survey
    records = {name: record_of(name, plan.servers, survey, name in parked) for name in retired}
    try:
        restarting = [s.name for s in servers if s.installed and s.action in ("start", "install")]
        keys = {s.name: s.key for s in servers if s.installed and has_new_key(s.key, s.installed)}
        with steered_away(deployment, [*restarting, *retired], keys):
            switch(deployment, servers, records)
        for name, record in records.items():
            deployment.shell.must(f'remove the server "{name}"', script("retire", name=name))
            undo = (
                " tasks/rollback.py can bring it back, as long as the host has its files."
                * bool(record and not record.parked)
            )
            Run.of(deployment.host.state).at_the_end(
                f'{deployment.host.name}: "{name}" is removed.{undo}'
            )
        if blockers:
            raise Refused.over(blockers)
    except ConnectionLost:
        raise
    except Refused:
        # No later step runs, and some of the servers may have changed.
        with suppress(Refused):
            deployment.survey_again()
            if text := _publication(deployment):
                deployment.shell.run(text)
            follow_after_failure(deployment)
        raise


def _publication(deployment: Deployment) -> str | None:
    survey = deployment.survey
    planned = plan_publication(deployment.plan, survey)
    if not planned.links and planned.record == survey.records.installed:
        return None
    words = [word for pair in planned.links.items() for word in pair]
    return script("publish", words, record=planned.record)


def _publish(deployment: Deployment) -> Changes:
    if text := _publication(deployment):
        yield lambda: deployment.shell.must("record what is installed", text)


publish = Step(_publish, replans=False)


@closing_step
def summarise(deployment: Deployment) -> Changes:
    if deployment.host.state.is_executing:
        run = Run.of(deployment.host.state)
        if not any(
            each.is_complete() and each.did_change() for each in run.hosts[deployment.host].steps
        ):
            run.at_the_end(f"{deployment.host.name}: nothing to change.")
        for server in deployment.plan.servers:
            report_on(deployment, server)
        if (roles := deployment.settings.roles).main:
            names = ", ".join(f'"{name}"' for name in roles.lends_to)
            run.at_the_end(f"{deployment.host.name}: is a worker for {names} on {roles.main}.")
        if gateway := deployment.plan.gateway:
            address = deployment.survey.guest.address
            run.at_the_end(
                gateway_summary(deployment.host, gateway.routes, deployment.plan.models, address)
            )
        if deployment.plan.servers:
            for path in plan_publication(deployment.plan, deployment.survey).left_alone:
                ours = f"{layout.CURRENT}/{path.rpartition('/')[2]}"
                report.progress(
                    deployment.host,
                    f"{path} is your own, and is left alone. The one that we built is {ours}.",
                )
    yield from ()


def report_on(deployment: Deployment, server: ServerPlan) -> None:
    if server.action != "keep":
        raise Refused(
            f'server "{server.name}" was proven just now, but {server.reason}.',
            f'"llamastead logs {server.name}" shows what happened to it.',
        )
    launch, notes = server.generation.launch, []
    if server.hold:
        notes = [
            f"It is rolled back to {describe(launch, deployment.survey)}, until its pins or "
            "settings change, or you deploy with --data llama_retry=true.",
            revert_hint(deployment, server.name, launch),
        ]
        if server.hold.intent == deployment.plan.intent:
            notes = [
                "A rollback has brought it back, until the pins or settings of any server of this "
                "host change, or you deploy with --data llama_retry=true.",
                "To keep it, put the settings back as they were.",
            ]
    if server.settings.idle_stop and server.runs:
        after = duration_text(server.settings.idle_stop)
        notes.insert(0, f"It stops after {after} without a request, and the next one starts it.")
    if server.members:
        names = ", ".join(f'"{member.name}"' for member in server.members)
        notes.insert(
            0,
            f"It is loaded when a request names it. {server.unit} loads one of these at a time: "
            f"{names}.",
        )
    for model in server.models:
        Run.of(deployment.host.state).at_the_end(
            report.server_summary(
                deployment.host, model, deployment.folder, notes, deployment.survey.guest.address
            )
        )
