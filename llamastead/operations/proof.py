"""Gathers the evidence that planning/proof.py judges. Changes nothing."""

import time

from llamastead import report
from llamastead.deployment import Deployment
from llamastead.facts.installed import Proof
from llamastead.planning import proof as judging
from llamastead.planning.servers import ServerPlan, url
from llamastead.scripts import script
from llamastead.tables import table

LOAD_SECONDS = 1800  # 100 GB from a hard disk
HUNG_SECONDS = 30  # for a process that was healthy before, and so is not loading


def prove(deployment: Deployment, server: ServerPlan) -> Proof:
    installed = server.installed
    loaded = bool(
        server.action != "start"
        and installed
        and installed.proof
        and installed.proof.invocation == installed.invocation
    )
    _wait_until_healthy(deployment, server.name, HUNG_SECONDS if loaded else LOAD_SECONDS)
    question = server.settings.known_answer
    for tokens in judging.ANSWER_TOKENS:
        text = script(
            "evidence",
            name=server.name,
            url=url(server.settings),
            keyed="yes" if server.keyed else "",
            turned_off="|".join(table("options")["turned_off"].values()),
            request=judging.request_body(server.name, question, tokens) if question else "",
        )
        evidence = deployment.shell.must("question the server", text, timeout=1200).sections
        if not (question and judging.needs_longer(question, evidence)):
            break
    return judging.judge(server, evidence)


def _wait_until_healthy(deployment: Deployment, name: str, seconds: int) -> None:
    deadline = time.monotonic() + seconds
    first = None
    while True:
        output = deployment.shell.must("reach the server", script("health", name=name, seconds=15))
        first = first or output["invocation"]
        if output["health"] == "dead" or output["invocation"] != first:
            raise judging.start_failure(name, "it stopped while starting", output["log"])
        if output["health"] == "healthy":
            return
        if time.monotonic() > deadline:
            raise judging.start_failure(name, f"it is not healthy after {seconds} s", output["log"])
        report.progress(deployment.host, f'server "{name}": waiting for it to be healthy')
