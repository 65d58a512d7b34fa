"""Judges a server's workers: each holds its share, and nobody else can reach it."""

import re
from collections.abc import Iterator, Mapping, Sequence

from llamastead.base.problems import Problem, Refused, quoted_lines, size
from llamastead.data.tables import table
from llamastead.facts.load_log import LoadLog
from llamastead.formats.links import Link


def shares(links: Sequence[Link], log: LoadLog) -> Iterator[str]:
    """llama.cpp may pass over a worker without an error."""
    for link in links:
        held = sum(log.remote.get(link.endpoint, {}).values())
        if not held:
            raise Refused(
                f"its worker {link.worker} holds none of its weights.",
                'Give that worker a larger share in "tensor-split", or remove that option. Check '
                'that no drop-in, "env" or "override-tensor" moves the layers.',
            )
        yield f"Its worker {link.worker} holds {size(held)} of the weights."


def check_closed(links: Sequence[Link], tried: Mapping[str, str]) -> None:
    """`tried` is the sections of link_proof.sh."""
    for link in links:
        stranger, keyless, reduce = (
            tried.get(f"{way} {link.folder}", "")
            for way in ("as-another-user", "without-key", "all-reduce")
        )
        if "only for llamastead's servers" not in stranger:
            raise Refused(
                f"its port to {link.worker}, {link.endpoint}, does not turn other users away.",
                "Remove any drop-in of llamastead-link@.service, and any program on that port.",
            )
        if "Permission denied (publickey)" not in keyless:
            raise Refused(
                f"its worker {link.worker} does not turn a client without the key away:"
                f"{quoted_lines(keyless.splitlines()[-2:])}",
                "Remove any drop-in of llamastead-worker@.service there, and deploy both hosts.",
            )
        if "open" in reduce.split():
            raise Refused(
                f"port {reduce.split()[0]} of its worker {link.worker} is open. llama.cpp would "
                "use that for its all-reduce, which has no authentication.",
                'Stop what listens there, or give that host another "llama_worker_port".',
            )


def worker_fault(worker: str, said: str) -> Problem:
    rows = table("worker_failures")
    fix = next(row["fix"] for row in rows if re.search(row["pattern"], said, re.I))
    lines = quoted_lines(said.strip().splitlines())
    return Problem(f"its worker {worker} cannot be used:{lines}", fix.format(worker=worker))
