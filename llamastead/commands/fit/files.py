"""The files that `fit` is asked about, and their headers."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gevent.pool import Pool

from llamastead.base.problems import Refused, nearest
from llamastead.data.tables import table
from llamastead.formats.gguf import Header, NotGguf, Seen
from llamastead.formats.quants import (
    choose_adapter,
    choose_draft,
    choose_model,
    choose_projector,
    quants_of,
    shard_paths,
)
from llamastead.memory.choices import Choices, read_choices
from llamastead.memory.estimate import Model
from llamastead.memory.shape import Shape, shape_of
from llamastead.planning.models.files import Origin
from llamastead.settings.args import value_of
from llamastead.settings.host import read_settings
from llamastead.settings.model_name import HubModel
from llamastead.settings.server import Server
from llamastead.upstream import headers

if TYPE_CHECKING:
    from llamastead.upstream.hub import Listing

_AT_ONCE = 16  # quants whose headers are read side by side


class Finder:
    """The files that a server's entry names, on the Hub or on this machine."""

    def __init__(self, entry: Mapping[str, object], folder: Path | None) -> None:
        try:
            settings = read_settings(
                {"llama_servers": {"fit": {**entry, "api_key": False}}}, folder
            )
        except Refused as refused:
            problems = (
                replace(p, cause=p.cause.removeprefix('server "fit": ')) for p in refused.problems
            )
            raise Refused.over(problems) from None
        self.server: Server = settings.llama_servers["fit"]
        self._hub = settings.llama_hub
        self._listings: dict[tuple[str, str], Listing] = {}
        self._seen: Seen = {}

    @property
    def choices(self) -> Choices:
        return read_choices(self.server.args, self.server.env, self.server.mlock)

    def cards_among(self, vram: tuple[int, ...]) -> tuple[int, ...]:
        """Those that --device or a profile's "gpus" names, if either is given."""
        named = (value_of(self.server.args, "--device") or "").lower()
        names = [] if named in ("", "none") else named.split(",")
        numbers = [re.fullmatch(r"[a-z]+([0-9]{1,2})", name.strip()) for name in names]
        chosen = [int(found[1]) if found else len(vram) for found in numbers]
        if not named and self.server.gpus is not None:
            chosen = list(self.server.gpus)
        if named or self.server.gpus is not None:
            vram = tuple(vram[number] for number in chosen if number < len(vram))
        if len(vram) < len(chosen) or self.choices.main_gpu >= max(len(vram), 1):
            raise Refused(
                '--device, --main-gpu or "gpus" names a card whose memory is not given with '
                "--vram.",
                "Give --vram once for each card. They are counted from 0.",
            )
        return vram

    def doubts(self) -> Iterator[str]:
        """We do not know all of llama-server's options, so a slip can only be suspected."""
        counted = [name for names in table("memory")["options"].values() for name in names]
        for flag in (option.flag for option in self.server.args if option.flag not in counted):
            if meant := nearest(flag, counted, cutoff=0.88):
                yield f"The estimate ignores {flag}. Did you mean {meant}?"

    def quants(self) -> dict[str, int]:
        model = self.server.model
        return quants_of(self._listing(model).files) if isinstance(model, HubModel) else {}

    def every_quant(self) -> dict[str, Model | headers.Unreadable]:
        """Smallest first. The reads overlap because the command line has gevent patch sockets."""

        def read(quant: str) -> Model | Refused:
            try:
                return self.model(quant)
            except Refused as refused:  # gevent would print its traceback
                return refused

        sizes, found = self.quants(), {}
        if not (names := sorted(sizes, key=sizes.__getitem__)):
            raise Refused(
                f"{self.server.model} has no GGUF model.",
                'Use a repository of GGUF files. Its name usually ends in "-GGUF".',
            )
        # The first goes alone, so that the others can skip the vocabulary that they share.
        for batch in (names[:1], names[1:]):
            for name, model in zip(batch, Pool(_AT_ONCE).map(read, batch), strict=True):
                if not isinstance(model, Model | headers.Unreadable):
                    raise model
                found[name] = model
        return found

    def model(self, quant: str | None = None) -> Model:
        server = self.server
        named = (
            replace(server.model, choice=quant)
            if quant and isinstance(server.model, HubModel)
            else server.model
        )
        projector = 0
        if server.hub_projector and isinstance(named, HubModel):
            listing = self._listing(named)
            projector = choose_projector(listing.repo, server.hub_projector, listing.files).size
        elif server.mmproj:
            path = Path(server.mmproj)
            projector = sum(_reading(path, lambda: headers.local_header(path)).tensors.values())
        shape, draft = self._shape(named), self._shape(server.draft) if server.draft else None
        return Model(shape, projector, draft, tuple(self._shape(a.model) for a in server.lora))

    def _listing(self, model: HubModel) -> "Listing":
        from llamastead.upstream.hub import list_repository

        key = (model.repo, model.revision or "main")
        if key not in self._listings:
            self._listings[key] = list_repository(self._hub, *key)
        return self._listings[key]

    def _shape(self, model: HubModel | str) -> Shape:
        if isinstance(model, str):
            paths = map(Path, shard_paths(model))
            found = [_reading(path, partial(headers.local_header, path)) for path in paths]
        else:
            from llamastead.upstream.hub_files import drafter_test, hub_header

            listing = self._listing(model)
            if model.is_adapter:
                pins = choose_adapter(listing.repo, model.choice, listing.files)
            elif model.is_draft:
                first = model.beside is not None
                pins = choose_draft(listing.repo, model.choice, listing.files, heads_first=first)
            else:
                is_drafter = drafter_test(self._hub, listing, self._seen)
                pins = choose_model(listing.repo, model.choice, listing.files, is_drafter)
            origin = Origin(self._hub, listing.repo, (listing.commit, model.revision or "main"))
            found = [
                _reading(pin.path, partial(hub_header, pin, origin, self._seen)) for pin in pins
            ]
        try:
            return shape_of(found)
        except NotGguf as error:
            raise headers.unreadable(model, error) from None


def _reading(name: object, read: Callable[[], Header]) -> Header:
    try:
        return read()
    except NotGguf as error:
        raise headers.unreadable(name, error) from None
