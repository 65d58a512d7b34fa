"""Which layer prevents a server's memory lock: the hypervisor, Docker, the unit or llama.cpp."""

from collections.abc import Mapping

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused, size
from llamastead.facts import procfs
from llamastead.facts.guest import parse_guest
from llamastead.facts.survey import Survey
from llamastead.planning.guests import hypervisor_lines

_FOR_THE_ENGINE = (
    'Remove LimitMEMLOCK from "systemctl cat containerd docker", or set it to infinity. Then '
    "restart both, which restarts their containers."
)


def docker_limit(survey: Survey) -> int:
    """The most that a container can be given, as a compose file spells it."""
    limits = [
        limit for limit in (survey.memory.memlock, survey.docker.memlock) if limit is not None
    ]
    return min(limits) if limits and not survey.memory.may_raise_limits else -1


def check_limits(name: str, need: int, survey: Survey, in_docker: bool) -> Problem | None:
    if survey.memory.lockable is not None and survey.memory.lockable < need:
        return Problem(
            f'server "{name}" wants mlock, but this container may lock only '
            f"{size(survey.memory.lockable)}, and it needs at least {size(need)}: that is the "
            "hypervisor's memlock limit.",
            f'{hypervisor_lines.for_mlock(survey.guest)} Or set "mlock" to False.',
        )
    engine = survey.docker.memlock
    if in_docker and survey.guest.unprivileged and engine is not None and engine < need:
        return Problem(
            f'server "{name}" wants mlock, but Docker\'s engine may lock only {size(engine)}, '
            f"and it needs at least {size(need)}.",
            _FOR_THE_ENGINE,
        )
    return None


def not_locked(
    name: str, evidence: Mapping[str, str], in_docker: bool, locked: int, need: int
) -> Refused:
    """From the outermost layer in, since a limit is inherited."""

    def low(section: str, soft: bool = False) -> str:
        limit = procfs.memlock_limit(evidence.get(section, ""), soft)
        return size(limit) if limit is not None and limit < need else ""

    cause = f"it has locked {size(locked)} of the {size(need)} of weights that it keeps in RAM"
    unit = layout.unit_name(name)
    own = layout.compose_override(name) if in_docker else evidence.get("drop-ins", "").strip()
    if "failed to mlock" not in evidence.get("log", ""):
        if locked:
            return Refused(
                f"{cause}: llama.cpp locked only a part.",
                'Set "lazy-mode" to "off" in "args" if the model reads some tensors from disk.',
            )
        return Refused(
            f"{cause}: llama.cpp did not ask to lock them.",
            f'Check that nothing in {own or unit} or in "env" changes its load mode.',
        )
    if not (limit := low("limits", soft=True)):
        return Refused(
            f"{cause}, although its memlock limit is high enough.",
            "Free that much of the host's RAM.",
        )

    guest = parse_guest(evidence)
    may_be_capable = (
        not guest.unprivileged
        and procfs.capabilities(evidence.get("init-status", ""), "CapBnd") & procfs.CAP_IPC_LOCK
    )
    if "init-limits" in evidence and not may_be_capable and low("init-limits"):
        return Refused(
            f"{cause}: the hypervisor's memlock limit for this container is {low('init-limits')}.",
            hypervisor_lines.for_mlock(guest),
        )
    if in_docker and not may_be_capable and low("docker-limits"):
        return Refused(
            f"{cause}: the memlock limit of Docker's engine is {low('docker-limits')}.",
            _FOR_THE_ENGINE,
        )
    capable = procfs.capabilities(evidence.get("status", ""), "CapEff") & procfs.CAP_IPC_LOCK
    capability = (
        "CAP_IPC_LOCK has no effect in a user namespace" if capable else "it lacks CAP_IPC_LOCK"
    )
    if in_docker:
        return Refused(
            f"{cause}: its memlock limit is {limit}, from its Docker container, and {capability}.",
            f"Remove ulimits, entrypoint and capability settings from {own}.",
        )
    return Refused(
        f"{cause}: its memlock limit is {limit}, from its systemd unit, and {capability}.",
        "Remove PrivateUsers, LimitMEMLOCK, CapabilityBoundingSet and AmbientCapabilities from "
        f"{own or f'your own drop-ins for {unit}'}, and deploy again.",
    )
