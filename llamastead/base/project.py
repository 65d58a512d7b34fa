"""The user's folder (deploy.py, the lock), and the files that we ship for it."""

from pathlib import Path

from packaging.version import InvalidVersion, Version

from llamastead import __version__
from llamastead.base.problems import Refused

LOCK_NAME = "llamastead.lock"
ID_NAME = "llamastead.id"
VERSION_NAME = "llamastead.version"

# A wheel carries tasks/ and templates/ inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
KIT = _PACKAGE / "kit" if (_PACKAGE / "kit").is_dir() else _PACKAGE.parent


def folder_of_deploy(deploy_file: Path) -> Path:
    folder = deploy_file.absolute().parent
    return folder.parent if folder.name == "tasks" else folder


def folder_of_inventory(inventory: Path) -> Path:
    near = inventory.absolute().parents[:2]
    return next((folder for folder in near if (folder / "deploy.py").is_file()), Path.cwd())


def check_version(folder: Path) -> None:
    path = folder / VERSION_NAME
    try:
        wanted = Version(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return
    except (OSError, UnicodeError, InvalidVersion):
        raise Refused(f"{path} holds no version.", f'Write "{__version__}" into it.') from None
    if wanted > Version(__version__):
        raise Refused(
            f"this folder uses llamastead {wanted}, and {__version__} is installed.",
            "Upgrade llamastead.",
        )
