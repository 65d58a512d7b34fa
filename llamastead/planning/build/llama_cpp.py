"""What to build, and the name that says what is in it."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from llamastead.base import layout
from llamastead.base.problems import Refused, size
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import SourcePin
from llamastead.planning.backends.backend import Recipe, backends
from llamastead.planning.build.toolchain import Toolchain, cpu_options, instructions
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.stack import Stack
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import package_manager
from llamastead.settings.host import Settings

TOOLS = ("llama-bench", "llama-fit-params")
RPC_SERVER = "ggml-rpc-server"

_ALWAYS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_C_COMPILER=/usr/bin/gcc",
    "-DCMAKE_CXX_COMPILER=/usr/bin/g++",
    "-DGGML_NATIVE=ON",
    "-DGGML_CCACHE=ON",
    "-DBUILD_SHARED_LIBS=ON",
    "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_CURL=OFF",
    # Upstream's default may download the newest web chat. We put the pinned one in its place.
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_BUILD_UI=OFF",
)
# RDMA would carry the traffic past the tunnel.
_RPC = ("-DGGML_RPC=ON", "-DGGML_RPC_RDMA=OFF")


@dataclass(frozen=True)
class Build:
    repo: str
    source: SourcePin
    backends: tuple[str, ...]
    architectures: tuple[str, ...]
    cmake: tuple[str, ...]
    packages: tuple[str, ...]  # that compiling needs
    jobs: int
    folder: str
    record: str
    options: frozenset[str] | None  # what its llama-server accepts, once it exists
    decisions: tuple[Decision, ...]
    intent: str  # its identity, less what other servers and the Hub have a say in
    web_chat: str | None  # the hash of the archive to build in
    missed_chat: bool  # one is pinned, but this host could not get it
    builder: str | None = None  # the other host that compiles it
    rpc: bool = False

    @property
    def tools(self) -> tuple[str, ...]:
        """Beside llama-server. Older commits have the last one in place of the one before it."""
        return (*TOOLS, *(RPC_SERVER, "rpc-server") * self.rpc)

    @property
    def ships(self) -> str:
        """A pattern for the libraries that come with it from a builder."""
        return "|".join(name for each in backends(self.backends) for name in each.ships) or "none"

    @property
    def present(self) -> bool:
        return self.options is not None

    def is_needed(self, settings: Settings) -> bool:
        return not self.present or (self.missed_chat and settings.llama_retry)

    def disk(self, purpose: str) -> int:
        """`purpose` is among the `sizes` of data/backends.yaml."""
        return sum(backend.sizes[purpose] for backend in backends(self.backends))


def plan_build(
    settings: Settings,
    survey: Survey,
    system: System,
    source: SourcePin,
    stack: Stack,
    chain: Toolchain | None = None,
) -> Build:
    """Its name is the same wherever it is compiled, so like hosts share it."""
    rpc = any(server.workers for server in settings.served)
    names, own = stack.hardware.backends, " ".join(settings.llama_cmake_args)
    wants_chat = settings.llama_web_chat and not re.search(r"LLAMA_\w+_(WEB)?UI\b", own)
    web_chat = source.web_chat if wants_chat else None
    usual, *others = product(*(setup.recipes for setup in stack.setups))
    identity: dict[str, object] = {
        "commit": source.commit,
        "backends": names,
        # These two are in the hash of every build that hosts have.
        "cuda_architectures": [],
        "cuda": None,
        "cpu": instructions(survey),
        "cmake_args": settings.llama_cmake_args,
        **({"rpc": True} if rpc else {}),
        **{key: value for recipe in usual for key, value in recipe.identity.items()},
    }

    def named(recipes: Sequence[Recipe], chat: str | None) -> tuple[dict[str, object], str]:
        whole = identity | {key: value for r in recipes for key, value in r.variant.items()}
        whole |= {"web_chat": chat} if chat else {}
        digest = hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()
        return whole, f"{layout.BUILDS}/{source.commit[:12]}-{'-'.join(names)}-{digest[:8]}"

    def built(recipes: Sequence[Recipe], chat: str | None) -> bool:
        return named(recipes, chat)[1] in survey.builds.options

    recipes = next((r for r in others if built(r, web_chat) or built(r, None)), usual)
    missed = None
    if web_chat in survey.builds.missed_chats and not built(recipes, web_chat):
        missed, web_chat = survey.builds.missed_chats[web_chat or ""], None
    contents, folder = named(recipes, web_chat)
    libraries = ["$ORIGIN", *(path for recipe in recipes for path in recipe.libraries)]
    cmake = (
        *(_portable(survey) if chain else _ALWAYS),
        *_RPC * rpc,
        *_version(source),
        f"-DCMAKE_INSTALL_RPATH={';'.join(libraries)}",
        *(option for recipe in recipes for option in recipe.cmake),
        *settings.llama_cmake_args,
    )

    each = max(backend.sizes["job"] for backend in stack.hardware.used)
    maker, who = (chain.survey, chain.builder) if chain else (survey, "this host")
    jobs = max(1, min(maker.cpu.cores, maker.memory.available // each))
    target = " and ".join(recipe.target for recipe in recipes)
    if folder in survey.builds.options:
        decision = Decision(
            "build", f"keep llama.cpp {source} for {target}", f"it is already built, in {folder}"
        )
    elif chain and maker is survey:
        decision = Decision("build", f"get llama.cpp {source} from {who}", "it is not here yet")
    elif maker.memory.total < each:
        raise Refused(
            f"building llama.cpp needs {size(each)} of RAM, "
            f"and {who} has {size(maker.memory.total)}.",
            "Give it more memory.",
        )
    else:
        decision = Decision(
            "build",
            f"build llama.cpp {source} for {target}{f' on {who}' * bool(chain)}, with {jobs} "
            f"compile job{'s' * (jobs > 1)}",
            f'"{settings.llama_ref}" is pinned to this commit; {who if chain else "the host"} has '
            f"{maker.cpu.cores} cores and {size(maker.memory.available)} of RAM free",
        )
    decisions = [decision, *(more for recipe in recipes for more in recipe.decisions)]
    if missed is not None:
        reason = (
            f"{who} could not download it ({missed}); to try again, add --data llama_retry=true"
        )
        decisions.append(Decision("web chat", "none", reason, warning=True))
    elif wants_chat and not web_chat and folder not in survey.builds.options:
        reason = 'the lock file has no web chat for this commit; "llamastead update" looks again'
        decisions.append(Decision("web chat", "none", reason))
    tools = package_manager(system).data["build"]
    record = {"format": layout.HOST_FORMAT, **contents, "tag": source.tag, "cmake": cmake}
    return Build(
        repo=settings.llama_repo,
        source=source,
        backends=names,
        architectures=tuple(a for recipe in recipes for a in recipe.architectures),
        cmake=cmake,
        packages=(*tools, *(name for setup in stack.setups for name in setup.build_packages)),
        jobs=jobs,
        folder=folder,
        record=json.dumps(record, indent=2),
        options=survey.builds.options.get(folder),
        decisions=tuple(decisions),
        intent=json.dumps(identity, sort_keys=True),
        web_chat=web_chat,
        missed_chat=missed is not None,
        builder=chain.builder if chain else None,
        rpc=rpc,
    )


def _portable(target: Survey) -> tuple[str, ...]:
    return (
        *(option.replace("NATIVE=ON", "NATIVE=OFF") for option in _ALWAYS),
        *cpu_options(target),
        # A builder need not have the driver's libraries.
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined",
    )


def _version(source: SourcePin) -> list[str]:
    tag = source.tag or ""
    # A shallow clone would call itself build 1. With no number here, the host counts the commits.
    number = tag[1:] if re.fullmatch(r"b\d+", tag) else source.build
    return [
        *([f"-DLLAMA_BUILD_NUMBER={number}"] if number else []),
        *(["-DLLAMA_BUILD_IS_DEV=OFF"] if re.fullmatch(r"v[\d.]+", tag) else []),
    ]
