"""--diff: the files that a deploy would change. A key or a secret is named, and never shown."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from llamastead.base import layout
from llamastead.base.problems import printable
from llamastead.base.project import LOCK_NAME
from llamastead.formats.lock_file import dump, read_lock
from llamastead.operations.folder_files import deployed_text
from llamastead.operations.watch_files import watch_files
from llamastead.output import report
from llamastead.planning.build.docker_image import parse_settings, settings_text
from llamastead.planning.servers.installed import plan_publication
from llamastead.planning.servers.server import Generation
from llamastead.planning.servers.steps import has_new_key, has_new_secrets
from llamastead.planning.servers.unit import guard_unit
from llamastead.session.deployment import Deployment
from llamastead.session.folder_files import has_private_key
from llamastead.session.run import Run

_LONGEST = 200  # lines. Only scripts of our own have more.
_LOGIN = re.compile(r"//[^/\s]*@")


class Edit(NamedTuple):
    path: str
    before: str = ""
    after: str = ""
    note: str = ""  # instead of the content
    context: int = 3  # none in the user's own files, whose other lines may hold secrets


def show_planned(deployment: Deployment) -> None:
    """Those not yet shown. Some are known only once an earlier step has run."""
    plan = deployment.plan
    if deployment.host.state.config.DIFF and deployment.adding and plan.system:
        for edit in (
            *_lock_file(deployment),
            *_system(deployment),
            *_servers(deployment),
            *_folder_files(deployment),
            *_gateway(deployment),
        ):
            show(deployment, edit)


def show(deployment: Deployment, edit: Edit) -> None:
    host = deployment.host
    shown = Run.of(host.state).hosts[host].diffs_shown
    if host.state.config.DIFF and (key := (edit.path, edit.note or edit.after)) not in shown:
        for line in _lines(edit):
            shown.add(key)
            report.progress(host, _LOGIN.sub("//***@", line))


def _lines(edit: Edit) -> list[str]:
    path, before, after = edit.path, edit.before.splitlines(), edit.after.splitlines()
    lines = list(difflib.unified_diff(before, after, path, path, lineterm="", n=edit.context))
    if edit.note or len(lines) > _LONGEST:
        return [f"+++ {path} ({edit.note or f'a diff of {len(lines)} lines, too long to show'})"]
    return lines


def _lock_file(deployment: Deployment) -> Iterator[Edit]:
    pinned = read_lock(deployment.folder / LOCK_NAME)
    yield Edit(LOCK_NAME, dump(pinned), dump(pinned.overlaid(deployment.pins)))


def _system(deployment: Deployment) -> Iterator[Edit]:
    plan, survey = deployment.plan, deployment.survey
    found = {**survey.packages.nvidia_sources, **survey.driver.files}
    files = dict(plan.stack.driver_files.changes)
    if plan.packages.missing or plan.driver.driver_source:
        if components := " ".join(plan.packages.components):
            yield Edit("the package sources", note=f"a file of ours adds {components}, if missing")
        for each in filter(
            None, (plan.packages.nvidia_repository, plan.packages.toolkit_repository)
        ):
            files |= each.files
            if each.key_url and each.key_file not in found:
                yield Edit(each.key_file, note=f"the key at {each.key_url}")
    yield from (Edit(path, found.get(path, ""), text) for path, text in files.items())
    if plan.docker and plan.docker.settings:
        # Laid out as we will write it, so that only what changes is shown.
        old = parse_settings(survey.docker.settings)
        before = settings_text(old) if old else ""
        yield Edit(layout.DOCKER_SETTINGS, before, plan.docker.settings, context=0)
    for path, text in plan.guests.vfio.files.items() if plan.guests.vfio else ():
        yield Edit(path, survey.hypervisor.boot_files.get(path, ""), text)
    for guest in plan.guests.each:
        path, options = f"the config of {guest}", guest.create.options if guest.create else {}
        old_options, options = guest.config.options, options | guest.options
        before = "".join(f"{key}: {old_options[key]}\n" for key in options if key in old_options)
        yield Edit(path, before, "".join(f"{key}: {value}\n" for key, value in options.items()))
        yield Edit(path, guest.config.text, guest.text or guest.config.text, context=0)


def _servers(deployment: Deployment) -> Iterator[Edit]:
    plan, survey = deployment.plan, deployment.survey
    planned = {server.name: server.generation for server in plan.servers}
    has_units = any(generation.unit for generation in planned.values())
    wanted = watch_files(deployment)
    for path in (layout.WATCH, layout.WATCH_UNIT):
        yield Edit(path, survey.servers.watch.get(path, ""), wanted.get(path, ""))
    if has_units and any(server.action in ("start", "install") for server in plan.servers):
        yield Edit(layout.GUARD_UNIT, survey.servers.guard_unit, guard_unit())
    for name in (*planned, *plan.retired):
        nothing, old = Generation(name, "", ""), survey.servers.deployed.get(name)
        then, new = Generation.of(name, old) if old else nothing, planned.get(name, nothing)
        yield Edit(f"{layout.UNITS}/{layout.unit_name(name)}", then.unit, new.unit)
        yield Edit(f"{layout.UNITS}/{layout.socket_name(name)}", then.socket, new.socket)
        yield Edit(f"{layout.UNITS}/{layout.proxy_name(name)}", then.proxy, new.proxy)
        yield Edit(layout.launcher(name), then.launcher, new.launcher)
        yield Edit(f"{layout.COMPOSE}/{name}/compose.yaml", then.compose, new.compose)
    for server in plan.servers:
        old = server.installed
        if has_new_key(server.key, old) if old else server.key:
            yield Edit(layout.key_file(server.name), note="a new API key, not shown")
        if has_new_secrets(server.secrets, old) if old else server.secrets:
            yield Edit(layout.secrets_file(server.name), note="new secret values, not shown")
    yield Edit(layout.INSTALLED, survey.records.installed, plan_publication(plan, survey).record)


def _folder_files(deployment: Deployment) -> Iterator[Edit]:
    for server in deployment.plan.servers:
        new, old = server.generation.launch, server.installed and server.installed.launch
        deployed = old.sent if old else {}
        for name, sha256 in new.sent.items() if new else ():
            file = deployment.folder_files.by_hash.get(sha256)
            if file is None or deployed.get(name) == sha256:
                continue
            if file.is_secret or not file.reference.is_text:
                yield Edit(name, note="a new version, not shown")
                continue
            before = deployed_text(deployment, deployed[name]) if name in deployed else b""
            texts = (b"" if has_private_key(before) else before, file.content())
            then, now = (printable(text.decode(errors="replace")) for text in texts)
            yield Edit(name, then, now)


def _gateway(deployment: Deployment) -> Iterator[Edit]:
    plan, old = deployment.plan.gateway, deployment.survey.gateway.installed
    if not (plan or deployment.plan.removes_gateway):
        return
    before, after = old.files if old else {}, plan.generation.files if plan else {}
    for name in sorted({*before, *after} - {"unit"}):
        yield Edit(f"{layout.GATEWAY}/current/{name}", before.get(name, ""), after.get(name, ""))
    yield Edit(layout.GATEWAY_UNIT, old.unit if old else "", after.get("unit", ""))
    for name in plan.new_secrets if plan else ():
        yield Edit(f"{layout.GATEWAY_KEYS}/{name}", note="a new key or certificate, not shown")
