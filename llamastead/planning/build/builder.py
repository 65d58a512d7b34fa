"""Whether a host needs its builder, whether that can compile for it, and what it needs to."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.base.versions import numbers
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import SourcePin
from llamastead.planning.backends.backend import backends
from llamastead.planning.build.llama_cpp import Build, plan_build
from llamastead.planning.build.toolchain import Toolchain
from llamastead.planning.capacity.free_space import check_disks
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.stack import Stack
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.hardware.system import System, check_system
from llamastead.planning.package_manager import package_manager
from llamastead.planning.packages import Packages
from llamastead.settings.host import Settings

# -march=native may use these too, and a build's name says nothing of them.
_UNNAMED_FLAGS = {"xop", "tbm", "apx_f", "adx", "sha_ni"}


@dataclass(frozen=True)
class Order:
    """What a builder is asked for."""

    build: Build
    stack: Stack  # the target's
    export: str  # where the builder keeps it
    twin: str  # a build of its own that would do instead, if it has that


def choose_toolchain(
    settings: Settings,
    survey: Survey,
    system: System,
    source: SourcePin,
    pinned: str | None,
    builder: Survey | Refused | None,
    stack_with: Callable[[Toolchain], Stack],
) -> Toolchain:
    """A build that the host has comes first, so that its builder may be down. None: not asked."""
    name = settings.llama_builder
    assert name
    native = r"(?i)GGML_NATIVE(:\w+)?=(on|1|true|yes)|-m(arch|cpu)=native"
    if found := re.search(native, " ".join(settings.llama_cmake_args)):
        raise Refused(
            f'with {found[0]} in "llama_cmake_args", {name} would compile for its own CPU.',
            "Remove that option: the build uses this host's instructions without it.",
        )
    toolkits = dict.fromkeys(survey.builds.toolkits.values())
    used = [Cuda(version, "builder", nvcc) for version, nvcc in toolkits]
    if pinned and settings.nvidia_cuda == "auto":
        used = [cuda for cuda in used if cuda.version == pinned]
    sound = []
    for chain in (Toolchain(name, survey, system, cuda) for cuda in (*used, None)):
        if not (stack := stack_with(chain)).problems:
            if plan_build(settings, survey, system, source, stack, chain).present:
                return chain
            sound.append(chain)
    if builder is None:
        return next(iter(sound), Toolchain(name, survey, system))
    try:
        if isinstance(builder, Refused):
            raise builder
        theirs = check_system(Settings(), builder)
    except Refused as refused:
        raise refused.about(f"it needs a build of llama.cpp {source} from {name}") from None
    if builder.os.machine != survey.os.machine:
        raise Refused(
            f"its builder {name} is an {builder.os.machine} machine, and cannot compile for this "
            f"{survey.os.machine} one.",
            f'Set "llama_builder" to an {survey.os.machine} host, or remove it.',
        )
    # A program runs on the C and C++ libraries that it was linked against, or on newer ones.
    if numbers(theirs["glibc"]) > numbers(system["glibc"]) or theirs["gcc"] > system["gcc"]:
        raise Refused(
            f"its builder {name} runs {builder.os.name}, whose programs need glibc "
            f"{theirs['glibc']} and the libraries of GCC {theirs['gcc']}. This host's "
            f"{survey.os.name} has glibc {system['glibc']} and GCC {system['gcc']}.",
            'Set "llama_builder" to a host with the same release or an older one, or remove it.',
        )
    return Toolchain(name, builder, theirs)


def plan_order(build: Build, stack: Stack, survey: Survey, chain: Toolchain) -> Order:
    for backend in backends(build.backends):
        if why := backend.why_unbuildable(chain.system):
            raise Refused(
                f"its builder {chain.builder} runs {chain.survey.os.name}, which cannot build the "
                f"{backend.label} back end: {why}.",
                'Set "llama_builder" to another host, or remove it.',
            )
    is_twin = chain.survey.cpu.flags & _UNNAMED_FLAGS <= survey.cpu.flags
    export = f"{layout.EXPORTS}/{posixpath.basename(build.folder)}"
    return Order(build, stack, export, build.folder * is_twin)


def is_made(order: Order, builder: Survey) -> bool:
    return order.export in builder.builds.exports or order.twin in builder.builds.options


def packages_for(order: Order, builder: Survey, system: System) -> Packages:
    if is_made(order, builder):
        return Packages()
    wanted = dict.fromkeys([*package_manager(system).data["base"], *order.build.packages])
    tools = (tool for setup in order.stack.setups for tool in setup.tools)
    return Packages(
        for_build=tuple(name for name in wanted if name not in builder.packages.installed),
        # On Ubuntu, several of them are in universe.
        components=tuple(system["components"]) if system["origin"] == "Ubuntu" else (),
        tools=tuple(tool for tool in tools if tool.folder not in builder.cuda.tools),
    )


def on_the_builder(order: Order, chain: Toolchain) -> Iterator[Decision | Problem]:
    subject, builder = f"builder {chain.builder}", chain.survey
    if is_made(order, builder):
        yield Decision(subject, "compile nothing", "it has this build already")
        return
    packages = packages_for(order, builder, chain.system)
    if packages.missing:
        yield Decision(subject, f"install {', '.join(packages.missing)}", "compiling needs them")
    found = check_disks(builder, Settings(), chain.system, packages, order.build, (), compiles=True)
    for problem in (each for each in found if isinstance(each, Problem)):
        yield Problem(f"on its builder {chain.builder}, {problem.cause}", problem.fix)
