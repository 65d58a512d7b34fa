"""Where each model file lives on the host, and which must be fetched or checked."""

import hashlib
import posixpath
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from llamastead.base.problems import Refused, size
from llamastead.facts.survey import Survey
from llamastead.formats.lock_file import FilePin, Lock, ModelPin
from llamastead.formats.quants import shard_paths
from llamastead.planning.decision import Decision
from llamastead.settings.host import Settings
from llamastead.settings.model_name import HubModel, projector_key
from llamastead.settings.server import Server

Action = Literal["keep", "check", "copy", "fetch"]


@dataclass(frozen=True)
class Origin:
    hub: str
    repo: str
    # Where to look, in order. History gets squashed, so the commit is only a hint.
    revisions: tuple[str, ...]

    def url(self, revision: str, path: str) -> str:
        # A "/" that is part of a dot segment is escaped too, so that no client climbs by it.
        in_url = quote(path, safe="" if {".", ".."} & set(path.split("/")) else "/")
        return f"{self.hub}/{self.repo}/resolve/{quote(revision, safe='')}/{in_url}"


@dataclass(frozen=True)
class ModelFile:
    name: str  # its path in the repository, or on the host
    path: str
    sha256: str | None
    size: int
    origin: Origin | None  # none for the user's own file
    action: Action
    to_come: int = 0  # bytes of disk
    copy: str = ""  # a file on the host that may have its bytes
    archived: str = ""  # its place in the archive
    to_archive: bool = False
    # For the user's own file: what stands in for a hash, and where a link leads.
    modified: str = ""
    real_path: str = ""

    @property
    def needs_work(self) -> bool:
        return self.action != "keep" or self.to_archive

    @property
    def decision(self) -> Decision:
        reason = {
            "keep": "the file has not changed since it was verified"
            if self.sha256
            else "it is your own file, and is served where it is",
            "check": "it has not been verified yet, or has changed since it was verified",
            "copy": (
                f"{self.copy} has the same size; if its hash differs, the file is downloaded "
                "instead"
            ),
            "fetch": f"it is not in {posixpath.dirname(self.path)}",
        }[self.action]
        action = f"{self.action} and archive" if self.to_archive else self.action
        return Decision("model", f"{action} {self.name} ({size(self.size)})", reason)


@dataclass(frozen=True)
class ServerFiles:
    weights: tuple[ModelFile, ...]
    projector: ModelFile | None
    draft: tuple[ModelFile, ...] = ()
    named: tuple[tuple[str, str], ...] = ()  # other files that it reads, each with its content
    adapters: tuple[tuple[ModelFile, float], ...] = ()  # each with its scale

    @property
    def all(self) -> tuple[ModelFile, ...]:
        adapters = (file for file, _ in self.adapters)
        return (*self.weights, *filter(None, [self.projector]), *self.draft, *adapters)

    @property
    def weighed(self) -> list[tuple[ModelFile, ...]]:
        """Those whose headers the estimate needs, each with its shards."""
        return [self.weights, *filter(None, [self.draft]), *((file,) for file, _ in self.adapters)]


def own_files(settings: Settings) -> list[str]:
    """The paths that the survey must look at."""
    return [
        path
        for server in settings.llama_servers.values()
        for given in (server.model, server.mmproj, server.draft, *(a.model for a in server.lora))
        if isinstance(given, str) and given.startswith("/")
        for path in shard_paths(given)
    ]


def check_mounts(settings: Settings, survey: Survey) -> None:
    """Otherwise we would fill the disk below, with files that the mount then hides."""
    if any(server.hub_models for server in settings.llama_servers.values()):
        check_mounted(survey)
    if "archive-is-models-folder" in survey.os.traits:
        raise Refused(
            f'"llama_model_archive", {settings.llama_model_archive}, is the models folder under '
            "another name, and so holds no second copy.",
            "Give it a folder of its own, on another disk.",
        )


def check_mounted(survey: Survey) -> None:
    for folder, mount in survey.storage.unmounted.items():
        raise Refused(
            f"{folder} belongs on {mount}, which is not mounted.",
            "Mount it, then run the same command again.",
        )


def plan_files(server: Server, settings: Settings, survey: Survey, pins: Lock) -> ServerFiles:
    def shards(model: HubModel | str, sha256: str | None = None) -> tuple[ModelFile, ...]:
        if isinstance(model, HubModel):
            pin = pins.models[model.key]
            return _stored(pin.files, _origin(settings, pin, model), settings, survey)
        first, *rest = shard_paths(model)
        return (_own(first, sha256, survey), *(_own(path, None, survey) for path in rest))

    weights, projector = shards(server.model, server.sha256), None
    if isinstance(server.model, HubModel) and server.hub_projector:
        pin = pins.models[server.model.key]
        file = pin.mmproj[projector_key(server.hub_projector)]
        (projector,) = _stored((file,), _origin(settings, pin, server.model), settings, survey)
    elif server.mmproj:
        projector = _own(server.mmproj, None, survey)
    draft = shards(server.draft) if server.draft else ()
    adapters = tuple((shards(each.model, each.sha256)[0], each.scale) for each in server.lora)
    return ServerFiles(weights, projector, draft, adapters=adapters)


def safe_name(path: str) -> str:
    """The Hub's file name as one harmless component. Shards keep the ending that links them."""
    stem = re.sub(r"[^A-Za-z0-9._+-]", "_", posixpath.basename(path))[-200:]
    return re.sub(r"\A(?=[-.]|\Z)", "_", re.sub(r"(?i)\.gguf\Z", "", stem)) + ".gguf"


def _origin(settings: Settings, pin: ModelPin, model: HubModel) -> Origin:
    revisions = dict.fromkeys((pin.commit, model.revision or "main", "main"))
    return Origin(settings.llama_hub, pin.repo, tuple(revisions))


def folder_of(files: tuple[FilePin, ...]) -> str:
    """llama.cpp finds shards by name, so they share a folder, named for all of them."""
    digests = "".join(file.sha256 for file in files)
    return digests if len(files) == 1 else hashlib.sha256(digests.encode()).hexdigest()


def _stored(
    files: tuple[FilePin, ...], origin: Origin, settings: Settings, survey: Survey
) -> tuple[ModelFile, ...]:
    folder, archive = folder_of(files), settings.llama_model_archive
    planned = []
    for file in files:
        place = posixpath.join(folder, safe_name(file.path))
        path = posixpath.join(settings.llama_models_dir, place)
        action, to_come = _next_step(file, path, survey)
        archived = posixpath.join(archive, place) if archive else ""
        planned.append(
            ModelFile(
                file.path,
                path,
                file.sha256,
                file.size,
                origin,
                action,
                to_come,
                copy=survey.models.copies.get(path, ""),
                archived=archived,
                to_archive=bool(archived) and survey.models.archived.get(archived) != file.size,
            )
        )
    return tuple(planned)


def _next_step(file: FilePin, path: str, survey: Survey) -> tuple[Action, int]:
    present = survey.models.files.get(path)
    if present and present.size == file.size:
        return "keep" if present.sha256 == file.sha256 else "check", 0
    if copy := survey.models.copies.get(path):
        ours = posixpath.dirname(posixpath.dirname(copy)) == path.rsplit("/", 2)[0]
        linked = ours and copy in survey.models.files and survey.models.files[copy].sha256
        return "copy", 0 if linked else file.size
    # At least a byte: a whole download still needs a writable folder to move into place.
    return "fetch", max(file.size - survey.models.partials.get(path, 0), 1)


def _own(path: str, sha256: str | None, survey: Survey) -> ModelFile:
    present = survey.models.files.get(path)
    if present is None:
        raise Refused(f"there is no file {path} on the host.", "Put it there, or correct the path.")
    unchecked = sha256 is not None and present.sha256 != sha256
    return ModelFile(
        path,
        path,
        sha256,
        present.size,
        None,
        "check" if unchecked else "keep",
        modified=present.modified,
        real_path=survey.models.access[path].real_path if path in survey.models.access else path,
    )
