"""The config alone on standard output, and all else on standard error."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click
from pyinfra.api.host import Host

from llamastead.base.problems import Refused, printable
from llamastead.commands.clients import variables
from llamastead.commands.clients.config import hints_on
from llamastead.commands.clients.continue_dev import continue_dev
from llamastead.commands.clients.endpoint import Endpoint
from llamastead.commands.clients.gathering import Findings, check_only_one, choose, gather
from llamastead.commands.clients.opencode import opencode

WRITERS = {
    "opencode": opencode,
    "continue": continue_dev,
    "open-webui": variables.open_webui,
    "env": variables.openai,
}


def print_config(
    kind: str,
    hosts: Sequence[Host],
    folder: Path,
    names: Sequence[str],
    *,
    show_key: bool,
    as_json: bool,
) -> bool:
    """Whether there was a problem. What could be had is printed all the same."""
    found, text = Findings(), None
    endpoints: list[Endpoint] = []
    try:
        chosen = choose(hosts, folder, names, found)
        if kind == "env":
            check_only_one(chosen)
        if endpoints := gather(chosen, folder, found):
            found.hints += [hint for each in endpoints for hint in hints_on(each)]
            config = WRITERS[kind](endpoints, show_key)
            text = config.text
            found.hints += config.hints
    except Refused as refused:
        found.problems += refused.problems
    hints = [printable(hint) for hint in dict.fromkeys(found.hints)]
    problems = list(map(str, found.problems))
    if as_json:
        servers = [_described(each) for each in endpoints]
        whole = {"config": text, "servers": servers, "hints": hints, "problems": problems}
        click.echo(json.dumps({"kind": kind, **whole}, indent=2))
    else:
        click.echo(text, nl=False)
    for line in (*hints, *problems):
        click.echo(line, err=True)
    return bool(problems)


def _described(endpoint: Endpoint) -> dict[str, object]:
    source = endpoint.key_source
    return {
        "host": endpoint.host,
        "model": endpoint.name,
        "url": endpoint.client_url.url,
        "tunnel": endpoint.client_url.tunnel,
        "role": endpoint.role,
        "context": endpoint.context,
        "output": endpoint.answer,
        "vision": endpoint.vision,
        "tools": endpoint.tools,
        "timeout": asdict(endpoint.timeout),
        "api_key": {source.kind: source.place} if source else None,
    }
