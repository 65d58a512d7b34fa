"""Which files of a repository a quant or a projector means. Whole names only, never a guess."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from llamastead.lock import FilePin
from llamastead.problems import Refused, size
from llamastead.settings.model_name import is_path

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf\Z)", re.IGNORECASE)
_QUANT = re.compile(
    r"(?:\A|[-._/])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z\d]{1,3}){0,3}|B?F16|FP16|F32|(?:MX|NV)FP4(?:_MOE)?))"
    r"\.gguf\Z",
    re.IGNORECASE,
)
# Importance matrices and multi-token-prediction heads are GGUF files too.
_COMPANION = re.compile(r"(\A|/)(imatrix|mtp[-/])|[-._](imatrix|mtp)\.gguf\Z", re.IGNORECASE)
_PROJECTOR_PREFERENCE = ("F16", "BF16", "F32")


@dataclass(frozen=True)
class Listed:
    path: str
    size: int
    sha256: str


def shard_paths(path: str) -> list[str]:
    """Every file of the model that this one belongs to, in order."""
    shard = _SHARD.search(path)
    if not shard:
        return [path]
    count = max(int(shard[2]), 1)
    return [_SHARD.sub(f"-{n:05}-of-{shard[2]}", path) for n in range(1, count + 1)]


def choose_model(repo: str, choice: str, files: Sequence[Listed]) -> tuple[FilePin, ...]:
    models = _by_model(file for file in files if not _is_projector(file))
    offer = {name: group for name, group in models.items() if not _COMPANION.search(name)}
    chosen = _one(repo, "model", choice, models if is_path(choice) else offer, offer)
    by_path = {file.path: file for file in chosen}
    wanted = shard_paths(chosen[0].path)
    if missing := [path for path in wanted if path not in by_path]:
        raise Refused(
            f"{repo} lacks {missing[0]}, one of {len(wanted)} parts.",
            "An upload may be under way: try again later, or take another quant.",
        )
    return tuple(_pin(repo, by_path[path]) for path in wanted)


def choose_projector(repo: str, choice: str, files: Sequence[Listed]) -> FilePin:
    offer = _by_model(filter(_is_projector, files))
    if choice.lower() == "auto":
        have = {_quant(name) for name in offer}
        choice = next((p for p in _PROJECTOR_PREFERENCE if p in have), "")
        if len(offer) == 1:
            choice = next(iter(offer))
    return _pin(repo, _one(repo, "mmproj", choice, offer, offer)[0])


def _is_projector(file: Listed) -> bool:
    return "mmproj" in file.path.lower()


def _quant(name: str) -> str | None:
    found = _QUANT.search(name)
    return found[1].upper() if found else None


def _by_model(files: Iterable[Listed]) -> dict[str, list[Listed]]:
    groups: dict[str, list[Listed]] = {}
    for file in sorted(files, key=lambda file: file.path):
        if file.path.lower().endswith(".gguf"):
            groups.setdefault(_SHARD.sub("", file.path), []).append(file)
    return groups


def _one(
    repo: str,
    key: str,
    choice: str,
    candidates: dict[str, list[Listed]],
    offer: dict[str, list[Listed]],
) -> list[Listed]:
    if is_path(choice):
        whole = _SHARD.sub("", choice)
        matches = [name for name in candidates if name == whole]
        matches = matches or [name for name in candidates if name.lower() == whole.lower()]
    else:
        matches = [name for name in candidates if _quant(name) == choice.upper()]
    if len(matches) == 1:
        return candidates[matches[0]]
    if matches:
        paths = ", ".join(f"{candidates[m][0].path} ({_total(candidates[m])})" for m in matches)
        raise Refused(
            f'"{choice}" fits more than one file in {repo}.', f'In "{key}", name one of: {paths}.'
        )
    if not offer:
        kind = "projector" if key == "mmproj" else "GGUF model"
        raise Refused(f"{repo} holds no {kind}.", f'Correct or remove "{key}".')
    listed = ", ".join(
        f"{_quant(name) or group[0].path} ({_total(group)})"
        for name, group in sorted(offer.items(), key=lambda item: sum(f.size for f in item[1]))[:60]
    )
    cause = f'{repo} has no {key} "{choice}".' if choice else f'"{key}" picks no file of {repo}.'
    raise Refused(cause, f"Choose one of: {listed}.")


def _total(group: list[Listed]) -> str:
    return size(sum(file.size for file in group))


def _pin(repo: str, file: Listed) -> FilePin:
    try:
        return FilePin(path=file.path, sha256=file.sha256, size=file.size)
    except ValidationError:
        raise Refused(
            f"the Hub gives no usable SHA-256, size or name for {file.path!r} in {repo}.",
            "A file that cannot be verified is not fetched. Take another quant or repository.",
        ) from None
