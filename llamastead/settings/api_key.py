"""API keys stay out of git: the inventory only says where to read one."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from llamastead.base.problems import Refused
from llamastead.settings.validation import boolean, fold_keys, text

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
MAX_KEY = 1024


@dataclass(frozen=True)
class KeySource:
    kind: Literal["env", "file"]
    place: str

    def path(self, folder: Path) -> Path:
        return folder / os.path.expanduser(self.place)  # noqa: PTH111 (Path's raises on ~nobody)

    def read(self, folder: Path) -> str:
        if self.kind == "env":
            where, key = f"the variable {self.place}", os.environ.get(self.place, "")
        else:
            where = str(self.path(folder))
            try:
                with self.path(folder).open(encoding="utf-8-sig", errors="replace") as file:
                    key = file.read(2 * MAX_KEY)
            except OSError as error:
                raise Refused(
                    f"its API key cannot be read from {where}: {error.strerror}.",
                    "Create that file on this machine, with the key as its only line.",
                ) from None
        key = key.strip()
        if not key:
            raise Refused(
                f"its API key comes from {where}, which is empty or not set.",
                'Put a key there, such as one from "openssl rand -hex 24".',
            )
        # llama-server skips a line that starts with #, and would then ask for no key at all.
        if not re.fullmatch(rf"(?!#)[!-~]{{1,{MAX_KEY}}}", key):
            raise Refused(
                f"its API key in {where} is not usable.",
                f"Use one line of up to {MAX_KEY} ASCII characters, with no space or leading #.",
            )
        return key


def parse_key_source(value: object) -> KeySource | Literal[False]:
    if boolean(value) is False:
        return False
    match list(fold_keys(value).items()) if isinstance(value, Mapping) else None:
        case [("env", str(name))] if VARIABLE.fullmatch(name.strip()):
            return KeySource("env", name.strip())
        case [("file", str() | Path() as path)]:
            return KeySource("file", text(str(path)))
    if isinstance(value, Mapping) and any(isinstance(each, Mapping) for each in value.values()):
        raise Refused(
            'has named keys, which only "llama_gateway" takes.',
            'Give one key here: {"env": NAME} or {"file": PATH}.',
        )
    raise Refused(
        "must say where to read the key, and must not contain the key itself.",
        'Use {"env": NAME} or {"file": PATH}, or False for no key.',
    )
