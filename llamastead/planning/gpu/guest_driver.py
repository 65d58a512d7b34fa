"""Inside an LXC: the libraries of exactly the driver that its host has loaded, and no module."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from llamastead.base.problems import Problem, Refused
from llamastead.base.versions import driver_release, numbers, within
from llamastead.data.tables import table
from llamastead.facts.driver_record import NO_MODULE
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import InstallerPin
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import host_driver
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.gpu.driver_sources import DriverSource
from llamastead.planning.guests import hypervisor_lines
from llamastead.planning.guests.passthrough import NVIDIA_MAJOR, nvidia_nodes
from llamastead.planning.hardware.cards import FOR_THE_CPU
from llamastead.planning.hardware.selection import Hardware
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Candidates, package_manager
from llamastead.settings.host import Settings


def plan_libraries(
    settings: Settings,
    survey: Survey,
    system: System,
    candidates: Candidates,
    installers: Mapping[str, InstallerPin],
) -> Driver | None:
    """None where they are not ours to look after."""
    wanted = settings.nvidia_driver
    module, record, guest = survey.driver.module, survey.driver.record, survey.guest
    if not (guest.lxc and module) or guest.injected or wanted == "keep":
        return None
    if not within(module.version, wanted):
        return None
    driver_sources = table("drivers")["sources"]
    record = (
        record
        if record and record.module == NO_MODULE and record.driver_source in driver_sources
        else None
    )
    version = module.version
    if _matches(survey, version) and (record is None or record.finished):
        ours = record is not None and record.version == version
        return Driver(
            "keep",
            Decision(
                "driver",
                f"keep the libraries of {version}",
                "they match the kernel module that the container's host has loaded",
            ),
            version,
            module.flavour,
            driver_sources[record.driver_source]["source"] if record and ours else "host",
            working=survey.driver.smi is None or bool(survey.driver.smi.cards),
            ours=ours,
            in_guest=True,
        )

    driver_source = replace(
        next(_driver_sources(survey, system, version, candidates)),
        installer_pin=installers.get(version),
    )
    others = bool(host_driver.parts(survey)) or "run-installer" in survey.os.traits
    verb = (
        "replace {survey.driver.library or 'the installed libraries'} with" if others else "install"
    )
    reason = "they must match the kernel module that the container's host has loaded"
    unpinned = bool(driver_source.installer and not driver_source.installer.sha256)
    if unpinned and settings.llama_locked:
        raise Refused(
            f"the lock file has no pin for NVIDIA's installer {version}, which this container "
            'needs, and "llama_locked" forbids adding one.',
            "Deploy once with --data llama_locked=false, and commit the lock file.",
        )
    if unpinned:
        reason += (
            "; we know no hash of this installer, so its first download is checked only by TLS "
            "and its built-in checksum, and is then pinned in the lock file"
        )
    choice = f"{verb} the libraries of {version} from {driver_source.row['name']}, with no module"
    return Driver(
        "install",
        Decision("driver", choice, reason, warning=unpinned),
        version,
        module.flavour,
        driver_source.source,
        ours=True,
        driver_source=driver_source,
        replaces=others,
        in_guest=True,
    )


def _matches(survey: Survey, version: str) -> bool:
    if survey.driver.smi and "version mismatch" in survey.driver.smi.complaint:
        return False
    if survey.driver.library:
        return survey.driver.library == version
    lacks_cuda = survey.driver.banner is not None and survey.driver.banner.cuda is None
    return bool(survey.driver.listed_cards) and not lacks_cuda


def _driver_sources(
    survey: Survey, system: System, version: str, candidates: Candidates
) -> Iterator[DriverSource]:
    """Those not known to be lacking. NVIDIA's installer exists for every release."""
    branch, has_nvidias = numbers(version)[0], package_manager(system).user_has_nvidia(survey)
    for key, branches in system["drivers"].items():
        row = table("drivers")["sources"][key]
        newer = row["source"] == "nvidia" and branch > max(branches)
        mixed = row.get("shares_names_with_nvidia") and has_nvidias
        if "guest" not in row or mixed or not (branch in branches or newer):
            continue
        packages = tuple(name.format(branch=branch) for name in row["guest"])
        offered = (candidates.get((row["source"], name), (version,)) for name in packages)
        if all(version in map(driver_release, versions) for versions in offered):
            yield DriverSource(key, version, NO_MODULE, packages)
    yield DriverSource("run", version, NO_MODULE)


def check_hypervisor(settings: Settings, survey: Survey, hardware: Hardware) -> Iterator[Problem]:
    """What only the container's host can fix."""
    guest = survey.guest
    if not (guest.lxc and settings.served):
        return
    if (
        hardware.nvidia
        and survey.driver.module
        and (faults := list(_node_faults(survey, hardware)))
    ):
        paths = nvidia_nodes(hardware.nvidia, survey, hardware.used)
        majors = [NVIDIA_MAJOR, *filter(None, [survey.driver.uvm_major])]
        yield Problem(
            f"this container cannot use {hardware.nvidia[0]}: {'; '.join(faults)}.",
            f"{hypervisor_lines.for_card(guest, paths, majors)} {FOR_THE_CPU}",
        )
    serving = any(server.available for server in survey.servers.deployed.values())
    if not guest.nesting and settings.llama_runtime == "docker":
        yield Problem(
            "nesting is off for this container, and Docker needs it.",
            hypervisor_lines.for_nesting(guest, "docker"),
        )
    elif not guest.nesting and settings.llama_runtime == "systemd" and not serving:
        yield Problem(
            "nesting is off for this container, and systemd's journal and sandboxes need it.",
            hypervisor_lines.for_nesting(guest, "mlock"),
        )


def _node_faults(survey: Survey, hardware: Hardware) -> Iterator[str]:
    guest = survey.guest
    needed = [
        "/dev/nvidiactl",
        *(f"/dev/nvidia-{n}" for b in hardware.used for n in b.nvidia_needs),
    ]
    cards = [path for path in guest.nodes if re.fullmatch(r"/dev/nvidia\d+", path)]
    missing = [*["/dev/nvidia0"] * (not cards), *(p for p in needed if p not in guest.nodes)]
    # A privileged container that reaches the card can make the rest on first use.
    if missing and (guest.unprivileged or not survey.driver.listed_cards):
        yield f"it lacks {', '.join(missing)}"
    present = {path: guest.nodes[path] for path in (*cards, *needed) if path in guest.nodes}
    if denied := [path for path, node in present.items() if node.denied]:
        yield f"it may not open {', '.join(denied)}, whose major device number may have changed"
    groups = {
        "video",
        *survey.accounts.service_groups,
        *(group for backend in hardware.used for group in backend.groups),
    }
    if closed := [path for path, node in present.items() if not node.is_open_to(groups)]:
        yield f"only root may open {', '.join(closed)}"
