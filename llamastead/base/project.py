"""The user's folder (deploy.py, the lock file), and the files that we ship for it."""

from collections.abc import Sequence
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


def is_ours(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (LOCK_NAME, VERSION_NAME, ID_NAME))


def folder_of_deploy(files: Sequence[Path], cwd: Path) -> Path:
    """`files` are the deploy file that pyinfra was given, and any that it includes to call us."""
    near = [file.parent.parent if file.parent.name == "tasks" else file.parent for file in files]
    above = (each for folder in near for each in folder.parents if each.is_relative_to(cwd))
    return next(filter(is_ours, [*near, *above]), None) or folder_at(near[0] if near else cwd)


def place_of_inventory(inventory: Path) -> Path:
    """Where pyinfra is run with it, and so finds config.py and group_data/."""
    near = inventory.absolute().parents[:2]
    found = (each for each in near if is_ours(each) or (each / "deploy.py").is_file())
    return next(found, Path.cwd())


def folder_at(place: Path) -> Path:
    """In a pyinfra repository of the user's own, ours may be a folder inside it."""
    if is_ours(Path.cwd()) and Path.cwd().parent == place and not is_ours(place):
        return Path.cwd()
    if is_ours(place) or place == KIT:
        return place
    inside = sorted({path.parent for path in place.glob(f"*/{VERSION_NAME}")})
    if len(inside) > 1:
        raise Refused(
            f"{place} holds several llamastead folders: {', '.join(f.name for f in inside)}.",
            "Change into the folder that you mean, and run the command there.",
        )
    return inside[0] if inside else place


def check_version(folder: Path) -> None:
    path = folder / VERSION_NAME
    try:
        wanted = Version(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return
    except (OSError, UnicodeError, InvalidVersion):
        raise Refused(
            f"{path} does not contain a valid version.", f'Write "{__version__}" into it.'
        ) from None
    if wanted > Version(__version__):
        raise Refused(
            f"this folder uses llamastead {wanted}, and {__version__} is installed.",
            "Upgrade llamastead.",
        )
