"""What a host shows its users of what is installed: a record, and programs on the PATH."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

import yaml

from llamastead.base import layout
from llamastead.facts.launcher import Launch
from llamastead.facts.survey import Survey
from llamastead.planning.build.llama_cpp import TOOLS
from llamastead.planning.plan import Plan
from llamastead.planning.servers.compose import image_of

PROGRAMS = ("llama-server", *TOOLS)
_HEADER = "# What llamastead has installed here. It rewrites this file, and never reads it.\n"


@dataclass(frozen=True)
class Publication:
    record: str  # empty on a host without servers
    links: Mapping[str, str]  # those to change. One without a target goes.
    left_alone: tuple[str, ...]  # the user's own programs


def plan_publication(plan: Plan, survey: Survey) -> Publication:
    """From what is there, not from what is planned, so that it is true after a failure too."""
    launches = {
        name: server.launch for name, server in survey.servers.deployed.items() if server.launch
    }
    builds = [launch.build for launch in launches.values()]
    current = plan.build.folder if plan.build and plan.build.folder in builds else None
    current = current or next(iter(builds), "")

    wanted, left_alone = {layout.CURRENT: current}, []
    for program in PROGRAMS:
        link, target = f"{layout.ON_PATH}/{program}", f"{layout.CURRENT}/{program}"
        # Ours would come before one in /usr/bin, and so hide it.
        theirs = [
            path
            for path, to in survey.builds.links.items()
            if posixpath.basename(path) == program and (path, to) != (link, target)
        ]
        left_alone += theirs
        if link not in theirs:
            wanted[link] = (
                target if f"{current}/{program}" in survey.builds.programs and not theirs else ""
            )
    links = {path: to for path, to in wanted.items() if survey.builds.links.get(path, "") != to}

    record = {
        "format": layout.HOST_FORMAT,
        "driver": plan.driver.version,
        "cuda": plan.cuda.version if plan.cuda else None,
        "programs": current,
        "servers": {
            name: _server(unit, each, survey) | ({"swap_group": unit} if launch.members else {})
            for unit, launch in launches.items()
            for name, each in (launch.members or {unit: launch}).items()
        },
    }
    text = _HEADER + yaml.safe_dump(record, sort_keys=False, width=4096, allow_unicode=True)
    return Publication(text if launches else "", links, tuple(left_alone))


def _server(name: str, launch: Launch, survey: Survey) -> dict[str, object]:
    installed, source = survey.servers.deployed[name], survey.builds.sources.get(launch.build)
    hashes = {path: file.recorded for path, file in survey.models.files.items()}
    return {
        "generation": installed.generation,
        "rolled_back": installed.hold is not None,
        **({"image": image_of(installed.compose)} if installed.compose else {}),
        "port": installed.port,
        **({"idle_stop_seconds": launch.idle.seconds} if launch.idle else {}),
        "llama_cpp": source.model_dump(exclude_none=True) if source else None,
        "build": launch.build,
        "files": [{"path": path, "sha256": hashes.get(path) or None} for path in launch.files],
        "options": [str(option) for option in launch.options],
    }
