"""A new container's options, and whether a guest's memory and disk can take its own plan."""

import re

from llamastead.base.problems import Refused, did_you_mean, size
from llamastead.facts.guest_config import Config, fields
from llamastead.facts.survey import Survey
from llamastead.planning.backends.backend import backends
from llamastead.planning.capacity.free_space import MIB, SPARE_RAM
from llamastead.planning.guests import pct_versions
from llamastead.planning.guests.guest_plan import GuestHost, GuestPlan, NewContainer, models_folder
from llamastead.planning.guests.network import complete_net
from llamastead.settings.guest import Creation, Guest
from llamastead.settings.server import Server

GIB = 2**30
# The system, the compilers and one build; then the driver's libraries and CUDA; then Docker.
_DISK_TO_START = {"cpu": 3 * GIB, "gpu": 10 * GIB, "docker": 4 * GIB}
_CORES = 8


def plan_creation(
    key: str, guest: Guest, asked: Creation, survey: Survey, has_proxy: bool
) -> GuestPlan:
    storages = survey.hypervisor.storages
    disks = storages.get("rootdir", {})
    storage = asked.storage or max(disks, key=lambda name: disks[name], default="")
    if storage not in disks:
        raise Refused(
            f"this node has no active storage{f' {storage}' * bool(storage)} for containers.",
            f"{did_you_mean(storage, disks)}It has: {', '.join(disks) or 'none'}.",
        )
    named = asked.template.rpartition(":")[0]
    shelves = sorted(storages.get("vztmpl", {}), key=lambda name: name != "local")
    if not shelves or (named and named not in shelves):
        raise Refused(
            f"this node has no active storage{f' {named}' * bool(named)} for templates.",
            'Under Datacenter, Storage, let one hold "Container template".',
        )
    if disks[storage] < asked.disk * GIB:
        raise Refused(
            f"its disk is {asked.disk} GiB, and {storage} has {size(disks[storage])} free.",
            'Give a smaller "disk", or another "storage".',
        )
    if asked.memory * MIB > survey.memory.total:
        raise Refused(
            f"its memory is {size(asked.memory * MIB)}, "
            f"and this node has {size(survey.memory.total)}.",
            'Give a smaller "memory".',
        )
    if (asked.cores or 0) > survey.cpu.cores:
        raise Refused(
            f'its "cores" is {asked.cores}, and this node has {survey.cpu.cores}.',
            'Give a smaller "cores".',
        )
    net = complete_net(asked.net, survey.hypervisor, has_proxy)
    options = {
        "unprivileged": "1",
        "features": "keyctl=1,nesting=1" if guest.docker else "nesting=1",
        "hostname": asked.hostname or f"llama-{key}",
        "rootfs": f"{storage}:{asked.disk}",
        "memory": str(asked.memory),
        "cores": str(asked.cores or min(survey.cpu.cores, _CORES)),
        "net0": net,
        "onboot": "1",
    }
    # What pct will write, so that the rest can be planned before it exists.
    entries = options | {"rootfs": f"{storage}:new,size={asked.disk}G"}
    config = Config("".join(f"{name}: {value}\n" for name, value in entries.items()))
    new = NewContainer(asked.template, (named,) if named else tuple(shelves), options)
    pct_versions.check_template(new.system, survey)
    plan = GuestPlan(key, "pct", config, create=new)
    plan.decide(
        f"create it from {asked.template}, unprivileged, with {options['cores']} cores, "
        f"{size(asked.memory * MIB)} of RAM and {asked.disk} GiB on {storage}, at {net}",
        "it does not exist",
    )
    return plan


def check_space(plan: GuestPlan, guest: Guest, guest_host: GuestHost) -> None:
    """Against its whole size. What is free in it is for its own plan to check."""
    settings = guest_host.settings
    servers = settings.llama_servers.values()
    if not servers:
        return
    on_card = bool(guest.gpu) and settings.llama_backends != ("cpu",)
    on_cpu = [s for s in servers if s.mlock and s.enabled and (s.gpus == () or not on_card)]
    # Of a swap group, one is loaded at a time.
    alone = [server for server in on_cpu if not server.swap_group]
    groups = {server.swap_group for server in on_cpu if server.swap_group}
    largest = (
        max(_bytes([s], guest_host) for s in on_cpu if s.swap_group == group) for group in groups
    )
    locked = _bytes(alone, guest_host) + sum(largest)
    building = max(each.sizes["job"] for each in backends() if on_card or not each.vendors)
    ram = max(locked + SPARE_RAM if locked else 0, building if plan.create else 0)
    if 0 < (memory := memory_of(plan)) < ram:
        why = (
            f"to lock {size(locked)} of weights in memory"
            if ram != building
            else "to build llama.cpp"
        )
        raise Refused(
            f"its memory is {size(memory)}, and {guest_host.name} needs {size(ram)} {why}.",
            'Raise "memory" in "create".'
            if plan.create
            else f'Run "{plan.tool} set {plan.id} --memory {-(-ram // GIB) * 1024}".',
        )

    target = f"{models_folder(guest_host)}/"
    points = (fields(value).get("mp", "") for value in plan.config.numbered("mp").values())
    elsewhere = guest.models or plan.config.bound or any(target.startswith(p) for p in points)
    need = 0 if elsewhere else _bytes(list(servers), guest_host)
    if plan.create:
        kinds = ["cpu", *["gpu"] * on_card, *["docker"] * (settings.llama_runtime == "docker")]
        need += sum(_DISK_TO_START[kind] for kind in kinds)
    disk = disk_of(plan)
    if disk and disk < need:
        wanted, volume = -(-need // GIB) + 8, "DISK" if plan.tool == "qm" else "rootfs"
        raise Refused(
            f"its disk is {size(disk)}, and {guest_host.name} needs {size(need)}.",
            f'Set "disk" in "create" to {wanted}.'
            if plan.create
            else f'Run "{plan.tool} resize {plan.id} {volume} {wanted}G".',
        )


def disks_of(config: Config) -> list[str]:
    """A virtual machine's, less its CD drives."""
    return [
        value
        for key, value in config.options.items()
        if re.fullmatch(r"(scsi|sata|ide|virtio)\d+", key) and "media=cdrom" not in value
    ]


def memory_of(plan: GuestPlan) -> int:
    """0 if it is not known."""
    given = "" if plan.tool == "lxc" else plan.config.options.get("memory", "512")
    memory = fields(given, "current").get("current", "")
    return int(memory) * MIB if memory.isdecimal() else 0


def disk_of(plan: GuestPlan) -> int:
    """0 if it is not known."""
    disks = disks_of(plan.config) if plan.tool == "qm" else [plan.config.options.get("rootfs", "")]
    sizes = [re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)", fields(d).get("size", "")) for d in disks]
    if not all(sizes):
        return 0
    return sum(int(float(s[1]) * 1024 ** " KMGT".index(s[2] or " ")) for s in sizes if s)


def _bytes(servers: list[Server], guest_host: GuestHost) -> int:
    pins = (guest_host.pins.models.get(m.key) for server in servers for m in server.hub_models)
    return sum({file.sha256: file.size for pin in pins if pin for file in pin.files}.values())
