"""pveam. A template is a file with a hole in it: each unpacks as /lab/template."""

import sys
from pathlib import Path

from . import pvesm, schema
from .cli import STATE, Command, Refused, bad_parameter, dispatch

FOLDER = Path("/var/lib/vz/template/cache")
_SECTIONS = {
    "debian-12-standard_12.12-1_amd64.tar.zst": "system",
    "debian-13-standard_13.1-2_amd64.tar.zst": "system",
    "ubuntu-24.04-standard_24.04-2_amd64.tar.zst": "system",
    "debian-12-turnkey-core_18.1-1_amd64.tar.gz": "turnkeylinux",
}
_SIZE = 129_583_000


def volumes(storage):
    files = sorted(FOLDER.glob("*.tar.*")) if "vztmpl" in pvesm.contents(storage) else []
    return [f"{storage}:vztmpl/{file.name}" for file in files]


def available(options):
    for name, section in _SECTIONS.items():
        if options.get("section", section) == section:
            print(f"{section:15} {name}")


def show(storage, _):
    if "vztmpl" not in pvesm.contents(storage):
        raise Refused("Storage does not support templates!")
    print(f"{'NAME':60} {'SIZE':6}")
    for volume in volumes(storage):
        print(f"{volume:60} {_SIZE / 2**20:.2f}MB")


def download(storage, name, _):
    if name not in _SECTIONS:
        raise bad_parameter("template", "no such template")
    if "vztmpl" not in pvesm.contents(storage):
        raise Refused(f"storage '{storage}' does not support templates")
    if (FOLDER / name).exists():
        print("OK, got correct file already, no need to download")
        return
    if (STATE / "offline").exists():
        # The download is a task, and pveam exits 0 whatever became of that.
        print("failed: Temporary failure in name resolution.")
        print("download failed: exit code 4", file=sys.stderr)
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / name).open("wb") as file:
        file.truncate(_SIZE)
    print("calculating checksum...OK, checksum verified")
    print(f"download of '{name}' to '{FOLDER / name}' finished")


def main():
    storage = {"storage": schema.ANY}
    dispatch(
        {
            "update": Command(lambda _: print("update successful"), changes=True),
            "available": Command(available, options={"section": "system|mail|turnkeylinux"}),
            "list": Command(show, storage),
            "download": Command(download, storage | {"template": schema.ANY}, changes=True),
        }
    )
