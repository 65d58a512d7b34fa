"""The servers' side: each one's links to its workers, and the files that carry them."""

import hashlib
from collections.abc import Iterator, Mapping

from llamastead.base import layout
from llamastead.base.problems import Problem, size
from llamastead.facts.survey import Survey
from llamastead.formats.links import Link, folder_name
from llamastead.planning.capacity.budget import Budget
from llamastead.planning.capacity.demand import Demand
from llamastead.planning.capacity.free_space import SPARE_DISK
from llamastead.planning.servers.unit import render
from llamastead.planning.workers.offers import Lent, Present, Workers, record_path
from llamastead.settings.host import Settings

SESSION = f"{layout.LINKS}/session"
_CACHED_FROM = 10 * 2**20  # llama.cpp sends smaller tensors at every start


def links_of(demand: Demand | None, lent: Lent) -> tuple[Link, ...]:
    if demand is None or not demand.lent:
        return ()
    model, files = demand.model, [(f.sha256 or f.path, f.size) for f in demand.files.all]
    shapes = filter(None, (model.shape, model.draft, *model.adapters)) if model else ()
    sizes = sorted({n for shape in shapes for n in shape.tensors.values() if n > _CACHED_FROM})
    links = []
    for worker in (entry.host for entry in demand.server.workers):
        offer, cache = lent.offers[worker].by_server[demand.name], _digest(files).hex()[:12]
        # An address of its own for all that it asks for, so an earlier generation keeps its own.
        a, b, c = _digest([demand.name, worker, offer.generation, cache, sizes])[:3]
        address = f"127.{a % 254 + 1}.{b}.{c % 254 + 1}"
        links.append(Link(worker, address, offer.generation, offer.devices, cache, tuple(sizes)))
    return tuple(links)


def _digest(parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def link_files(settings: Settings, survey: Survey, workers: Workers | None) -> dict[str, str]:
    """All that should be there, but for SESSION. A stored generation keeps its workers' files."""
    named = {entry.host for server in settings.llama_servers.values() for entry in server.workers}
    folders = {*map(folder_name, named), *(folder for folder, _ in survey.links.uses)}
    if not folders:
        return {}
    kept = tuple(f"{layout.LINKS}/{folder}/" for folder in folders)
    files = {path: text for path, text in survey.links.files.items() if path.startswith(kept)}
    files[layout.LINK_SOCKET] = render("link.socket.j2", port=layout.LINK_PORT)
    files[layout.LINK_UNIT] = render("link.service.j2", command=SESSION)
    for name, worker in (workers or {}).items():
        if name in named and isinstance(worker, Present):
            files |= _files_for(name, worker)
    return files


def _files_for(name: str, worker: Present) -> Mapping[str, str]:
    folder = f"{layout.LINKS}/{folder_name(name)}"
    return {
        f"{folder}/config": render(
            "link.ssh.j2",
            address=worker.address,
            port=worker.port,
            user=layout.WORKER_USER,
            keys=layout.LINK_KEYS,
            folder=folder,
        ),
        f"{folder}/known_hosts": f"worker {worker.key}\n",
        record_path(name): worker.offers.model_dump_json(indent=2) + "\n",
    }


def check_caches(budget: Budget, workers: Workers) -> Iterator[Problem]:
    needs = dict.fromkeys(workers, 0)
    for demand in (each for each in budget.running if each.lent and each.model):
        for (name, _), use in zip(demand.lent, demand.estimate().cards, strict=False):
            needs[name] = needs.get(name, 0) + use.weights
    for name, worker in workers.items():
        if isinstance(worker, Present) and needs[name] + SPARE_DISK > worker.cache_space:
            yield Problem(
                f"its worker {name} keeps up to {size(needs[name])} of weights in "
                f"{layout.WORKER_CACHE}, and has {size(worker.cache_space)} free there.",
                f"Free {size(needs[name] + SPARE_DISK - worker.cache_space)} on that disk.",
            )
