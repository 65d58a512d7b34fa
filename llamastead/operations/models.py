"""Has the model files on the host: taken from a copy, fetched or pushed, and verified."""

import hashlib
from collections.abc import Iterator
from urllib.parse import urlsplit

from llamastead.base.problems import Problem, Refused
from llamastead.facts import transfers
from llamastead.facts.transfers import Ending
from llamastead.operations import jobs
from llamastead.operations.push import push
from llamastead.operations.step import Changes, step
from llamastead.output import report
from llamastead.planning.models.files import ModelFile
from llamastead.planning.models.transfers import ELSEWHERE, explain
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost, Output
from llamastead.session.deployment import Deployment


@step
def start_fetching(deployment: Deployment) -> Changes:
    if files := _pending(deployment):
        yield lambda: _start(deployment, files)


@step
def fetch(deployment: Deployment) -> Changes:
    # A download that ended during the build is reported here too.
    if _pending(deployment) or _job(deployment) in deployment.started_jobs:
        yield lambda: provide(deployment, _pending(deployment))


def provide(deployment: Deployment, files: list[ModelFile], again: bool = False) -> None:
    _start(deployment, files, again)
    endings = _wait(deployment)

    # With no ending, the job was an earlier run's, and had other files to do.
    retry = [f for f in files if f.path not in endings or endings[f.path].kind in ELSEWHERE]
    problems: dict[str, tuple[Problem, ...]] = {}
    for file in retry:
        try:
            if file.origin and deployment.model_sources.pushes:
                push(deployment, file)
            elif file.origin and file.path in endings:
                deployment.model_sources.locate(file)
        except ConnectionLost:
            raise
        except Refused as refused:
            problems[file.path] = refused.problems
    if retry := [file for file in retry if file.path not in problems]:
        _start(deployment, retry, again=True)
        endings |= _wait(deployment)

    for file in deployment.plan.files:
        ending = endings.get(file.path, Ending("killed", "") if file in files else None)
        if ending and ending.kind == "ok":
            line = f"{file.name}: {ending.text}; in place, with SHA-256 {file.sha256}"
            report.progress(deployment.host, line)
        elif ending:
            problems.setdefault(file.path, (explain(file, ending),))
    if problems:
        raise Refused.over(dict.fromkeys(p for found in problems.values() for p in found))


def _pending(deployment: Deployment) -> list[ModelFile]:
    return [file for file in deployment.plan.files if file.needs_work]


def _values(deployment: Deployment) -> dict[str, object]:
    settings = deployment.settings
    hub = urlsplit(settings.llama_hub)
    return {
        **deployment.model_sources.store,
        "origin": f"{hub.scheme}://{hub.netloc}",
        "connections": settings.llama_download_connections,
        "rate": settings.llama_download_rate,
    }


def _job(deployment: Deployment) -> str:
    """A run with other files or settings replaces the job, and resumes what it had."""
    files = [(file.path, file.sha256) for file in deployment.plan.files]
    settings = deployment.settings
    identity = (files, _values(deployment), settings.llama_download_via, settings.llama_proxy)
    return "model-" + hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def _start(deployment: Deployment, files: list[ModelFile], again: bool = False) -> None:
    job, model_sources = _job(deployment), deployment.model_sources
    if job in deployment.started_jobs and not again:
        return
    writes = "yes" if any(file.to_come for file in files) else ""
    text = script("fetch", _words(deployment, files), writes=writes, **_values(deployment))
    located = (model_sources.locations[f.path] for f in files if f.path in model_sources.locations)
    token = next((location.token for location in located if location.token), "")
    jobs.cancel_others(deployment, "model", [job])
    jobs.start(
        deployment, job, text, again, environment=model_sources.proxies, secrets={"token": token}
    )


def _words(deployment: Deployment, files: list[ModelFile]) -> Iterator[str]:
    for index, file in enumerate(files):
        urls = []
        if file.origin and not deployment.model_sources.pushes:
            urls = [file.origin.url(revision, file.name) for revision in file.origin.revisions]
            if location := deployment.model_sources.locations.get(file.path):
                urls = [location.url]
        yield from (file.path, "ours" if file.origin else "theirs", file.sha256 or "")
        yield str(file.size)
        yield str(sum(later.to_come for later in files[index + 1 :] if later.action == "fetch"))
        yield " ".join(s.name for s in deployment.plan.servers if file in s.files.all)
        yield from (" ".join(urls), file.archived)


def _wait(deployment: Deployment) -> dict[str, Ending]:
    result = jobs.wait(deployment, _job(deployment), "models", describe=_describe)
    if result.status != 0:
        fix = "Run the same command again, and it resumes."
        raise result.failure("the download of the models ended early", fix)
    return transfers.endings(result.log)


def _describe(output: Output) -> str:
    """The bytes are shown by every wait. This adds only why they stand still."""
    stalled = transfers.progress(output["transfer"]).endswith("stalled")
    return output["running"].rpartition("\n")[2] if stalled or not output["transfer"] else ""
