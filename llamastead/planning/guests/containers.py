"""A container's card, memlock limit, nesting and shared folder, on Proxmox or under plain LXC."""

import re
from collections.abc import Iterator, Sequence

from llamastead.base.problems import Refused
from llamastead.base.versions import kernel_order
from llamastead.data.tables import table
from llamastead.facts.guest_config import CARD_NODES, Config, Entry, edited, fields, joined
from llamastead.facts.hypervisor import Running
from llamastead.facts.survey import Survey
from llamastead.planning.backends.backend import Backend, backends
from llamastead.planning.guests import passthrough, pct_versions
from llamastead.planning.guests.guest_plan import GuestHost, GuestPlan, Sharing, models_folder
from llamastead.planning.guests.hypervisor_lines import MEMLOCK, NESTING, device_entry
from llamastead.planning.hardware.cards import Card, other_cards
from llamastead.settings.guest import Guest, is_system_folder

VIDEO_GROUP = 44  # the same on every Debian and Ubuntu
_DRM_MAJOR = 226
_ALLOW = "lxc.cgroup2.devices.allow"
_SINGLE = [key for key, _ in (MEMLOCK, *NESTING)]


def plan_container(
    plan: GuestPlan,
    guest: Guest,
    guest_host: GuestHost | None,
    survey: Survey,
    nvidia: Sequence[Card],
) -> None:
    if guest.hugepages or guest.firmware:
        raise Refused('"hugepages" and "firmware" are for virtual machines.', "Remove them.")
    running = survey.hypervisor.running.get(plan.id)
    settings = guest_host.settings if guest_host and guest_host.settings.served else None
    used = backends(settings.llama_backends or ()) if settings else ()
    plan.cards = _cards(guest, survey, nvidia)
    devices = _devices(plan.cards, survey, nvidia, used)
    had = (path.startswith(CARD_NODES) for path in plan.config.devices)
    plan.gets_first_card = bool(devices) and not any(had)
    lines = [
        *_pass_devices(plan, devices, survey, serves=settings is not None),
        *_nest(plan, guest, survey, sandboxed=bool(settings and settings.llama_runtime != "none")),
        *(_share(plan, models_folder(guest_host), survey, running) if guest.models else []),
        *([MEMLOCK] if guest.mlock else []),
    ]
    separator = ": " if plan.tool == "pct" else " = "
    new = [
        line for line in lines if edited(plan.config.text, [line], "=", _SINGLE) != plan.config.text
    ]
    if new:
        plan.text = edited(plan.config.text, new, separator, _SINGLE)
        plan.decide(
            f"add {'; '.join(map(separator.join, new))}", "its settings in the inventory need this"
        )
    if plan.options:
        words = " ".join(f"--{key} {value}" for key, value in plan.options.items())
        plan.decide(f"pct set {words}", "its settings in the inventory need this")

    if running:
        # A new one of these is plugged in at once. Should that fail, it shows at the next look.
        at_once = ("mp", "dev") if pct_versions.hot_plugs_devices(survey) else ("mp",)
        changing = [
            k for k in plan.options if k in plan.config.options or not k.startswith(at_once)
        ]
        planned = " ".join(v for k, v in plan.options.items() if k not in plan.config.options)
        ours = _pending(plan.config, devices, models_folder(guest_host) if guest.models else None)
        plan.pending += [*changing, *ours, *(key for key, _ in new)]
        plan.pending += [p for p in devices if p not in running.devices and p not in planned]
        if guest.mlock and running.memlock is not None:
            plan.pending.append(MEMLOCK[0])
        target = models_folder(guest_host)
        if guest.models and target not in running.mounts and f"mp={target}" not in planned:
            plan.pending.append(target)
        if running.edited and not plan.pending:
            plan.pending.append("the lines that we added")
    for system in running.systems if running and plan.pending else ():
        pct_versions.check_restart(system, survey)
    plan.settle_power(guest, survey.hypervisor, guest_host is not None and guest_host.in_run)


def _pending(config: Config, devices: list[str], target: str | None) -> Iterator[str]:
    """Those of Proxmox's pending changes that are ours. The user's own restart nothing."""
    now = fields(dict(config.entries).get("features", ""))
    for key, value in config.pending.items():
        new = fields(value, "path")
        if key == "features":
            ours = any(new.get(name) == "1" != now.get(name) for name in ("nesting", "keyctl"))
        else:
            ours = new.get("path") in devices or new.get("mp", "") == target
        yield from [key] * ours


def _cards(guest: Guest, survey: Survey, nvidia: Sequence[Card]) -> list[str]:
    others = [card for card in other_cards(survey) if passthrough.own_node(card.address, survey)]
    named = passthrough.chosen(guest, [card.address for card in (*nvidia, *others)])
    if guest.gpu is True:
        discrete = [card for card in others if not card.integrated]
        named = [card.address for card in nvidia or discrete or others]
        if not named:
            raise Refused(
                'its "gpu" is True, and this host has no card for containers.',
                "Check that the card is seated, has its kernel driver, and is not passed to a "
                "virtual machine.",
            )
    return named


def _devices(
    named: list[str], survey: Survey, nvidia: Sequence[Card], used: Sequence[Backend]
) -> list[str]:
    nodes = passthrough.nvidia_nodes([c for c in nvidia if c.address in named], survey, used)
    others = (card for card in other_cards(survey) if card.address in named)
    render = (passthrough.own_node(card.address, survey) for card in others)
    return [*nodes, *filter(None, render)]


def _pass_devices(plan: GuestPlan, devices: list[str], survey: Survey, serves: bool) -> list[Entry]:
    config, lines = plan.config, []
    passed = {fields(v, "path").get("path"): key for key, v in config.numbered("dev").items()}
    present = {f"/dev/nvidia{minor}" for minor in survey.cards.minors.values()}
    for path, key in passed.items() if present and devices else ():
        if re.fullmatch(r"/dev/nvidia\d+", path or "") and path not in present:
            raise Refused(
                f"its {key} is {path}, which no card of this node has, so it cannot start.",
                f'Run "pct set {plan.id} --delete {key}".',
            )
    raw = [path for path in devices if {path, path.rpartition("/")[0]} & set(config.bound_devices)]
    for path in devices:
        render = path.startswith("/dev/dri/")
        access = {"gid": str(VIDEO_GROUP), "mode": "0660"} if render else {"mode": "0666"}
        if plan.tool == "lxc":
            lines += [] if path in raw else [device_entry(path)]
            if render and config.root_id():
                # A bound node keeps the host's owners, whom an unprivileged container is not.
                grant = f"setfacl -m group:{config.root_id() + VIDEO_GROUP}:rw {path} || true"
                lines.append(("lxc.hook.pre-start", f"sh -c '{grant}'"))
        elif path in passed:
            now = fields(config.options[passed[path]], "path")
            mode = now.get("mode", "0660")
            by_group = mode[-2:-1] in "67" and now.get("gid", "0") != "0"
            usable = mode[-1:] in "67" or (by_group and (render or now["gid"] == str(VIDEO_GROUP)))
            if serves and not usable:
                plan.options[passed[path]] = joined(now | access, "path")
        elif path not in raw:  # Proxmox cannot make a node where a raw line has mounted one
            pct_versions.check_devices(survey)
            plan.options[config.free("dev", plan.options)] = joined({"": path} | access)

    # One rule shuts out all that it does not name, so they are added only where there are some.
    rules = config.all(_ALLOW)
    by_default = not config.root_id() and (
        plan.tool == "pct" or any("common.conf" in path for path in config.all("lxc.include"))
    )
    if (rules or by_default) and "a" not in rules:
        for path in devices if plan.tool == "lxc" else raw:
            major = _major(path, survey)
            if major and not any(re.match(rf"c ({major}|\*):", rule) for rule in rules):
                lines.append((_ALLOW, f"c {major}:* rwm"))
        if plan.tool == "pct" and "/dev/nvidia-uvm" in raw:
            reason = (
                "you wrote those lines, but nvidia-uvm's major number can change at a reboot; "
                "remove them, and a deploy passes the card with devN options"
            )
            plan.decide("keep its own lxc.* lines for the card", reason, warning=True)
    return list(dict.fromkeys(lines))


def _major(path: str, survey: Survey) -> int | None:
    if "uvm" in path:
        return survey.driver.uvm_major
    return _DRM_MAJOR if path.startswith("/dev/dri/") else passthrough.NVIDIA_MAJOR


def _nest(plan: GuestPlan, guest: Guest, survey: Survey, sandboxed: bool) -> list[Entry]:
    """Docker needs nesting, and so does the sandbox of a systemd unit."""
    config = plan.config
    if not (guest.docker or sandboxed):
        return []
    profile = config.options.get("lxc.apparmor.profile")
    if plan.tool == "lxc":
        # Any other profile is the user's own choice, and nesting has no effect on it.
        stock = profile in (None, "generated") or str(profile).startswith("lxc-container-default")
        return list(NESTING) if stock and "nesting" not in str(profile) else []
    if guest.docker:
        _check_apparmor(survey)
    features = fields(config.options.get("features", ""))
    wanted = {"nesting": "1"} | ({"keyctl": "1"} if guest.docker and config.root_id() else {})
    if not wanted.items() <= features.items():
        plan.options["features"] = joined(dict(sorted((features | wanted).items())))
        if not config.root_id():
            reason = (
                "Docker and systemd's sandboxes need nesting; the container is privileged, so it "
                "can then see the node's /proc and /sys"
            )
            plan.decide("turn nesting on", reason, warning=True)
    return []


def _check_apparmor(survey: Survey) -> None:
    package, least = table("systems")[survey.os.id]["proxmox"]["docker_needs"]
    if (version := survey.packages.installed.get(package)) and kernel_order(version) < kernel_order(
        least
    ):
        raise Refused(
            f"this node has {package} {version}, whose AppArmor profile stops the containers of a "
            f"current Docker. Version {least} fixes that.",
            'Run "apt update && apt full-upgrade" on the node, and restart the guest. '
            "We do not turn AppArmor off.",
        )


def _share(plan: GuestPlan, target: str, survey: Survey, running: Running | None) -> list[Entry]:
    config, folder = plan.config, survey.hypervisor.folders[plan.id]
    if (folder.owner is not None and not folder.is_folder) or is_system_folder(folder.path):
        raise Refused(
            f'its "models", {folder.path}, is a system folder, or is not a folder.',
            'Give a folder that is only for models, such as "/srv/models".',
        )
    if plan.tool == "pct" and not re.fullmatch(r"[^,=\s]+", folder.path + target):
        raise Refused(
            f"Proxmox cannot mount {folder.path} on {target}: one has a space, a comma or a =.",
            'Choose another "models" or "llama_models_dir".',
        )
    points = (fields(value, "volume") for value in config.numbered("mp").values())
    sources = {"/" + p.get("mp", "").strip("/"): (p.get("volume", ""), p) for p in points}
    for origin, place, *rest in (e.split() for e in config.all("lxc.mount.entry") if " " in e):
        flags = fields(",".join(f if "=" in f else f"{f}=1" for f in ",".join(rest).split(",")))
        sources["/" + _unescaped(place).strip("/")] = (_unescaped(origin), flags)
    source, flags = sources.get(target, (None, {}))
    if source is not None and source.rstrip("/") != folder.path:
        raise Refused(
            f"it already has {source} mounted on {target}.",
            'Set "models" to that folder, or give the guest another "llama_models_dir".',
        )
    if source is None and running and running.has_models:
        raise Refused(
            f"it has models in {target}, which the shared folder would hide.",
            'Give the guest another "llama_models_dir", such as "/models". A deploy then moves '
            "its files there.",
        )

    owner = config.root_id()
    writable = owner in (0, folder.owner, *folder.writers) or folder.open_to_all
    if folder.owner is None or not (writable or "idmap" in flags or flags.get("ro") == "1"):
        plan.sharing = Sharing(folder.path, owner, "own" if folder.empty else "acl")
        how = "by making it the owner" if folder.empty else "by an ACL; its files stay as they are"
        plan.decide(
            f"let it write to {folder.path}, {how}",
            f"the container's root is user {owner} on this host",
        )
    if source is not None:
        return []
    if plan.tool == "pct":
        if config.options.get("protection") == "1":
            raise Refused(
                f"it is protected, so Proxmox would not mount {folder.path} in it.",
                f'Run "pct set {plan.id} --protection 0", deploy, and then set that to 1 again.',
            )
        # Otherwise Proxmox refuses it for a replicated container, and any later replication.
        plan.options[config.free("mp")] = f"{folder.path},mp={target},replicate=0"
        plan.decide(
            f"mount {folder.path}",
            '"models" asks for it, but Proxmox takes no snapshots of a container with a bind mount',
            warning=True,
        )
        return []
    entry = f"{_escaped(folder.path)} {_escaped(target[1:])} none bind,create=dir 0 0"
    return [("lxc.mount.entry", entry)]


def _escaped(path: str) -> str:
    return path.replace("\\", "\\134").replace(" ", "\\040")


def _unescaped(path: str) -> str:
    return path.replace("\\040", " ").replace("\\134", "\\")
