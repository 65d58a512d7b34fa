"""The config alone on standard output, and all else on standard error."""

import json
from dataclasses import asdict

import click

from llamastead.base.problems import Problem, Refused, printable
from llamastead.commands.clients import variables
from llamastead.commands.clients.certificate import how_to_trust
from llamastead.commands.clients.config import hints_on
from llamastead.commands.clients.continue_dev import continue_dev
from llamastead.commands.clients.endpoint import Endpoint
from llamastead.commands.clients.findings import Findings
from llamastead.commands.clients.gateways import visit_gateways
from llamastead.commands.clients.gathering import gather
from llamastead.commands.clients.opencode import opencode
from llamastead.commands.clients.prometheus import prometheus
from llamastead.commands.clients.request import Request

WRITERS = {
    "opencode": opencode,
    "continue": continue_dev,
    "open-webui": variables.open_webui,
    "env": variables.openai,
}


def print_config(request: Request, as_json: bool) -> bool:
    """Whether there was a problem. What could be had is printed all the same."""
    found, text = Findings(), None
    endpoints: list[Endpoint] = []
    try:
        if request.kind == "prometheus":
            text = prometheus(request, found)
        elif request.kind == "certificate":
            text = _certificates(request, found)
        elif endpoints := gather(request, found):
            found.hints += [hint for each in endpoints for hint in hints_on(each)]
            config = WRITERS[request.kind](endpoints, request.show_key)
            text = config.text
            found.hints += config.hints
            if any(each.trusted_file for each in endpoints):
                found.hints += how_to_trust(request)
    except Refused as refused:
        found.problems += refused.problems
    hints = [printable(hint) for hint in dict.fromkeys(found.hints)]
    problems = list(dict.fromkeys(map(str, found.problems)))
    if as_json:
        servers = [_described(each) for each in endpoints]
        whole = {"config": text, "servers": servers, "hints": hints, "problems": problems}
        click.echo(json.dumps({"kind": request.kind, **whole}, indent=2))
    else:
        click.echo(text, nl=False)
    for line in (*hints, *problems):
        click.echo(line, err=True)
    return bool(problems)


def _certificates(request: Request, found: Findings) -> str | None:
    """Several make one file that a client can trust."""
    certificates = []
    for gateway in visit_gateways(request, found):
        host = gateway.host.name
        if not (certificate := gateway.certificate):
            found.problems.append(
                Problem(
                    f"{host}: the gateway does not use TLS, so it has no certificate.",
                    'Give "llama_gateway" a "tls": "self-signed", and deploy.',
                )
            )
            continue
        certificates.append(certificate)
        found.hints.append(f"{host}: its SHA-256 fingerprint is {certificate.fingerprint}.")
        found.hints += [f"{host}: {hint}" for hint in certificate.mismatch()]
        if not certificate.self_signed:
            found.hints.append(
                f"{host}: an authority signed it. Have clients trust that authority's "
                "certificate, which outlasts a renewal of this one."
            )
    if any(each.self_signed for each in certificates):
        found.hints += how_to_trust(request)
    return "".join(each.pem for each in certificates) or None


def _described(endpoint: Endpoint) -> dict[str, object]:
    source = endpoint.key_source
    return {
        "host": next(iter(endpoint.behind), endpoint.host),
        "hosts": endpoint.behind or [endpoint.host],
        "gateway": endpoint.host if endpoint.behind else None,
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
