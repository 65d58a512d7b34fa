"""The gateway's steps: its keys, its config and its proof, and following a rollback."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from llamastead.base.problems import Problem, Refused, quoted_lines
from llamastead.facts.gateway import Target
from llamastead.operations.gateway.proof import ITS_LOG, check_access, check_target
from llamastead.operations.step import Changes, step
from llamastead.output import report
from llamastead.planning.gateway import config
from llamastead.planning.gateway.plan import ACCESS, SELF_SIGNED, GatewayPlan, following
from llamastead.planning.plan import Plan
from llamastead.planning.servers.server import Generation
from llamastead.planning.servers.stored import stored_plan
from llamastead.remote.gateway_api import Request, ask
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session.deployment import Deployment
from llamastead.session.run import Run

_REJECTIONS = {
    "key values mismatch|certificate": (
        '"tls" needs a certificate and its own key, both as PEM files, and the key without a '
        "passphrase."
    ),
    "Cannot assign requested address|Address family not supported": (
        'Give "llama_gateway" a "listen" address that this host has.'
    ),
}


@step
def set_keys(deployment: Deployment) -> Changes:
    """Early, so that neither a long build nor a failed server keeps a revoked key alive."""
    plan = deployment.plan.gateway
    if plan and plan.installed and config.CLIENTS in plan.installed.secrets:
        own = (config.CLIENTS, config.CLIENT_KEY)
        if new := {name: text for name, text in plan.new_secrets.items() if name in own}:
            yield lambda: _set_keys(deployment, new, plan)


def _set_keys(deployment: Deployment, files: Mapping[str, str], plan: GatewayPlan) -> None:
    deployment.shell.must("change the gateway's keys", script("gateway_keys", _pairs(files)))
    names = ", ".join(f'"{name}"' for name in plan.keys)
    Run.of(deployment.host.state).at_the_end(
        f"{deployment.host.name}: the gateway now takes only these keys: {names}."
    )


def name_of_step(plan: Plan) -> str:
    return "REMOVE the gateway" if plan.removes_gateway else "Start and prove the gateway"


@step
def serve(deployment: Deployment) -> Changes:
    plan = deployment.plan.gateway
    if plan and plan.action != "keep":
        yield lambda: _converge(deployment, plan)
    elif deployment.plan.removes_gateway:
        yield lambda: _remove(deployment)


@step
def follow(deployment: Deployment) -> Changes:
    if plan := _following(deployment):
        yield lambda: _converge(deployment, plan)


def follow_after_failure(deployment: Deployment) -> None:
    """No later step runs, and a server that did switch may have another port or name now."""
    if plan := _following(deployment):
        _converge(deployment, plan)


def _following(deployment: Deployment) -> GatewayPlan | None:
    survey, servers = deployment.survey, []
    for name, old in survey.servers.deployed.items() if survey.gateway.installed else ():
        with suppress(Refused):  # a damaged one serves nothing
            if old.generation and old.serving:
                question = old.proof.question if old.proof else ""
                servers.append(stored_plan(Generation.of(name, old), question, survey))
    return following(survey, deployment.host.name, servers)


def _pairs(files: Mapping[str, str]) -> list[str]:
    return [word for pair in files.items() for word in pair]


def _remove(deployment: Deployment) -> None:
    deployment.shell.must("remove the gateway", script("gateway_remove"))
    Run.of(deployment.host.state).at_the_end(f"{deployment.host.name}: the gateway is removed.")


def _converge(deployment: Deployment, plan: GatewayPlan) -> None:
    shell, routes = deployment.shell, plan.routes
    if plan.action == "start":
        plan = _without_early_keys(deployment, plan)
        _start(deployment, plan)
    try:
        check_access(shell, routes, dict(plan.keys))
    except ConnectionLost:
        raise
    except Refused as refused:
        if plan.action != "start":  # there is nothing to go back from
            raise
        raise _going_back(deployment, list(refused.problems)) from None

    unproven = plan.unproven
    failed: dict[Target, Problem] = {}
    for target in unproven:
        report.progress(deployment.host, f'gateway: asking "{target.model}" on {target.host}')
        if problem := check_target(shell, plan, target):
            failed[target] = problem
    lost = [t for t in failed if all(each in failed for each in routes.models[t.model])]
    if any(_was_reached_otherwise(plan, target.model) for target in lost):
        raise _going_back(deployment, [failed[target] for target in lost])

    earlier = plan.installed.proven if plan.installed else ()
    marks = {target: plan.fingerprint(target) for target in routes.targets if target not in failed}
    proven = [mark for target, mark in marks.items() if target in unproven or mark in earlier]
    text = script("gateway_settle", [ACCESS, *proven], keyed="yes" * routes.keyed)
    shell.must("record the gateway's proof", text)
    if lost:
        raise Refused.over(failed[target] for target in lost)
    for target, problem in failed.items():
        Run.of(deployment.host.state).at_the_end(
            f"{deployment.host.name}: {problem}\nUntil then, the gateway sends requests for "
            f'"{target.model}" to its other hosts.'
        )


def _was_reached_otherwise(plan: GatewayPlan, model: str) -> bool:
    """A server that is down is no fault of a config that reaches it as the last one did."""
    before = plan.installed.routes if plan.installed and plan.installed.active else None
    now = plan.routes.models[model]
    return bool(before and before.models.get(model, now) != now)


def _without_early_keys(deployment: Deployment, plan: GatewayPlan) -> GatewayPlan:
    """A host that failed, or is not in this run, still has the key that the gateway has."""
    secrets, kept = dict(plan.secrets), plan.installed.secrets if plan.installed else {}
    for target in {each.id: each for each in plan.routes.targets}.values():
        name = f"{target.id}.key"
        if name in kept and name in plan.new_secrets:
            keys = (f"Authorization: Bearer {secrets[name].strip()}", config.key_file(target))
            tries = [Request("/props", key=key) for key in keys]
            new, old = ask(deployment.shell, plan.routes, tries, 10, target.direct_url)
            if new.code == 401 and old.code != 401:
                del secrets[name]
                Run.of(deployment.host.state).at_the_end(
                    f'{deployment.host.name}: "{target.unit}" on {target.host} still has its old '
                    f"API key, so the gateway keeps that. Deploy {target.host} and this host."
                )
    return replace(plan, secrets=secrets)


def _start(deployment: Deployment, plan: GatewayPlan) -> None:
    routes = plan.routes
    names = ("localhost", "127.0.0.1", "::1", *plan.addresses) if routes.cert in SELF_SIGNED else ()
    text = script(
        "gateway_start",
        _pairs(plan.generation.files),
        generation=plan.generation.name,
        secrets=shlex.join(_pairs(plan.new_secrets)),
        cert=routes.cert,
        key=routes.key,
        names="\n".join(names),
    )
    output = deployment.shell.must("start the gateway", text)
    if "rejected" in output.sections:
        said = output["rejected"]
        fixes = (
            fix for signs, fix in _REJECTIONS.items() if any(s in said for s in signs.split("|"))
        )
        raise Refused(
            f"nginx rejects the gateway's new config, which was therefore not used:"
            f"{quoted_lines(said.splitlines()[:3])}",
            next(fixes, "Fix that error on the host, then run the same command again."),
        )
    if "failed" in output.sections:
        lines = [line for line in output["failed"].splitlines() if "[emerg]" in line]
        said = quoted_lines(lines[:2] or output["failed"].splitlines()[-4:])
        raise _going_back(deployment, [Problem(f"the gateway does not start:{said}", ITS_LOG)])


def _going_back(deployment: Deployment, problems: list[Problem]) -> Refused:
    output = deployment.shell.must("restore the gateway", script("gateway_back"))
    outcome = (
        "The gateway is serving with its previous config again, and with today's keys."
        if "restored" in output.sections
        else "The gateway is stopped, since it was not proven."
    )
    *others, last = problems
    return Refused.over([*others, Problem(last.cause, f"{last.fix}\n{outcome}")])
