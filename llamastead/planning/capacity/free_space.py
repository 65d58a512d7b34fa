"""Whether the disks and the RAM can take what is planned."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from llamastead.base import layout
from llamastead.base.problems import Problem, size
from llamastead.facts.survey import Survey
from llamastead.planning.build.docker_image import Docker
from llamastead.planning.build.llama_cpp import Build
from llamastead.planning.decision import Decision
from llamastead.planning.hardware.system import System
from llamastead.planning.models.files import ModelFile
from llamastead.planning.package_manager import package_manager
from llamastead.planning.packages import Packages
from llamastead.planning.proof.memory_lock import check_limits
from llamastead.planning.servers.server import ServerPlan
from llamastead.settings.host import Settings

MIB = 2**20
SPARE_DISK = 256 * MIB
SPARE_RAM = 512 * MIB
_UNPACKED = 3  # times the size of an archive or of NVIDIA's installer
_KERNEL_SIZE = 120 * MIB  # the headers bring the newest kernel, with its initramfs
DOCKER_DATA = "/var/lib/docker"
# Even with all layers on a card, the token embeddings stay in RAM.
_LEAST_HOST_WEIGHTS = 64 * MIB
_OTHER_WAYS = {
    "models": (
        'or set "llama_models_dir" to a writable folder and list this one in "llama_model_sources"'
    ),
    "the archive": 'or move it from "llama_model_archive" to "llama_model_sources"',
}


def check_disks(
    survey: Survey,
    settings: Settings,
    system: System,
    packages: Packages,
    build: Build | None,
    files: Sequence[ModelFile],
    docker: Docker | None = None,
    compiles: bool = False,
) -> Iterator[Problem | Decision]:
    """With `compiles`, the survey is that of the build's builder."""
    known = package_manager(system).data
    installed = sum(
        count * MIB
        for pattern, count in known["sizes"].items()
        for name in packages.missing
        if re.fullmatch(pattern, name)
    )
    headers = any(name.startswith("linux-") for name in packages.missing)
    installer = packages.installer.size if packages.installer else 0
    archives = sum(download.size for download in packages.downloads) - installer
    needs = [
        ("/usr", "packages", installed),
        (known["downloads"], "their downloads", installed // 3),
        ("/boot", "a kernel", _KERNEL_SIZE * headers),
        ("/usr", "the driver", installer * _UNPACKED),
        (layout.CACHE, "downloads", archives + installer * (1 + _UNPACKED)),
        (layout.BUILDS, "CUDA", archives * _UNPACKED),
        # Files with one hash are linked.
        (
            settings.llama_models_dir,
            "models",
            sum({f.sha256: f.to_come for f in files if f.to_come}.values()),
        ),
        (
            settings.llama_model_archive or "",
            "the archive",
            sum(f.size for f in files if f.to_archive),
        ),
    ]
    if build and build.builder and not (build.present or compiles):
        # As an image does, it brings its libraries, unless an earlier build has them.
        needs.append(
            (layout.BUILDS, "the build", build.disk("build" if survey.builds.options else "image"))
        )
    elif build and not build.present:
        work, result = build.disk("work"), build.disk("build")
        needs += [(layout.CACHE, "compiling", work), (layout.BUILDS, "the build", result)]

    if build and docker and not docker.image.present:
        image = build.disk("image")
        needs += [(layout.CACHE, "gathering the image", image), (DOCKER_DATA, "the image", image)]

    by_disk = defaultdict(list)
    for folder, purpose, count in needs:
        disk = survey.storage.disks.get(folder)
        if count and (disk is None or not disk.writable):
            cause = f"{folder} is needed for {purpose}, and is not a writable folder."
            yield Problem(
                cause,
                f"Make it a writable folder, {_OTHER_WAYS.get(purpose, 'then deploy again')}.",
            )
        elif count and disk:
            by_disk[disk.device].append((folder, purpose, count))

    for shares in by_disk.values():
        folder = max(shares, key=lambda share: share[2])[0]
        free, total = survey.storage.disks[folder].free, sum(count for _, _, count in shares)
        parts = ", ".join(f"{size(count)} for {purpose}" for _, purpose, count in shares)
        spare = 0 if folder == "/boot" else SPARE_DISK  # often a small partition of its own
        if total + spare <= free:
            yield Decision(
                "disk",
                f"use {size(total)} of the {size(free)} free at {folder}",
                f"the deploy needs {parts}",
            )
            continue
        elsewhere = any(purpose == "models" for _, purpose, _ in shares)
        yield Problem(
            f"the disk of {folder} has {size(free)} free, and needs {size(total + spare)}: "
            + (f"{parts}, and {size(spare)} to spare." if spare else f"{parts}."),
            f"Free {size(total + spare - free)} there"
            + (', or set "llama_models_dir" to a folder on a larger disk.' if elsewhere else ".")
            + " tasks/prune.py deletes the files that no server needs."
            * bool(survey.builds.options),
        )


def check_memory(survey: Survey, servers: Sequence[ServerPlan]) -> Iterator[Problem | Decision]:
    """Counts only what is certain: the weights of servers on the CPU."""
    running = [server for server in servers if server.runs]
    for server in running:
        need = (
            _LEAST_HOST_WEIGHTS
            if server.placement.devices or server.settings.workers
            else _weights([server])
        )
        in_docker = bool(server.generation.compose)
        if server.settings.mlock and (low := check_limits(server.name, need, survey, in_docker)):
            yield low

    on_cpu = [
        server for server in running if not (server.placement.devices or server.settings.workers)
    ]
    locking = [server for server in on_cpu if server.settings.mlock]
    ram = f"this host has {size(survey.memory.total)} of RAM"
    if locking and _weights(locking) + SPARE_RAM > survey.memory.total:
        names = ", ".join(f'"{server.name}"' for server in locking)
        yield Problem(
            f"{names} would lock {size(_weights(locking))} of weights in memory, and {ram}, of "
            f"which the system needs {size(SPARE_RAM)}.",
            'Take a smaller quant, add memory, or set "mlock" to False.',
        )
    elif on_cpu:
        fits = _weights(on_cpu) + SPARE_RAM <= survey.memory.total
        reason = (
            ram if fits else f"{ram}, so the weights will be read from disk for each token, slowly"
        )
        yield Decision("RAM", f"hold {size(_weights(on_cpu))} of weights", reason, warning=not fits)


def _weights(servers: Sequence[ServerPlan]) -> int:
    """A file that two servers map is in memory once."""
    files = (f for server in servers for f in (*server.files.weights, *server.files.draft))
    return sum({f.sha256 or f.path: f.size for f in files}.values())
