"""What is known at one place in the text: the variables, the folder, and what was left out."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from llamastead.base.problems import Refused
from llamastead.commands.importing.words import shown, unknown

MAX_EXPANDED = 2_000_000
MAX_PROGRAMS = 8
SECRET_VARIABLE = re.compile(
    r"(?i)(TOKEN|(KEY|SECRET|PASSWORD|CREDENTIAL)S?|PASSWD|PASSPHRASE|AUTHORIZATION)(?![A-Z])"
    r"|(?<![A-Z])(PASS|PW|AUTH|PAT|SALT|DSN|WEBHOOK|(API|AUTH|ACCESS)_TOKENS)(?![A-Z])|_PWD\Z"
)

_BODY = r"[^{}]*+"
for _ in range(4):
    _BODY = rf"(?:[^{{}}]|\{{{_BODY}\}})*+"
# $NAME, ${NAME} and ${NAME:-default}, which Compose took over from the shell.
REFERENCE = (
    r"\$(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)"
    rf"|\{{(?P<braced>[A-Za-z0-9_]+)(?:(?P<operator>:?[-+?=])(?P<body>{_BODY}))?\}})"
)

EnvFiles = Mapping[str, Mapping[str, str]]  # those given with --env-file, by their last name


@dataclass
class Notes:
    remarks: list[str] = field(default_factory=list)
    to_fill_in: list[str] = field(default_factory=list)

    def add(self, other: "Notes") -> None:
        self.remarks += other.remarks
        self.to_fill_in += other.to_fill_in


@dataclass
class Budget:
    """A variable or macro that is made of others can double with each line."""

    left: int = MAX_EXPANDED

    def spend(self, text: str) -> str:
        self.left -= max(len(text), 20)
        if self.left < 0:
            raise Refused(
                f"its variables or macros expand to more than {MAX_EXPANDED} characters.",
                "Write the commands out.",
            )
        return text


@dataclass
class Scope:
    files: EnvFiles = field(default_factory=dict)
    known: dict[str, str] = field(default_factory=dict)  # what a reference can use
    exported: dict[str, str] = field(default_factory=dict)  # what a program gets
    used: set[str] = field(default_factory=set)
    folder: str | None = None
    lacks_file: bool = False
    notes: Notes = field(default_factory=Notes)
    budget: Budget = field(default_factory=Budget)
    depth: int = 0

    def child(self) -> "Scope":
        """For a program that is started here."""
        if self.depth > MAX_PROGRAMS:
            raise Refused(
                f"it has shells or containers more than {MAX_PROGRAMS} deep.",
                "Give the innermost command.",
            )
        return replace(
            self,
            known=dict(self.known),
            exported=dict(self.exported),
            used=set(self.used),
            notes=Notes([*self.notes.remarks], [*self.notes.to_fill_in]),
            depth=self.depth + 1,
        )

    def set(self, name: str, value: str, export: bool = True) -> None:
        self.known[name] = value
        if export or name in self.exported:
            self.exported[name] = value

    def value(self, name: str) -> str:
        """A secret stays a reference, wherever it is used."""
        if name not in self.known or SECRET_VARIABLE.search(name):
            return unknown(name)
        self.used.add(name)
        return self.budget.spend(self.known[name])

    def resolve(self, found: re.Match[str], expand: Callable[[str], str]) -> str:
        """A match of REFERENCE. `expand` reads its default."""
        name, operator = found["name"] or found["braced"], found["operator"] or "?"
        is_set = bool(
            SECRET_VARIABLE.search(name)
            or self.known.get(name)
            or (name in self.known and not operator.startswith(":"))
        )
        if operator.endswith("?"):
            return self.value(name)
        if not is_set and name not in self.known:
            self.notes.remarks.append(
                f"${name} is taken as not set. If it is set, give its file with --env-file."
            )
        if operator.endswith("+"):
            return expand(found["body"]) if is_set else ""
        if is_set:
            return self.value(name)
        default = expand(found["body"])
        if operator.endswith("="):
            self.set(name, default, export=False)
        return default

    def read_file(self, path: str) -> Mapping[str, str]:
        """A path in the text is one on the host, so we open only what the user gives."""
        name = last_name(path)
        if name not in self.files:
            self.lacks_file = True
            self.notes.to_fill_in.append(
                f"The variables in {shown(path)} are left out. Copy that file here, and import "
                f"again with --env-file {shown(name)}."
            )
        return self.files.get(name, {})


def last_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def merged(files: EnvFiles) -> dict[str, str]:
    return {name: value for file in files.values() for name, value in file.items()}
