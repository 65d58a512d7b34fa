"""`llamastead init`: a folder whose files each make one call, so that upgrades bring our fixes."""

import shlex
from pathlib import Path

from llamastead import __version__
from llamastead.base import project
from llamastead.base.problems import Refused

_EXAMPLES = ("inventory/proxmox_lxc_docker.py", "inventory/proxmox_vm.py")
_COPIED = ("config.py", "group_data/all.py", "inventory/home.py", *_EXAMPLES)


def init(folder: Path) -> str:
    files = _files()
    try:
        present = [
            name for name in files if (folder / name).exists() or (folder / name).is_symlink()
        ]
        # In a folder that init made, what differs is the user's own work. Elsewhere it is a clash.
        if not (folder / project.VERSION_NAME).exists() and (
            clashes := [name for name in present if name != ".gitignore"]
        ):
            raise Refused(
                f"{folder} already has {', '.join(clashes)}.",
                "Choose another folder. Nothing was written.",
            )
        missing = [name for name in files if name not in present]
        for name in missing:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(files[name], encoding="utf-8")
    except OSError as error:
        raise Refused(
            f"{error.filename}: {error.strerror}.", "Choose a folder that you may write to."
        ) from None
    if len(missing) < len(files) - 1:
        return f"{folder.resolve()} keeps its files. Added: {', '.join(missing) or 'nothing'}."
    return (
        f"Made {folder}. Edit its inventory/home.py, then:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  llamastead plan inventory/home.py\n"
        "  pyinfra inventory/home.py deploy.py\n"
        f"Keep the folder in git, with the {project.LOCK_NAME} that the first deploy writes."
    )


def _files() -> dict[str, str]:
    from llamastead.session.ownership import new_id

    tasks = sorted(path.stem for path in (project.KIT / "tasks").glob("*.py"))
    return {
        project.VERSION_NAME: f"{__version__}\n",
        project.ID_NAME: new_id(),
        ".gitignore": ".venv/\n__pycache__/\n*.key\npyinfra-debug.log\n",
        "deploy.py": "from llamastead.run import deploy\n\ndeploy()\n",
        **{
            f"tasks/{name}.py": f'from llamastead.run import task\n\ntask("{name}")\n'
            for name in tasks
        },
        **{name: (project.KIT / name).read_text(encoding="utf-8") for name in _COPIED},
    }
