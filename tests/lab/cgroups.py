"""A control group for each host. Without one, nspawn's hosts would share their units' groups."""

from contextlib import contextmanager, suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_ENTER = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'


def _current():
    """This process's folder in each hierarchy that systemd keeps units in."""
    unified = _ROOT / "unified" if (_ROOT / "unified").is_dir() else _ROOT
    mounts = {"": unified, "name=systemd": _ROOT / "systemd"}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in mounts:
            yield mounts[controllers] / path.lstrip("/")


@contextmanager
def own_group(name):
    """Gives the words to put before a command, to run it in a new group."""
    folders = []
    for parent in _current():
        with suppress(OSError):  # nspawn mounts what is missing, and says so if it cannot
            if (parent / "cgroup.procs").exists():
                (parent / name).mkdir(exist_ok=True)
                folders.append(parent / name)
    try:
        yield ["sh", "-c", _ENTER, "sh", *folders, "--"]
    finally:
        for folder in folders:
            for each in sorted([folder, *folder.rglob("*/")], reverse=True):
                with suppress(OSError):
                    each.rmdir()
