"""The command line of `llamastead status`."""

import sys
from pathlib import Path

import click

from llamastead.base.problems import Refused
from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import CannotConnect, load, visit
from llamastead.commands.status.findings import KINDS, Finding, HostStatus
from llamastead.remote.shell import ConnectionLost


@click.command()
@reads_inventory
@click.option(
    "--deep", is_flag=True, help="Also try chat, JSON, tools, an image and a full context."
)
@click.option("--quiet", is_flag=True, help="Print nothing unless there is a problem, for cron.")
@click.option(
    "--ignore",
    multiple=True,
    type=click.Choice(KINDS, case_sensitive=False),
    help="Do not count this kind of problem.",
)
def status(
    inventory: Path,
    limit: tuple[str, ...],
    data: dict[str, str],
    as_json: bool,
    deep: bool,
    quiet: bool,
    ignore: tuple[str, ...],
) -> None:
    """Check every server, and name each problem with its fix.

    It changes nothing, and wakes no server that sleeps.
    """
    from llamastead.commands.status import view
    from llamastead.commands.status.checkup import check
    from llamastead.session.inspection import inspect

    hosts, folder = load(inventory, limit, data)
    found = {}
    for host, seen in visit(hosts, lambda host: check(inspect(host, folder), deep)).items():
        if isinstance(seen, Refused):
            kind = "unreachable" if isinstance(seen, CannotConnect | ConnectionLost) else "refused"
            seen = HostStatus(findings=[Finding(kind, problem) for problem in seen.problems])
        seen.ignored = [finding for finding in seen.findings if finding.kind in ignore]
        seen.findings = [finding for finding in seen.findings if finding.kind not in ignore]
        found[host.name] = seen
    failed = any(seen.findings for seen in found.values())
    if failed or not quiet:
        click.echo(view.as_json(found) if as_json else view.as_text(found))
    sys.exit(failed)
