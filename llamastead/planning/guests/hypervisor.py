"""A hypervisor's guests together: who has which card, and what each is to get."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from llamastead.base.problems import Problem, Refused, did_you_mean
from llamastead.base.versions import within
from llamastead.facts.guest_config import Config
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.guests import passthrough
from llamastead.planning.guests.containers import plan_container
from llamastead.planning.guests.guest_plan import GuestHost, GuestPlan
from llamastead.planning.guests.resources import check_space, plan_creation
from llamastead.planning.guests.vfio import Vfio, plan_vfio
from llamastead.planning.guests.virtual_machines import plan_machine
from llamastead.planning.hardware.cards import Card
from llamastead.settings.guest import Guest
from llamastead.settings.host import Settings

GuestHosts = Mapping[str, GuestHost]  # by guest's id


@dataclass
class Guests:
    each: list[GuestPlan] = field(default_factory=list)
    vfio: Vfio | None = None
    decisions: list[Decision] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def packages(self) -> tuple[str, ...]:
        for_folders = any(plan.sharing and plan.sharing.how == "acl" for plan in self.each)
        return ("acl",) * (for_folders or any("setfacl" in plan.text for plan in self.each))

    @contextmanager
    def about(self, key: str) -> Iterator[None]:
        try:
            yield
        except Refused as refused:
            self.problems += refused.about(f"guest {key}").problems


def check_kind(settings: Settings, survey: Survey) -> None:
    on_proxmox = "proxmox" in survey.os.traits
    if settings.proxmox_guests and not on_proxmox:
        raise Refused(
            '"proxmox_guests" is set, but this host is not a Proxmox node.',
            "Put it in the node's own entry, and not in a group that the guests are in too.",
        )
    if settings.lxc_guests and on_proxmox:
        raise Refused('"lxc_guests" is set on a Proxmox node.', 'Use "proxmox_guests".')


def cards_of_machines(settings: Settings, survey: Survey) -> dict[str, str]:
    """Each card that is promised to a virtual machine, with that machine."""
    promised: dict[str, str] = {}
    for key, guest in settings.guests.items():
        try:
            if key in survey.hypervisor.machines:
                for address in passthrough.cards_of_machine(guest, survey):
                    _check_unshared(key, address, promised, settings, survey)
                    promised[address] = key
        except Refused as refused:
            raise refused.about(f"guest {key}") from None
    return promised


def _check_unshared(
    key: str, address: str, promised: Mapping[str, str], settings: Settings, survey: Survey
) -> None:
    node, slot = survey.hypervisor, address.partition(".")[0]
    vendor = next(device.vendor for device in survey.cards.pci if device.address == address)
    alike = [
        d for d in survey.cards.pci if d.vendor == vendor and d.address not in (address, *promised)
    ]
    others = [f"container {other}" for other in _containers_with(address, survey)]
    others += [
        f"container {other}"
        for other, guest in settings.guests.items()
        if other not in node.machines
        and (slot in guest.gpu if isinstance(guest.gpu, tuple) else guest.gpu and not alike)
    ]
    others += [f"VM {promised[address]}"] if address in promised else []
    holders = (other for other in node.holders(address) if other != key)
    others += [f"VM {other}, which runs or starts at boot" for other in holders]
    if settings.served and settings.llama_backends != ("cpu",) and not alike:
        others.append("this node's own servers")
    if others:
        raise Refused(
            f"the card at {address} is also assigned to {', '.join(dict.fromkeys(others))}. A "
            "virtual machine takes it from the node and from every other guest.",
            "Give it to one of them. Containers can share a card; a virtual machine cannot.",
        )
    if address in survey.cards.minors:
        later = {
            f"/dev/nvidia{n}"
            for n in survey.cards.minors.values()
            if n > survey.cards.minors[address]
        }
        if moved := [k for k, config in node.containers.items() if later & set(config.devices)]:
            raise Refused(
                f"without the card at {address}, the node's other cards get new numbers in /dev, "
                f"and container {', '.join(moved)} would not start.",
                'Take its /dev/nvidiaN out of that config, and give it "gpu" in its entry.',
            )


def held_by_others(settings: Settings, survey: Survey) -> list[str]:
    """A card of a virtual machine that has no entry is not there for containers either."""
    return [
        d.address
        for d in survey.cards.pci
        if settings.guests and survey.hypervisor.holders(d.address)
    ]


def _containers_with(address: str, survey: Survey) -> list[str]:
    if not (own := passthrough.own_node(address, survey)):
        return []  # vfio-pci has it, so what a config says of it is left over
    paths = {f"/dev/dri/by-path/pci-{address}-{kind}" for kind in ("render", "card")}
    paths |= {own, "/dev/dri" if own.startswith("/dev/dri/") else "/dev/nvidia*"}
    containers = survey.hypervisor.containers
    return [key for key, config in containers.items() if paths & set(config.devices)]


def plan_guests(
    settings: Settings,
    survey: Survey,
    guest_hosts: GuestHosts,
    promised: Mapping[str, str],
    nvidia: Sequence[Card],
) -> Guests:
    """In `survey`, the `promised` cards are their machines' already."""
    guests = Guests()
    for key, guest in settings.guests.items():
        with guests.about(key):
            guest_host = guest_hosts.get(key)
            plan = _find(key, guest, guest_host, survey)
            if guest_host and plan.tool != "lxc":
                check_space(plan, guest, guest_host)
            if guest.create and not plan.create:
                name = plan.config.options.get("hostname", "with no name")
                plan.decide(
                    f"use the existing container ({name})",
                    '"create" applies only to a container that does not exist yet',
                )
            wanted = guest_host is not None and guest_host.in_run
            if plan.tool == "qm":
                cards = [address for address, machine in promised.items() if machine == key]
                plan_machine(plan, guest, cards, survey, wanted)
            else:
                plan_container(plan, guest, guest_host, survey, nvidia)
            if guest_host is None:
                reason = (
                    "it is not a host in the inventory, either through @pct or @lxc, or under the "
                    'name in its "host"'
                )
                plan.decide("install nothing in it", reason, warning=bool(guest.gpu))
            guests.each.append(plan)
            guests.decisions += plan.decisions
    if promised and not guests.problems:
        with guests.about(", ".join(dict.fromkeys(promised.values()))):
            guests.vfio = plan_vfio(list(promised), survey.hypervisor, settings.proxmox_vfio)
            guests.decisions += [guests.vfio.decision] if guests.vfio else []
    return guests


def _find(key: str, guest: Guest, guest_host: GuestHost | None, survey: Survey) -> GuestPlan:
    node, on_proxmox = survey.hypervisor, "proxmox" in survey.os.traits
    if key in node.machines:
        return GuestPlan(key, "qm", node.machines[key])
    if key in node.containers:
        return GuestPlan(key, "pct" if on_proxmox else "lxc", node.containers[key])
    if key in node.elsewhere:
        raise Refused(f"it is on the node {node.elsewhere[key]}.", "Name it in that node's entry.")
    if guest.create and on_proxmox:
        has_proxy = bool(guest_host and guest_host.settings.llama_proxy)
        return plan_creation(key, guest, guest.create, survey, has_proxy)
    known = [*node.containers, *node.machines]
    fix = 'To make a container, add "create": {"template": "debian-13-standard"}.'
    raise Refused(
        f"there is no such guest. This host has: {', '.join(known) or 'none'}.",
        fix if on_proxmox else f"{did_you_mean(key, known)}Make it with lxc-create first.",
    )


def sharing(survey: Survey, guest_hosts: GuestHosts) -> Iterator[Decision]:
    node = survey.hypervisor
    for device in survey.cards.pci:
        slot = device.address.partition(".")[0]
        users = [f"VM {key}" for key, config in node.machines.items() if slot in config.slots]
        for key in _containers_with(device.address, survey):
            traits = [node.containers[key].options.get("hostname")]
            traits += ["not managed by us"] * (key not in guest_hosts)
            said = ", ".join(filter(None, traits))
            users.append(f"container {key}{f' ({said})' * bool(said)}")
        if users:
            choice = f"{device.address} is used by {', '.join(users)}"
            yield Decision("card", choice, "the guest's config passes the card in")


def _why_stranded(guest_host: GuestHost | None, config: Config, version: str) -> str | None:
    if config.options.get("ostype", "debian") not in ("debian", "ubuntu"):
        return f"it is {config.options['ostype']}"
    if guest_host is None:
        return "it is not in the inventory"
    wanted = guest_host.settings.nvidia_driver
    if wanted == "keep" or not within(version, wanted):
        return f'its "nvidia_driver" is {wanted}'
    if guest_host.settings.llama_backends == ("cpu",):
        return 'its "llama_backends" is cpu'
    return None if guest_host.in_run else "this run leaves it out"


def check_stranding(
    driver: Driver, settings: Settings, survey: Survey, guest_hosts: GuestHosts
) -> Iterator[Problem | Decision]:
    if not driver.replaces or driver.in_guest:
        return
    stranded = {
        key: why
        for key, config in survey.hypervisor.containers.items()
        if config.uses_nvidia
        and not config.has_nvidia_hook
        and (why := _why_stranded(guest_hosts.get(key), config, driver.version or ""))
    }
    waived = settings.nvidia_strand_guests
    if unwaived := [f"{key} ({why})" for key, why in stranded.items() if key not in waived]:
        waiver = ", ".join(key if key.isdecimal() else f'"{key}"' for key in stranded)
        yield Problem(
            f"changing the driver to {driver.version} would take the card from container "
            f"{', '.join(unwaived)}, whose libraries we do not manage.",
            "A Debian or Ubuntu guest that is a host of this run gets the new libraries too. Or "
            f'accept that with "nvidia_strand_guests": [{waiver}].',
        )
    elif stranded:
        choice = f"containers {', '.join(stranded)} lose the card at the reboot"
        reason = "each container needs the libraries of exactly the new version"
        yield Decision("driver", choice, reason, warning=True)
