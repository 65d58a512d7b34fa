"""Where the files of a worker, or of a host's links to its workers, differ from the plan."""

from llamastead.planning.workers import links, worker
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment


def worker_changes(deployment: Deployment) -> dict[str, str] | None:
    """None if it is in order. Its key or its port may be all that is missing."""
    planned, facts = deployment.plan.worker, deployment.survey.worker
    if planned is None:
        return None
    wanted = {**planned.files, worker.SESSION: script("worker_session")}
    changes = {path: text for path, text in wanted.items() if facts.files.get(path) != text}
    is_open = facts.key and facts.port == deployment.settings.llama_worker_port
    return None if is_open and not changes else changes


def link_changes(deployment: Deployment) -> dict[str, str]:
    """One with no text goes."""
    wanted, present = dict(deployment.plan.link_files), deployment.survey.links.files
    if wanted:
        wanted[links.SESSION] = script("link_session")
    wanted = dict.fromkeys(present, "") | wanted
    return {path: text for path, text in wanted.items() if present.get(path, "") != text}
