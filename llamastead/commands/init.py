"""`llamastead init`: a folder whose files each make one call, so that upgrades bring our fixes."""

import os
import shlex
from pathlib import Path

from llamastead import __version__
from llamastead.base import project
from llamastead.base.problems import Refused

_EXAMPLES = ("inventory/proxmox_lxc_docker.py", "inventory/proxmox_vm.py")
_STARTERS = ("config.py", "group_data/all.py", "inventory/home.py", *_EXAMPLES)
_OUR_DEPLOY = "llama_deploy.py"  # in a repository of the user's own


def deploy_file(folder: Path) -> Path:
    return folder / (_OUR_DEPLOY if (folder / _OUR_DEPLOY).exists() else "deploy.py")


def init(folder: Path) -> str:
    try:
        is_new, adopting = not (folder / project.VERSION_NAME).exists(), _is_users_own(folder)
        files = _for_adopting(folder) if adopting else _for_starting()
        missing = [name for name in files if not os.path.lexists(folder / name)]
        for name in missing:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(files[name], encoding="utf-8")
    except OSError as error:
        raise Refused(
            f"{error.filename}: {error.strerror}.", "Choose a folder that you may write to."
        ) from None
    keep = f"Commit the folder, with the {project.LOCK_NAME} that the first deploy writes."
    if not is_new:
        return f"{folder.resolve()} keeps its files. Added: {', '.join(missing) or 'nothing'}."
    if adopting:
        return (
            f"{folder.resolve()} keeps its files. Added: {', '.join(missing)}.\n"
            'Give a host "llama_servers" in your inventory or group data, then:\n'
            "  llamastead plan INVENTORY\n"
            f"  pyinfra INVENTORY {_OUR_DEPLOY}\n"
            f"Or copy the two lines of {_OUR_DEPLOY} into a deploy file of your own.\n{keep}"
        )
    if any((folder.resolve().parent / name).exists() for name in ("inventory.py", "group_data")):
        return (
            f'Made {folder}. Give a host "llama_servers" in your inventory or group data, then:\n'
            "  llamastead plan INVENTORY\n"
            f"  pyinfra INVENTORY {shlex.quote(str(folder / 'deploy.py'))}\n{keep}"
        )
    return (
        f"Made {folder}. Edit its inventory/home.py, then:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  llamastead plan\n"
        f"  pyinfra inventory/home.py deploy.py\n{keep}"
    )


def _is_users_own(folder: Path) -> bool:
    """Our example inventory would become the default there, and it names this machine."""
    if (folder / project.VERSION_NAME).exists():
        return not (folder / "inventory/home.py").exists() or (folder / _OUR_DEPLOY).exists()
    found = (path for depth in range(3) for path in folder.glob("[!.]*/" * depth + "*.py"))
    return any(not (path.parents[1] / "pyvenv.cfg").exists() for path in found)


def _for_starting() -> dict[str, str]:
    ignored = {".gitignore": ".venv/\n__pycache__/\n*.key\npyinfra-debug.log\n"}
    return (
        _marks() | ignored | {name: _shipped(name) for name in ("deploy.py", *_STARTERS, *_tasks())}
    )


def _for_adopting(folder: Path) -> dict[str, str]:
    """No inventory or config, and no name that the user's own files have."""
    files = _marks() | {
        _OUR_DEPLOY: _shipped("deploy.py").replace(
            "inventory/home.py deploy.py", f"INVENTORY {_OUR_DEPLOY}"
        )
    }
    if (folder / project.VERSION_NAME).exists():
        del files[_OUR_DEPLOY]  # the user may have moved its lines elsewhere
    for name in _tasks():
        path = folder / name
        is_taken = os.path.lexists(path) and not (
            path.is_file() and b"llamastead" in path.read_bytes()
        )
        files[name.replace("/", "/llama_") if is_taken else name] = _shipped(name)
    return files


def _marks() -> dict[str, str]:
    from llamastead.session.ownership import new_id

    return {project.VERSION_NAME: f"{__version__}\n", project.ID_NAME: new_id()}


def _tasks() -> list[str]:
    return sorted(f"tasks/{path.name}" for path in (project.KIT / "tasks").glob("*.py"))


def _shipped(name: str) -> str:
    return (project.KIT / name).read_text(encoding="utf-8")
