"""Where each model file lives on the host, and which must be fetched or checked."""

import hashlib
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from llamastead.facts.survey import Survey
from llamastead.lock import FilePin, Lock, ModelPin
from llamastead.pins import projector_key
from llamastead.planning.decision import Decision
from llamastead.problems import Refused, size
from llamastead.quants import shard_paths
from llamastead.settings.host import Settings
from llamastead.settings.model_name import HubModel
from llamastead.settings.server import Server


@dataclass(frozen=True)
class ModelFile:
    name: str  # its path in the repository, or on the host
    path: str
    sha256: str | None
    size: int
    urls: tuple[str, ...]  # none for the user's own file
    action: Literal["keep", "check", "fetch"]
    to_come: int = 0  # bytes of disk
    modified: str = ""  # stands in for a hash, for the user's own file

    @property
    def decision(self) -> Decision:
        reason = {
            "keep": "it is as it was when verified" if self.sha256 else "it is served where it is",
            "check": "it is new to us, or has changed since it was verified",
            "fetch": f"it is not in {posixpath.dirname(self.path)}",
        }[self.action]
        return Decision("model", f"{self.action} {self.name} ({size(self.size)})", reason)


@dataclass(frozen=True)
class ServerFiles:
    weights: tuple[ModelFile, ...]
    projector: ModelFile | None

    @property
    def all(self) -> tuple[ModelFile, ...]:
        return (*self.weights, self.projector) if self.projector else self.weights


def own_files(settings: Settings) -> list[str]:
    """The paths that the survey must look at."""
    return [
        path
        for server in settings.llama_servers.values()
        for given in (server.model, server.mmproj)
        if isinstance(given, str) and given.startswith("/")
        for path in shard_paths(given)
    ]


def plan_files(server: Server, settings: Settings, survey: Survey, pins: Lock) -> ServerFiles:
    projector = None
    if isinstance(server.model, HubModel):
        pin = pins.models[server.model.key]
        sources = _sources(settings.llama_hub, pin, server.model)
        weights = _stored(pin.files, sources, settings, survey)
        if server.hub_projector:
            file = pin.mmproj[projector_key(server.hub_projector)]
            (projector,) = _stored((file,), sources, settings, survey)
    else:
        first, *rest = shard_paths(server.model)
        weights = (_own(first, server.sha256, survey), *(_own(path, None, survey) for path in rest))
    if server.mmproj and not server.hub_projector:
        projector = _own(server.mmproj, None, survey)
    return ServerFiles(weights, projector)


def safe_name(path: str) -> str:
    """The Hub's file name as one harmless component. Shards keep the ending that links them."""
    stem = re.sub(r"[^A-Za-z0-9._+-]", "_", posixpath.basename(path))[-200:]
    return re.sub(r"\A(?=[-.]|\Z)", "_", re.sub(r"(?i)\.gguf\Z", "", stem)) + ".gguf"


def _sources(hub: str, pin: ModelPin, model: HubModel) -> list[str]:
    # History gets squashed, so the commit is only a hint. The hash decides.
    revisions = dict.fromkeys((pin.commit, model.revision or "main"))
    return [f"{hub}/{pin.repo}/resolve/{quote(revision, safe='')}" for revision in revisions]


def _stored(
    files: tuple[FilePin, ...], sources: Iterable[str], settings: Settings, survey: Survey
) -> tuple[ModelFile, ...]:
    # llama.cpp finds shards by name, so they share a folder, named for all of them.
    digests = "".join(file.sha256 for file in files)
    folder = digests if len(files) == 1 else hashlib.sha256(digests.encode()).hexdigest()
    planned = []
    for file in files:
        path = posixpath.join(settings.llama_models_dir, folder, safe_name(file.path))
        present, part = survey.files.get(path), survey.files.get(f"{path}.part")
        action: Literal["keep", "check", "fetch"] = "fetch"
        if present and present.size == file.size:
            action = "keep" if present.sha256 == file.sha256 else "check"
        to_come = max(file.size - (part.size if part else 0), 0) if action == "fetch" else 0
        # A "/" that is part of a dot segment is escaped too, so that curl does not climb by it.
        in_url = quote(file.path, safe="" if ".." in file.path.split("/") else "/")
        urls = tuple(f"{source}/{in_url}" for source in sources)
        planned.append(ModelFile(file.path, path, file.sha256, file.size, urls, action, to_come))
    return tuple(planned)


def _own(path: str, sha256: str | None, survey: Survey) -> ModelFile:
    present = survey.files.get(path)
    if present is None:
        raise Refused(f"there is no file {path} on the host.", "Put it there, or correct the path.")
    unchecked = sha256 is not None and present.sha256 != sha256
    action: Literal["keep", "check"] = "check" if unchecked else "keep"
    return ModelFile(path, path, sha256, present.size, (), action, modified=present.modified)
