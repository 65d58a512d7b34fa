"""Fetches and verifies model files on the host."""

import hashlib

from llamastead import report
from llamastead.deployment import Deployment
from llamastead.operations import jobs
from llamastead.operations.step import Changes, step
from llamastead.planning.models import ModelFile
from llamastead.problems import Problem, Refused, quoted_lines, size
from llamastead.scripts import script
from llamastead.shell import Output

_UPDATE = '"llamastead update INVENTORY --models" moves the pin to what the Hub has now.'


@step
def start_fetching(deployment: Deployment) -> Changes:
    if files := [file for file in deployment.plan.files if file.action != "keep"]:
        yield lambda: _start(deployment, files)


@step
def fetch(deployment: Deployment) -> Changes:
    # A download that ended during the build is reported here too.
    started = deployment.started_jobs
    if files := [f for f in deployment.plan.files if f.action != "keep" or _job(f) in started]:
        yield lambda: _finish(deployment, files)


def _job(file: ModelFile) -> str:
    return "model-" + hashlib.sha256(f"{file.path} {file.sha256}".encode()).hexdigest()[:12]


def _start(deployment: Deployment, files: list[ModelFile]) -> None:
    jobs.cancel_others(deployment, "model", [_job(file) for file in files])
    for file in files:
        users = [server.name for server in deployment.plan.servers if file in server.files.all]
        text = script(
            "fetch",
            file.urls,
            file=file.path,
            sha256=file.sha256,
            size=file.size,
            servers=" ".join(users),
        )
        jobs.start(deployment, _job(file), text)


def _finish(deployment: Deployment, files: list[ModelFile]) -> None:
    _start(deployment, files)
    problems = [problem for file in files if (problem := _wait(deployment, file))]
    if problems:
        raise Refused.over(problems)


def _wait(deployment: Deployment, file: ModelFile) -> Problem | None:
    def describe(output: Output) -> str:
        if output["running"].rpartition("\n")[2].startswith("Checking"):
            return "checking its SHA-256"
        return f"{size(int(output['size'] or 0))} of {size(file.size)}"

    result = jobs.wait(deployment, _job(file), file.name, f"{file.path}.part", describe)
    if result.status == 0:
        report.progress(deployment.host, f"{file.name}: in place, with SHA-256 {file.sha256}")
        return None
    lines = result.log.splitlines() or [""]
    ending, _, found = lines[-1].partition(" ")
    said = quoted_lines(lines[-2:-1])
    match ending:
        case "mismatch" if file.urls:
            return Problem(
                f"{file.name} arrived with SHA-256 {found}, not the pinned {file.sha256}. "
                "It was discarded.",
                f"Deploy again. If that fails alike, the file changed upstream: {_UPDATE}",
            )
        case "mismatch":
            return Problem(
                f'{file.path} has SHA-256 {found}, not the one in "sha256".',
                'Replace the file, or correct "sha256".',
            )
        case "gone":
            return Problem(f"the Hub no longer gives out {file.name}:{said}", _UPDATE)
        case "unreachable":
            return Problem(
                f"{file.name} could not be downloaded:{said}",
                'Check that the host itself can reach "llama_hub". The next run resumes.',
            )
    fix = "Check the disk of the models folder. The next run resumes."
    return result.failure(f"{file.name} could not be stored", fix).problems[0]
