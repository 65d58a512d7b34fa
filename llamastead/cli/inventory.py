"""The argument and the options of every command that reads an inventory."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

_USUAL = Path("inventory/home.py")
_OTHERS = ("inventory.py", "inventory/*.py", "inventories/*.py")


def reads_inventory(command: Callable[..., None]) -> Callable[..., None]:
    """INVENTORY may be left out. The first word is then a server's name, if the command has any."""

    @click.argument("inventory", required=False, shell_complete=click.Path().shell_complete)
    @click.option("--limit", multiple=True, help="Only these hosts or groups.")
    @click.option("--data", multiple=True, callback=_pairs, help="Override a setting: KEY=VALUE.")
    @click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
    @wraps(command)
    def with_inventory(inventory: str | None, **given: Any) -> None:
        if inventory and "names" in given and not _names_a_file(inventory):
            inventory, given["names"] = None, (inventory, *given["names"])
        if inventory and not Path(inventory).is_file():
            raise click.BadParameter(f"there is no file {inventory}.", param_hint="INVENTORY")
        command(inventory=Path(inventory) if inventory else usual_inventory(), **given)

    return with_inventory


def usual_inventory() -> Path:
    found = [path for pattern in _OTHERS for path in Path().glob(pattern)]
    found = [path for path in found if path.name != "__init__.py"]
    if _USUAL not in found and len(found) != 1:
        known = (
            f"There are {', '.join(sorted(map(str, found)))}"
            if found
            else "This folder has no inventory file"
        )
        raise click.UsageError(f"Name the INVENTORY. {known}.")
    return _USUAL if _USUAL in found else found[0]


def _names_a_file(word: str) -> bool:
    return word.endswith(".py") or "/" in word


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write it as KEY=VALUE")
    return dict(pair.partition("=")[::2] for pair in given)
