"""Proves that each model answers through the gateway, and that none does without a key."""

import json
import secrets
from urllib.parse import urlsplit

from llamastead.base.problems import Problem, Refused
from llamastead.facts.gateway import Routes, Target
from llamastead.facts.reply import Reply
from llamastead.planning.gateway import config
from llamastead.planning.gateway.plan import GatewayPlan
from llamastead.planning.proof.answer import ANSWER_TOKENS, check_answer, needs_longer, request_body
from llamastead.planning.servers.server import LOAD_SECONDS
from llamastead.remote.gateway_api import CLIENT_KEY, METRICS_KEY, Request, ask
from llamastead.remote.shell import Shell
from llamastead.settings.server import Question

ITS_LOG = '"llamastead logs gateway" shows its log.'
_CHAT = "/v1/chat/completions"
_REQUESTS: dict[str, tuple[str, dict[str, object]]] = {
    "chat": ("/tokenize", {"content": "Paris"}),  # for a model with no known answer
    "embed": ("/embeddings", {"input": "Paris"}),
    "rerank": ("/v1/rerank", {"query": "France", "documents": ["Paris"]}),
}


def check_access(shell: Shell, routes: Routes, keys: dict[str, str]) -> None:
    """It asks no server, so it wakes none. Without `keys`, it tries the one that the host has."""
    headers = {
        f'the key "{name}"{how}': f"{header} {key}"
        for name, key in keys.items()
        for how, header in (("", "Authorization: Bearer"), (" as X-Api-Key", "X-Api-Key:"))
    } or {"a request": CLIENT_KEY}
    listings = ask(shell, routes, [Request("/v1/models", key=each) for each in headers.values()])
    for what, reply in zip(headers, listings, strict=True):
        if listed(reply) != list(routes.models):
            raise Refused(f"the gateway does not list its models for {what}:{reply}", ITS_LOG)
    if not routes.keyed:
        return
    wrong = f"Authorization: Bearer {secrets.token_hex(8)}"
    tries = [("no key", Request("/v1/models", key=""), 401)]
    for name, targets in routes.models.items():
        tries += [
            ("no key", Request(_CHAT, {"model": name}, ""), 401),
            ("no key", Request(f"/servers/{name}/props", key=""), 401),
            ("no key", Request(targets[0].metrics_path, key=""), 401),
            ("a wrong key", Request(_CHAT, {"model": name}, wrong), 401),
            ("the metrics key", Request(_CHAT, {"model": name}, METRICS_KEY), 403),
        ]
    replies = ask(shell, routes, [request for _, request, _ in tries])
    for (what, request, status), reply in zip(tries, replies, strict=True):
        if reply.code != status:
            raise Refused(
                f"the gateway does not refuse {request.path} with {what}: its status is "
                f"{reply.code}.",
                "Check its systemd drop-ins, and that no other program has its port.",
            )


def listed(reply: Reply) -> list[str] | None:
    data = reply.at("data")
    names = (
        [reply.at("data", n, "id") for n in range(len(data))] if isinstance(data, list) else None
    )
    return names and sorted(map(str, names))


def check_target(shell: Shell, plan: GatewayPlan, target: Target) -> Problem | None:
    """Where several hosts have its name, its own socket tells that this one answers too."""
    is_shared = len(plan.routes.models[target.model]) > 1
    for socket in [config.socket(target, last=True)] * is_shared + [""]:
        question = plan.questions[target] if target.role == "chat" else None
        reply = _ask_model(shell, plan.routes, target, question, socket)
        subject = f'"{target.model}" on {target.host} does not answer through the gateway'
        if reply.code != 200:
            return Problem(f"{subject}:{reply}", fix_for(target, reply))
        if question and reply.at("model") != target.model:
            return Problem(
                f'{subject}: {target.url} answers as "{reply.at("model")}".',
                f"Deploy {target.host}, and then this host again.",
            )
        try:
            check_answer(question, reply.text)
        except Refused as refused:
            return Problem(f"{subject}: {refused.problems[0].cause}", 'Run "llamastead status".')
    return None


def _ask_model(
    shell: Shell, routes: Routes, target: Target, question: Question | None, socket: str
) -> Reply:
    path, body = _REQUESTS[target.role]
    for tokens in ANSWER_TOKENS:
        if question:
            path, body = _CHAT, json.loads(request_body(target.model, question, tokens))
        request = Request(path, {"model": target.model, **body}, socket=socket)
        (reply,) = ask(shell, routes, [request], LOAD_SECONDS)
        if not (question and needs_longer(question, reply.text)):
            break
    return reply


def fix_for(target: Target, reply: Reply) -> str:
    if target.is_local:
        return f'"llamastead status" checks that server. For the gateway, {ITS_LOG}'
    if reply.code == 401 or reply.at("error", "code") == "server_key":
        return f"The gateway has another key for it. Deploy both this host and {target.host}."
    place = urlsplit(target.url)
    return (
        f"Check that {target.host} is on and deployed, that {place.hostname} is its address, and "
        f"that its firewall lets this host reach port {place.port}. Then deploy this host again."
    )
