"""Gathers the evidence that planning/proof/ judges. Changes nothing."""

import time
from dataclasses import replace

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.facts.installed import Proof
from llamastead.facts.reply import dig
from llamastead.operations.proof.batch_proof import check_batches
from llamastead.operations.proof.image_proof import check_images
from llamastead.operations.proof.role_proof import check_role
from llamastead.operations.proof.worker_proof import prove_closed, with_workers_word
from llamastead.output import report
from llamastead.planning.proof import checks as judging
from llamastead.planning.proof.answer import ANSWER_TOKENS, needs_longer, request_body
from llamastead.planning.proof.swap_members import group_proof, judge_member
from llamastead.planning.servers.server import LOAD_SECONDS, ServerPlan, direct_url, url
from llamastead.remote.api import Api
from llamastead.remote.awake import kept_awake
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session.deployment import Deployment
from llamastead.settings.server import Question

HUNG_SECONDS = 30  # for a process that was healthy before, and so is not loading


def prove(deployment: Deployment, server: ServerPlan) -> Proof:
    with kept_awake(deployment.shell, server):
        try:
            proof = _prove_process(deployment, server)
        except Refused as refused:
            if isinstance(refused, ConnectionLost) or not server.placement.workers:
                raise
            raise with_workers_word(deployment.shell, server, refused) from None
        prove_closed(deployment.shell, server)
        if server.settings.idle_stop:
            _check_proxy(deployment, server)
        return proof


def _check_proxy(deployment: Deployment, server: ServerPlan) -> None:
    """Last, since its idle time counts from this request."""
    reply = replace(Api.of(deployment.shell, server), url=url(server.settings)).ask("/health")
    if reply.code != 200:
        raise Refused(
            f"it runs, but does not answer through its port {server.settings.port}:{reply}",
            f'"sudo journalctl -u {layout.proxy_name(server.name)}" says why. Check that no '
            "drop-in or firewall keeps the host from reaching that port itself.",
        )


def _prove_process(deployment: Deployment, server: ServerPlan) -> Proof:
    installed = server.installed
    loaded = bool(
        server.action != "start"
        and not server.settings.idle_stop
        and installed
        and installed.proof
        and installed.proof.invocation == installed.invocation
    )
    wait_until_healthy(deployment, server.name, HUNG_SECONDS if loaded else LOAD_SECONDS)
    if not server.members:
        return prove_model(deployment, server, server, gather_evidence(deployment, server))
    proofs = {}
    for member in server.models:
        report.progress(deployment.host, f'server "{member.name}": loading it for its proof')
        try:
            evidence = gather_evidence(deployment, member)
            proofs[member.name] = prove_model(deployment, server, member, evidence)
        except ConnectionLost:
            raise
        except Refused as refused:
            raise refused.about(f'its member "{member.name}"') from None
    return group_proof(server, proofs)


def prove_model(
    deployment: Deployment,
    unit: ServerPlan,
    model: ServerPlan,
    evidence: judging.Evidence,
    loads: bool = True,
    disturbs: bool = True,
) -> Proof:
    """From its `evidence`, and then by the kinds of work that a short question does not reach."""
    proof = judge_member(unit, model, evidence) if model.group else judging.judge(model, evidence)
    if not disturbs:
        return proof
    api = Api.of(deployment.shell, model, loads)
    if model.chat_question is None:
        return replace(proof, answer=check_role(api, model))
    props, completion = (judging.reply_in(evidence, name) for name in ("props", "completion"))
    notes = check_batches(api, model, props, completion)
    if dig(props, "modalities", "vision"):
        notes += check_images(api, strictly=model.settings.known_answer == Question())
    return replace(proof, notes=[*proof.notes, *notes])


def gather_evidence(
    deployment: Deployment, server: ServerPlan, loads: bool = True, disturbs: bool = True
) -> judging.Evidence:
    """Whether it `loads` a member, and `disturbs` a server with what its main loop must answer."""
    question = server.chat_question
    # The first request to a member is what loads it.
    seconds = LOAD_SECONDS if server.group else 60
    for tokens in ANSWER_TOKENS:
        text = script(
            "evidence",
            name=server.generation.server,
            member=server.name if server.group else "",
            seconds=seconds,
            only_loaded="" if loads else "autoload=false",
            disturbs="yes" if disturbs else "",
            url=direct_url(server.settings),
            keyed="yes" if server.keyed else "",
            adapters="yes" if server.files.adapters else "",
            turned_off="|".join(table("options")["turned_off"].values()),
            request=request_body(server.name, question, tokens) if question else "",
        )
        evidence = deployment.shell.must(
            "question the server", text, timeout=1140 + seconds
        ).sections
        if not (question and needs_longer(question, evidence.get("completion", ""))):
            break
    return evidence


def wait_until_healthy(deployment: Deployment, name: str, seconds: int = LOAD_SECONDS) -> None:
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
