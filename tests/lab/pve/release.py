"""What differs between the versions of pve-container."""

import subprocess
from pathlib import Path

from .cli import Refused


def _since(*firsts):
    """`firsts` has the first version in each series that has it at all."""
    said = subprocess.check_output(["dpkg-query", "-W", "-f", "${Version}", "pve-container"])
    version = tuple(map(int, said.split(b".")))
    return any(first[0] == version[0] and version >= first for first in firsts)


def hot_plugs_devices():
    return _since((6, 0, 4))


def check_system(root):
    """As it makes a container, and before each start."""
    version = Path(root, "etc/debian_version").read_text().strip()
    if float(version) > 13 and not _since((5, 3, 1), (6, 0, 10)):
        raise Refused(f"unsupported debian version '{version}'")
