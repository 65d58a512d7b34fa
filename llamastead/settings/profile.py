"""Profiles: a server's keys in a YAML file, with where they were reported to work."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import Field, StringConstraints

from llamastead.base.problems import Problem, Refused, did_you_mean
from llamastead.base.user_yaml import load_yaml
from llamastead.settings.args import as_number, parse_args, read_flag, split_variables
from llamastead.settings.option_names import identity
from llamastead.settings.validation import (
    Strict,
    Whole,
    fold_keys,
    folded,
    read_with,
    validate,
    word,
)

FORMAT = 1
MAX_BYTES = 256 * 2**10
MAX_NESTING = 16
FOLDER_NAME = "profiles"
OURS = Path(__file__).parent.parent / "data" / FOLDER_NAME

_Part = TypeVar("_Part", bound=Strict)


class _Loader(yaml.SafeLoader):
    """YAML would make numbers of 0xFF, 010 and 3:1, and llama-server would get other text."""

    def as_written(self, node: yaml.ScalarNode) -> object:
        return as_number(node.value)


for _kind in ("int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.as_written)


def _part(model: type[_Part], value: object) -> _Part:
    if not isinstance(value, Mapping):
        raise Refused(
            "is not a mapping of keys to values.", f"Its keys are: {', '.join(model.model_fields)}."
        )
    return validate(model, value, {})


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _sentences(value: object) -> list[str]:
    if any(isinstance(item, dict | list) for item in _listed(value)):
        raise Refused("must be text.", 'Put a sentence that has ": " in quotes.')
    return [" ".join(str(item).split()) for item in _listed(value) if item is not None]


_Note = Annotated[str, read_with(lambda value: " ".join(_sentences(value)))]


class Card(Strict):
    name: _Note
    pci_id: Annotated[
        Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{4}:[0-9a-f]{4}$")] | None,
        read_with(word),
    ] = None
    compute_capability: Annotated[
        Annotated[str, StringConstraints(pattern=r"^\d{1,2}\.\d$")] | None, read_with(word)
    ] = None
    vram_mib: Annotated[Whole, Field(gt=0)] | None = None


class Hardware(Strict):
    description: _Note
    cards: Annotated[
        tuple[Card, ...], read_with(lambda cards: [_part(Card, card) for card in _listed(cards)])
    ] = ()
    ram_mib: Annotated[Whole, Field(gt=0)] | None = None
    # What the report left unsaid, and the profile's writer chose.
    assumed: Annotated[
        tuple[Literal["cards", "ram_mib"], ...],
        read_with(lambda keys: [folded(key) for key in _listed(keys)]),
    ] = ()


def _hardware(value: object) -> Hardware:
    return _part(Hardware, {"description": value} if isinstance(value, str) else value)


class About(Strict):
    summary: _Note = ""
    hardware: Annotated[Hardware | None, read_with(_hardware)] = None
    reported: Annotated[tuple[str, ...], read_with(_sentences)] = ()
    differs: Annotated[tuple[str, ...], read_with(_sentences)] = ()


@dataclass(frozen=True)
class Profile:
    name: str
    path: Path
    about: About
    server: Mapping[str, object]  # as an inventory would have it

    @property
    def is_ours(self) -> bool:
        return self.path.parent == OURS


def profile_names(folder: Path | None) -> list[str]:
    return sorted(_files(folder))


def find_profile(name: str, folder: Path | None) -> Path:
    files = _files(folder)
    paths = files.get(name.strip().lower())
    if not paths:
        raise Refused(
            f'there is no profile "{name[:80]}".',
            f'{did_you_mean(name.lower(), files)}"llamastead profiles" lists them. '
            f"Your own go in {FOLDER_NAME}/NAME.yaml, beside deploy.py.",
        )
    if len(paths) > 1:
        raise Refused(f"{paths[0]} and {paths[1]} are the same profile.", "Keep one of them.")
    return paths[0]


def _files(folder: Path | None) -> dict[str, list[Path]]:
    return _files_in(OURS) | (_files_in(folder / FOLDER_NAME) if folder else {})


def _files_in(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    try:
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith("."):
                found.setdefault(path.stem.lower(), []).append(path)
    except OSError as error:
        raise Refused(f"{folder} cannot be read: {error.strerror}.", "Make it readable.") from None
    return found


def load_profile(path: Path, server_keys: Collection[str]) -> Profile:
    """The values of the server's keys are left for the caller to check."""
    data = _read(path)
    given = fold_keys(data)
    _check_format(given.pop("format", FORMAT))
    known = sorted({*server_keys, *About.model_fields, "format"})
    problems = [
        Problem(
            f'"{str(key)[:80]}" is not a key of a profile.',
            (did_you_mean(folded(key), known) or f"The keys are: {', '.join(known)}. ")
            + 'An option of llama-server goes in "args".',
        )
        for key in data
        if folded(key) not in known
    ]
    if problems:
        raise Refused.over(problems)
    about = validate(About, {k: v for k, v in given.items() if k in About.model_fields}, {})
    server = {key: value for key, value in given.items() if key in server_keys}
    _check_args(server.get("args", {}))
    return Profile(path.stem.lower(), path, about, server)


def _read(path: Path) -> Mapping[Any, object]:
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise Refused("it is not a regular file.", "Remove it, or fix the link.")
        with path.open("rb") as file:
            data = load_yaml(file.read(MAX_BYTES + 1), MAX_BYTES, MAX_NESTING, _Loader)
    except OSError as error:
        raise Refused(f"it cannot be read: {error.strerror}.", "Make it readable.") from None
    except ValueError as error:
        raise Refused(f"{error}.", "Write plain YAML in UTF-8, indented with spaces.") from None
    if not isinstance(data, dict) or not data:
        raise Refused(
            "it is not a mapping of keys to values.",
            'Begin with "format: 1" and "model: owner/repo:QUANT".',
        )
    return data


def _check_format(version: object) -> None:
    found = re.fullmatch(r"([1-9][0-9]{0,8})(\.0)?", str(version).strip())
    if not found:
        raise Refused('"format" is not a version number.', f'Write "format: {FORMAT}".')
    if int(found[1]) > FORMAT:
        raise Refused(
            f"it has format {found[1]}, from a newer llamastead; this one reads {FORMAT}.",
            "Upgrade llamastead.",
        )


def _check_args(args: object) -> None:
    try:
        parse_args(split_variables(args)[1])
        names = [read_flag(str(name).strip()) for name in args] if isinstance(args, dict) else []
    except Refused as refused:
        raise refused.about('"args"') from None
    for name, count in Counter(map(identity, names)).items():
        if count > 1:
            raise Refused(f'"args" has {name} twice, in two spellings.', "Keep one of them.")
    # In YAML a name with nothing after it is None, where True was surely meant.
    for name, value in zip(names, args.values() if isinstance(args, dict) else (), strict=True):
        if value is None:
            raise Refused(f'{name} in "args" has no value.', "Give one, or true for a plain flag.")
