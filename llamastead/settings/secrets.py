"""Values of "env" that are read on this machine, and so stay out of git and of the launcher."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.settings.api_key import KeySource, parse_key_source
from llamastead.settings.args import MAX_TEXT, UNPASSABLE


class Secret(str):
    """Stands in "env" for a value. As text, it only says where that is."""

    source: KeySource


def parse_secret(name: str, value: Mapping[object, object]) -> Secret:
    planned = {each for names in table("memory")["options"].values() for each in names}
    planned |= {each for names in table("options")["read_files"].values() for each in names}
    if name in planned or name.endswith("_VISIBLE_DEVICES"):
        raise Refused(
            f"cannot read {name} from a variable or a file, since the plan depends on its value.",
            "Write its value in the inventory.",
        )
    try:
        source = parse_key_source(value)
    except Refused:
        fix = 'Give a number, a string, {"env": NAME} or {"file": PATH}.'
        raise Refused(f"has a value for {name} that is not supported.", fix) from None
    assert source
    secret = Secret(f"from the {source.kind} {source.place}")
    secret.source = source
    return secret


def has_secrets(env: Mapping[str, str]) -> bool:
    return any(isinstance(value, Secret) for value in env.values())


def secrets_of(server: str) -> str:
    """Their place among a host's keys, where no server's name can clash."""
    return f"{server}/env"


def read_secrets(env: Mapping[str, str], folder: Path) -> str:
    """As lines of shell."""
    found = {name: value for name, value in sorted(env.items()) if isinstance(value, Secret)}
    return "".join(
        f"export {name}={shlex.quote(read_secret(name, value, folder))}\n"
        for name, value in found.items()
    )


def read_secret(name: str, secret: Secret, folder: Path) -> str:
    source = secret.source
    if source.kind == "env":
        where, value = f"the variable {source.place}", os.environ.get(source.place, "")
    else:
        where = str(source.path(folder))
        try:
            with source.path(folder).open(encoding="utf-8-sig") as file:
                value = file.read(MAX_TEXT + 2)
        except (OSError, UnicodeError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise Refused(
                f'{name} in "env" cannot be read from {where}: {why}.',
                "Save the value in that file on this machine, as UTF-8.",
            ) from None
    if not (value := value.strip()) or len(value) > MAX_TEXT or UNPASSABLE.search(value):
        raise Refused(
            f'{name} in "env" comes from {where}, which is empty, not set, too long or not text.',
            f"Put its value there, in up to {MAX_TEXT} characters.",
        )
    return value
