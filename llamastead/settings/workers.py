"""A server's "workers", and what other hosts' settings ask of a host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from llamastead.base.problems import Refused
from llamastead.settings.validation import Strict, Text, Whole, items, read_with, validate

if TYPE_CHECKING:
    from llamastead.settings.server import Server

MAX_DEVICES = 15  # llama.cpp schedules over 16, of which one is the CPU


def card_numbers(value: object) -> object:
    return None if isinstance(value, str) and value.strip().lower() == "all" else items(value)


class Worker(Strict):
    host: Text
    gpus: Annotated[tuple[Whole, ...] | None, read_with(card_numbers)] = None
    threads: Annotated[Whole, Field(ge=1, le=1024)] | None = None


def parse_workers(value: object) -> tuple[Worker, ...]:
    listed = [value] if isinstance(value, Mapping) else items(value)
    if not isinstance(listed, list | tuple) or len(listed) > MAX_DEVICES:
        raise Refused(f"is not a list of up to {MAX_DEVICES} hosts.", 'Write ["attic"].')
    entries = (each if isinstance(each, Mapping) else {"host": each} for each in listed)
    try:
        workers = tuple(validate(Worker, entry, {}) for entry in entries)
    except Refused as refused:
        raise refused.about("has a wrong entry") from None
    names = [worker.host for worker in workers]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Refused(
            f'names "{twice[0]}" twice.', "Name each host once: it lends all of its cards."
        )
    return workers


@dataclass(frozen=True)
class Roles:
    name: str = ""  # the host's own
    main: str = ""  # the host that it is a worker of
    lends_to: Mapping[str, "Server"] = field(default_factory=dict)  # those servers there
    builds_for: tuple[str, ...] = ()

    def entry_in(self, server: str) -> Worker:
        return next(each for each in self.lends_to[server].workers if each.host == self.name)
