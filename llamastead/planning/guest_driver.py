"""Inside an LXC: the libraries of exactly the driver that its host has loaded, and no module."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from llamastead.facts.driver_record import NO_MODULE
from llamastead.facts.survey import Survey
from llamastead.lock import InstallerPin
from llamastead.planning import host_driver, hypervisor_lines, repository
from llamastead.planning.cards import FOR_THE_CPU
from llamastead.planning.decision import Decision
from llamastead.planning.driver import Driver
from llamastead.planning.hardware import Hardware
from llamastead.planning.offers import Offers
from llamastead.planning.passthrough import NVIDIA_MAJOR, nvidia_nodes
from llamastead.planning.routes import Route
from llamastead.planning.system import System
from llamastead.problems import Problem, Refused
from llamastead.settings.host import Settings
from llamastead.tables import table
from llamastead.versions import driver_release, numbers, within


def plan_libraries(
    settings: Settings,
    survey: Survey,
    system: System,
    offers: Offers,
    installers: Mapping[str, InstallerPin],
) -> Driver | None:
    """None where they are not ours to look after."""
    wanted = settings.nvidia_driver
    module, record, guest = survey.module, survey.driver_record, survey.guest
    if not (guest.lxc and module) or guest.injected or wanted == "keep":
        return None
    if not within(module.version, wanted):
        return None
    routes = table("drivers")["routes"]
    record = record if record and record.module == NO_MODULE and record.route in routes else None
    version = module.version
    if _matches(survey, version) and (record is None or record.finished):
        ours = record is not None and record.version == version
        return Driver(
            "keep",
            Decision("driver", f"keep the libraries of {version}", "the host's module is the same"),
            version,
            module.flavour,
            routes[record.route]["source"] if record and ours else "host",
            working=survey.smi is None or bool(survey.smi.cards),
            ours=ours,
            in_guest=True,
        )

    route = replace(
        next(_routes(survey, system, version, offers)), installer_pin=installers.get(version)
    )
    others = bool(host_driver.parts(survey)) or "run-installer" in survey.traits
    verb = f"replace {survey.library or 'what is here'} with" if others else "install"
    reason = "the host has loaded that module"
    unpinned = bool(route.installer and not route.installer.sha256)
    if unpinned and settings.llama_locked:
        raise Refused(
            f"the lock has no pin for NVIDIA's installer {version}, which this container needs, "
            'and "llama_locked" forbids adding one.',
            "Deploy once with --data llama_locked=false, and commit the lock.",
        )
    if unpinned:
        reason += (
            "; we know no hash of that file, so this first download is trusted by TLS and its own "
            "checksum, and is then pinned in the lock file"
        )
    choice = f"{verb} the libraries of {version} from {route.row['name']}, with no module"
    return Driver(
        "install",
        Decision("driver", choice, reason, warning=unpinned),
        version,
        module.flavour,
        route.source,
        ours=True,
        route=route,
        replaces=others,
        in_guest=True,
    )


def _matches(survey: Survey, version: str) -> bool:
    if survey.smi and "version mismatch" in survey.smi.complaint:
        return False
    if survey.library:
        return survey.library == version
    lacks_cuda = survey.banner is not None and survey.banner.cuda is None
    return bool(survey.smi and survey.smi.cards) and not lacks_cuda


def _routes(survey: Survey, system: System, version: str, offers: Offers) -> Iterator[Route]:
    """Those that apt is not known to lack. NVIDIA's installer exists for every release."""
    branch = numbers(version)[0]
    for key, branches in system["drivers"].items():
        row = table("drivers")["routes"][key]
        newer = row["source"] == "nvidia" and branch > max(branches)
        mixed = row.get("shares_names_with_nvidia") and repository.users_entries(survey)
        if "guest" not in row or mixed or not (branch in branches or newer):
            continue
        packages = tuple(name.format(branch=branch) for name in row["guest"])
        offered = (offers.get((row["source"], name), (version,)) for name in packages)
        if all(version in map(driver_release, versions) for versions in offered):
            yield Route(key, version, NO_MODULE, packages)
    yield Route("run", version, NO_MODULE)


def check_hypervisor(settings: Settings, survey: Survey, hardware: Hardware) -> Iterator[Problem]:
    """What only the container's host can put right."""
    guest = survey.guest
    if not (guest.lxc and settings.llama_servers):
        return
    if hardware.nvidia and survey.module and (faults := list(_node_faults(survey, hardware))):
        paths = nvidia_nodes(hardware.nvidia, survey, "vulkan" in hardware.backends)
        majors = [NVIDIA_MAJOR, *filter(None, [survey.uvm_major])]
        yield Problem(
            f"this container cannot use {hardware.nvidia[0]}: {'; '.join(faults)}.",
            f"{hypervisor_lines.for_card(guest, paths, majors)} {FOR_THE_CPU}",
        )
    serving = any(server.active for server in survey.servers.values())
    if not guest.nesting and settings.llama_runtime == "docker":
        yield Problem(
            "this container may not nest others, which Docker needs.",
            hypervisor_lines.for_nesting(guest, "docker"),
        )
    elif not guest.nesting and settings.llama_runtime == "systemd" and not serving:
        yield Problem(
            "this container may not nest, which systemd's journal and its sandboxes need.",
            hypervisor_lines.for_nesting(guest, "mlock"),
        )


def _node_faults(survey: Survey, hardware: Hardware) -> Iterator[str]:
    guest = survey.guest
    needed = ["/dev/nvidiactl", *["/dev/nvidia-uvm"] * ("cuda" in hardware.backends)]
    cards = [path for path in guest.nodes if re.fullmatch(r"/dev/nvidia\d+", path)]
    missing = [*["/dev/nvidia0"] * (not cards), *(p for p in needed if p not in guest.nodes)]
    # A privileged container that reaches the card can make the rest on first use.
    if missing and (guest.unprivileged or not (survey.smi and survey.smi.cards)):
        yield f"it lacks {', '.join(missing)}"
    present = {path: guest.nodes[path] for path in (*cards, *needed) if path in guest.nodes}
    if denied := [path for path, node in present.items() if node.denied]:
        yield f"it may not open {', '.join(denied)}, whose major number may have moved"
    groups = {"video", *survey.service_groups, *["render"] * ("vulkan" in hardware.backends)}
    if closed := [path for path, node in present.items() if not node.is_open_to(groups)]:
        yield f"only root may open {', '.join(closed)}"
