"""Keeps the host's stall check in step with its settings."""

from llamastead.base import layout
from llamastead.operations.step import Changes, Step
from llamastead.planning.servers.unit import render
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment


def _wanted(deployment: Deployment) -> dict[str, str]:
    seconds = deployment.settings.llama_stall_seconds
    if not (seconds and any(server.generation.unit for server in deployment.plan.servers)):
        return {}
    return {
        layout.WATCH: script("watch", stall_seconds=seconds),
        layout.WATCH_UNIT: render("watch.service.j2", script=layout.WATCH),
    }


def is_outdated(deployment: Deployment) -> bool:
    survey, wanted = deployment.survey, _wanted(deployment)
    return survey.servers.watch != wanted or bool(
        wanted and "watch-unit-enabled" not in survey.os.traits
    )


def _install(deployment: Deployment) -> Changes:
    if is_outdated(deployment):
        wanted = _wanted(deployment)
        text, unit = (wanted.get(path, "") for path in (layout.WATCH, layout.WATCH_UNIT))
        text = script("watch_install", text=text, unit=unit)
        yield lambda: deployment.shell.must("set up the stall check", text)


install = Step(_install, replans=False)
