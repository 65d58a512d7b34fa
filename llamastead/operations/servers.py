"""Switches each changed server to its new generation, proves it, and goes back if that fails."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager

from llamastead import layout, report
from llamastead.deployment import Deployment
from llamastead.facts.devices import parse_devices
from llamastead.facts.installed import Proof
from llamastead.operations.proof import prove, wait_until_healthy
from llamastead.operations.step import Changes, controller_step, step
from llamastead.planning.proof import lacks_device, missing_device, rejection
from llamastead.planning.servers import (
    ServerPlan,
    generation_folder,
    key_file_content,
    ports_held,
    to_undo,
    url,
)
from llamastead.problems import Problem, Refused
from llamastead.scripts import script
from llamastead.shell import ConnectionLost


@step
def serve(deployment: Deployment) -> Changes:
    plan = deployment.plan
    if plan.retired or any(server.action != "keep" for server in plan.servers):
        if deployment.host.state.config.DIFF:
            _show_diffs(deployment)
        yield lambda: _serve(deployment)


@controller_step
def summarise(deployment: Deployment) -> Changes:
    if deployment.host.state.is_executing:
        for server in deployment.plan.servers:
            if server.action != "keep":
                raise Refused(
                    f'server "{server.name}" was proven just now, but {server.reason}.',
                    f'"journalctl -u {layout.unit_name(server.name)}" shows what happened to it.',
                )
            report.at_the_end(report.server_summary(deployment.host, server, deployment.folder))
    yield from ()


def _serve(deployment: Deployment) -> None:
    plan = deployment.plan
    switching = [server for server in plan.servers if server.action in ("start", "install")]
    for server in switching:
        _stage(deployment, server)

    # Whatever is leaving goes first: the others may need its port or its VRAM.
    old_ports = ports_held(deployment.survey)
    new_ports = {server.name: server.settings.port for server in switching if server.runs}
    stopping = {server.name for server in switching if not server.runs}
    displaced = [
        name
        for name, port in old_ports.items()
        if name in plan.retired or (port in new_ports.values() and new_ports.get(name) != port)
    ]
    for name in displaced:
        _systemctl(deployment, "stop", name)

    proofs: dict[str, Proof | None] = {}
    failures: dict[str, Refused] = {}
    for server in sorted(plan.servers, key=lambda server: server.runs):
        with _noting(failures, server.name):
            proofs[server.name] = _converge(deployment, server)

    # A server that was to stop for good goes on for as long as its successor may be failing.
    leaving = [name for name in old_ports if name in plan.retired or name in stopping]
    undone = to_undo([*failures, *leaving], old_ports, new_ports) if failures else set()
    retired = [name for name in leaving if name in plan.retired and name in undone]
    outcomes = _go_back(deployment, [s for s in switching if s.name in undone], retired)
    for server in plan.servers:
        if server.action != "keep" and server.name not in undone:
            with _noting(failures, server.name):
                _settle(deployment, server.name, proofs[server.name], drop_key=not server.key)
    if failures:
        *problems, last = (problem for refused in failures.values() for problem in refused.problems)
        raise Refused.over([*problems, Problem(last.cause, "\n".join([last.fix, *outcomes]))])
    for name in plan.retired:
        deployment.shell.must(f'remove the server "{name}"', script("retire", name=name))


def restart(deployment: Deployment, server: ServerPlan) -> None:
    """For a server whose generation is already the planned one."""
    try:
        _settle(deployment, server.name, _converge(deployment, server))
    except Refused as refused:
        raise refused.about(f'server "{server.name}"') from None


def _stage(deployment: Deployment, server: ServerPlan) -> None:
    try:
        # The plan could not read a file that came from a copy, or that only the host can reach.
        deployment.supply.check_projector(server.files)
    except Refused as unsuited:
        raise unsuited.about(f'server "{server.name}"') from None
    text = script(
        "stage",
        name=server.name,
        generation=server.generation.folder,
        launcher=server.generation.launcher,
        unit=server.generation.unit,
        url=url(server.settings),
        key=key_file_content(server.key),
        on_nvidia="yes" if server.placement.on_nvidia else "",
        on_vulkan="yes" if server.placement.on_vulkan else "",
    )
    output = deployment.shell.must(f'write the files of "{server.name}"', text)
    if output["status"] != "0":
        build = deployment.plan.build
        assert build
        refused = rejection(output["check"], build.options or frozenset())
        if lacks_device(output["check"]):
            text = script("devices", program=f"{build.folder}/llama-server")
            seen = parse_devices(deployment.shell.must("list the devices", text).text)
            refused = missing_device(output["check"], seen)
        raise refused.about(f'server "{server.name}"')


def _converge(deployment: Deployment, server: ServerPlan) -> Proof | None:
    if server.action in ("start", "install"):
        then = "start" if server.runs else "stop" if server.generation.unit else "leave"
        _switch(
            deployment, server.name, server.generation.folder, key_file_content(server.key), then
        )
    elif server.action == "enable":
        _systemctl(deployment, "enable", server.name)
    return prove(deployment, server) if server.runs and server.action != "keep" else None


def _go_back(deployment: Deployment, servers: list[ServerPlan], retired: list[str]) -> list[str]:
    """Returns what became of each, for the user."""
    for server in servers:
        # This fails only if there is no unit, and then there is nothing to stop.
        with _noting({}, server.name):
            _systemctl(deployment, "stop", server.name)
    outcomes = []
    failures: dict[str, Refused] = {}
    restored = list(retired)
    for server in servers:
        old = server.installed
        if old and old.proof and old.serving:
            restored.append(server.name)
            with _noting(failures, server.name):
                folder = generation_folder(server.name, old.proof.generation)
                _switch(deployment, server.name, folder, "previous", "start")
                _settle(deployment, server.name)
        else:
            with _noting({}, server.name):
                _systemctl(deployment, "disable", server.name)
            outcomes.append(f'"{server.name}" is stopped, since it was not proven.')
    for name in restored:
        with _noting(failures, name):
            _systemctl(deployment, "start", name)  # a retired one, or one whose switch failed
            wait_until_healthy(deployment, name)
            if name not in failures:
                outcomes.append(f'"{name}" is serving again with its previous settings.')
    return [*outcomes, *(f"Going back failed too, for {refused}" for refused in failures.values())]


@contextmanager
def _noting(failures: dict[str, Refused], name: str) -> Iterator[None]:
    """One server's failure does not hold up the others. A lost connection ends it all."""
    try:
        yield
    except ConnectionLost:
        raise
    except Refused as refused:
        failures.setdefault(name, refused.about(f'server "{name}"'))


def _switch(deployment: Deployment, name: str, folder: str, key: str, then: str) -> None:
    text = script("switch", name=name, generation=folder, key=key, then=then)
    deployment.shell.must(f'switch the server "{name}"', text)


def _settle(
    deployment: Deployment, name: str, proof: Proof | None = None, drop_key: bool = False
) -> None:
    record = proof.to_json() if proof else ""
    text = script("settle", name=name, proof=record, drop_key="yes" if drop_key else "")
    deployment.shell.must(f'record the state of "{name}"', text)


def _systemctl(deployment: Deployment, verb: str, name: str) -> None:
    unit = layout.unit_name(name)
    deployment.shell.must(f"{verb} {unit}", script("systemctl", [verb, "--quiet", unit]))


def _show_diffs(deployment: Deployment) -> None:
    for server in deployment.plan.servers:
        old, new = server.installed, server.generation
        for path, before, after in (
            (f"{layout.UNITS}/{layout.unit_name(server.name)}", old.unit if old else "", new.unit),
            (layout.launcher(server.name), old.launcher if old else "", new.launcher),
        ):
            lines = difflib.unified_diff(
                before.splitlines(), after.splitlines(), path, path, lineterm=""
            )
            for line in lines:
                report.progress(deployment.host, line)
