"""Which of a host's cards are used, and which back ends are built for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.survey import Survey
from llamastead.planning.backends.backend import Backend, backends
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.host_driver import find_host_driver
from llamastead.planning.guests.passthrough import for_containers
from llamastead.planning.hardware.cards import (
    FOR_THE_CPU,
    NVIDIA,
    Card,
    can_run,
    generation_of,
    idle_cards,
    nvidia_cards,
    old_cards,
    other_cards,
    too_old_to_use,
)
from llamastead.planning.hardware.system import System
from llamastead.settings.args import value_of
from llamastead.settings.host import Settings

_IN_WINDOWS = (
    'If there is one, install or update its driver in Windows, and run "wsl --update" and '
    '"wsl --shutdown" there.'
)


@dataclass(frozen=True)
class Hardware:
    """NVIDIA's cards come first, then other cards, then integrated GPUs, each in PCI order."""

    cards: tuple[Card, ...] = ()
    backends: tuple[str, ...] = ("cpu",)
    decisions: tuple[Decision, ...] = ()

    @property
    def used(self) -> tuple[Backend, ...]:
        return backends(self.backends)

    @property
    def on_gpu(self) -> bool:
        return any(backend.vendors for backend in self.used)

    @property
    def nvidia(self) -> tuple[Card, ...]:
        return tuple(card for card in self.cards if card.capability)


def find_hardware(
    settings: Settings, survey: Survey, system: System, with_idle: bool = False
) -> Hardware:
    asked = backends(settings.llama_backends or ())
    used = tuple(backend for backend in asked if backend.vendors)
    if asked and not used:
        decision = Decision(
            "cards", "none: the CPU serves", '"llama_backends" asks only for the CPU'
        )
        return Hardware(decisions=(decision,))
    if why := _why_unneeded(settings, survey):
        return Hardware(decisions=(Decision("cards", "none", why),))
    nvidia = nvidia_cards(settings, survey)
    # In a container, sysfs shows the cards that were not passed in, too.
    unpassed = survey.guest.lxc and not survey.guest.nodes and any(other_cards(survey))
    if unpassed and _need_no_nvidia(asked):
        nvidia = ()
    if with_idle:
        nvidia = tuple(sorted(nvidia + idle_cards(survey, nvidia), key=lambda card: card.address))
    others = sorted(other_cards(survey), key=lambda card: card.integrated)
    only_for_guests = settings.guests and not settings.served
    if not nvidia and not _need_no_nvidia(used) and not only_for_guests:
        _check_none_is_missing(settings, survey, used)
    if not used and nvidia:
        used = (_best_for(nvidia[0], system),)
    elif not used and others and not others[0].integrated:
        best = _best_for(others[0], system)
        # A card that the kernel does not drive is no reason to stop what serves from the CPU.
        has_servers = any(server.launcher for server in survey.servers.deployed.values())
        on_cpu = has_servers and not _was_deployed_on(best, settings, survey)
        used = () if best.why_unbuildable(system) or (on_cpu and not others[0].driven) else (best,)
    cards = (*nvidia, *(card for card in others if any(each.drives(card) for each in used)))
    _check_buildable(used, survey, system)
    if not cards:
        if not unpassed and (old := old_cards(survey)):
            raise too_old_to_use(old[0].pci_id)
        _check_none_is_wanted(settings, survey, used)
    names = sorted(backend.name for backend in used)

    decisions = [_decision(n, card, settings, survey) for n, card in enumerate(cards)]
    decisions += _doubts(settings, survey, nvidia)
    decisions += [
        _unused(card, system, names if cards else []) for card in others if card not in cards
    ]
    if not used and survey.os.is_wsl:
        reason = f"WSL shows no NVIDIA card. {_IN_WINDOWS}".removesuffix(".")
        decisions.append(Decision("cards", "no GPU: the CPU serves", reason))
    elif not used:
        decisions.append(
            Decision(
                "cards",
                "no GPU: the CPU serves",
                "no card is used"
                if others or any(d.driver == "vfio-pci" for d in survey.cards.pci)
                else "there is no supported card on the PCI bus",
            )
        )
    return Hardware(cards, tuple(names) or Hardware.backends, tuple(decisions))


def _best_for(card: Card, system: System) -> Backend:
    able = (backend for backend in backends() if backend.drives(card))
    return min(able, key=lambda backend: bool(backend.why_unbuildable(system)))


def _need_no_nvidia(chosen: Sequence[Backend]) -> bool:
    return bool(chosen) and all(backend.drives_other_makes for backend in chosen)


def for_other_makes() -> Backend:
    """The one to suggest for a card that is not NVIDIA's."""
    return max(backends(), key=lambda backend: len(backend.vendors))


def _why_unneeded(settings: Settings, survey: Survey) -> str | None:
    if settings.served:
        return None
    if survey.guest.lxc:
        passed = survey.guest.nodes
        return None if passed else "it has no servers, and its host has passed no NVIDIA card in"
    if _needs_driver_without_servers(settings, survey):
        return None
    why = "it has no servers" + ", and no container asks for a card" * bool(settings.guests)
    if not survey.driver.module and any(device.vendor == NVIDIA for device in survey.cards.pci):
        why += '; to install a driver anyway, set "nvidia_driver" to "install"'
    return why


def _needs_driver_without_servers(settings: Settings, survey: Survey) -> bool:
    if settings.nvidia_driver not in ("auto", "keep") or for_containers(settings, survey):
        return True
    present, record = find_host_driver(survey), survey.driver.record
    if (present and present.ours) or (record and not record.finished):
        return True
    # Another's driver is only ever kept. Where it works, status still reports on its cards.
    listed = survey.driver.listed_cards
    if listed and all(generation_of(card.pci_id) for card in listed):
        return True
    # Or we have files to write around it, or to take back.
    written = survey.driver.files.keys() - {layout.WAKE, layout.WAKE_UNIT}
    return bool(
        survey.driver.module and (settings.guests or settings.nvidia_power_limit or written)
    )


def _was_deployed_on(backend: Backend, settings: Settings, survey: Survey) -> bool:
    if settings.roles.main and any(f" {backend.prefix}" in t for t in survey.worker.launchers):
        return True
    launches = filter(None, (server.launch for server in survey.servers.deployed.values()))
    lists = (
        value_of(model.options, "--device") or "" for each in launches for model in each.models
    )
    return bool(settings.llama_servers) and any(each.startswith(backend.prefix) for each in lists)


def _check_none_is_missing(settings: Settings, survey: Survey, used: Sequence[Backend]) -> None:
    if held := [d for d in survey.cards.pci if d.vendor == NVIDIA and d.driver == "vfio-pci"]:
        raise Refused(
            f"the card {held[0].pci_id} is held by vfio-pci, for a virtual machine.",
            "Deploy to that machine; or take its id out of /etc/modprobe.d and the kernel's "
            f"command line, and reboot. {FOR_THE_CPU}",
        )
    theirs = [each for each in backends() if each.vendors and not each.drives_other_makes]
    old = old_cards(survey)
    if old and any(each in used for each in theirs):
        raise too_old_to_use(old[0].pci_id)
    signs = {
        **{f'"llama_backends" asks for {each.label}': each in used for each in theirs},
        "its driver is loaded": bool(survey.driver.module and not old),
        "a server here was deployed on one": any(
            _was_deployed_on(each, settings, survey) for each in theirs
        ),
    }
    if survey.os.is_wsl and (smi := survey.driver.smi):
        signs[f'WSL has nvidia-smi, which says "{smi.complaint}"'] = True
    if why := next((sign for sign, present in signs.items() if present), None):
        cause = f"no NVIDIA card can be seen, though {why}."
        if survey.os.is_wsl:
            raise Refused(cause, f"{_IN_WINDOWS} {FOR_THE_CPU}")
        raise Refused(
            cause,
            "Check that the card is seated, or passed to this guest. For a card of another make, "
            f'set "llama_backends" to ["{for_other_makes().name}"]. {FOR_THE_CPU}',
        )


def _check_buildable(used: Sequence[Backend], survey: Survey, system: System) -> None:
    for backend in used:
        if why := backend.why_unbuildable(system):
            raise Refused(
                f"the {backend.label} back end cannot be built on {survey.os.name}: {why}.",
                f'Move to a newer release, or take "{backend.name}" out of "llama_backends".',
            )


def _check_none_is_wanted(settings: Settings, survey: Survey, used: Sequence[Backend]) -> None:
    """For a host on which no card is used."""
    servers = settings.llama_servers.values()
    for backend in (each for each in backends() if each.drives_other_makes):
        own_choice = any(backend.variable in server.env for server in servers)
        if backend in used and _need_no_nvidia(used) and not own_choice:
            why = '"llama_backends" asks for that back end'
        elif not used and _was_deployed_on(backend, settings, survey):
            why = "a server here was deployed on one"
        else:
            continue
        raise Refused(
            f"no card for {backend.label} can be seen, though {why}.",
            "Check that the card is seated, and not bound to vfio-pci; pass /dev/dri into a "
            f"container. For a device that is not on the PCI bus, set {backend.variable} in "
            f'"env". {FOR_THE_CPU}',
        )


def _decision(number: int, card: Card, settings: Settings, survey: Survey) -> Decision:
    # A Jetson's GPU is not on the PCI bus.
    named = f"{card} at {card.address}" if card.address else card.name
    choice, source = f"{number}: {named}", "it was recognised by its PCI id"
    if card.capability:
        choice += f", compute capability {card.capability}"
        if settings.nvidia_compute_capability:
            source = '"nvidia_compute_capability" sets it'
        elif any(c.address == card.address for c in survey.driver.listed_cards):
            source = "nvidia-smi lists it"
    return Decision("card", choice, source)


def _doubts(settings: Settings, survey: Survey, cards: tuple[Card, ...]) -> Iterator[Decision]:
    for card in cards:
        row = generation_of(card.pci_id)
        forced = settings.nvidia_compute_capability
        if row and forced and not can_run(row["capability"], forced):
            reason = (
                f"our table gives that card compute capability {row['capability']}, which cannot "
                f"run code compiled for {forced}"
            )
            yield Decision("card", f"compile {forced} for {card}", reason, warning=True)
    for card in idle_cards(survey, cards):
        reason = (
            f"the loaded driver does not drive it; it needs the {' or '.join(card.modules)} module"
        )
        yield Decision("card", f"leave {card} unused", reason, warning=True)
    for device in survey.cards.pci:
        if device.driver == "vfio-pci":
            reason = "it is reserved for a virtual machine"
            yield Decision("card", f"leave {device.pci_id} at {device.address} unused", reason)


def _unused(card: Card, system: System, in_use: Sequence[str]) -> Decision:
    best = _best_for(card, system)
    reason = f'to use it, set "llama_backends": {[*in_use, best.name]}'
    if card.integrated and in_use:
        reason += ", and name it in the 'gpus' of a server"
    if not (card.driven or card.integrated):
        reason = "no kernel driver is bound to it"
    if why := best.why_unbuildable(system):
        reason = f"this system cannot build for {best.label}: {why}"
    return Decision("card", f"leave {card} unused", reason.replace("'", '"'), not card.integrated)
