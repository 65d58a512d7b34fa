"""A server's compose file, and the unit that runs it, as text."""

import hashlib
import posixpath
import re
from collections.abc import Iterator

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.formats.path_lists import split_paths
from llamastead.planning.build.docker_image import Docker
from llamastead.planning.models.files import ServerFiles
from llamastead.planning.proof.memory_lock import docker_limit
from llamastead.planning.servers.placement import Placement
from llamastead.planning.servers.server import direct_address, direct_url
from llamastead.planning.servers.unit import capabilities_of, file_paths, idle_names, render
from llamastead.settings.args import value_of
from llamastead.settings.secrets import has_secrets
from llamastead.settings.server import Server


def project(name: str) -> str:
    """Compose takes no capitals or dots, and two servers may differ by those alone."""
    plain = re.sub(r"[^a-z0-9_-]", "_", name.lower())
    mark = "" if plain == name else f"-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return f"llamastead-{plain}{mark}"


def image_of(compose: str) -> str | None:
    found = re.search(r'(?m)^ +image: "(.*)"$', compose)
    return found[1] if found else None


def render_docker(
    name: str,
    server: Server,
    files: ServerFiles,
    placement: Placement,
    *,
    docker: Docker,
    survey: Survey,
) -> tuple[str, str]:
    """The unit and the compose file."""
    container = layout.unit_name(name).removesuffix(".service")
    if container in survey.docker.strangers:
        raise Refused(
            f"Docker has a container {container} that we did not make.",
            "Give the server another name, or remove that container yourself.",
        )
    home = f"{layout.CACHE}/servers/{name}"
    shared = {
        "name": name,
        "home": home,
        "override": layout.compose_override(name),
        "on_nvidia": placement.on_nvidia,
    }
    unit = render(
        "llama-docker.service.j2",
        **shared,
        user=layout.SERVICE_USER,
        paths=file_paths(files),
        needs_network=not server.on_loopback,
        folder=f"{layout.COMPOSE}/{name}",
        compose=f"{docker.compose} -p {project(name)}",
        socket=layout.DOCKER_SOCKET,
        cdi=layout.CDI_SPEC,
        idle=idle_names(name, server),
        workers=placement.workers,
    )
    capabilities = [each.removeprefix("CAP_") for each in capabilities_of(server)]
    granted = ",".join(f"+{each.lower()}" for each in capabilities)
    passing = ["/usr/local/bin/setpriv", "--inh-caps", granted, "--ambient-caps", granted]
    # Until the account is made, the plan has only its name.
    uid, gid, *groups = survey.accounts.service_ids or (layout.SERVICE_USER, layout.SERVICE_USER)
    has_nodes = any(device.render_group for device in survey.cards.pci)
    devices = dict.fromkeys(path for each in placement.backends for path in each.docker_devices)
    compose = render(
        "compose.yaml.j2",
        **shared,
        unit=layout.unit_name(name),
        image=docker.image.tag,
        container=container,
        entrypoint=[*(passing if capabilities else []), "/launch"],
        user=f"{uid}:{gid}",
        groups=groups,
        listen=direct_address(server)[0],
        capabilities=capabilities,
        memlock=docker_limit(survey) if server.mlock else None,
        devices=list(devices) if has_nodes else [],
        paths=list(dict.fromkeys([*file_paths(files), *_named_paths(server, home)])),
        key_file=layout.key_file(name) if server.api_key else "",
        health=["CMD", *_health_check(name, server)],
    )
    return unit, compose


def _health_check(name: str, server: Server) -> list[str]:
    curl = ["curl", "-fgks", "--noproxy", "*", f"{direct_url(server)}/health"]
    if not (server.api_key and value_of(server.args, "--api-prefix")):
        return curl
    # Under a prefix, even this needs the key. A pipe keeps it off the command line.
    with_key = """sed -n '1s/^/Authorization: Bearer /p' "$0" | "$@" -H @-"""
    return ["sh", "-c", with_key, layout.key_file(name), *curl]


def _named_paths(server: Server, home: str) -> Iterator[str]:
    """Under systemd a server can read the host's files. Here it sees those that "args" name."""
    if has_secrets(server.env):
        yield layout.secrets_file(posixpath.basename(home))
    parts = [part for value in server.env.values() for part in value.split(",")]
    yield from (part for part in parts if part.startswith(f"{layout.COPIES}/"))
    for option in server.args:
        if re.search(table("options")["path_options"], option.flag) or layout.COPIES in str(option):
            for value in option.values:
                several = re.search("lora|control-vector", option.flag) or layout.COPIES in value
                parts = [p for p, _ in split_paths(value, scaled=True)] if several else [value]
                for path in (posixpath.normpath(p) for p in parts if p.startswith("/")):
                    # Each of those is the server's own, to write in.
                    if not f"{path}/".startswith((f"{home}/", "/tmp/", "/dev/")):
                        yield path
