"""`llamastead plan`."""

import itertools
import json
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import gevent
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host

from llamastead.base.problems import Refused, printable
from llamastead.commands.hosts import CannotConnect, connected
from llamastead.output import text
from llamastead.planning.like_hosts import builder_hints
from llamastead.planning.plan import Plan
from llamastead.session.deployment import Deployment
from llamastead.session.host_roles import workers_of
from llamastead.session.partners import Partners
from llamastead.session.run import Run
from llamastead.tasks import has_work


class HostPlan(NamedTuple):
    plan: Plan
    would_change: bool


def plan_hosts(hosts: list[Host], folder: Path) -> dict[str, HostPlan]:
    plans: dict[Host, HostPlan] = {}
    # All stay connected, since one may be another's builder or worker.
    with ExitStack() as stack:

        def connect(host: Host) -> None:
            try:
                stack.enter_context(connected(host))
            except Refused as refused:
                plans[host] = _refusal(refused)

        gevent.joinall([gevent.spawn(connect, host) for host in hosts], raise_error=True)
        reached = [host for host in hosts if host not in plans]
        # A server is planned from its workers' plans.
        for has_workers in (False, True):
            batch = (host for host in reached if bool(workers_of(host)) == has_workers)
            running = {host: gevent.spawn(_plan_host, host, folder) for host in batch}
            plans |= {host: greenlet.get() for host, greenlet in running.items()}
        found = (Run.of(host.state).hosts[host].deployment for host in reached)
        deployments = [each for each in found if isinstance(each, Deployment)]
        for host, hypervisor in itertools.product(hosts, deployments):
            foreseen = hypervisor.foreseen.get(host.name)
            if foreseen and foreseen.problems:
                plans[host] = HostPlan(foreseen, False)
            # What a guest lacks is no problem where its hypervisor is about to provide it.
            elif (foreseen or plans[host].plan.problems) and hypervisor.is_to_change(host):
                plans[host] = (
                    _plan_host(host, folder, hypervisor) if host in reached else plans[host]
                )
    named = {host.name: plans[host] for host in hosts}
    for name, hint in builder_hints({name: each.plan for name, each in named.items()}):
        named[name].plan.decisions.append(hint)
    return named


def _plan_host(host: Host, folder: Path, waits_for: Deployment | None = None) -> HostPlan:
    run = Run.of(host.state)
    try:
        deployment = run.load(Deployment, host, folder)
        deployment.partners = Partners(deployment)
        if waits_for:
            deployment.wait_for(waits_for)
        else:
            deployment.arrive()
        run.hosts[host].deployment, plan = deployment, deployment.plan
        changes = has_work(deployment)
        if waits_for:
            plan = waits_for.foreseen.get(host.name, plan)
    except PyinfraError as error:
        return _refusal(CannotConnect(error))
    except Refused as refused:
        return _refusal(refused)
    second_runs = filter(None, (guest.second_run for guest in plan.guests.each))
    problems = [*plan.problems, *plan.blockers.values(), *second_runs]
    return HostPlan(replace(plan, problems=problems), changes)


def _refusal(refused: Refused) -> HostPlan:
    return HostPlan(Plan(problems=list(refused.problems)), False)


def print_text(plans: dict[str, HostPlan]) -> None:
    columns = text.width()
    for name, (plan, _) in plans.items():
        click.secho(printable(name), bold=True)
        for decision in plan.decisions:
            lines = [f"  {line}" for line in text.decision_lines(decision, columns - 2)]
            click.secho("\n".join(lines), fg="yellow" if decision.warning else None)
        for problem in plan.problems:
            lines = text.wrapped(problem.cause, columns, "  Problem: ", "    ")
            lines += text.wrapped(problem.fix, columns, "    Fix: ", "    ")
            click.secho("\n".join(lines), fg="red")
        click.echo()
    for name, planned in plans.items():
        click.echo("\n".join(text.wrapped(f"{name}: {_verdict(*planned)}", columns, "", "  ")))


def _verdict(plan: Plan, would_change: bool) -> str:
    def counted(count: int, word: str) -> str:
        return f"{count} {word}{'s' * (count > 1)}"

    if plan.problems:
        return f"a deploy would fail. See {counted(len(plan.problems), 'problem')} above."
    warnings = sum(decision.warning for decision in plan.decisions)
    verdict = "ready to deploy." if would_change else "up to date. A deploy would change nothing."
    return verdict + f" See {counted(warnings, 'warning')} above." * bool(warnings)


def print_json(plans: dict[str, HostPlan]) -> None:
    click.echo(
        json.dumps(
            {
                name: _as_data(plan) | {"changes": changes}
                for name, (plan, changes) in plans.items()
            },
            indent=2,
        )
    )


def _as_data(plan: Plan) -> dict[str, Any]:
    driver, cuda, build = plan.driver, plan.cuda, plan.build
    return {
        "gpus": [
            {"pci_id": c.pci_id, "compute_capability": c.capability, "address": c.address}
            for c in plan.cards
        ],
        "driver": {
            "action": driver.action,
            "branch": driver.branch,
            "module": driver.module,
            "source": driver.source,
        },
        "cuda": {"version": cuda and cuda.version, "source": cuda and cuda.source},
        "build": {
            "commit": build and build.source.commit,
            "backends": build.backends if build else [],
            "cuda_architectures": build.architectures if build else [],
            "cmake": build.cmake if build else [],
            "builder": build and build.builder,
        },
        "packages": plan.packages.missing,
        "servers": {
            server.name: {
                "action": server.action,
                "files": [
                    {"path": f.name, "sha256": f.sha256, "size": f.size} for f in server.files.all
                ],
                "args": server.args,
                "rolled_back": server.hold is not None,
                "swap_group": server.group,
                "workers": [worker.host for worker in server.settings.workers],
            }
            for server in plan.models
        },
        "gateway": plan.gateway
        and {
            "action": plan.gateway.action,
            "url": plan.gateway.url,
            "models": list(plan.gateway.routes.models),
        },
        "guests": {
            guest.id: {
                "kind": "vm" if guest.tool == "qm" else "container",
                "create": guest.create is not None,
                "set": guest.options,
                "power": guest.power,
                "pending": list(dict.fromkeys(guest.pending)),
            }
            for guest in plan.guests.each
        },
        "waits": plan.waits,
        "decisions": [asdict(decision) for decision in plan.decisions],
        "problems": [str(problem) for problem in plan.problems],
    }
