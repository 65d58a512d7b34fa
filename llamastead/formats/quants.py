"""Which files of a repository a quant or a projector means. A name must match whole."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from llamastead.base.problems import Refused, size
from llamastead.data.tables import table
from llamastead.formats.lock_file import FilePin
from llamastead.settings.model_name import is_path

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf\Z)", re.IGNORECASE)
_QUANT = r"((?:UD-)?(?:[IT]?Q\d(?:_[A-Z\d]{1,3}){0,3}|B?F16|FP16|F32|(?:MX|NV)FP4(?:_MOE)?))"
# At the end of the file's name, or else as its folder.
_QUANT_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:\A|[-._/]){_QUANT}(?:[-._](?:MTP|DFLASH|EAGLE3|DSPARK))?\.gguf\Z",
        rf"(?:\A|/){_QUANT}/[^/]*\Z",
    )
]
# Importance matrices and drafters are GGUF files too.
_IMATRIX = re.compile(r"(\A|/)imatrix|[-._]imatrix\.gguf\Z", re.IGNORECASE)
_HEAD = re.compile(r"(\A|/)mtp[-/]|[-._]mtp(\.gguf\Z|(?-i:(?<=mtp))-)", re.IGNORECASE)
_KINDS = "|".join(["mtp", *table("options")["special_drafts"]])
_DRAFTER = re.compile(rf"(\A|/)({_KINDS})[-_/]", re.IGNORECASE)
# A whole model may be named for the drafter that it holds, or that it goes with.
_PERHAPS_DRAFTER = re.compile(rf"[-._]({_KINDS})[-._][^/]*\Z", re.IGNORECASE)
# What llama.cpp looks for, anywhere in a path, when -hf names no quant.
_USUAL_QUANTS = [re.compile(rf"(?i)(\A|[-./]){quant}[.-]") for quant in ("Q4_K_M", "Q8_0")]
_PROJECTOR_PREFERENCE = ("F16", "BF16", "F32")


@dataclass(frozen=True)
class Listed:
    path: str
    size: int
    sha256: str


Group = list[Listed]  # one file, or the shards of one model
IsDrafter = Callable[[Group], bool | None]  # by its header, if that can be read


def shard_paths(path: str) -> list[str]:
    """Every file of the model that this one belongs to, in order."""
    shard = _SHARD.search(path)
    if not shard:
        return [path]
    count = max(int(shard[2]), 1)
    return [_SHARD.sub(f"-{n:05}-of-{shard[2]}", path) for n in range(1, count + 1)]


def is_head(path: str) -> bool:
    return _HEAD.search(_SHARD.sub("", path)) is not None


def choose_model(
    repo: str, choice: str, files: Sequence[Listed], is_drafter: IsDrafter = lambda _: None
) -> tuple[FilePin, ...]:
    groups = [group for group in _groups(files) if not _is_projector(group)]
    offer = _models(groups)
    if not choice:
        return _pins(repo, _usual(repo, "model", offer, is_drafter))
    least = min(map(_bytes, offer), default=0) // 2
    # Some whole models end in "-imatrix". A path may name one that has a model's size.
    named = [
        group
        for group in groups
        if not _IMATRIX.search(_name(group)) or (is_path(choice) and _may_be_whole(group, least))
    ]
    matches = _matches(choice, named)
    matches = [group for group in matches if not _DRAFTER.search(group[0].path)] or matches

    def is_whole(group: Group) -> bool:
        if _DRAFTER.search(group[0].path):
            return _bytes(group) >= least and is_drafter(group) is False
        in_doubt = _PERHAPS_DRAFTER.search(_name(group))
        if (in_doubt or len(matches) > 1) and (said := is_drafter(group)) is not None:
            return not said
        return not in_doubt or (_bytes(group) >= least if is_path(choice) else group in offer)

    whole = list(filter(is_whole, matches))
    # Of a model and its twin that holds a head, the quant means the plain one.
    whole = [group for group in whole if not is_head(group[0].path)] or whole
    offer = [group for group in offer if group in whole or group not in matches]
    return _pins(repo, _one(repo, "model", choice, whole, offer))


def choose_draft(
    repo: str, choice: str, files: Sequence[Listed], *, heads_first: bool
) -> tuple[FilePin, ...]:
    groups = [group for group in _groups(files) if not _is_projector(group)]
    heads, models = [group for group in groups if is_head(group[0].path)], _models(groups)
    if not choice and not heads_first and (models or len(heads) == 1):
        return _pins(repo, _usual(repo, "draft", models or heads, lambda _: None))
    if not choice and heads_first and len(heads) == 1:
        return _pins(repo, heads[0])
    if not choice and heads_first and not heads:
        raise Refused(
            f'{repo} has no separate MTP head to use as "draft".',
            'If the model has one inside, remove "draft" and set "spec-type" to "draft-mtp" in '
            '"args". Or name a smaller model, as "owner/repo:QUANT".',
        )
    others = [
        g for g in groups if g not in heads and g not in models and not _IMATRIX.search(_name(g))
    ]
    order = (heads, others, models) if heads_first else (models, heads, others)
    candidates = next((kind for kind in order if _matches(choice, kind)), [])
    offer = [*heads, *others, *(group for group in models if group not in heads)]
    return _pins(repo, _one(repo, "draft", choice, candidates, offer))


def choose_adapter(repo: str, choice: str, files: Sequence[Listed]) -> tuple[FilePin, ...]:
    groups = [g for g in _groups(files) if len(g) == 1 and not _is_projector(g)]
    if not groups:
        raise Refused(
            f"{repo} holds no adapter as a GGUF file.",
            "Take a repository that has one, or convert it with llama.cpp's "
            "convert_lora_to_gguf.py and give its absolute path on the host.",
        )
    # The merged model may lie beside it, in the same precision.
    offer = [group for group in groups if re.search("(?i)lora|adapter", group[0].path)] or groups
    # The converter's own name for it ends in the precision, and then this word.
    ending = re.compile(rf"(?i)[-._]{re.escape(choice)}[-._]lora\.gguf\Z")
    named = [group for group in offer if not choice or ending.search(group[0].path)]
    if len(named) == 1:
        return _pins(repo, named[0])
    return _pins(repo, _one(repo, "lora", choice, groups if is_path(choice) else offer, offer))


def choose_projector(repo: str, choice: str, files: Sequence[Listed]) -> FilePin:
    offer = [group for group in _groups(files) if _is_projector(group)]
    if choice.lower() == "auto":
        have = set(map(_quant, offer))
        choice = next((p for p in _PROJECTOR_PREFERENCE if p in have), "")
        if len(offer) == 1:
            choice = offer[0][0].path
    return _pin(repo, _one(repo, "mmproj", choice, offer, offer)[0])


def on_offer(files: Sequence[Listed], like: str) -> str:
    """What a repository has of the same kind as the file `like`, with sizes."""
    groups = _groups(files)
    projectors = [group for group in groups if _is_projector(group)]
    if "mmproj" in like.lower():
        return _listed(projectors)
    heads = [group for group in groups if is_head(group[0].path) and is_head(like)]
    return _listed([*heads, *_models(group for group in groups if not _is_projector(group))])


def quants_of(files: Sequence[Listed]) -> dict[str, int]:
    """A repository's models with their sizes: by quant where that names one, else by path."""
    offer = _models(group for group in _groups(files) if not _is_projector(group))
    counts = Counter(map(_quant, offer))
    names = (_quant(g) if counts[_quant(g)] == 1 else None for g in offer)
    return {name or g[0].path: _bytes(g) for name, g in zip(names, offer, strict=True)}


def _groups(files: Iterable[Listed]) -> list[Group]:
    groups: dict[str, Group] = {}
    for file in sorted(files, key=lambda file: file.path):
        if file.path.lower().endswith(".gguf"):
            groups.setdefault(_first_shard(file.path), []).append(file)
    return list(groups.values())


def _first_shard(path: str) -> str:
    return _SHARD.sub(r"-00001-of-\2", path)


def _name(group: Group) -> str:
    return _SHARD.sub("", group[0].path)


def _is_projector(group: Group) -> bool:
    return "mmproj" in group[0].path.lower()


def _models(groups: Iterable[Group]) -> list[Group]:
    """By names and sizes. A drafter is far smaller than the models beside it."""
    named = [g for g in groups if not _IMATRIX.search(_name(g)) and not _DRAFTER.search(g[0].path)]
    plain = [group for group in named if not _PERHAPS_DRAFTER.search(_name(group))]
    least, taken = min(map(_bytes, plain), default=0) // 2, set(map(_quant, plain))
    return [
        group
        for group in named
        if not _PERHAPS_DRAFTER.search(_name(group))
        or (_bytes(group) >= least and _quant(group) not in taken)
    ]


def _may_be_whole(group: Group, least: int) -> bool:
    file = _name(group).rpartition("/")[2].lower()
    return not file.startswith("imatrix") and _bytes(group) >= least


def _quant(group: Group) -> str | None:
    found = (place.search(_name(group)) for place in _QUANT_PLACES)
    return next((each[1].upper() for each in found if each), None)


def _matches(choice: str, candidates: list[Group]) -> list[Group]:
    if not is_path(choice):
        return [group for group in candidates if _quant(group) == choice.upper()]
    # The closest reading wins: the very file, in another case, less its shard number, its folder.
    first = _first_shard(choice)
    readings: tuple[Callable[[Group], bool], ...] = (
        lambda group: _first_shard(group[0].path) == first,
        lambda group: _first_shard(group[0].path).lower() == first.lower(),
        lambda group: _name(group).lower() == _SHARD.sub("", choice).lower(),
        lambda group: group[0].path.lower().rpartition("/")[0] == choice.lower().strip("/"),
    )
    return next(filter(None, (list(filter(reading, candidates)) for reading in readings)), [])


def _usual(repo: str, key: str, offer: list[Group], is_drafter: IsDrafter) -> Group:
    """Q4_K_M, else Q8_0, else the first model."""
    preferred = [group for quant in _USUAL_QUANTS for group in offer if quant.search(group[0].path)]
    found = next((group for group in (*preferred, *offer) if not is_drafter(group)), None)
    return found or _one(repo, key, "", [], [])


def _one(repo: str, key: str, choice: str, candidates: list[Group], offer: list[Group]) -> Group:
    matches = _matches(choice, candidates)
    if len(matches) == 1:
        return matches[0]
    if matches:
        paths = ", ".join(f"{group[0].path} ({size(_bytes(group))})" for group in matches[:60])
        raise Refused(
            f'"{choice}" matches more than one file in {repo}.',
            f'In "{key}", name one of: {paths}.',
        )
    if not offer:
        kind = "projector" if key == "mmproj" else "GGUF model"
        raise Refused(f"{repo} holds no {kind}.", f'Correct or remove "{key}".')
    cause = (
        f'{repo} has no {key} "{choice}".'
        if choice
        else f'"{key}" does not say which file of {repo} to use.'
    )
    raise Refused(cause, f"Choose one of: {_listed(offer)}.")


def _listed(offer: list[Group]) -> str:
    """By quant where that names one file, else by path."""
    counts = Counter(map(_quant, offer))
    names = (
        (
            _quant(group) if counts[_quant(group)] == 1 and _models([group]) else None,
            group,
        )
        for group in sorted(offer, key=_bytes)[:60]
    )
    return ", ".join(f"{name or group[0].path} ({size(_bytes(group))})" for name, group in names)


def _pins(repo: str, group: Group) -> tuple[FilePin, ...]:
    by_path = {file.path: file for file in group}
    wanted = shard_paths(group[0].path)
    if missing := [path for path in wanted if path not in by_path]:
        raise Refused(
            f"{repo} lacks {missing[0]}, one of {len(wanted)} parts.",
            "An upload may be under way: try again later, or take another quant.",
        )
    return tuple(_pin(repo, by_path[path]) for path in wanted)


def _bytes(group: Group) -> int:
    return sum(file.size for file in group)


def _pin(repo: str, file: Listed) -> FilePin:
    try:
        return FilePin(path=file.path, sha256=file.sha256, size=file.size)
    except ValidationError:
        raise Refused(
            f"the Hub gives no usable SHA-256, size or name for {file.path!r} in {repo}.",
            "A file that cannot be verified is not fetched. Take another quant or repository.",
        ) from None
