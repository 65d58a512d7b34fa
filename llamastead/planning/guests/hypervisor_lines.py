"""What a container needs of its hypervisor, as the exact lines to put there."""

from collections.abc import Iterable

from llamastead.facts.guest import Guest

MEMLOCK = ("lxc.prlimit.memlock", "unlimited")
NESTING = (("lxc.apparmor.profile", "generated"), ("lxc.apparmor.allow_nesting", "1"))


def device_entry(path: str) -> tuple[str, str]:
    # Optional, so that a container still starts while the driver is broken.
    return "lxc.mount.entry", f"{path} {path[1:]} none bind,optional,create=file 0 0"


def for_mlock(guest: Guest) -> str:
    if not guest.lxc:
        return (
            'On the container\'s host, add "lxc.prlimit.memlock: unlimited" to its config (for '
            "Docker, --cap-add IPC_LOCK) and restart it."
        )
    if guest.on_proxmox:
        where = f"add this to /etc/pve/lxc/{guest.id or 'ID'}.conf, above any line in [brackets]"
        return _advice(guest, "mlock", where, [": ".join(MEMLOCK)])
    return _in_config(guest, "mlock", [MEMLOCK], "config set NAME limits.kernel.memlock=unlimited")


def for_nesting(guest: Guest, key: str) -> str:
    if guest.on_proxmox:
        features = "nesting=1" + ",keyctl=1" * (guest.unprivileged and key == "docker")
        line = f"pct set {guest.id or 'ID'} --features {features}"
        return _advice(
            guest, key, "run this (add any features that the container already has)", [line]
        )
    return _in_config(guest, key, NESTING, "config set NAME security.nesting=true")


def for_card(guest: Guest, paths: Iterable[str], majors: Iterable[int]) -> str:
    if guest.on_proxmox:
        options = " ".join(f"--dev{n} {path},mode=0666" for n, path in enumerate(paths))
        lines = ["nvidia-smi -L && nvidia-modprobe -c0 -u", f"pct set {guest.id or 'ID'} {options}"]
        where = "remove any lxc.* lines for these devices, and run this with free devN numbers"
        return _advice(guest, "gpu", where, lines)
    # In an unprivileged container, one rule would shut out every other device.
    rules = [] if guest.unprivileged else [f"c {major}:* rwm" for major in majors]
    entries = [*(("lxc.cgroup2.devices.allow", rule) for rule in rules), *map(device_entry, paths)]
    return _in_config(guest, "gpu", entries, "config device add NAME gpu0 gpu mode=0666")


def _in_config(guest: Guest, key: str, entries: Iterable[tuple[str, str]], incus: str) -> str:
    lines = [*map(" = ".join, entries), f"# With Incus: incus {incus}"]
    return _advice(guest, key, "add this to /var/lib/lxc/NAME/config", lines)


def _advice(guest: Guest, key: str, where: str, lines: list[str]) -> str:
    host, setting = "its host", f'lxc_guests = {{"NAME": {{"{key}": True}}}}'
    if guest.on_proxmox:
        host = "the Proxmox node"
        setting = f'proxmox_guests = {{{guest.id or "ID"}: {{"{key}": True}}}}'
    return "\n".join(
        [
            f"On {host}, {where}, and restart the container:",
            *(f"    {line}" for line in lines),
            f"Or have {host} in the inventory, with {setting}.",
        ]
    )
