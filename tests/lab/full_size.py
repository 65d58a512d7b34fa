"""A profile at full size on the card that it names, and its VRAM as planned and as taken."""

import json
from dataclasses import dataclass

from llamastead.settings.server import read_profile
from tests.lab import models
from tests.lab.ports import free_port
from tests.lab.simulated import CONTEXT, Card

FOLDER = "/srv/full-size"
_PROCESS = 140  # what the estimate allows for a context


@dataclass(frozen=True)
class Vram:
    """In MiB, less the context, whose cost the simulated card only assumes."""

    planned: int
    allocated: int


def serve_profile(site, gpus, name):
    (card,) = read_profile(name).about.hardware.cards
    gpus.fit(Card(1, card.vram_mib, card.pci_id[-4:], card.compute_capability))
    gpus.compute_nothing()
    folder = site.machine.root / FOLDER[1:]
    folder.mkdir(exist_ok=True)
    files = models.write_profile(name, folder)
    entry = {key: path.removeprefix(str(site.machine.root)) for key, path in files.items()}
    entry |= {"profile": name, "port": free_port(), "known_answer": False}

    # Stopped first: its build measures it on an empty card, as it does before any start.
    site.servers = {"chat": entry | {"enabled": False}}
    site.deploy().succeeds()
    (report,) = json.loads(site.folder.llamastead("report", "--json").succeeds().stdout)
    site.servers = {"chat": entry}
    ran = site.converge()
    return ran, Vram(report["servers"][0]["estimate_mib"] - _PROCESS, gpus.used()[0] - CONTEXT)
