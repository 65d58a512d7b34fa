"""Keeps the host's stall check in step with its settings."""

from llamastead import layout
from llamastead.deployment import Deployment
from llamastead.operations.step import Changes, step
from llamastead.planning.unit import render
from llamastead.scripts import script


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
    return survey.watch != wanted or bool(wanted and "watch-unit-enabled" not in survey.traits)


def _install(deployment: Deployment) -> Changes:
    if is_outdated(deployment):
        wanted = _wanted(deployment)
        text, unit = (wanted.get(path, "") for path in (layout.WATCH, layout.WATCH_UNIT))
        text = script("watch_install", text=text, unit=unit)
        yield lambda: deployment.shell.must("set up the stall check", text)


install = step(_install, replans=False)
