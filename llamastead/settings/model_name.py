"""What a server's `model` names: a file on the Hub, or one on the host."""

import posixpath
import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from llamastead.base.problems import Refused
from llamastead.settings import validation

HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")

_REPO = r"(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
_ORIGIN = r"(?:https?://(?P<origin>[^/@]+)/|hf://(?:models/)?|(?:www\.)?(?:huggingface|hf)\.co/)"
_REVISION = r"(?P<revision>refs/pr/\d+|[^/?#]+)"
_URL = re.compile(
    rf"{_ORIGIN}{_REPO}/(?:blob|resolve|raw|tree)/{_REVISION}(?:/(?P<path>[^?#]*))?(?:[?#].*)?",
    re.ASCII | re.IGNORECASE,
)
_NAME = re.compile(
    rf"{_ORIGIN}?{_REPO}(?:/?:\s*(?P<choice>.*)|/(?P<path>.+\.gguf)"
    r"|/?\?show_file_info=(?P<shown>[^&#]+)(?:[&#].*)?|/?(?:[?#].*)?)",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class HubModel:
    repo: str
    choice: str  # a quant, a path in the repository, or nothing
    revision: str | None = None
    origin: str | None = None  # the host of a pasted URL
    # For a draft, a quant may name another file. From a model's own repository, it is beside that.
    is_draft: bool = False
    beside: "HubModel | None" = None
    is_adapter: bool = False

    @property
    def key(self) -> str:
        """Its name in the lock file: the same for every spelling."""
        revision = "" if self.revision in (None, "main") else f"@{self.revision}"
        choice = self.choice if is_path(self.choice) else self.choice.upper()
        role = " as draft" * self.is_draft + (f" for {self.beside.key}" if self.beside else "")
        return f"{self.repo.lower()}{revision}:{choice}{role}{' as lora' * self.is_adapter}"

    def __str__(self) -> str:
        return f"{self.repo}:{self.choice}".rstrip(":")


def is_path(choice: str) -> bool:
    return "/" in choice or choice.lower().endswith(".gguf")


def is_url(text: str) -> bool:
    return re.match(_ORIGIN, text, re.IGNORECASE) is not None


def host_path(text: str) -> str:
    if not text.startswith("/") or len(text) > 1024 or not text.isprintable():
        raise Refused(
            f"is {text[:80]!r}, which is not an absolute path.",
            "Give a path on the host that starts with /, in at most 1024 printable characters.",
        )
    return "/" + posixpath.normpath(text).lstrip("/")


def parse_model(text: str) -> HubModel | str:
    """A model on the Hub, or a path on the host."""
    if text.startswith("/"):
        return host_path(text)
    if len(text) <= 1024 and text.isprintable():
        if url := _URL.fullmatch(text):
            path, revision = unquote(url["path"] or "").rstrip("/"), unquote(url["revision"])
            return HubModel(url["repo"], path, revision, url["origin"])
        if (name := _NAME.fullmatch(text)) and not name["repo"].lower().endswith(".gguf"):
            choice = name["choice"] or name["path"] or unquote(name["shown"] or "")
            return HubModel(name["repo"], choice, origin=name["origin"])
    raise Refused(
        "names no model.",
        'Use "owner/repo:QUANT", "owner/repo:path/file.gguf", "owner/repo", the URL of a file on '
        "the Hub, or an absolute path on the host.",
    )


def at_revision(model: HubModel, revision: str | None) -> HubModel:
    if revision and model.revision not in (None, "main", revision):
        raise Refused('"revision" differs from the one in the URL.', "Keep one of them.")
    return replace(model, revision=revision or model.revision)


def parse_sha256(value: object) -> str:
    digest = validation.text(value).lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise Refused("is not a SHA-256 hash.", "Give its 64 hexadecimal digits.")
    return digest


def projector_key(choice: str) -> str:
    return choice if is_path(choice) else choice.upper()
