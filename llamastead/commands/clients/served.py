"""Reads endpoints from what a host runs and has proven. It sends the servers no prompt."""

import hashlib
from collections.abc import Iterator

from llamastead.base.problems import Refused
from llamastead.commands.bench.results import latest
from llamastead.commands.clients.endpoint import Endpoint
from llamastead.commands.clients.timeout import timeout_for
from llamastead.output.client_url import client_url_of
from llamastead.planning.servers.server import ServerPlan, key_file_content
from llamastead.session.inspection import Inspection
from llamastead.settings.api_key import KeySource
from llamastead.settings.option_names import long_name

MOST_ANSWER = 32000  # opencode asks for no more
ROUTER_TIMEOUT = 3600  # the default of llama-server's --timeout


def endpoint_of(inspection: Inspection, name: str) -> Endpoint:
    server, survey, folder = (
        inspection.deployed(name, _to_prove(inspection, name)),
        inspection.survey,
        inspection.folder,
    )
    proof = server.installed.proof if server.installed else None
    if not proof or proof.generation != server.generation.name or proof.context <= 0:
        raise Refused(
            "it has not been proven by a deploy, so its context size is not known.",
            _to_prove(inspection, name),
        )
    source = inspection.settings.llama_servers[name].api_key if server.keyed else None
    if server.keyed and not source:
        raise Refused(
            'it asks for an API key, and the inventory gives it no "api_key".',
            'Put "api_key" back in the inventory, or deploy to remove the key from the server.',
        )
    key, hints = "", []
    if source:
        try:
            key = source.read(folder)
        except Refused as unread:
            hints.append(unread.problems[0].cause)
        if source.kind == "file":
            source = KeySource("file", str(source.path(folder).absolute()))
    flags = {long_name(word) for word in server.args}
    role = server.role
    answer = _answer(server, proof.context) if role == "chat" else 0
    result = latest(folder, inspection.host.name, name)
    timeout = timeout_for(server, proof, answer, survey, result)
    return Endpoint(
        host=inspection.host.name,
        name=name,
        unit=server.generation.server,
        client_url=client_url_of(inspection.host, server.settings, survey.guest.address),
        role=role,
        context=proof.context,
        answer=answer,
        vision=role == "chat" and server.files.projector is not None,
        tools=role == "chat" and "--no-jinja" not in flags,
        timeout=timeout,
        key_source=source or None,
        key=key,
        hints=(*hints, *_router_limit(server, timeout.seconds)),
    )


def check_answers(inspection: Inspection, endpoint: Endpoint) -> None:
    """Its config is right, and still would not work today."""
    installed = inspection.survey.servers.deployed[endpoint.unit]
    if not installed.available and inspection.survey.records.last_lease == "busy":
        raise Refused("it is paused by a deploy, bench or tune.", "Wait for that run to finish.")
    if not installed.available:
        raise Refused("it is not running.", f"Run: llamastead start {endpoint.unit}")
    digest = hashlib.sha256(key_file_content(endpoint.key).encode()).hexdigest()
    if endpoint.key and installed.key and not installed.key.startswith(digest):
        raise Refused(
            "its API key on this machine is not the one on the host.",
            "Put the deployed key back, or deploy this one.",
        )


def _to_prove(inspection: Inspection, name: str) -> str:
    if inspection.settings.llama_runtime == "none":
        return 'Deploy with a "llama_runtime" that starts it.'
    if not inspection.settings.llama_servers[name].enabled:
        return 'Set "enabled" to True, and deploy.'
    return "Deploy first."


def _number(server: ServerPlan, flag: str) -> int | None:
    given = [o.values[0] for o in server.settings.args if long_name(o.flag) == flag and o.values]
    return int(given[-1]) if given and given[-1].isdecimal() and len(given[-1]) < 10 else None


def _answer(server: ServerPlan, context: int) -> int:
    """Clients take it from the context, so a large one would leave too little for the prompt."""
    return min(max(context // 4, 1), MOST_ANSWER, _number(server, "--n-predict") or MOST_ANSWER)


def _router_limit(server: ServerPlan, seconds: int) -> Iterator[str]:
    # On a server alone, --timeout limits each read and write of the socket, and not the work.
    limit = _number(server, "--timeout") or ROUTER_TIMEOUT
    if server.group and limit < seconds:
        yield (
            f"its router gives up on a model that is silent for {limit} s. To wait as long as "
            f'the client, put "timeout": {seconds} in the "args" of every member.'
        )
