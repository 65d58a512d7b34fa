"""What we have put on a host that may have outlived its use, from the script stored_files.sh."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from llamastead.facts.installed import Proof, parse_proof
from llamastead.facts.launch_record import Recorded
from llamastead.facts.sections import sections_of


@dataclass(frozen=True)
class Item:
    kind: str  # model, moved (one in a former models folder), partial, build, export, toolkit, copy
    path: str
    size: int
    record: str  # a model's hash; a build's record, which names its toolkit


@dataclass(frozen=True)
class StoredGeneration(Recorded):
    folder: str
    used_at: float
    untried: bool  # it never came into use
    launcher: str
    unit: str = ""
    proof: Proof | None = None  # its last one
    compose: str = ""
    record: str = ""
    socket: str = ""
    proxy: str = ""


@dataclass(frozen=True)
class StoredFiles:
    items: tuple[Item, ...]
    generations: tuple[StoredGeneration, ...]
    in_use: str  # the paths that processes and units name
    used_by: Mapping[str, str] = field(default_factory=dict)  # other hosts' lists, by their paths
    may_be_shared: bool = False  # the models folder
    linked: str = ""  # the files that the archive only points to


def parse_stored_files(sections: Mapping[str, str]) -> StoredFiles:
    items = []
    for kind in ("model", "moved", "partial", "build", "export", "toolkit", "copy"):
        for path, text in sections_of(kind, sections).items():
            count, _, record = text.partition("\n")
            items.append(Item(kind, path, int(count or 0), record))
    generations = []
    for folder, text in sections_of("generation", sections).items():
        state, _, launcher = text.partition("\n")
        used_at, _, untried = state.partition(" ")
        kinds = ("unit", "proof", "compose", "launch-record", "socket", "proxy")
        unit, proof, *texts = (sections.get(f"{kind} {folder}", "") for kind in kinds)
        generations.append(
            StoredGeneration(
                folder,
                float(used_at or 0),
                bool(untried),
                launcher,
                unit,
                parse_proof(proof),
                *texts,
            )
        )
    return StoredFiles(
        tuple(items),
        tuple(generations),
        sections.get("in-use", ""),
        sections_of("used-by", sections),
        bool(sections.get("may-be-shared", "").strip()),
        sections.get("linked", ""),
    )
