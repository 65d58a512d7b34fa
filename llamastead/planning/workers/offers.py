"""What a worker has for a server: as its own plan says, or as that last said."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from llamastead.base import layout
from llamastead.base.problems import Problem
from llamastead.facts.survey import Survey
from llamastead.formats.links import folder_name
from llamastead.planning.capacity.demand import Capacity
from llamastead.settings.host import Settings
from llamastead.settings.workers import Worker


@dataclass(frozen=True)
class Offer:
    entry: Worker
    generation: str
    devices: tuple[str, ...]
    places: tuple[str, ...]  # each one's PCI address, or RAM


class Offers(BaseModel):
    """One worker's. The servers' host keeps a copy, for runs that the worker is not in."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = layout.HOST_FORMAT
    commit: str
    by_server: dict[str, Offer]
    capacity: dict[str, Capacity]  # by place, less what its own servers take

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for offer in self.by_server.values():
            places = [place for place in offer.places if place in self.capacity]
            if not 0 < len(offer.devices) == len(offer.places) == len(places):
                raise ValueError("a device has no place")
        return self


@dataclass(frozen=True)
class Present:
    offers: Offers
    address: str
    port: int
    key: str
    authorized: str
    is_ready: bool  # its own steps have nothing left to do
    cache_space: int


@dataclass(frozen=True)
class Absent:
    problem: Problem
    is_left_out: bool = False  # of the run, and so may well be in order


Workers = Mapping[str, Present | Absent]


@dataclass
class Lent:
    offers: dict[str, Offers] = field(default_factory=dict)  # by worker
    # By server. The first stop it in any case, and the second only if it has to change.
    unplaced: dict[str, Problem] = field(default_factory=dict)
    doubts: dict[str, Problem] = field(default_factory=dict)


def record_path(worker: str) -> str:
    return f"{layout.LINKS}/{folder_name(worker)}/offers.json"


def gather(settings: Settings, survey: Survey, commit: str, workers: Workers | None) -> Lent:
    """Without `workers`, they were not asked, as for a status."""
    lent = Lent()
    for name, server in settings.llama_servers.items():
        for entry in server.workers:
            found = (workers or {}).get(entry.host)
            offers = found.offers if isinstance(found, Present) else _recorded(entry.host, survey)
            problem = Problem(f"it has not yet met its worker {entry.host}.", "Deploy both hosts.")
            problem = found.problem if isinstance(found, Absent) else problem
            problem = Problem(f'server "{name}": {problem.cause}', problem.fix)
            if offers is None or name not in offers.by_server:
                lent.unplaced[name] = problem
                continue
            lent.offers[entry.host] = offers
            is_current = (offers.commit, offers.by_server[name].entry) == (commit, entry)
            if isinstance(found, Absent) and not is_current:
                lent.unplaced[name] = problem
            elif isinstance(found, Absent) and not found.is_left_out:
                lent.doubts[name] = problem
    return lent


def _recorded(worker: str, survey: Survey) -> Offers | None:
    try:
        return Offers.model_validate_json(survey.links.files.get(record_path(worker), ""))
    except ValidationError:
        return None
