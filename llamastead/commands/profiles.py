"""`llamastead profiles`."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from llamastead.base.problems import Problem, Refused, printable
from llamastead.formats.python_literal import as_python
from llamastead.settings.profile import Hardware, Profile, profile_names
from llamastead.settings.server import read_profile

_WIDTH = 100


def print_all(folder: Path, as_json: bool) -> None:
    """A broken profile hides no other."""
    profiles = []
    problems: list[Problem] = []
    for name in profile_names(folder):
        try:
            profiles.append(read_profile(name, folder))
        except Refused as refused:
            problems += refused.problems
    if as_json:
        click.echo(json.dumps({profile.name: _as_data(profile) for profile in profiles}, indent=2))
    else:
        width = max((len(profile.name) for profile in profiles), default=0)
        for profile in profiles:
            yours = "" if profile.is_ours else "(yours) "
            summary = profile.about.summary or profile.server.get("model", "")
            click.echo(printable(f"{profile.name:{width}}  {yours}{summary}".rstrip()))
        click.echo('\nUse one as {"profile": NAME}. "llamastead profiles NAME" shows it in full.')
    if problems:
        raise Refused.over(problems)


def print_one(name: str, folder: Path, as_json: bool) -> None:
    profile = read_profile(name, folder)
    if as_json:
        click.echo(json.dumps(_as_data(profile), indent=2))
        return
    about = profile.about
    lines = [f"{profile.name}: {about.summary}".removesuffix(": ")]
    if not profile.is_ours:
        lines.append(f"From {profile.path}")
    lines += ["", as_python(profile.server)]
    for heading, sentences in (
        ("Hardware", list(_described(about.hardware)) if about.hardware else []),
        ("Reported by its author, and not measured by us", about.reported),
        ("What differs", about.differs),
    ):
        if sentences:
            lines += ["", f"{heading}:", *map(_bullet, sentences)]
    click.echo(printable("\n".join(lines)))


def _bullet(sentence: str) -> str:
    return textwrap.fill(
        sentence, _WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
    )


def _described(hardware: Hardware) -> Iterator[str]:
    def mark(key: str) -> str:
        return " (assumed)" if key in hardware.assumed else ""

    yield hardware.description
    for card in hardware.cards:
        memory = f", {card.vram_mib} MiB" if card.vram_mib else ""
        yield f"Card: {card.name}{memory}{mark('cards')}"
    if hardware.ram_mib:
        yield f"RAM: {hardware.ram_mib} MiB{mark('ram_mib')}"


def _as_data(profile: Profile) -> dict[str, Any]:
    return {
        "name": profile.name,
        "file": None if profile.is_ours else str(profile.path),
        "server": profile.server,
        **profile.about.model_dump(mode="json"),
    }
