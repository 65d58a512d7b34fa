"""Hashes the model files again, from the disk, and repairs those that are corrupt."""

from llamastead.base.problems import Problem, Refused
from llamastead.operations import jobs, models
from llamastead.operations.step import Changes, step
from llamastead.operations.switch import switch
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.steps import UNFINISHED
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment
from llamastead.session.run import Run

_JOB = "verify"


@step
def verify(deployment: Deployment) -> Changes:
    if not deployment.host.state.is_executing:
        # Only the hashes can tell, and --dry is not to take that long.
        yield lambda: None
        return
    deployment.take_lease()
    if (rotten := _rotten(deployment)) or _to_restart(deployment):
        yield lambda: _repair(deployment, rotten)


def _rotten(deployment: Deployment) -> list[str]:
    """The files that are damaged or gone, or whose copy in the archive is damaged."""
    files, survey = deployment.plan.files, deployment.survey
    launches = filter(None, (server.launch for server in survey.servers.deployed.values()))
    served = "\n".join(path for launch in launches for path in launch.files)
    had = [
        f for f in files if f.path in survey.models.files or f"/{f.path.split('/')[-2]}/" in served
    ]
    used = {file.path for file in files}
    hashes = {p: f.recorded for p, f in survey.models.files.items() if f.recorded and p not in used}
    hashes |= {file.path: file.sha256 for file in had if file.sha256}
    originals = {
        file.archived: file.path for file in had if file.archived in survey.models.archived
    }
    hashes |= {archived: hashes[path] for archived, path in originals.items()}
    rotten = _rehash(deployment, hashes) if hashes else []

    said = [f"{deployment.host.name}: {len(hashes)} read, {len(rotten)} damaged."]
    for path in rotten:
        unused = (
            "" if path in {*used, *originals} else " It is repaired when a server next uses it."
        )
        said.append(f"{path} was damaged.{unused}")
    for path in survey.models.files.keys() - hashes.keys():
        said.append(f"{path} is not verified: we have no hash for it.")
    said += [
        f"{f.name} is not on the host yet: a deploy fetches it." for f in files if f not in had
    ]
    Run.of(deployment.host.state).at_the_end("\n  ".join(said))
    return [originals.get(path, path) for path in rotten]


def _rehash(deployment: Deployment, hashes: dict[str, str]) -> list[str]:
    words = [word for pair in hashes.items() for word in pair]
    jobs.start(
        deployment, _JOB, script("rehash", words, **deployment.model_sources.store), again=True
    )
    result = jobs.wait(deployment, _JOB, "verify")
    if result.status != 0:
        raise result.failure("the models could not be read", "Check their disk, and verify again.")
    lines = (line.partition("\t") for line in result.log.split("\n"))
    return [path for kind, _, path in lines if kind == "rotten"]


def _repair(deployment: Deployment, paths: list[str]) -> None:
    deployment.shell.must("note the damage", script("distrust", paths))
    deployment.survey_again()
    problems: list[Problem] = []
    try:
        if files := [file for file in deployment.plan.files if file.path in paths]:
            models.provide(deployment, files, again=True)
    except Refused as refused:
        problems += refused.problems  # the other files' servers must still restart
    deployment.survey_again()
    said = [
        f"{file.name} is {'NOT repaired' if file.needs_work else 'repaired'}."
        for file in deployment.plan.files
        if file.path in paths
    ]
    restarting = _to_restart(deployment)
    for server in deployment.plan.servers:
        if server in restarting:
            try:
                switch(deployment, [server], {})
                said.append(f'"{server.name}" is restarted and proven.')
            except Refused as refused:
                problems += refused.problems
        elif server.installed and server.installed.needs_restart and server.installed.available:
            said.append(f'"{server.name}" keeps using the damaged file until a deploy restarts it.')
    if said:
        Run.of(deployment.host.state).at_the_end(
            "\n".join(f"{deployment.host.name}: {line}" for line in said)
        )
    if problems:
        raise Refused.over(problems)


def _to_restart(deployment: Deployment) -> list[ServerPlan]:
    """Those whose files are sound again, and that a restart would change in nothing else."""
    return [
        server
        for server in deployment.plan.servers
        if server.runs
        and server.reason == UNFINISHED
        and all(file.action == "keep" for file in server.files.all)
    ]
