"""Builds llama.cpp on the host."""

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.formats.lock_file import SourcePin
from llamastead.operations import jobs
from llamastead.operations.step import Changes, step
from llamastead.output import report
from llamastead.planning.build.llama_cpp import Build
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.servers.stored import describe
from llamastead.remote.scripts import exports, script
from llamastead.session.deployment import Deployment
from llamastead.session.revert_hint import revert_hint
from llamastead.upstream import web_chat

_FIXES = {
    "No space left": "Free some disk space, then deploy again.",
    "Killed signal": "The compiler ran out of memory. Free some, then deploy again.",
    "UI: missing required": (
        'The pinned web chat does not match this commit. Set "llama_web_chat" to False.'
    ),
    "== Compiling": 'Try another "llama_ref", or check "llama_cmake_args".',
    "== Configuring": 'Check "llama_cmake_args" and "nvidia_cuda", or try another "llama_ref".',
    "exception specification": 'Its headers clash with this glibc. Set "nvidia_cuda" to "13.3" or, '
    'for a card before Turing, to "12.9".',
    "== Trying": "Add what it lacks (it needs cuBLAS and nvml.h), or set "
    '"nvidia_cuda" to another version or folder.',
    "": 'Check that the host itself can read "llama_repo", and that the pinned commit is there.',
}


@step
def build(deployment: Deployment) -> Changes:
    planned = deployment.plan.build
    if planned and not planned.builder and planned.is_needed(deployment.settings):
        yield lambda: _provide(deployment, planned)


def _provide(deployment: Deployment, planned: Build) -> None:
    # Whether the web chat can be had decides which build this is.
    if planned.web_chat or planned.missed_chat:
        fetch_chat(deployment, planned.source, deployment.settings.llama_hub)
        deployment.survey_again()
        assert deployment.plan.build
        planned = deployment.plan.build
        report.decisions(deployment.host, (d for d in planned.decisions if d.warning))
    if not planned.present:
        compile_on(deployment, planned, deployment.plan.cuda, planned.folder, deployment)


def _chat_file(sha256: str | None) -> str:
    return f"{layout.DOWNLOADS}/chat-{sha256}.tar.gz" if sha256 else ""


def fetch_chat(deployment: Deployment, source: SourcePin, hub: str) -> None:
    url, why, content = web_chat.archive_url(hub, source), "", None
    if deployment.model_sources.pushes:
        try:
            url, content = "", web_chat.fetch(url, web_chat.MAX_BYTES)
        except Refused as refused:
            why = refused.problems[0].cause.rstrip(".")
    text = script(
        "web_chat",
        file=_chat_file(source.web_chat),
        sha256=source.web_chat,
        url=url,
        why=why,
        most=web_chat.MAX_BYTES,
    )
    text = f"{exports(deployment.model_sources.proxies)}\n{text}"
    deployment.shell.must("fetch the web chat", text, timeout=600, feed=content)


def compile_on(
    deployment: Deployment, planned: Build, cuda: Cuda | None, folder: str, target: Deployment
) -> None:
    kind = "build" if target is deployment else "export"
    job = f"{kind}-{folder.rpartition('/')[2]}"
    text = script(
        "build",
        planned.cmake,
        repo=planned.repo,
        commit=planned.source.commit,
        folder=folder,
        jobs=planned.jobs,
        tools=" ".join(planned.tools),
        record=planned.record,
        web_chat=_chat_file(planned.web_chat),
        cmake=cuda.cmake if cuda else "cmake",
        nvcc=cuda.nvcc if cuda else "",
        compiler=cuda.compiler if cuda else "",
        gencode=" ".join(f"-gencode arch=compute_{a},code=sm_{a}" for a in planned.architectures),
    )
    if target is deployment:  # a job for another host is still wanted there
        jobs.cancel_others(deployment, kind, [job])
    jobs.start(deployment, job, text, environment=deployment.model_sources.proxies)
    result = jobs.wait(deployment, job, "build")
    if result.status != 0:
        fix = next(fix for sign, fix in _FIXES.items() if sign in result.log)
        what = f"llama.cpp {planned.source} did not build"
        if cuda and "== Trying" in result.log and "== Configuring" not in result.log:
            what = f"CUDA {cuda.version} ({cuda.nvcc}) cannot compile one small file here"
        raise result.failure(what, "\n".join([fix, *_still_serving(target)]))


def _still_serving(deployment: Deployment) -> list[str]:
    survey = deployment.survey
    for name, server in survey.servers.deployed.items():
        if server.available and name not in deployment.plan.retired:
            said = f'No server was touched: "{name}" stays on {describe(server.launch, survey)}.'
            return [said, revert_hint(deployment, name, server.launch)]
    return []
