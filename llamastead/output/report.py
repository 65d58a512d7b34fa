"""What a deploy says: its decisions, its progress, its problems and what serves."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path

import click
from pyinfra import logger
from pyinfra.api.host import Host

from llamastead.base import layout
from llamastead.base.problems import Problem, printable, size
from llamastead.output import text
from llamastead.output.client_url import client_url_of
from llamastead.planning.decision import Decision
from llamastead.planning.servers.server import ServerPlan, pooling_of
from llamastead.settings.server import Question


def decisions(host: Host, decided: Iterable[Decision], exact: bool = False) -> None:
    """With `exact`, hashes in paths are given whole: the user is to consent to those paths."""
    margin = 4 + len(click.unstyle(host.print_prefix))  # pyinfra's
    for decision in decided:
        lines = text.decision_lines(decision, text.width() - margin, exact)
        host.log(
            f"\n{' ' * margin}".join(lines), logger.warning if decision.warning else logger.info
        )


def progress(host: Host, line: str) -> None:
    host.log(printable(line))


def problem(host: Host, found: Problem) -> str:
    return f"{host.name}: {found}"


def server_summary(
    host: Host, server: ServerPlan, folder: Path, notes: list[str], own_address: str
) -> str:
    head = f'{host.name}: "{server.name}"'
    notes = [*(f"Translated: {change}." for change in server.translations), *notes]
    proof = server.installed.proof if server.installed else None
    if not server.runs or proof is None:
        unit = f"llamastead start {server.name} --limit {shlex.quote(host.name)}"
        start = unit if server.generation.unit else layout.launcher(server.generation.server)
        first = f"{head} is installed, and neither started nor proven."
        return "\n  ".join([first, *notes, "To start it:", start])

    settings = server.settings
    client_url = client_url_of(host, server.settings, own_address)
    where = f"{', '.join(proof.devices)} ({proof.layers} layers)" if proof.devices else "the CPU"
    said = f'It said: "{proof.answer}"' if server.role == "chat" else str(proof.answer)
    lines = [
        f"{head} serves at {client_url.url}",
        said if proof.answer else "Its answers were not checked.",
        f"On {where}, {proof.context} tokens per request, "
        + (
            f"{size(proof.locked)} locked in memory." if settings.mlock else "not locked in memory."
        ),
        *proof.notes,
        *notes,
    ]
    if client_url.enclosed:
        lines.append(
            'It answers only inside that container. To reach it from outside, set "listen".'
        )
    elif client_url.tunnel:
        lines.append(f"Try it on that host, or from here through this tunnel: {client_url.tunnel}")
    lines = [line for each in lines for line in each.split("\n")]
    return "\n  ".join([*lines, _curl(server, client_url.url, folder)])


def _curl(server: ServerPlan, url: str, folder: Path) -> str:
    prompt = (server.chat_question or Question()).prompt
    requests: dict[str, tuple[str, dict[str, object]]] = {
        "chat": (
            "chat/completions",
            {"messages": [{"role": "user", "content": prompt}], "temperature": 0},
        ),
        "embed": ("embeddings", {"input": prompt}),
        "rerank": ("rerank", {"query": prompt, "documents": ["It is Paris.", "Bake for an hour."]}),
    }
    path, body = requests[server.role]
    if server.role == "embed" and pooling_of(server.settings) == "none":
        url = url.removesuffix("/v1")  # OpenAI's form has no vector for each token
    words = ["curl", f"{url}/{path}", "-H", "Content-Type: application/json"]
    words += ["-d", json.dumps({"model": server.name} | body)]
    source = server.settings.api_key
    if not source:
        return shlex.join(words)
    # Through a pipe, the key is on no command line.
    key = (
        f"${source.place}"
        if source.kind == "env"
        else f"$(cat {shlex.quote(str(source.path(folder)))})"
    )
    return f"""printf 'Authorization: Bearer %s' "{key}" | {shlex.join(words)} -H @-"""
