"""launch.json, beside each generation's launcher: what that launcher starts, as data."""

import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from llamastead.base.layout import HOST_FORMAT
from llamastead.data.tables import table
from llamastead.facts.launch_migration import migrate
from llamastead.facts.launcher import IdleStop, Launch
from llamastead.formats.device_names import UsedCard, split_device
from llamastead.formats.links import Link
from llamastead.settings.args import Option, Options

_Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Options = tuple[Annotated[tuple[_Word, ...], Field(min_length=1)], ...]  # each flag, with values


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    format: int
    launcher_sha256: str
    program: _Word
    options: _Options
    env: dict[_Word, _Word]
    shown: dict[str, tuple[_Word, ...]]
    cards: tuple[UsedCard, ...]
    contents: dict[_Word, _Word]
    on_nvidia: bool
    needs_secrets: bool
    members: dict[_Word, _Options]
    idle_stop: IdleStop | None = None
    workers: tuple[Link, ...] = ()


class Recorded:
    """A generation in any of its forms: planned, installed, stored or held."""

    launcher: str
    record: str  # the text of its launch.json

    @cached_property
    def launch(self) -> Launch | None:
        """None if it is damaged."""
        return read_record(self.record, self.launcher)


def write_record(launch: Launch, launcher: str) -> str:
    def words(options: Options) -> _Options:
        return tuple((option.flag, *option.values) for option in options)

    record = _Record.model_construct(
        format=HOST_FORMAT,
        launcher_sha256=_digest(launcher),
        program=launch.program,
        options=words(launch.options),
        env=dict(launch.env),
        shown=dict(launch.shown),
        cards=launch.cards,
        contents=dict(launch.contents),
        on_nvidia=launch.on_nvidia,
        needs_secrets=launch.needs_secrets,
        members={name: words(member.options) for name, member in launch.members.items()},
        idle_stop=launch.idle,
        workers=launch.workers,
    )
    return record.model_dump_json(exclude_defaults=True) + "\n"


def read_record(text: str, launcher: str) -> Launch | None:
    def options(words: _Options) -> Options:
        return tuple(Option(flag, tuple(values)) for flag, *values in words)

    try:
        record = _Record.model_validate_json(text) if text else None
    except ValidationError:
        return None
    # A launcher that was edited has no record either: this one describes another text.
    if record is None or record.launcher_sha256 != _digest(launcher):
        return migrate(launcher)
    launch = Launch(
        record.program,
        options(record.options),
        record.env,
        record.shown,
        record.cards,
        record.contents,
        record.on_nvidia,
        record.needs_secrets,
        idle=record.idle_stop,
        workers=record.workers,
    )
    members = {name: replace(launch, options=options(o)) for name, o in record.members.items()}
    launch = replace(launch, members=members)
    has_known_backends = record.shown.keys() <= table("backends").keys()
    has_known_devices = all(split_device(card.device) for card in record.cards)
    return launch if launch.is_whole and has_known_backends and has_known_devices else None


def _digest(launcher: str) -> str:
    return hashlib.sha256(launcher.encode()).hexdigest()
