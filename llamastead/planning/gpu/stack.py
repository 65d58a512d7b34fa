"""Cards, driver and what each back end needs, chosen together from the tables in data/."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from llamastead.base.problems import Problem, Refused
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import HostPin, InstallerPin
from llamastead.planning.backends.backend import Platform, Setup
from llamastead.planning.build.toolchain import Toolchain
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import driver_faults
from llamastead.planning.gpu.driver import NO_DRIVER, Driver, plan_driver, takes_idle_cards
from llamastead.planning.gpu.driver_files import DriverFiles, plan_driver_files
from llamastead.planning.gpu.driver_sources import Requirements
from llamastead.planning.gpu.guest_driver import check_hypervisor, plan_libraries
from llamastead.planning.gpu.old_cards import about_old_cards
from llamastead.planning.gpu.provided import keeping_the_driver
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.gpu.wsl import windows_driver
from llamastead.planning.guests.passthrough import for_containers
from llamastead.planning.hardware.selection import Hardware, find_hardware
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Candidates, package_manager
from llamastead.settings.host import Settings

_FOR_NVIDIA = {key for key in Settings.model_fields if key.startswith("nvidia_")}


@dataclass
class Stack:
    """With problems, it holds what was settled before them."""

    hardware: Hardware = field(default_factory=Hardware)
    driver: Driver = NO_DRIVER
    driver_fault: driver_faults.DriverFault | None = None
    driver_files: DriverFiles = field(default_factory=DriverFiles)
    setups: list[Setup] = field(default_factory=list)  # one for each back end
    pin: HostPin | None = None  # what the lock file should hold
    decisions: list[Decision] = field(default_factory=list)
    problems: tuple[Problem, ...] = ()

    @property
    def cuda(self) -> Cuda | None:
        return next((setup.toolkit for setup in self.setups if setup.toolkit), None)


def choose_stack(
    settings: Settings,
    survey: Survey,
    system: System,
    locked: HostPin | None,
    candidates: Candidates,
    installers: Mapping[str, InstallerPin],
    toolchain: Toolchain | None = None,
) -> Stack:
    stack = Stack()
    try:
        _choose(stack, settings, survey, system, locked, candidates, installers, toolchain)
    except Refused as refused:
        stack.problems = refused.problems
    return stack


def _choose(
    stack: Stack,
    settings: Settings,
    survey: Survey,
    system: System,
    locked: HostPin | None,
    candidates: Candidates,
    installers: Mapping[str, InstallerPin],
    toolchain: Toolchain | None,
) -> None:
    hardware = stack.hardware = find_hardware(settings, survey, system)
    settings = keeping_the_driver(settings, survey, hardware.nvidia)
    # A container has its host's module, whatever a setting for both of them says.
    module = (
        None if settings.nvidia_module == "auto" or survey.os.container else settings.nvidia_module
    )
    whole = find_hardware(settings, survey, system, with_idle=True)
    if takes_idle_cards(survey, settings.nvidia_driver, module, hardware.nvidia, whole.nvidia):
        hardware = stack.hardware = whole
    stack.decisions += hardware.decisions
    if "old-driver-copied" in survey.os.traits:
        choice = "first put the old driver back, and plan again"
        reason = (
            "an earlier run did not finish replacing the driver; if that job is still running, a "
            "deploy waits for it instead"
        )
        stack.decisions.append(Decision("driver", choice, reason, warning=True))
    cards = hardware.nvidia
    ids = tuple(sorted(card.pci_id for card in cards))
    held = locked if locked and locked.cards == ids else HostPin(cards=ids)
    backends = hardware.used if settings.served else ()
    floors = (backend.driver_floor(settings, survey) for backend in backends)

    ours_to_choose = settings.nvidia_driver in ("auto", "install")
    requirements = Requirements(
        cards,
        settings.nvidia_driver,
        held.driver if ours_to_choose else None,
        next(filter(None, floors), None),
        module,
    )
    if problems := list(check_hypervisor(settings, survey, hardware)):
        raise Refused.over(problems)
    libraries = plan_libraries(settings, survey, system, candidates, installers) if cards else None
    borrowed = libraries or windows_driver(settings.nvidia_driver, survey, hardware)
    driver = borrowed or plan_driver(survey, system, requirements, candidates)
    stack.decisions += about_old_cards(settings, survey, driver) if hardware.cards else ()
    stack.driver = driver
    stack.driver_fault = driver_faults.find_driver_fault(driver, survey, system)
    stack.driver_files = plan_driver_files(
        settings, driver, cards, survey, for_containers(settings, survey), package_manager(system)
    )
    if cards:
        stack.decisions += [driver.decision, *driver_faults.warnings(driver, survey, system)]
        stack.decisions += stack.driver_files.decisions
        stack.decisions += driver_faults.foresee(driver, stack.driver_fault, settings.allow_reboot)
    else:
        stack.decisions += stack.driver_files.decisions
        if unused := settings.model_dump(exclude_defaults=True, include=_FOR_NVIDIA):
            choice, reason = f"ignore {', '.join(unused)}", "no NVIDIA card is used"
            stack.decisions.append(Decision("driver", choice, reason, warning=True))

    platform = Platform(
        settings, survey, system, hardware.cards, driver, held, candidates, toolchain
    )
    for backend in backends:
        stack.setups.append(setup := backend.set_up(platform))
        stack.decisions += setup.decisions
        if setup.problems:
            raise Refused.over(setup.problems)

    cuda = stack.cuda.version if stack.cuda else held.cuda
    cuda = cuda if settings.nvidia_cuda == "auto" else None
    # A driver from elsewhere was not our choice, and says nothing about the next one.
    chosen = driver.ours and not driver.in_guest and ours_to_choose
    branch = driver.branch if chosen else requirements.locked
    if cards and (branch or cuda or locked):
        stack.pin = HostPin(cards=ids, driver=branch, cuda=cuda)
