"""llamastead.lock: which commit and which bytes each name stands for."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import BeforeValidator, Field, StringConstraints, ValidationError

from llamastead.base.problems import Refused
from llamastead.base.user_yaml import load_yaml
from llamastead.settings.validation import Strict

FORMAT = 5
MAX_BYTES = 4 * 2**20
MAX_NESTING = 16
_HEADER = "# Written by llamastead. Keep it in git; move a pin with `llamastead update`.\n"

Commit = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[0-9a-fA-F]{40}$")]
Sha256 = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[0-9a-fA-F]{64}$")]
Line = Annotated[str, StringConstraints(max_length=1024, pattern=r"^[^\x00-\x1f]+$")]


class SourcePin(Strict):
    commit: Commit
    tag: Line | None = None
    build: Annotated[int, Field(gt=0, lt=2**31)] | None = None  # from the commit's "b" tag
    web_chat: Sha256 | None = None  # of the archive that upstream published for that build

    def __str__(self) -> str:
        return f"{self.tag} ({self.commit[:12]})" if self.tag else self.commit[:12]


class FilePin(Strict):
    path: Line
    sha256: Sha256
    size: Annotated[int, Field(gt=0)]


class ModelPin(Strict):
    repo: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*/\w[\w.-]*$")]
    commit: Commit
    files: Annotated[tuple[FilePin, ...], Field(min_length=1)]
    mmproj: dict[str, FilePin] = {}


class HostPin(Strict):
    """What "auto" came to. It holds for as long as the cards are the same."""

    cards: tuple[Annotated[str, StringConstraints(to_lower=True, pattern=r"^\w{4}:\w{4}$")], ...]
    driver: Annotated[int, Field(ge=100, le=999)] | None = None
    cuda: Annotated[str, BeforeValidator(str), StringConstraints(pattern=r"^\d+\.\d$")] | None = (
        None
    )


class FitPin(Strict):
    """What a server's "auto" came to. It holds for as long as its basis is the same."""

    basis: Annotated[str, BeforeValidator(str), StringConstraints(to_lower=True, max_length=64)]
    ctx_size: Annotated[int, Field(gt=0, lt=10**9)] | None = None
    n_cpu_moe: Annotated[int, Field(ge=0, lt=10**9)] | None = None


class InstallerPin(Strict):
    """NVIDIA's installer of a release that our tables lack, as it first arrived."""

    sha256: Sha256
    size: Annotated[int, Field(gt=0)]


_Release = Annotated[str, BeforeValidator(str), StringConstraints(pattern=r"^\d{3}(\.\d+){1,2}$")]
_Fitted = Annotated[dict[str, FitPin], BeforeValidator(lambda servers: servers or {})]


class Lock(Strict):
    llama_cpp: dict[str, dict[str, SourcePin]] = {}  # by repository, then ref
    models: dict[str, ModelPin] = {}
    # Deleting the last host's entry leaves the key with nothing under it.
    hosts: Annotated[dict[str, HostPin], BeforeValidator(lambda hosts: hosts or {})] = {}
    fitted: Annotated[dict[str, _Fitted], BeforeValidator(lambda hosts: hosts or {})] = {}
    installers: Annotated[dict[_Release, InstallerPin], BeforeValidator(lambda p: p or {})] = {}

    def overlaid(self, other: "Lock") -> "Lock":
        """Both sets of pins; where they differ, the other's."""
        repos = {
            repo: self.llama_cpp.get(repo, {}) | other.llama_cpp.get(repo, {})
            for repo in self.llama_cpp | other.llama_cpp
        }
        models = self.models | other.models
        for key, pin in other.models.items():
            if (old := self.models.get(key)) and old.files == pin.files:
                models[key] = pin.model_copy(update={"mmproj": old.mmproj | pin.mmproj})
        fitted = {
            host: self.fitted.get(host, {}) | other.fitted.get(host, {})
            for host in self.fitted | other.fitted
        }
        return Lock(
            llama_cpp=repos,
            models=models,
            hosts=self.hosts | other.hosts,
            fitted=fitted,
            installers=self.installers | other.installers,
        )


def read_lock(path: Path) -> Lock:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return Lock()
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}.", "Make it readable.") from None
    try:
        return parse_lock(content)
    except ValueError as error:
        raise Refused(
            f"{path} is damaged: {error}.",
            f'Restore it with "git checkout {path.name}", or delete it to pin everything again.',
        ) from None


def add_to_lock(path: Path, pins: Lock, *, move: bool = False) -> None:
    """Without `move`, a pin that another run wrote in the meantime is never replaced."""
    try:
        with _exclusive(path.parent):
            current = read_lock(path)
            merged = current.overlaid(pins)
            if not move and merged.overlaid(current) != merged:
                raise Refused(f"{path} changed during this run.", "Run it again.")
            if merged != current:
                _replace(path.resolve(), dump(merged))
    except OSError as error:
        raise Refused(
            f"{path} cannot be written: {error.strerror}.", "Make its folder writable."
        ) from None


def dump(lock: Lock) -> str:
    pins = lock.model_dump(mode="json", exclude_defaults=True)
    return _HEADER + yaml.safe_dump({"format": FORMAT, **pins}, sort_keys=True, width=4096)


def parse_lock(content: bytes) -> Lock:
    data = load_yaml(content, MAX_BYTES, MAX_NESTING)
    version = str(data.pop("format", "")) if isinstance(data, dict) else ""
    if not version.isdecimal() or int(version) < 1:
        raise ValueError("it has no format version")
    if int(version) > FORMAT:
        raise Refused(
            f"the lock file has format {version}, from a newer llamastead; this one reads "
            f"{FORMAT}.",
            "Upgrade llamastead.",
        )
    try:
        return Lock.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{' > '.join(map(str, first['loc']))}: {first['msg']}") from None


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # gevent puts the close off
        os.close(descriptor)


def _replace(path: Path, content: str) -> None:
    draft = path.with_name(f".{path.name}.new")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
