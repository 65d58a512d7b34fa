"""Keeps the host's stall check in step with its settings."""

from llamastead.base import layout
from llamastead.operations.step import Changes, Step
from llamastead.operations.watch_files import watch_files
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment


def is_outdated(deployment: Deployment) -> bool:
    survey, wanted = deployment.survey, watch_files(deployment)
    return survey.servers.watch != wanted or bool(
        wanted and "watch-unit-enabled" not in survey.os.traits
    )


def _install(deployment: Deployment) -> Changes:
    if is_outdated(deployment):
        wanted = watch_files(deployment)
        text, unit = (wanted.get(path, "") for path in (layout.WATCH, layout.WATCH_UNIT))
        text = script("watch_install", text=text, unit=unit)
        yield lambda: deployment.shell.must("set up the stall check", text)


install = Step(_install, replans=False)
