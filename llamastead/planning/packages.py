"""What has to be installed, from which sources, and what has to go for it."""

from dataclasses import dataclass

from llamastead.base.versions import numbers
from llamastead.facts.survey import Survey
from llamastead.planning.build import llama_cpp as builds
from llamastead.planning.build.docker_image import Docker
from llamastead.planning.gpu import host_driver
from llamastead.planning.gpu.downloads import Download, Tool
from llamastead.planning.gpu.stack import Stack
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Question, Repository, package_manager


@dataclass(frozen=True)
class Packages:
    for_driver: tuple[str, ...] = ()
    for_build: tuple[str, ...] = ()
    if_offered: tuple[str, ...] = ()
    removes: tuple[str, ...] = ()
    placeholder: str = ""  # the recipe of a package that stands in for the driver
    components: tuple[str, ...] = ()
    nvidia_repository: Repository | None = None  # None: leave it as it is
    toolkit_repository: Repository | None = None
    questions: tuple[Question, ...] = ()
    installer: Download | None = None
    tools: tuple[Tool, ...] = ()

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.for_driver, *self.for_build)))

    @property
    def downloads(self) -> tuple[Download, ...]:
        archives = (archive for tool in self.tools for archive in tool.archives)
        return (*([self.installer] if self.installer else []), *archives)


def plan_packages(
    wanted_driver: str,
    survey: Survey,
    system: System,
    stack: Stack,
    build: builds.Build | None,
    docker: Docker | None = None,
    others: tuple[str, ...] = (),
) -> Packages:
    """The `others` are for its guests, its gateway and its workers."""
    driver, cuda, driver_source = stack.driver, stack.cuda, stack.driver.driver_source
    manager, compiles = package_manager(system), not (build and build.builder)
    cuda = cuda if compiles else None
    removes = tuple(host_driver.parts(survey)) if driver.replaces else ()

    def lacking(*names: str) -> tuple[str, ...]:
        return tuple(
            n for n in dict.fromkeys(names) if n not in survey.packages.installed or n in removes
        )

    wanted = list(others)
    if build:
        wanted += manager.data["base"]
        wanted += (name for setup in stack.setups for name in setup.packages)
        wanted += docker.packages if docker else ()
        if not compiles:
            wanted += manager.data["run"]
        elif not build.present:
            wanted += build.packages
    for_build = lacking(*wanted)

    new_toolkit = bool(cuda and cuda.source == "debian" and cuda.packages[0] in for_build)

    for_driver: tuple[str, ...] = ()
    if driver_source:
        # Its packages are named even if installed: one begun earlier then ends as one release,
        # and an autoremove spares a DKMS that came with the old driver.
        for_driver = (
            *lacking(*driver_source.headers),
            *driver_source.kernel_packages,
            *driver_source.packages,
        )

    questions: list[Question] = []
    repository = None
    if driver_source:
        repository = manager.without_nvidia
        if driver_source.source == "nvidia":
            exact = driver.in_guest or len(numbers(wanted_driver)) > 1
            pin = driver_source.version if exact else str(driver_source.branch)
            repository = manager.nvidia_repository(pin, survey, system)
        elif driver.in_guest and driver_source.source != "run":
            repository = Repository({**repository.files, **manager.pin(driver_source.version)})
        if driver_source.source != "run":
            questions += [(driver_source.source, name) for name in driver_source.packages]
    if cuda and cuda.source == "nvidia":
        questions += [("nvidia", name) for name in lacking(*cuda.packages)]
    from_archive = new_toolkit or (driver.source == "debian" and _has_parts(for_build))
    # On Ubuntu, several of the build's own packages are in universe.
    non_free = (
        from_archive
        or system["origin"] == "Ubuntu"
        or (driver_source and driver_source.source != "run")
    )
    return Packages(
        for_driver=for_driver,
        for_build=for_build,
        if_offered=driver_source.headers_if_offered if driver_source else (),
        removes=removes,
        placeholder=manager.placeholder(survey, removes, new_toolkit and driver.source != "debian"),
        components=tuple(system["components"]) if non_free else (),
        nvidia_repository=repository,
        toolkit_repository=docker.repository if docker else None,
        questions=tuple(questions),
        installer=driver_source.installer if driver_source else None,
        tools=tuple(tool for setup in stack.setups for tool in setup.tools if compiles),
    )


def _has_parts(packages: tuple[str, ...]) -> bool:
    return any("nvidia" in name and "container" not in name for name in packages)
