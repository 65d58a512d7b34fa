"""Looks at a host's gateway. It asks only for what wakes no server."""

from collections.abc import Iterator

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.commands.status.findings import Finding, GatewayStatus, HostStatus
from llamastead.facts.gateway import Routes
from llamastead.facts.sections import count
from llamastead.operations.gateway.proof import ITS_LOG, check_access, fix_for
from llamastead.output.gateway import gateway_url
from llamastead.planning.gateway.plan import NOT_RUNNING, SELF_SIGNED
from llamastead.remote.gateway_api import Request, ask
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session.inspection import Inspection

_WARNING_DAYS = 14
_UNREACHED = (0, 401, 502, 504)


def check_gateway(host: Inspection, status: HostStatus) -> None:
    planned, installed = host.plan.gateway, host.survey.gateway.installed
    status.findings += (Finding("drift", Problem(cause, "Deploy.")) for cause in _drift(host))
    if not (routes := (installed and installed.routes) or (planned and planned.routes)):
        return
    url = gateway_url(host.host, routes, host.survey.guest.address).url
    status.gateway = GatewayStatus(url, list(routes.models))
    if not installed:
        return
    if not (installed.active and installed.running):
        problem = Problem("the gateway is not running.", f"A deploy starts it. {ITS_LOG}")
        status.findings.append(Finding("down", problem))
        return
    try:
        check_access(host.shell, routes, {})
        status.gateway.healthy = True
    except ConnectionLost:
        raise
    except Refused as refused:
        status.findings += (Finding("proof", problem) for problem in refused.problems)
    else:
        status.findings += _unreached(host, routes, status)
    if routes.cert:
        status.findings += _expiry(host, routes)


def _drift(host: Inspection) -> Iterator[str]:
    planned = host.plan.gateway
    if host.plan.removes_gateway:
        yield 'it has a gateway, but the inventory no longer has "llama_gateway".'
    elif planned and not planned.installed:
        yield "its gateway is not deployed."
    elif planned and planned.action == "start" and planned.reason != NOT_RUNNING:
        yield f"a deploy would update the gateway, since {planned.reason}."


def _unreached(host: Inspection, routes: Routes, status: HostStatus) -> Iterator[Finding]:
    """A server of this host that is down has a finding of its own."""
    down = {finding.server for finding in status.findings if finding.kind == "down"}
    targets = [t for t in routes.targets if not (t.is_local and {t.unit, t.model} & down)]
    replies = ask(host.shell, routes, [Request(each.metrics_path) for each in targets])
    for target, reply in zip(targets, replies, strict=True):
        if reply.code in _UNREACHED:
            cause = f'the gateway does not reach "{target.model}" on {target.host}:{reply}'
            yield Finding("down", Problem(cause, fix_for(target, reply)))
        elif target.idles and not target.is_local and "llamastead_at_rest" in reply.text:
            status.notes.append(
                f'The gateway\'s way to "{target.model}" on {target.host} was not checked, since '
                "that would wake it."
            )


def _expiry(host: Inspection, routes: Routes) -> Iterator[Finding]:
    said = host.shell.run(script("gateway_certificate", cert=routes.cert))
    days = (count(said["expires"]) - count(said["now"])) // 86400
    if "BEGIN CERTIFICATE" in said.text and days < _WARNING_DAYS:
        when = "has expired" if days < 0 else f"expires in {days} days"
        fix = "Renew it, and deploy."
        if routes.cert in SELF_SIGNED:
            fix = f"Delete {layout.GATEWAY_KEYS}/self-signed.crt, deploy, and trust the new one."
        yield Finding("certificate", Problem(f"the gateway's certificate {when}.", fix))
