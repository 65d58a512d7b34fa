"""What to build, and the name that says what is in it."""

import hashlib
import json
import re
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.base.problems import Refused, size
from llamastead.base.versions import numbers
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import SourcePin
from llamastead.planning.build.cache_types import extra_kernels
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.stack import Stack
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.settings.host import Settings

_PACKAGES = ("build-essential", "ccache", "cmake", "git", "libssl-dev", "ninja-build")
_FOR_VULKAN = ("glslc", "libvulkan-dev", "spirv-headers")
TOOLS = ("llama-bench", "llama-fit-params")
RAM_FOR_A_JOB = 3 * 2**29
RAM_FOR_A_GPU_JOB = 2 * 2**30

# The flags that -march=native turns into instructions. Others come and go with microcode.
_INSTRUCTIONS = re.compile(r"(avx|amx|sse|ssse|bmi|fma).*|f16c|pni|abm|popcnt|movbe|gfni|vaes")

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


@dataclass(frozen=True)
class Build:
    repo: str
    source: SourcePin
    backends: tuple[str, ...]
    architectures: tuple[str, ...]
    cmake: tuple[str, ...]
    jobs: int
    folder: str
    record: str
    options: frozenset[str] | None  # what its llama-server accepts, once it exists
    decisions: tuple[Decision, ...]
    intent: str  # its identity, less what other servers and the Hub have a say in
    web_chat: str | None  # the hash of the archive to build in
    missed_chat: bool  # one is pinned, but this host could not get it

    @property
    def present(self) -> bool:
        return self.options is not None

    @property
    def packages(self) -> tuple[str, ...]:
        return (*_PACKAGES, *(_FOR_VULKAN if "vulkan" in self.backends else ()))


def plan_build(settings: Settings, survey: Survey, source: SourcePin, stack: Stack) -> Build:
    cuda, backends = stack.cuda, list(stack.hardware.backends)
    capabilities = {card.capability for card in stack.hardware.cards if card.capability and cuda}
    architectures = sorted((name.replace(".", "") for name in capabilities), key=int)
    identity = {
        "commit": source.commit,
        "backends": backends,
        "cuda_architectures": architectures,
        "cuda": [cuda.version, cuda.nvcc] if cuda else None,
        "cpu": sorted(filter(_INSTRUCTIONS.fullmatch, survey.cpu.flags)),
        "cmake_args": settings.llama_cmake_args,
    }
    own = " ".join(settings.llama_cmake_args)
    kernels = extra_kernels(settings.llama_servers.values()) if cuda else []
    kernels = [] if re.search("GGML_CUDA_FA_(ALL_)?QUANTS", own) else kernels
    wants_chat = settings.llama_web_chat and not re.search(r"LLAMA_\w+_(WEB)?UI\b", own)
    web_chat = source.web_chat if wants_chat else None

    compression = table("cuda")["compression"]
    compresses = bool(
        cuda
        and numbers(cuda.version) >= numbers(compression["since"])
        and "GGML_CUDA_COMPRESSION_MODE" not in own
    )
    too_old = numbers(stack.driver.version or "0") < numbers(compression["driver"])
    uncompressed = compresses

    def named(chat: str | None) -> tuple[dict[str, object], str]:
        # Left out when empty, so that the builds of earlier releases keep their names.
        more = {"flash_attention": kernels, "web_chat": chat, "uncompressed": uncompressed}
        whole: dict[str, object] = {
            **identity,
            **{key: value for key, value in more.items() if value},
        }
        digest = hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()
        return whole, f"{layout.BUILDS}/{source.commit[:12]}-{'-'.join(backends)}-{digest[:8]}"

    # Any driver runs an uncompressed build, so a newer driver is no reason to compile again.
    has_one = any(named(chat)[1] in survey.builds.options for chat in (web_chat, None))
    uncompressed = compresses and (too_old or has_one)
    missed = None
    if web_chat in survey.builds.missed_chats and named(web_chat)[1] not in survey.builds.options:
        missed, web_chat = survey.builds.missed_chats[web_chat or ""], None
    contents, folder = named(web_chat)
    cmake = (
        *_ALWAYS,
        *_version(source),
        *_backend(cuda, architectures),
        *([f"-DGGML_CUDA_FA_QUANTS={';'.join(kernels)}"] if kernels else []),
        *([compression["option"]] if uncompressed else []),
        *(["-DGGML_VULKAN=ON"] if stack.vulkan else []),
        *settings.llama_cmake_args,
    )

    each = RAM_FOR_A_JOB if backends == ["cpu"] else RAM_FOR_A_GPU_JOB
    jobs = max(1, min(survey.cpu.cores, survey.memory.available // each))
    code = ", ".join(f"sm_{architecture}" for architecture in architectures)
    names = {"cuda": f"CUDA {code}", "vulkan": "Vulkan", "cpu": "the CPU"}
    target = " and ".join(names[backend] for backend in backends)
    if folder in survey.builds.options:
        decision = Decision("build", f"keep llama.cpp {source} for {target}", f"it is in {folder}")
    elif survey.memory.total < each:
        raise Refused(
            f"building llama.cpp needs {size(each)} of RAM, "
            f"and this host has {size(survey.memory.total)}.",
            "Give it more memory.",
        )
    else:
        decision = Decision(
            "build",
            f"build llama.cpp {source} for {target}, {jobs} at a time",
            f'"{settings.llama_ref}" stands for it; {survey.cpu.cores} cores, '
            f"{size(survey.memory.available)} of RAM free",
        )
    decisions = [decision]
    if kernels:
        reason = "the servers' cache types need more than the default"
        decisions.append(Decision("build", f"flash attention for {', '.join(kernels)}", reason))
    if uncompressed and too_old:
        reason = f"a driver before {compression['driver']} cannot unpack them"
        decisions.append(Decision("build", "leave its kernels uncompressed", reason))
    if missed is not None:
        reason = f"this host could not get it ({missed}); to try again: --data llama_retry=true"
        decisions.append(Decision("web chat", "none", reason, warning=True))
    elif wants_chat and not web_chat and folder not in survey.builds.options:
        reason = 'the lock has none for this commit; "llamastead update" looks again'
        decisions.append(Decision("web chat", "none", reason))
    record = {"format": layout.HOST_FORMAT, **contents, "tag": source.tag, "cmake": cmake}
    return Build(
        repo=settings.llama_repo,
        source=source,
        backends=tuple(backends),
        architectures=tuple(architectures),
        cmake=cmake,
        jobs=jobs,
        folder=folder,
        record=json.dumps(record, indent=2),
        options=survey.builds.options.get(folder),
        decisions=tuple(decisions),
        intent=json.dumps(identity, sort_keys=True),
        web_chat=web_chat,
        missed_chat=missed is not None,
    )


def _version(source: SourcePin) -> list[str]:
    tag = source.tag or ""
    # A shallow clone would call itself build 1. With no number here, the host counts the commits.
    number = tag[1:] if re.fullmatch(r"b\d+", tag) else source.build
    return [
        *([f"-DLLAMA_BUILD_NUMBER={number}"] if number else []),
        *(["-DLLAMA_BUILD_IS_DEV=OFF"] if re.fullmatch(r"v[\d.]+", tag) else []),
    ]


def _backend(cuda: Cuda | None, architectures: list[str]) -> list[str]:
    if cuda is None:
        return ["-DCMAKE_INSTALL_RPATH=$ORIGIN"]
    # A toolkit outside /usr is on no library path.
    root = cuda.root
    libraries = "" if root == "/usr" else f";{root}/lib64;{root}/lib"
    return [
        f"-DCMAKE_INSTALL_RPATH=$ORIGIN{libraries}",
        "-DGGML_CUDA=ON",
        f"-DCMAKE_CUDA_COMPILER={cuda.nvcc}",
        f"-DCMAKE_CUDA_HOST_COMPILER=/usr/bin/{cuda.compiler}",
        *([] if root == "/usr" else [f"-DCUDAToolkit_ROOT={root}"]),
        # Machine code only: a driver older than the toolkit cannot compile its PTX.
        f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(f'{a}-real' for a in architectures)}",
    ]
