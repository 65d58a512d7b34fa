"""`llamastead plan`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
import gevent
from pyinfra.api.host import Host
from rich.console import Console
from rich.table import Table
from rich.text import Text

from llamastead.base.problems import Refused, printable
from llamastead.commands.hosts import connected
from llamastead.planning.plan import Plan
from llamastead.session.deployment import Deployment


def plan_hosts(hosts: list[Host], folder: Path) -> dict[str, Plan]:
    deployments: dict[Host, Deployment] = {}
    running = {host: gevent.spawn(_plan_host, host, folder, deployments) for host in hosts}
    plans = {host: greenlet.get() for host, greenlet in running.items()}
    # What a guest lacks is no problem where its hypervisor is about to provide it.
    for host in (host for host in hosts if plans[host].problems):
        for hypervisor in (each for each in deployments.values() if each.is_to_change(host)):
            plans[host] = _plan_host(host, folder, {}, hypervisor)
    return {host.name: plan for host, plan in plans.items()}


def _plan_host(
    host: Host,
    folder: Path,
    deployments: dict[Host, Deployment],
    waits_for: Deployment | None = None,
) -> Plan:
    try:
        with connected(host):
            deployments[host] = Deployment(host, folder, waits_for=waits_for)
            plan = deployments[host].plan
    except Refused as refused:
        return Plan(problems=list(refused.problems))
    second_runs = filter(None, (guest.second_run for guest in plan.guests.each))
    return replace(plan, problems=[*plan.problems, *plan.blockers.values(), *second_runs])


def print_tables(plans: dict[str, Plan]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000  # one decision a line, for grep
    for name, plan in plans.items():
        if plan.decisions:
            table = Table(box=None, pad_edge=False)
            for heading in (name, "Decision", "Why"):
                table.add_column(Text(heading), overflow="fold")
            for decision in plan.decisions:
                cells = (decision.subject, decision.choice, decision.reason)
                style = "yellow" if decision.warning else None
                table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
            console.print(table)
        for problem in plan.problems:
            click.secho(f"{name}: {problem}", fg="red")
        click.echo()


def print_json(plans: dict[str, Plan]) -> None:
    click.echo(json.dumps({name: _as_data(plan) for name, plan in plans.items()}, indent=2))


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
            }
            for server in plan.models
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
