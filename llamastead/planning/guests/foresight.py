"""A guest's own plan, made from what its hypervisor knows, before that changes anything."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.base.versions import numbers
from llamastead.facts.guest_config import fields
from llamastead.facts.nvidia import LoadedModule
from llamastead.facts.pci import PciDevice
from llamastead.facts.survey import Survey, parse_survey
from llamastead.formats.lock_file import HostPin
from llamastead.planning.capacity import auto, shortfall
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.demand import Knowledge
from llamastead.planning.capacity.free_space import DOCKER_DATA, MIB
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.stack import Stack
from llamastead.planning.guests import passthrough
from llamastead.planning.guests.guest_plan import GuestHost, GuestPlan
from llamastead.planning.guests.hypervisor_lines import MEMLOCK
from llamastead.planning.guests.resources import disk_of, memory_of
from llamastead.planning.hardware.cards import NVIDIA
from llamastead.planning.hardware.selection import find_hardware
from llamastead.planning.hardware.system import check_system
from llamastead.planning.models.files import own_files
from llamastead.planning.plan import Plan, make_plan
from llamastead.planning.servers.named_files import FolderHashes
from llamastead.planning.workers.offers import gather

_TEMPLATE_SIZE = 512 * MIB
_USUAL_MEMLOCK = 8 * MIB
_ANY_SYSTEM = "debian 13"  # where only memory is weighed: it can build every back end
_OWN_FOLDERS = ("/usr", "/boot", "/var/cache/apt", layout.BUILDS, layout.CACHE, DOCKER_DATA)


def is_foreseeable(guest: GuestPlan, host: GuestHost) -> bool:
    """One that has a card already may have proven servers, which only it can tell of."""
    return bool(host.settings.llama_servers and (guest.create or guest.gets_first_card))


@dataclass(frozen=True)
class Foresight:
    guest: GuestPlan
    host: GuestHost
    node: Survey
    node_plan: Plan
    said: Mapping[str, str]  # by guest_outlook.sh

    @property
    def shared_folder(self) -> str | None:
        folder = self.node.hypervisor.folders.get(self.guest.id)
        return folder.path if folder else None

    @property
    def unknown(self) -> str | None:
        """Why only its memory can be planned."""
        settings = self.host.settings
        if not self.guest.create:
            return "its hypervisor does not know what is installed in it"
        if not self.guest.create.is_stock:
            return "the name of its template does not say what is in it"
        if settings.nvidia_cuda.startswith("/"):
            return f"{settings.nvidia_cuda} is not there yet"
        if self._has_nvidia and not self._module:
            return "the version of its hypervisor's driver is not known yet"
        missing = (path for path in own_files(settings) if f"file {path}" not in self.said)
        return next((f"{path} is not there yet" for path in missing), None)

    def plan(self, known: Knowledge, locked: HostPin | None, files: FolderHashes) -> Plan:
        reason = "this plan is from what its hypervisor knows; the same run then deploys it"
        choice = "plan it again once its hypervisor has made its changes"
        if unknown := self.unknown:
            plan = self._weigh(known)
            first = Decision("guest", choice, f"only its memory is planned so far, since {unknown}")
        else:
            settings, pins = self.host.settings, self.host.pins
            plan = make_plan(
                settings, self.survey(), pins, {}, locked=locked, known=known, folder_files=files
            )
            first = Decision("guest", choice, reason)
        plan.problems = [*map(self._with_remedy, plan.problems)]
        # A blocker is about a file in the guest, which the user's own operations may yet put there.
        return replace(plan, waits=True, blockers={}, decisions=[first, *plan.decisions])

    def _with_remedy(self, problem: Problem) -> Problem:
        """The guest's own plan does not know that its sizes are ours to set."""
        guest, fix = self.guest, problem.fix
        if re.search(r"RAM has|of RAM[,.]", problem.cause) and guest.create:
            fix = f'Raise "memory" in "create". Or else:\n{fix}'
        elif "RAM has" in problem.cause and guest.tool != "lxc":
            fix = f'Run "{guest.tool} set {guest.id} --memory MIB" with more. Or else:\n{fix}'
        elif problem.cause.startswith("the disk of") and guest.create:
            shared = self.shared_folder and self.host.settings.llama_models_dir in problem.cause
            where = f"That is {self.shared_folder} on the node."
            fix = f"{fix} {where}" if shared else 'Raise "disk" in "create".'
        return Problem(problem.cause, fix)

    def survey(self) -> Survey:
        """As its first survey will be."""
        node, guest = self.node, self.guest
        seen = parse_survey(self._sections())
        cores = guest.config.options.get("cores", "") if guest.create else ""
        return replace(
            seen,
            cpu=replace(node.cpu, cores=int(cores or node.cpu.cores)),
            cards=replace(
                node.cards, pci=self._bus(), vram={**node.cards.vram, **seen.cards.vram}, uuids={}
            ),
            driver=replace(seen.driver, module=None if self.unknown else self._module),
        )

    def _weigh(self, known: Knowledge) -> Plan:
        settings, survey = self.host.settings, self.survey()
        try:
            hardware = find_hardware(settings, survey, check_system(settings, survey))
        except Refused:
            return Plan()  # what is installed in it may decide otherwise
        lent = gather(settings, survey, "", None)  # so a server with workers is not weighed
        budget = Budget(settings, survey, self.host.pins, hardware, known, lent)
        plan = Plan(stack=Stack(hardware), budget=budget, decisions=[*hardware.decisions])
        plan.note([*auto.settle(budget, pending=True)[1], *shortfall.check(budget)])
        return plan

    @property
    def _has_nvidia(self) -> bool:
        return any(
            d.vendor == NVIDIA and d.address in self.guest.cards for d in self.node.cards.pci
        )

    @property
    def _module(self) -> LoadedModule | None:
        driver, wanted = self.node_plan.driver, self.host.settings.nvidia_driver
        if not (driver.version and driver.module):
            return self.node.driver.module
        # Until apt says which release of the branch it has, it may be the one that the guest names.
        is_open = driver.driver_source and driver.source != "run" and len(numbers(wanted)) > 1
        agrees = is_open and numbers(wanted)[0] == driver.branch
        return LoadedModule(wanted if agrees else driver.version, driver.module)

    def _bus(self) -> tuple[PciDevice, ...]:
        """A container sees its node's other cards too, until nvidia-smi says which are its own."""
        given = self.guest.cards
        machines = (each for each in self.node_plan.guests.each if each.tool == "qm")
        taken = [card for machine in machines for card in machine.cards]
        own = (
            replace(d, driver="nvidia" if d.vendor == NVIDIA else "own", render_group="video")
            for d in self.node.cards.pci
            if d.address in given
        )
        others = (
            replace(d, render_group=None)
            for d in passthrough.without(self.node, taken).cards.pci
            if d.address not in given and not (self.unknown or self._has_nvidia)
        )
        return tuple(sorted((*own, *others), key=lambda device: device.address))

    def _sections(self) -> dict[str, str]:
        guest, settings = self.guest, self.host.settings
        memory = memory_of(guest) or self.node.memory.total
        system = guest.create.system if guest.create and not self.unknown else _ANY_SYSTEM
        name, _, release = system.partition(" ")
        sections = {
            "os-release": f'PRETTY_NAME="{system.title()}"\nID={name}\nVERSION_ID={release}',
            "machine": self.node.os.machine,
            "traits": "systemd",
            "meminfo": f"MemTotal: {memory // 1024} kB\nMemAvailable: {memory // 1024} kB",
        }
        if self.unknown:
            return sections | dict(self.said)
        devices = (fields(value, "path").get("path", "") for value in guest.options.values())
        memlock = "unlimited" if MEMLOCK[0] in guest.text else _USUAL_MEMLOCK
        root = f"0 {disk_of(guest) - _TEMPLATE_SIZE} 1 writable"
        sections |= {
            "container": "lxc",
            "kernel": self.node.kernels.running,
            "root-disk": f"vm-{guest.id}-disk-0",
            "uid-map": f"0 {guest.config.root_id()} 65536",
            "init-limits": f"Max locked memory {memlock} {memlock}",
            "nvidia-nodes": "\n".join(f"{d} 666 root" for d in devices if "/dev/nvidia" in d),
            **{f"disk {folder}": root for folder in (*_OWN_FOLDERS, settings.llama_models_dir)},
        }
        if archive := settings.llama_model_archive:
            is_shared = archive.startswith(f"{settings.llama_models_dir}/")
            shared = self.said.get(f"disk {settings.llama_models_dir}") if is_shared else None
            sections[f"disk {archive}"] = shared or root
        return sections | dict(self.said)
