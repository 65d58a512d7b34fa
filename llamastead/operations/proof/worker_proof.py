"""Asks a server's workers, from its own host, and tries the ways to them that must be closed."""

from llamastead.base.problems import Problem, Refused
from llamastead.planning.proof.workers import check_closed, worker_fault
from llamastead.planning.servers.server import ServerPlan
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell


def faults(shell: Shell, server: ServerPlan, starts: bool = True) -> list[Problem]:
    """With `starts`, a worker that is not at work also opens its cards for a moment."""
    if not (links := server.placement.workers):
        return []
    words = [word for link in links for word in (link.folder, link.generation)]
    text = script("link_check", words, name=server.name, verb="try" if starts else "check")
    failed = shell.must("ask its workers", text).each("failed")
    return [
        worker_fault(each.worker, failed[each.folder]) for each in links if each.folder in failed
    ]


def prove_closed(shell: Shell, server: ServerPlan) -> None:
    if links := server.placement.workers:
        words = [word for link in links for word in (link.folder, link.address)]
        tried = shell.must("try to reach its workers", script("link_proof", words))
        check_closed(links, tried.sections)


def losses(shell: Shell, server: ServerPlan, minutes: int) -> list[str]:
    """The last few, as its links have logged them."""
    if not server.placement.workers:
        return []
    said = shell.run(script("link_log", name=server.name, minutes=minutes)).text
    return [
        line.removeprefix("error: ").strip() for line in dict.fromkeys(said.splitlines()) if line
    ]


def with_workers_word(shell: Shell, server: ServerPlan, refused: Refused) -> Refused:
    """A server only ever sees its connection close."""
    if found := faults(shell, server):
        return Refused.over(found)
    first, *rest = refused.problems
    lines = (f"\n  {line}" for line in losses(shell, server, minutes=1))
    return Refused.over([Problem(first.cause + "".join(lines), first.fix), *rest])
