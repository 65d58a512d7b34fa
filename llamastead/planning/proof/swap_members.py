"""Judges each member of a swap group as a server on its own, and the router that serves them."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.installed import Proof
from llamastead.planning.proof.checks import Evidence, judge, reply_in, start_failure
from llamastead.planning.servers.server import ServerPlan


def judge_member(group: ServerPlan, member: ServerPlan, evidence: Evidence) -> Proof:
    if "failed to load" in json.dumps(reply_in(evidence, "props").get("error")):
        raise start_failure(group.name, "it stopped while loading", evidence.get("last-load", ""))
    listed = reply_in(evidence, "models").get("data")
    offered = {str(m.get("id")): m for m in listed or () if isinstance(m, dict)}
    if strangers := sorted(offered.keys() - {each.name for each in group.members}):
        raise Refused(
            f'its router also lists the model "{strangers[0]}", which is not a member of the '
            "group.",
            f"Check /etc/llama.cpp/config.ini, and the drop-ins of {layout.unit_name(group.name)}.",
        )
    return judge(member, {**evidence, "models": json.dumps({"data": [offered.get(member.name)]})})


def group_proof(group: ServerPlan, proofs: Mapping[str, Proof]) -> Proof:
    """It records no memory of its own, so it stands whichever member is loaded later, or none."""
    starts = [proof.invocation for proof in proofs.values()]
    return Proof(
        generation=group.generation.name,
        invocation=starts[0],  # a restart since then shows as a start that is not proven
        question=group.question,
        answer=None,
        devices=[],
        layers=None,
        context=0,
        host_weights=0,
        locked=0,
        notes=[],
        members={name: asdict(proof) for name, proof in proofs.items()},
    )
