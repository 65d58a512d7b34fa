"""Builds llama.cpp on the host."""

from llamastead.deployment import Deployment
from llamastead.operations import jobs
from llamastead.operations.step import Changes, step
from llamastead.planning.build import TOOLS, Build
from llamastead.scripts import script

_FIXES = {
    "No space left": "Free some disk space, then deploy again.",
    "Killed signal": "The compiler ran out of memory. Free some, then deploy again.",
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
    if planned and not planned.present:
        yield lambda: _build(deployment, planned)


def _build(deployment: Deployment, planned: Build) -> None:
    job = f"build-{planned.folder.rpartition('/')[2]}"
    cuda = deployment.plan.cuda
    text = script(
        "build",
        planned.cmake,
        repo=planned.repo,
        commit=planned.source.commit,
        folder=planned.folder,
        jobs=planned.jobs,
        tools=" ".join(TOOLS),
        record=planned.record,
        cmake=cuda.cmake if cuda else "cmake",
        nvcc=cuda.nvcc if cuda else "",
        compiler=cuda.compiler if cuda else "",
        gencode=" ".join(f"-gencode arch=compute_{a},code=sm_{a}" for a in planned.architectures),
    )
    jobs.cancel_others(deployment, "build", [job])
    jobs.start(deployment, job, text, environment=deployment.supply.proxies)
    result = jobs.wait(deployment, job, "build")
    if result.status != 0:
        fix = next(fix for sign, fix in _FIXES.items() if sign in result.log)
        what = f"llama.cpp {planned.source} did not build"
        if cuda and "== Trying" in result.log and "== Configuring" not in result.log:
            what = f"CUDA {cuda.version} ({cuda.nvcc}) cannot compile one small file here"
        raise result.failure(what, fix)
