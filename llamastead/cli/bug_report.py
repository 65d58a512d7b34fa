"""The command line of `llamastead report`."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from llamastead.base.problems import Refused
from llamastead.cli.inventory import reads_inventory
from llamastead.commands.hosts import load, visit


@click.command()
@reads_inventory
def report(inventory: Path, limit: tuple[str, ...], data: dict[str, str], as_json: bool) -> None:
    """Print what a bug report needs.

    The text is Markdown, and holds no key, host name or address.
    """
    from llamastead.commands.bug_report import gathering, view
    from llamastead.commands.bug_report.privacy import Privacy

    hosts, folder = load(inventory, limit, data)
    privacy = Privacy.of(hosts[0].inventory if hosts else [], folder)
    found = visit(hosts, lambda host: gathering.gather(host, folder, privacy))
    reports = [
        privacy.clean(asdict(gathering.failed(seen) if isinstance(seen, Refused) else seen))
        for seen in found.values()
    ]
    click.echo(json.dumps(reports, indent=2) if as_json else view.markdown(reports))
