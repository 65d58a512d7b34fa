"""Hosts that are each about to compile the same build."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from llamastead.planning.decision import Decision
from llamastead.planning.plan import Plan


def builder_hints(plans: Mapping[str, Plan]) -> Iterator[tuple[str, Decision]]:
    """For all of them but the one that would compile fastest."""
    alike: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for name, plan in plans.items():
        if (build := plan.build) and not (build.present or build.builder):
            alike[build.folder, plan.system["glibc"]][name] = build.jobs
    for jobs in alike.values():
        fastest = max(jobs, key=jobs.__getitem__)
        for name in (name for name in jobs if name != fastest):
            reason = f'to spare it that, set its "llama_builder" to "{fastest}"'
            yield name, Decision("build", f"compile the same build as {fastest} does", reason)
