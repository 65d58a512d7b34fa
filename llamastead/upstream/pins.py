"""The pins that a host's settings need: from the lock file, or else from upstream."""

from collections.abc import Callable
from threading import Lock as Mutex
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from llamastead.base.problems import Problem, Refused
from llamastead.formats.lock_file import FilePin, Lock, ModelPin, SourcePin
from llamastead.formats.quants import choose_adapter, choose_draft, choose_model, choose_projector
from llamastead.settings.host import Settings
from llamastead.settings.model_name import HubModel, projector_key
from llamastead.settings.server import Server
from llamastead.upstream.git import resolve_ref
from llamastead.upstream.web_chat import with_web_chat

if TYPE_CHECKING:
    from llamastead.upstream.hub import Listing

_T = TypeVar("_T")


class Resolver:
    """Shared by all hosts of a run, so that each question is asked once and they agree."""

    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self.hosts, self.fitted = lock.hosts, lock.fitted
        self._answers: dict[tuple[str, ...], Any] = {}
        self._mutex = Mutex()

    def pins_for(self, settings: Settings) -> Lock:
        pins, problems = self.find(settings)
        if problems:
            raise Refused.over(problems)
        return pins

    def find(self, settings: Settings) -> tuple[Lock, list[Problem]]:
        # Which installer a container needs is known only once it is surveyed.
        pins = Lock(installers=self._lock.installers)
        if not settings.served:
            return pins, []
        problems: list[Problem] = []
        try:
            source = {settings.llama_ref: self._source(settings)}
            pins = pins.overlaid(Lock(llama_cpp={settings.llama_repo: source}))
        except Refused as refused:
            problems += refused.problems
        for name, server in settings.llama_servers.items():
            try:
                pins = pins.overlaid(self._models_for(settings, name, server))
            except Refused as refused:
                problems += refused.about(f'server "{name}"').problems
        return pins, problems

    def _models_for(self, settings: Settings, name: str, server: Server) -> Lock:
        pins, model = {}, None
        if isinstance(server.model, HubModel):
            model = self._model(settings, server.model)
            _check_digest(model, server.sha256, name)
            projectors = {}
            if choice := server.hub_projector:
                file = self.projector(settings, server.model, model, choice)
                projectors = {projector_key(choice): file}
            pins[server.model.key] = model.model_copy(update={"mmproj": projectors})
        if isinstance(server.draft, HubModel):
            beside = server.draft.beside
            at = model if beside and beside.revision == server.draft.revision else None
            pins[server.draft.key] = self._model(settings, server.draft, at)
        for adapter in server.lora:
            if isinstance(adapter.model, HubModel):
                pins[adapter.model.key] = self._model(settings, adapter.model)
                _check_digest(pins[adapter.model.key], adapter.sha256, name)
        return Lock(models=pins)

    def projector(self, settings: Settings, model: HubModel, pin: ModelPin, choice: str) -> FilePin:
        if file := pin.mmproj.get(projector_key(choice)):
            return file
        _check_may_add(settings, f"the projector of {model}")
        return choose_projector(pin.repo, choice, self._beside(settings, model, pin).files)

    def _once(self, key: tuple[str, ...], ask: Callable[[], _T]) -> _T:
        with self._mutex:
            if key not in self._answers:
                try:
                    self._answers[key] = ask()
                except Refused as refused:
                    self._answers[key] = refused
        answer: _T | Refused = self._answers[key]
        if isinstance(answer, Refused):
            raise answer
        return answer

    def _source(self, settings: Settings) -> SourcePin:
        repo, ref = settings.llama_repo, settings.llama_ref
        if pin := self._lock.llama_cpp.get(repo, {}).get(ref):
            return pin
        _check_may_add(settings, f'llama.cpp "{ref}"')
        pin = self._once(("git", repo, ref), lambda: resolve_ref(repo, ref))
        return self._once(("chat", repo, ref), lambda: with_web_chat(settings.llama_hub, pin))

    def _listing(self, hub: str, repo: str, revision: str) -> "Listing":
        from llamastead.upstream.hub import list_repository

        key = ("hub", hub, repo.lower(), revision)
        return self._once(key, lambda: list_repository(hub, repo, revision))

    def _model(
        self, settings: Settings, model: HubModel, beside: ModelPin | None = None
    ) -> ModelPin:
        if pin := self._lock.models.get(model.key):
            return pin
        _check_may_add(settings, f"the draft {model}" if model.is_draft else str(model))
        listing = (
            self._beside(settings, model, beside)
            if beside
            else self._listing(settings.llama_hub, model.repo, model.revision or "main")
        )
        # Hosts with different mirrors still share one pin.
        return self._once(
            ("model", model.key), lambda: _pin_model(settings.llama_hub, model, listing)
        )

    def _beside(self, settings: Settings, model: HubModel, pin: ModelPin) -> "Listing":
        """The pinned model's own commit, so that what we take from it belongs with the model."""
        from llamastead.upstream.hub import UnknownRevision

        try:
            return self._listing(settings.llama_hub, pin.repo, pin.commit)
        except UnknownRevision:
            listing = self._listing(settings.llama_hub, pin.repo, model.revision or "main")
        if not {file.sha256 for file in pin.files} <= {file.sha256 for file in listing.files}:
            raise Refused(
                f"{pin.repo} changed upstream and no longer has the pinned model, so a matching "
                "projector or draft cannot be found.",
                'To use the current model, run "llamastead update INVENTORY --models".',
            )
        return listing


def _pin_model(hub: str, model: HubModel, listing: "Listing") -> ModelPin:
    from llamastead.upstream.hub_files import drafter_test

    if model.is_adapter:
        files = choose_adapter(listing.repo, model.choice, listing.files)
    elif not model.is_draft:
        files = choose_model(listing.repo, model.choice, listing.files, drafter_test(hub, listing))
    else:
        heads_first = model.beside is not None
        files = choose_draft(listing.repo, model.choice, listing.files, heads_first=heads_first)
    try:
        return ModelPin(repo=listing.repo, commit=listing.commit, files=files)
    except ValidationError:
        raise Refused(
            f"the Hub returned an invalid name or commit for {model.repo}.", 'Check "llama_hub".'
        ) from None


def _check_may_add(settings: Settings, what: str) -> None:
    if settings.llama_locked:
        raise Refused(
            f'the lock file has no pin for {what}, and "llama_locked" forbids adding one.',
            'Run "llamastead update INVENTORY", and commit the lock file.',
        )


def _check_digest(pin: ModelPin, wanted: str | None, server: str) -> None:
    if wanted and pin.files[0].sha256 != wanted:
        raise Refused(
            f'{pin.files[0].path} has SHA-256 {pin.files[0].sha256}, not the one in "sha256".',
            f'Correct "sha256" or "revision", or run "llamastead update INVENTORY {server}".',
        )
