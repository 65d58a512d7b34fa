"""Hashes the model files again, from the disk, and repairs those that have rotted."""

from functools import partial

from llamastead import report
from llamastead.deployment import Deployment
from llamastead.operations import jobs, models, servers
from llamastead.operations.step import Changes, step
from llamastead.planning.servers import UNFINISHED
from llamastead.scripts import script

_JOB = "verify"


@step
def verify(deployment: Deployment) -> Changes:
    if not deployment.host.state.is_executing:
        # Only the hashes can tell, and --dry is not to take that long.
        yield lambda: None
    elif rotten := _rotten(deployment):
        yield lambda: _repair(deployment, rotten)


def _rotten(deployment: Deployment) -> list[str]:
    """The files that are damaged or gone, or whose copy in the archive is damaged."""
    files, survey = deployment.plan.files, deployment.survey
    launchers = "".join(server.launcher for server in survey.servers.values())
    had = [f for f in files if f.path in survey.files or f"/{f.path.split('/')[-2]}/" in launchers]
    hashes = {path: file.sha256 for path, file in survey.files.items() if file.sha256}
    hashes |= {file.path: file.sha256 for file in had if file.sha256}
    originals = {file.archived: file.path for file in had if file.archived in survey.archived}
    hashes |= {archived: hashes[path] for archived, path in originals.items()}
    rotten = _rehash(deployment, hashes) if hashes else []

    said = [f"{deployment.host.name}: {len(hashes)} read, {len(rotten)} damaged."]
    used = {file.path for file in files} | originals.keys()
    for path in rotten:
        later = "" if path in used else " No server uses it: it is repaired when one does."
        said.append(f"{path} was damaged.{later}")
    for path in survey.files.keys() - hashes.keys():
        why = 'it has no "sha256"' if path in used else "it is hashed when a server next uses it"
        said.append(f"{path} is not verified: {why}.")
    said += [f"{f.name} is not on the host yet: deploy." for f in files if f not in had]
    report.at_the_end("\n  ".join(said))
    return [originals.get(path, path) for path in rotten]


def _rehash(deployment: Deployment, hashes: dict[str, str]) -> list[str]:
    words = [word for pair in hashes.items() for word in pair]
    jobs.start(deployment, _JOB, script("rehash", words, **deployment.supply.store), again=True)
    result = jobs.wait(deployment, _JOB, "verify")
    if result.status != 0:
        raise result.failure("the models could not be read", "Check their disk, and verify again.")
    lines = (line.partition("\t") for line in result.log.split("\n"))
    return [path for kind, _, path in lines if kind == "rotten"]


def _repair(deployment: Deployment, paths: list[str]) -> None:
    deployment.shell.must("note the damage", script("distrust", paths))
    deployment.changed()
    if files := [file for file in deployment.plan.files if file.path in paths]:
        models.provide(deployment, files, again=True)


@step
def restart_repaired(deployment: Deployment) -> Changes:
    """A server has the damaged bytes mapped until it restarts."""
    for server in deployment.plan.servers:
        if server.runs and server.reason == UNFINISHED:
            yield partial(servers.restart, deployment, server)
        elif server.runs and server.installed and server.installed.needs_restart:
            report.at_the_end(f'{deployment.host.name}: deploy, to restart "{server.name}".')
