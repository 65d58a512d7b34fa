"""A profile at full size on the card that it names, and its VRAM as planned and as taken."""

import json
from dataclasses import dataclass

from llamastead.data.tables import table
from llamastead.facts.launcher import words_of
from llamastead.settings.server import read_profile, read_server
from tests.lab import models
from tests.lab.ports import free_port
from tests.lab.simulated import CONTEXT, Card

FOLDER = "/srv/full-size"
_PROCESS, _DRIVER = (table("memory")[key] for key in ("process_on_card", "driver_reserve"))


@dataclass(frozen=True)
class Vram:
    """In MiB, less the context, whose cost the simulated card only assumes."""

    from_header: int  # by `llamastead fit`
    planned: int  # by a deploy, which asks the build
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
    planned = report["servers"][0]["estimate_mib"] - _PROCESS
    return ran, Vram(_from_header(site, name, files, card), planned, gpus.used()[0] - CONTEXT)


def _from_header(site, name, files, card):
    """With the profile's options, and the numbers that the deploy gave to any "auto"."""
    options = [o for o in read_server("chat", {"profile": name}).args if o.values != ("auto",)]
    words, running = [*words_of(options)], site.machine.arguments("chat")
    for flag in {"--ctx-size", "--n-cpu-moe"} & {*running}:
        words += [flag, site.option("chat", flag)]
    flags = ["--vram", f"{card.vram_mib}MiB", "--json"]
    flags += ["--mmproj", files["mmproj"]] if "mmproj" in files else []
    ran = site.folder.run("llamastead", "fit", files["model"], *flags, "--", *words)
    return round(sum(json.loads(ran.stdout)["gpus"][0].values())) - _PROCESS - _DRIVER
