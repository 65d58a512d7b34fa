"""The script and the unit of a host's stall check."""

from llamastead.base import layout
from llamastead.planning.servers.unit import render
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment


def watch_files(deployment: Deployment) -> dict[str, str]:
    seconds = deployment.settings.llama_stall_seconds
    if not (seconds and any(server.generation.unit for server in deployment.plan.servers)):
        return {}
    return {
        layout.WATCH: script("watch", stall_seconds=seconds),
        layout.WATCH_UNIT: render("watch.service.j2", script=layout.WATCH),
    }
