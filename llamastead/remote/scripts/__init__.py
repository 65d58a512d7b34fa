"""The shell scripts that run on hosts, and how values reach them."""

import shlex
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from llamastead.base import layout

# Files of functions, each with how the names of the scripts that use it begin.
_LIBRARIES = {
    "prelude": ("",),
    "leases": (
        "go_back",
        "guard",
        "retire",
        "settle",
        "survey",
        "switch",
        "trial_watch",
        "lease_",
        "uninstall",
        "watch",
    ),
    "units": (
        "go_back",
        "guard",
        "retire",
        "settle",
        "stage",
        "switch",
        "lease_take",
        "uninstall",
        "watch",
    ),
    "trials": ("go_back", "guard", "trial_", "lease_take"),
    "apt_tools": ("apt_", "download", "driver_install", "driver_re"),
    "driver_copy": ("driver_install", "driver_restore"),
    "store": (
        "copies",
        "fetch",
        "stored_files",
        "mark",
        "prune",
        "push",
        "rehash",
        "survey",
        "uninstall_folders",
    ),
    "router": ("evidence", "guard", "survey", "switch", "watch"),
    "stalls": ("survey", "watch"),
    "variables": ("mark", "stage", "survey"),
    "ranges": ("fetch",),
    "cards": ("timed", "host_health"),
    "confinement": ("evidence", "survey"),
    "hypervisor": ("guest_", "survey", "vfio"),
    "survey_docker": ("survey",),
    "survey_guests": ("survey",),
}


@cache
def _source(name: str) -> str:
    return (Path(__file__).parent / f"{name}.sh").read_text(encoding="utf-8")


def script(name: str, arguments: Iterable[str] = (), /, **values: object) -> str:
    """A script, with `values` as its variables and `arguments` as "$@"."""
    variables = layout.VARIABLES | values
    lines = [f"{key}={shlex.quote(str(value))}" for key, value in variables.items()]
    parts = [*(library for library, users in _LIBRARIES.items() if name.startswith(users)), name]
    return "\n".join([*lines, f"set -- {shlex.join(arguments)}", *map(_source, parts)])


def exports(environment: Mapping[str, str]) -> str:
    return "\n".join(f"export {key}={shlex.quote(value)}" for key, value in environment.items())
