"""Cards, driver, CUDA and Vulkan, chosen together from the tables in data/."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from llamastead.base.problems import Problem, Refused
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import HostPin, InstallerPin
from llamastead.planning.apt.candidates import AptCandidates
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import driver_faults
from llamastead.planning.gpu.cuda import plan_cuda, requested
from llamastead.planning.gpu.driver import NO_DRIVER, Driver, plan_driver, takes_idle_cards
from llamastead.planning.gpu.driver_files import DriverFiles, plan_driver_files
from llamastead.planning.gpu.driver_sources import Requirements
from llamastead.planning.gpu.guest_driver import check_hypervisor, plan_libraries
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.gpu.vulkan import Vulkan, plan_vulkan
from llamastead.planning.guests.passthrough import for_containers
from llamastead.planning.hardware.selection import Hardware, find_hardware
from llamastead.planning.hardware.system import System
from llamastead.settings.host import Settings

_FOR_NVIDIA = {key for key in Settings.model_fields if key.startswith("nvidia_")}


@dataclass
class Stack:
    """With problems, it holds what was settled before them."""

    hardware: Hardware = field(default_factory=Hardware)
    driver: Driver = NO_DRIVER
    driver_fault: driver_faults.DriverFault | None = None
    driver_files: DriverFiles = field(default_factory=DriverFiles)
    cuda: Cuda | None = None
    vulkan: Vulkan | None = None
    pin: HostPin | None = None  # what the lock should hold
    decisions: list[Decision] = field(default_factory=list)
    problems: tuple[Problem, ...] = ()


def choose_stack(
    settings: Settings,
    survey: Survey,
    system: System,
    locked: HostPin | None,
    apt_candidates: AptCandidates,
    installers: Mapping[str, InstallerPin],
) -> Stack:
    stack = Stack()
    try:
        _choose(stack, settings, survey, system, locked, apt_candidates, installers)
    except Refused as refused:
        stack.problems = refused.problems
    return stack


def _choose(
    stack: Stack,
    settings: Settings,
    survey: Survey,
    system: System,
    locked: HostPin | None,
    apt_candidates: AptCandidates,
    installers: Mapping[str, InstallerPin],
) -> None:
    hardware = stack.hardware = find_hardware(settings, survey, system)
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
        reason = "its replacement has not finished; if that still runs, it is waited for instead"
        stack.decisions.append(Decision("driver", choice, reason, warning=True))
    cards = hardware.nvidia
    ids = tuple(sorted(card.pci_id for card in cards))
    held = locked if locked and locked.cards == ids else HostPin(cards=ids)
    backends = hardware.backends if settings.llama_servers else ()

    ours_to_choose = settings.nvidia_driver in ("auto", "install")
    requirements = Requirements(
        cards,
        settings.nvidia_driver,
        held.driver if ours_to_choose else None,
        requested(settings.nvidia_cuda, survey) if "cuda" in backends else None,
        module,
    )
    if problems := list(check_hypervisor(settings, survey, hardware)):
        raise Refused.over(problems)
    libraries = (
        plan_libraries(settings, survey, system, apt_candidates, installers) if cards else None
    )
    driver = stack.driver = libraries or plan_driver(survey, system, requirements, apt_candidates)
    stack.driver_fault = driver_faults.find_driver_fault(driver, survey, system)
    stack.driver_files = plan_driver_files(
        settings, driver, cards, survey, for_containers(settings, survey)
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

    cuda = held.cuda if settings.nvidia_cuda == "auto" else None
    if "cuda" in backends:
        stack.cuda, decision = plan_cuda(
            settings.nvidia_cuda, cuda, survey, system, cards, driver, apt_candidates
        )
        stack.decisions.append(decision)
        _check_libcuda(driver, stack.cuda, survey)
        cuda = stack.cuda.version if settings.nvidia_cuda == "auto" else None
    if "vulkan" in backends:
        stack.vulkan = plan_vulkan(hardware, driver, survey)
        stack.decisions.append(stack.vulkan.decision)

    # A driver from elsewhere was not our choice, and says nothing about the next one.
    chosen = driver.ours and not driver.in_guest and ours_to_choose
    branch = driver.branch if chosen else requirements.locked
    if cards and (branch or cuda or locked):
        stack.pin = HostPin(cards=ids, driver=branch, cuda=cuda)


def _check_libcuda(driver: Driver, cuda: Cuda, survey: Survey) -> None:
    comes_with_toolkit = driver.source == cuda.source == "debian"
    missing = driver.working and survey.driver.banner and survey.driver.banner.cuda is None
    if missing and not comes_with_toolkit:
        raise Refused(
            f'the driver {driver.version} runs, but has no libcuda: nvidia-smi says "CUDA Version: '
            'N/A".',
            "Install the driver's libraries of exactly that version (libcuda1, or "
            "libnvidia-compute on Ubuntu), from where the driver came.",
        )
