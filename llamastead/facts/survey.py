"""What a host is, from one run of scripts/survey.sh."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.facts import driver_record, nvidia, procfs, proxmox
from llamastead.facts.docker import Engine, parse_engine
from llamastead.facts.driver_record import DriverRecord
from llamastead.facts.guest import Guest, parse_guest
from llamastead.facts.hypervisor import Hypervisor, parse_hypervisor
from llamastead.facts.installed import (
    Access,
    Failure,
    HostFile,
    InstalledServer,
    NamedFile,
    Owner,
    Removal,
    parse_access,
    parse_file,
    parse_named,
    parse_record,
    parse_server,
)
from llamastead.facts.pci import PciDevice, parse_pci, parse_vram
from llamastead.facts.sections import sections_of
from llamastead.lock import SourcePin
from llamastead.versions import kernel_order


@dataclass(frozen=True)
class Disk:
    device: str
    free: int
    writable: bool


@dataclass(frozen=True)
class Survey:
    system: str  # "debian 13"
    system_name: str
    codename: str
    machine: str
    kernel: str
    installed_kernels: tuple[str, ...]  # oldest first
    pinned_kernel: str | None
    container: str | None
    guest: Guest
    docker: Engine
    traits: frozenset[str]
    cpu_flags: frozenset[str]
    cores: int
    physical_cores: int  # that sysfs shows: in a container, its host's
    ram: int
    ram_available: int
    memlock: int | None  # the hard limit that services inherit
    may_raise_limits: bool
    lockable: int | None  # what a service may lock, if anything limits it
    pci: tuple[PciDevice, ...]
    vram: Mapping[str, int]  # by address, where the driver tells
    uuids: Mapping[str, str]  # of NVIDIA's cards, likewise
    lost_cards: tuple[str, ...]  # the addresses that the driver no longer reaches
    module: nvidia.LoadedModule | None
    smi: nvidia.Smi | None
    kernels_with_module: frozenset[str]
    kernels_with_headers: frozenset[str]
    library: str | None  # the release of the libcuda on disk
    banner: nvidia.Banner | None  # asked for only if no libcuda was found
    power: Mapping[str, nvidia.Power]  # asked for only if a limit is set
    dkms: tuple[nvidia.DkmsModule, ...]  # asked for only if no card answers
    dkms_logs: tuple[str, ...]  # of builds that failed
    driver_record: DriverRecord | None
    upkeep: Mapping[str, str]  # our files around the driver
    hypervisor: Hypervisor
    minors: Mapping[str, int]  # the N of each card's /dev/nvidiaN, by address
    uvm_major: int | None
    nvidia_sources: Mapping[str, str]  # apt's files that name a repository of NVIDIA's
    tools: frozenset[str]  # the folders that we unpacked
    toolkits: Mapping[str, nvidia.Toolkit]  # by nvcc's path
    packages: Mapping[str, str]  # fully installed, with versions
    unfinished_packages: Mapping[str, str]
    accounts: frozenset[str]
    groups: frozenset[str]
    service_groups: frozenset[str]
    service_ids: tuple[str, ...]  # its user's, then its groups', the primary one first
    format: str
    disks: Mapping[str, Disk]  # none for a path that is no folder
    builds: Mapping[str, frozenset[str]]  # each whole build's folder to its options
    sources: Mapping[str, SourcePin]  # what each of those was built from
    programs: frozenset[str]  # in any of them
    missed_chats: Mapping[str, str]  # the web chats that could not be had, by hash, and why
    links: Mapping[str, str]  # llama-* on the PATH, and our own link; each with its target, if any
    installed: str  # the readable record
    last_turn: str  # the token of the last run that changed the host, or "busy"
    failures: Mapping[str, Failure]  # by generation's folder
    files: Mapping[str, HostFile]
    partials: Mapping[str, int]  # how much of a model file an unfinished download holds
    archived: Mapping[str, int]  # the sizes of the archive's files
    copies: Mapping[str, str]  # for a missing file, another of its size; looked for only at first
    access: Mapping[str, Access]  # to the user's own files
    unmounted: Mapping[str, str]  # a folder of ours, and the mount point above it that is empty
    listeners: tuple[procfs.Listener, ...]
    unit_files: frozenset[str]
    servers: Mapping[str, InstalledServer]
    named: Mapping[str, NamedFile]
    drop_ins: frozenset[str]  # the user's files beside our units and compose files
    own_rights: frozenset[str]  # the servers whose drop-ins change what they may read
    own_mounts: frozenset[str]  # or which files they see
    removals: Mapping[str, Removal]
    owner: Owner | None
    instance: str  # the same for two connections only if they reach one running system
    watch: Mapping[str, str]  # the stall check's files
    models_in_use: frozenset[str]  # as this host has told others that share its models folder
    model_folders: frozenset[str]


def parse_survey(sections: Mapping[str, str]) -> Survey:
    def part(name: str) -> str:
        return sections.get(name, "").strip()

    def each(kind: str) -> dict[str, str]:
        return sections_of(kind, sections)

    release = {
        key: value.strip("\"'\r")
        for key, value in re.findall(r"(?m)^(\w+)=(.*)$", part("os-release"))
    }
    kernels = [name.removeprefix("vmlinuz-") for name in part("installed-kernels").split()]
    ram_limit = int(part("memory-max")) if part("memory-max").isdecimal() else 2**63
    packages = [line.split() for line in part("packages").splitlines()]
    packages = [row for row in packages if len(row) == 3 and len(row[0]) > 1]
    pinned = [name for name in part("pinned-kernel").split() if name in kernels]
    library = re.search(r"libcuda\.so\.(\d{3}(?:\.\d+)+)", part("nvidia-library"))
    node = proxmox.parse_version(part("proxmox"))
    guest, memlock = parse_guest(sections), procfs.memlock_limit(part("init-limits"))
    rights = 0 if guest.unprivileged else procfs.capabilities(part("init-status"), "CapBnd")
    ram_left = max(0, ram_limit - sum(map(_count, part("memory-in-use").split())))
    return Survey(
        system=f"{release.get('ID', '')} {release.get('VERSION_ID', '')}",
        system_name=f"Proxmox VE {node}"
        if node
        else release.get("PRETTY_NAME", "an unknown system"),
        codename=release.get("VERSION_CODENAME", ""),
        machine=part("machine"),
        kernel=part("kernel"),
        installed_kernels=tuple(sorted(kernels, key=kernel_order)),
        pinned_kernel=next(iter(pinned), None),
        container=None if part("container") in ("", "none") else part("container"),
        guest=guest,
        docker=parse_engine(sections),
        traits=frozenset(part("traits").split()),
        cpu_flags=frozenset(part("cpu-flags").split()),
        cores=_cores(part("cores"), part("cpu-max")),
        physical_cores=_count(part("physical-cores")),
        ram=min(procfs.kilobytes(part("meminfo"), "MemTotal"), ram_limit),
        ram_available=min(procfs.kilobytes(part("meminfo"), "MemAvailable"), ram_left),
        memlock=memlock,
        may_raise_limits=bool(rights & procfs.CAP_SYS_RESOURCE),
        lockable=None if rights & (procfs.CAP_IPC_LOCK | procfs.CAP_SYS_RESOURCE) else memlock,
        pci=parse_pci(part("pci")),
        vram=parse_vram(part("amd-vram")) | nvidia.parse_vram(part("vram")),
        uuids=nvidia.parse_uuids(part("vram")),
        lost_cards=nvidia.parse_lost(part("nvidia-smi")),
        module=nvidia.parse_module(part("nvidia-module")),
        smi=nvidia.parse_smi(part("nvidia-smi")) if "nvidia-smi" in sections else None,
        kernels_with_module=frozenset(
            re.findall(r"/lib/modules/([^/]+)/", part("kernels-with-module"))
        ),
        kernels_with_headers=frozenset(
            re.findall(r"/lib/modules/([^/]+)/", part("kernels-with-headers"))
        ),
        library=library[1] if library else None,
        banner=nvidia.parse_banner(part("nvidia-banner")),
        power=nvidia.parse_power(part("power")),
        dkms=nvidia.parse_dkms(part("dkms")),
        dkms_logs=tuple(part("failed-dkms").split()),
        driver_record=driver_record.parse_record(part("driver-record")),
        upkeep=each("upkeep"),
        hypervisor=parse_hypervisor(sections),
        minors=nvidia.parse_minors(part("minors")),
        uvm_major=nvidia.parse_uvm_major(part("majors")),
        nvidia_sources=each("source"),
        tools=frozenset(part("tools").split()),
        toolkits={
            path: toolkit
            for path, text in each("nvcc").items()
            if (toolkit := nvidia.parse_toolkit(text))
        },
        # dpkg's second letter: i is installed, W and t await triggers, n and c are gone.
        packages={name: version for state, name, version in packages if state[1] in "iWt"},
        unfinished_packages={name: v for state, name, v in packages if state[1] in "HUF"},
        accounts=frozenset(part("accounts").split()),
        groups=frozenset(part("groups").split()),
        service_groups=frozenset(part("service-groups").split()),
        service_ids=tuple(part("service-ids").split()),
        format=part("format"),
        disks={path: disk for path, text in each("disk").items() if (disk := _disk(text))},
        builds={path: frozenset(text.split()) for path, text in each("build").items()},
        sources={
            path: pin for path, text in each("build-record").items() if (pin := _source(text))
        },
        programs=frozenset(part("programs").splitlines()),
        missed_chats={sha256: why.strip() for sha256, why in each("missed-chat").items()},
        links=dict(line.partition(" ")[::2] for line in part("links").splitlines()),
        installed=sections.get("installed", ""),
        last_turn=part("turn"),
        failures={
            folder: failure
            for folder, text in each("failed").items()
            if (failure := parse_record(Failure, text))
        },
        files={path: parse_file(text) for path, text in each("file").items()},
        partials={path: _count(text) for path, text in each("partial").items()},
        archived={path: _count(text) for path, text in each("archived").items()},
        copies=_first_lines(each("copies")),
        access={path: parse_access(text) for path, text in each("access").items()},
        unmounted=_first_lines(each("unmounted")),
        listeners=procfs.parse_listeners(part("listeners")),
        unit_files=frozenset(part("unit-files").split()),
        named={
            path: parse_named(text, sections.get(f"access {path}", ""))
            for path, text in each("named").items()
        },
        drop_ins=frozenset(part("drop-ins").splitlines()),
        own_rights=frozenset(re.findall(r"/llama-([^/]+)\.service\.d/", part("own-rights"))),
        own_mounts=frozenset(re.findall(r"/llama-([^/]+)\.service\.d/", part("own-mounts"))),
        removals={
            name: removal
            for name, text in each("removal").items()
            if (removal := parse_record(Removal, text))
        },
        owner=parse_record(Owner, part("owner")),
        instance=part("instance"),
        watch=each("watch"),
        models_in_use=frozenset(part("models-in-use").splitlines()[1:]),
        model_folders=frozenset(part("model-folders").splitlines()),
        servers={
            name: parse_server(
                text,
                *(
                    sections.get(f"{kind} {name}", "")
                    for kind in ("launcher", "unit", "proof", "hold", "compose")
                ),
            )
            for name, text in each("server").items()
        },
    )


def _source(record: str) -> SourcePin | None:
    try:
        build = json.loads(record)
        return SourcePin(commit=build["commit"], tag=build["tag"], web_chat=build.get("web_chat"))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _count(text: str) -> int:
    return int(text) if text.strip().isdecimal() else 0


def _first_lines(parts: Mapping[str, str]) -> dict[str, str]:
    return {name: text.partition("\n")[0] for name, text in parts.items() if text.strip()}


def _cores(count: str, cpu_max: str) -> int:
    cores = int(count) if count.isdecimal() else 1
    quota = re.fullmatch(r"(\d+) ([1-9]\d*)", cpu_max)
    return max(1, min(cores, math.ceil(int(quota[1]) / int(quota[2]))) if quota else cores)


def _disk(text: str) -> Disk | None:
    found = re.match(r"(\d+) (\d+) (\d+)", text.strip())
    return Disk(found[1], int(found[2]) * int(found[3]), "writable" in text) if found else None
