"""Cards, driver, CUDA and Vulkan, chosen together from the tables in data/."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from llamastead.facts.survey import Survey
from llamastead.lock import HostPin, InstallerPin
from llamastead.planning import obstacles
from llamastead.planning.cuda import plan_cuda, requested
from llamastead.planning.decision import Decision
from llamastead.planning.driver import NO_DRIVER, Driver, plan_driver, takes_idle_cards
from llamastead.planning.guest_driver import check_hypervisor, plan_libraries
from llamastead.planning.hardware import Hardware, find_hardware
from llamastead.planning.offers import Offers
from llamastead.planning.passthrough import for_containers
from llamastead.planning.routes import Demands
from llamastead.planning.system import System
from llamastead.planning.toolkits import Cuda
from llamastead.planning.upkeep import Upkeep, plan_upkeep
from llamastead.planning.vulkan import Vulkan, plan_vulkan
from llamastead.problems import Problem, Refused
from llamastead.settings.host import Settings

_FOR_NVIDIA = {key for key in Settings.model_fields if key.startswith("nvidia_")}


@dataclass
class Stack:
    """With problems, it holds what was settled before them."""

    hardware: Hardware = field(default_factory=Hardware)
    driver: Driver = NO_DRIVER
    obstacle: obstacles.Obstacle | None = None
    upkeep: Upkeep = field(default_factory=Upkeep)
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
    offers: Offers,
    installers: Mapping[str, InstallerPin],
) -> Stack:
    stack = Stack()
    try:
        _choose(stack, settings, survey, system, locked, offers, installers)
    except Refused as refused:
        stack.problems = refused.problems
    return stack


def _choose(
    stack: Stack,
    settings: Settings,
    survey: Survey,
    system: System,
    locked: HostPin | None,
    offers: Offers,
    installers: Mapping[str, InstallerPin],
) -> None:
    hardware = stack.hardware = find_hardware(settings, survey, system)
    # A container has its host's module, whatever a setting for both of them says.
    module = (
        None if settings.nvidia_module == "auto" or survey.container else settings.nvidia_module
    )
    whole = find_hardware(settings, survey, system, with_idle=True)
    if takes_idle_cards(survey, settings.nvidia_driver, module, hardware.nvidia, whole.nvidia):
        hardware = stack.hardware = whole
    stack.decisions += hardware.decisions
    if "old-driver-copied" in survey.traits:
        choice = "first put the old driver back, and plan again"
        reason = "its replacement has not finished; if that still runs, it is waited for instead"
        stack.decisions.append(Decision("driver", choice, reason, warning=True))
    cards = hardware.nvidia
    ids = tuple(sorted(card.pci_id for card in cards))
    held = locked if locked and locked.cards == ids else HostPin(cards=ids)
    backends = hardware.backends if settings.llama_servers else ()

    ours_to_choose = settings.nvidia_driver in ("auto", "install")
    demands = Demands(
        cards,
        settings.nvidia_driver,
        held.driver if ours_to_choose else None,
        requested(settings.nvidia_cuda, survey) if "cuda" in backends else None,
        module,
    )
    if problems := list(check_hypervisor(settings, survey, hardware)):
        raise Refused.over(problems)
    libraries = plan_libraries(settings, survey, system, offers, installers) if cards else None
    driver = stack.driver = libraries or plan_driver(survey, system, demands, offers)
    stack.obstacle = obstacles.find_obstacle(driver, survey, system)
    stack.upkeep = plan_upkeep(settings, driver, cards, survey, for_containers(settings, survey))
    if cards:
        stack.decisions += [driver.decision, *obstacles.warnings(driver, survey, system)]
        stack.decisions += stack.upkeep.decisions
        stack.decisions += obstacles.foresee(driver, stack.obstacle, settings.allow_reboot)
    else:
        stack.decisions += stack.upkeep.decisions
        if unused := settings.model_dump(exclude_defaults=True, include=_FOR_NVIDIA):
            choice, reason = f"ignore {', '.join(unused)}", "no NVIDIA card is used"
            stack.decisions.append(Decision("driver", choice, reason, warning=True))

    cuda = held.cuda if settings.nvidia_cuda == "auto" else None
    if "cuda" in backends:
        stack.cuda, decision = plan_cuda(
            settings.nvidia_cuda, cuda, survey, system, cards, driver, offers
        )
        stack.decisions.append(decision)
        _check_libcuda(driver, stack.cuda, survey)
        cuda = stack.cuda.version if settings.nvidia_cuda == "auto" else None
    if "vulkan" in backends:
        stack.vulkan = plan_vulkan(hardware, driver, survey)
        stack.decisions.append(stack.vulkan.decision)

    # A driver from elsewhere was not our choice, and says nothing about the next one.
    chosen = driver.ours and not driver.in_guest and ours_to_choose
    branch = driver.branch if chosen else demands.locked
    if cards and (branch or cuda or locked):
        stack.pin = HostPin(cards=ids, driver=branch, cuda=cuda)


def _check_libcuda(driver: Driver, cuda: Cuda, survey: Survey) -> None:
    comes_with_toolkit = driver.source == cuda.source == "debian"
    missing = driver.working and survey.banner and survey.banner.cuda is None
    if missing and not comes_with_toolkit:
        raise Refused(
            f'the driver {driver.version} runs, but has no libcuda: nvidia-smi says "CUDA Version: '
            'N/A".',
            "Install the driver's libraries of exactly that version (libcuda1, or "
            "libnvidia-compute on Ubuntu), from where the driver came.",
        )
