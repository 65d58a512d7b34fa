"""The Docker engine, NVIDIA's toolkit in it, and the image of a build."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.survey import Survey
from llamastead.planning.build.llama_cpp import Build
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.stack import Stack
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Repository, package_manager
from llamastead.planning.servers.unit import render
from llamastead.settings.host import Settings

RUNTIME = "nvidia"
TOOLKIT = "nvidia-container-toolkit"
# Docker's own firewall rules drop what a bridge forwards. Our containers use no bridge.
_ON_A_HYPERVISOR = {"bridge": "none", "ip-forward": False, "iptables": False, "ip6tables": False}


@dataclass(frozen=True)
class Image:
    tag: str
    base: str
    dockerfile: str
    present: bool


@dataclass(frozen=True)
class Docker:
    packages: tuple[str, ...]
    # Of the toolkit, if that is to be installed.
    repository: Repository | None
    compose: str
    settings: str  # a new daemon.json, or none
    lacks_runtime: bool
    image: Image
    decisions: tuple[Decision, ...]


def plan_docker(
    settings: Settings, survey: Survey, system: System, stack: Stack, build: Build
) -> Docker:
    engine, row = survey.docker, system["docker"]
    if engine.foreign:
        raise Refused(
            'this host\'s "docker" is Podman or a snap, which has no docker.service.',
            'Replace it with Docker\'s engine, or set "llama_runtime" to "systemd".',
        )
    manager = package_manager(system)
    packages = [*manager.data["for_images"]]
    decisions = []
    if not engine.installed:
        packages += row["engine"]
        decisions.append(
            Decision("Docker", "install the distribution's engine", "Docker is not installed")
        )
    elif not engine.running:
        decisions.append(Decision("Docker", "start it", "the servers need it", warning=True))
    if not engine.compose:
        own = "docker-ce" in survey.packages.installed
        packages.append("docker-compose-plugin" if own else row["compose"])

    wanted: dict[str, Any] = {}
    if not engine.installed and survey.os.traits & {"proxmox", "lxc-host"}:
        wanted |= _ON_A_HYPERVISOR
        reason = "Docker's firewall rules would cut this host's guests off the network"
        decisions.append(Decision("Docker", "give it no bridge and no firewall rules", reason))
    on_nvidia = bool(stack.hardware.nvidia)
    lacks_runtime = on_nvidia and RUNTIME not in engine.runtimes
    if lacks_runtime:
        wanted["runtimes"] = {RUNTIME: {"path": "nvidia-container-runtime", "args": []}}
        choice = f"add NVIDIA's runtime to {layout.DOCKER_SETTINGS}, and reload it"
        decisions.append(
            Decision(
                "Docker",
                choice,
                "that runtime passes the card to containers, by CDI; the reload stops no container",
            )
        )
    lacks_toolkit = on_nvidia and not engine.has_toolkit
    image = _image(settings, survey, system, build)
    if not image.present:
        decisions.append(
            Decision(
                "image",
                f"build {image.tag}",
                f"the host has no image of this build yet; it is based on {image.base}",
            )
        )
    return Docker(
        (*packages, *[TOOLKIT] * lacks_toolkit),
        manager.toolkit_repository(survey) if lacks_toolkit else None,
        engine.compose or row.get("command", "docker compose"),
        merged_settings(engine.settings, wanted),
        lacks_runtime,
        image,
        tuple(decisions),
    )


def _image(settings: Settings, survey: Survey, system: System, build: Build) -> Image:
    base = settings.llama_docker_base or system["docker"]["base"]
    dockerfile = render("Dockerfile.j2", base=base, folder=build.folder)
    recipe = hashlib.sha256(dockerfile.encode()).hexdigest()[:6]
    tag = f"llamastead:{build.folder.rpartition('/')[2]}-{recipe}"
    return Image(tag, base, dockerfile, tag in survey.docker.images)


def parse_settings(text: str | None) -> object:
    return json.loads((text or "").removeprefix("\ufeff").strip() or "{}")


def settings_text(settings: object) -> str:
    return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"


def merged_settings(text: str | None, wanted: dict[str, Any]) -> str:
    """daemon.json with what it lacks of `wanted`; empty if that is nothing. Its own values win."""
    if not wanted:
        return ""
    try:
        present = parse_settings(text)
        merged = _merge(present, wanted)
    except (ValueError, TypeError, RecursionError) as error:
        raise Refused(
            f"{layout.DOCKER_SETTINGS} cannot be read: {error}.",
            'Correct it: "dockerd --validate" checks it. It was left as it is.',
        ) from None
    return "" if merged == present else settings_text(merged)


def _merge(present: object, wanted: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(present, dict):
        raise TypeError("a value that must be a JSON object is something else")
    merged = present | {key: value for key, value in wanted.items() if key not in present}
    if "runtimes" in wanted:
        merged["runtimes"] = _merge(present.get("runtimes") or {}, wanted["runtimes"])
    return merged
