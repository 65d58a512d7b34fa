"""The shell scripts that run on hosts, and how values reach them.

A name is unique across the folders. Those in lib/ are libraries, and every script gets the prelude.
The comment that opens a file declares what it needs, in lines that may repeat:

    # Uses: the libraries whose functions it calls
    # Takes: the variables that `script` must be given
    # Optional: those that it may be given, and which are otherwise unset
    # Inherits: those that whatever runs it sets, such as systemd or a library's user
    # Sets: those that a library leaves for its users
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from llamastead.base import layout


@dataclass(frozen=True)
class Source:
    text: str

    def declared(self, *kinds: str) -> list[str]:
        header = takewhile(lambda line: line.startswith("#"), self.text.splitlines())
        lines = (re.fullmatch(r"# (\w+): (.*)", line) for line in header)
        return [word for line in lines if line and line[1] in kinds for word in line[2].split()]


@cache
def sources() -> Mapping[str, Source]:
    paths = Path(__file__).parent.glob("*/*.sh")
    return {path.stem: Source(path.read_text(encoding="utf-8")) for path in paths}


def parts(name: str) -> list[str]:
    """The files that make up a script: once each, and each after the libraries that it uses."""
    libraries = (part for used in sources()[name].declared("Uses") for part in parts(used))
    return list(dict.fromkeys(["prelude", *libraries, name]))


def script(name: str, arguments: Iterable[str] = (), /, **values: object) -> str:
    """A script, with `values` as its variables and `arguments` as "$@"."""
    files = [sources()[part] for part in parts(name)]
    required = {key for file in files for key in file.declared("Takes")}
    optional = {key for file in files for key in file.declared("Optional")}
    if missing := required - values.keys():
        raise TypeError(f"the script {name} needs {', '.join(sorted(missing))}")
    if undeclared := values.keys() - required - optional:
        raise TypeError(f"the script {name} does not take {', '.join(sorted(undeclared))}")
    variables = layout.VARIABLES | values
    lines = [f"{key}={shlex.quote(str(value))}" for key, value in variables.items()]
    return "\n".join([*lines, f"set -- {shlex.join(arguments)}", *(file.text for file in files)])


def exports(environment: Mapping[str, str]) -> str:
    return "\n".join(f"export {key}={shlex.quote(value)}" for key, value in environment.items())
