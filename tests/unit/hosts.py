"""Surveys for the pure functions: a bare Debian 13 host, and ways to vary it."""

from pathlib import Path

from llamastead.facts.survey import parse_survey
from llamastead.formats.lock_file import FilePin, Lock, ModelPin, SourcePin
from llamastead.planning.plan import make_plan
from llamastead.session.folder_files import FolderFiles
from llamastead.settings.host import UPSTREAM, read_settings

RECORDINGS = Path(__file__).parent / "recorded"
GIB = 2**30
PINS = Lock(
    llama_cpp={UPSTREAM: {"latest": SourcePin(commit="c" * 40, tag="v1.0.0")}},
    models={
        "o/r:Q8_0": ModelPin(
            repo="o/r",
            commit="d" * 40,
            files=(FilePin(path="m-Q8_0.gguf", sha256="a" * 64, size=4 * GIB),),
        )
    },
)
FOLDERS = (
    "/usr",
    "/boot",
    "/var/cache/apt",
    "/opt/llamastead/builds",
    "/var/cache/llamastead",
    "/var/lib/llamastead/models",
)
BARE = {
    "os-release": 'PRETTY_NAME="Debian GNU/Linux 13 (trixie)"\nID=debian\nVERSION_ID="13"\n',
    "machine": "x86_64",
    "kernel": "6.12.9+deb13-amd64",
    "installed-kernels": "vmlinuz-6.12.9+deb13-amd64\n",
    "container": "none",
    "traits": "systemd",
    "cpu-flags": "fpu sse4_2 avx avx2 md_clear",
    "cores": "16",
    "meminfo": "MemTotal: 33554432 kB\nMemAvailable: 31457280 kB\n",
    "init-limits": "Max locked memory         8388608              8388608              bytes",
    "init-status": "CapBnd:\t000001ffffffffff",
    "uid-map": "         0          0 4294967295",
    **{f"disk {folder}": "2049 26214400 4096 writable" for folder in FOLDERS},
}

MODULE_BUILT = {"kernels-with-module": "/lib/modules/6.12.9+deb13-amd64/modules.dep"}
# ID, VERSION_ID and the kernel that each comes with.
SYSTEMS = {
    "Debian 12": ("debian", "12", "6.1.0-40-amd64"),
    "Debian 13": ("debian", "13", "6.12.9+deb13-amd64"),
    "Ubuntu 22.04": ("ubuntu", "22.04", "5.15.0-160-generic"),
    "Ubuntu 24.04": ("ubuntu", "24.04", "6.8.0-90-generic"),
    "Ubuntu 26.04": ("ubuntu", "26.04", "7.0.0-14-generic"),
    "Proxmox VE 8": ("debian", "12", "6.8.12-9-pve"),
    "Proxmox VE 9": ("debian", "13", "7.0.14-26-pve"),
}


def system(name):
    maker, release, version = SYSTEMS[name]
    return (
        kernel(version)
        | packages(*["linux-image-generic"] * (maker == "ubuntu"))
        | {
            "os-release": f'PRETTY_NAME="{name}"\nID={maker}\nVERSION_ID="{release}"',
            "traits": "systemd proxmox" if "Proxmox" in name else "systemd",
        }
    )


def kernel(running, *others):
    installed = "\n".join(f"vmlinuz-{name}" for name in (*others, running))
    return {"kernel": running, "installed-kernels": installed}


def cards(*devices, driver=""):
    rows = (f"0000:0{n}:00.0 0x030000 0x10de 0x{d} {driver}" for n, d in enumerate(devices, 1))
    return {"pci": "\n".join(rows)}


def working(version, device="2204", capability="8.6"):
    return cards(device, driver="nvidia") | {
        "nvidia-module": f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  "
        "Release Build",
        "nvidia-smi": f"00000000:01:00.0, 0x{device.upper()}10DE, {capability}, {version}, A card",
    }


def toolkit(version, folder=None, more=""):
    said = f"Cuda compilation tools, release {version}, V{version}.88\n{more}"
    return {f"nvcc {folder or f'/usr/local/cuda-{version}'}/bin/nvcc": said}


def packages(*names, version="550.163.01-2", state="ii"):
    return {"packages": "\n".join(f"{state}  {name} {version}" for name in names)}


def survey(sections=None):
    return parse_survey(BARE | (sections or {}))


def plan(
    sections=None,
    server=None,
    keys=None,
    locked=None,
    candidates=None,
    guest_hosts=None,
    known=None,
    pins=PINS,
    folder=RECORDINGS,
    **settings,
):
    servers = {"llama_servers": {"chat": {"model": "o/r:Q8_0"} | (server or {})}}
    read, found = read_settings(servers | settings, folder), survey(sections)
    return make_plan(
        read,
        found,
        pins,
        keys or {},
        locked=locked,
        candidates=candidates,
        guest_hosts=guest_hosts,
        known=known,
        folder_files=FolderFiles(read, folder).hashes(found, needs_secrets=True),
    )


def refusal(*arguments, **settings):
    return "\n".join(map(str, plan(*arguments, **settings).problems))
