"""Which packages are missing, and whether what apt proposes for them is safe."""

import re
from dataclasses import dataclass

from llamastead.facts.survey import Survey
from llamastead.planning import build as builds
from llamastead.planning.cuda import Cuda
from llamastead.planning.driver import Driver
from llamastead.planning.system import System
from llamastead.problems import Refused

BASE = ("ca-certificates", "curl", "openssl")
PLACEHOLDER = "llamastead-host-driver"

_OF_THE_DRIVER = re.compile(
    r"libcuda1|libnvidia-(?!ml-dev).*|firmware-nvidia-.*|xserver-xorg-video-nvidia.*"
    r"|nvidia-(?!cuda-|profiler|opencl-dev).*"
)


@dataclass(frozen=True)
class Packages:
    missing: tuple[str, ...] = ()
    if_offered: tuple[str, ...] = ()
    components: tuple[str, ...] = ()
    placeholder: str = ""  # a control file


def plan_packages(
    survey: Survey, system: System, driver: Driver, cuda: Cuda | None, build: builds.Build | None
) -> Packages:
    wanted = [*driver.packages]
    if build:
        wanted += BASE
        wanted += cuda.packages if cuda else ()
        wanted += () if build.present else builds.PACKAGES
    missing = tuple(name for name in dict.fromkeys(wanted) if name not in survey.packages)
    toolkit = bool(cuda and cuda.source == "debian" and cuda.packages[0] in missing)
    # Debian's toolkit depends on Debian's driver libraries, which would overwrite any others.
    outside_dpkg = driver.source == "host" and "libcuda1" not in survey.packages
    return Packages(
        missing=missing,
        if_offered=driver.packages_if_offered,
        components=tuple(system["components"]) if toolkit or driver.packages else (),
        placeholder=_placeholder() if toolkit and outside_dpkg else "",
    )


def _placeholder() -> str:
    # The toolkit's own requirement on the driver is checked in cuda.py, by NVIDIA's real floor.
    return (
        f"Package: {PLACEHOLDER}\n"
        "Version: 1\n"
        "Architecture: all\n"
        "Maintainer: llamastead <root@localhost>\n"
        "Provides: libcuda.so.1 (= 9999), libnvidia-ml.so.1 (= 9999)\n"
        "Description: tells apt that the NVIDIA driver is installed by other means\n"
    )


def check_simulation(simulation: str, driver: Driver) -> None:
    if removed := re.findall(r"(?m)^(?:Remv|Purg) (\S+)", simulation):
        raise Refused(
            f"to install what is needed, apt would remove {', '.join(removed[:20])}.",
            "Nothing was installed. If those can go, remove them yourself and deploy again.",
        )
    if driver.action != "keep":
        return
    # Debian's own driver may gain a missing library; nothing of any driver may be replaced.
    touched = [
        name
        for name, old_version in re.findall(r"(?m)^Inst ([^\s:]+)\S* (\[)?", simulation)
        if _OF_THE_DRIVER.fullmatch(name) and (old_version or driver.source != "debian")
    ]
    if touched:
        raise Refused(
            f"installing CUDA from apt would change the host's driver: {', '.join(touched[:20])}.",
            "Nothing was installed. Install a toolkit from where the driver came, and set "
            '"nvidia_cuda" to its folder.',
        )
