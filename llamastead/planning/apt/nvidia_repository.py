"""NVIDIA's apt repository: whether a host has it, and the files of ours that add and pin it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.apt.sources import HEADER, Entry, parse_file
from llamastead.planning.hardware.system import System

MARK = "/compute/cuda/repos/"
TOOLKIT_MARK = "/libnvidia-container/"


@dataclass(frozen=True)
class Repository:
    files: Mapping[str, str]  # an empty one is removed
    key_url: str = ""
    fingerprint: str = ""
    key_file: str = layout.NVIDIA_KEY


WITHOUT = Repository(
    dict.fromkeys((layout.NVIDIA_SOURCE, layout.NVIDIA_PIN, layout.NVIDIA_KEY), "")
)


def users_entries(survey: Survey) -> list[Entry]:
    return [
        entry
        for path, text in survey.packages.nvidia_sources.items()
        if path != layout.NVIDIA_SOURCE
        for entry in parse_file(path, text)
        if MARK in entry.uri
    ]


def user_has_it(survey: Survey, system: System) -> bool:
    own = f"{MARK}{system['repository']['name']}/"
    return any(own in entry.uri for entry in users_entries(survey))


def pin(wanted: str) -> str:
    """`wanted` is a branch or a version. Without a pin, apt would take the newest branch."""
    return (
        f"{HEADER}Package: /nvidia/ /^libcuda/ /^libnv/ /^cuda-drivers/ /^libxnvctrl/\n"
        f"Pin: version /^{re.escape(wanted)}[.-]/\n"
        "Pin-Priority: 1000\n"
    )


def for_toolkit(survey: Survey) -> Repository:
    entries = (
        entry
        for path, text in survey.packages.nvidia_sources.items()
        if path != layout.TOOLKIT_SOURCE
        for entry in parse_file(path, text)
    )
    if any(TOOLKIT_MARK in entry.uri for entry in entries):
        return Repository({})
    row = table("drivers")["container_toolkit"]
    signed_by = f"{layout.TOOLKIT_KEY},{row['fingerprint']}"
    source = f"{HEADER}deb [arch=amd64 signed-by={signed_by}] {row['url']}{row['packages']} /\n"
    return Repository(
        {layout.TOOLKIT_SOURCE: source},
        row["url"] + row["key"],
        row["fingerprint"],
        layout.TOOLKIT_KEY,
    )


def held_at(wanted: str) -> Repository:
    return Repository({**WITHOUT.files, layout.NVIDIA_PIN: pin(wanted)})


def pinned_to(wanted: str, survey: Survey, system: System) -> Repository:
    files = dict(held_at(wanted).files)
    # A second entry with a key of its own would make apt reject both.
    if user_has_it(survey, system):
        return Repository(files)
    name, repository = system["repository"]["name"], table("drivers")["repository"]
    url, key = repository["url"].format(name=name), repository["keys"][name]
    # With a fingerprint beside the file, apt trusts no other key that the file may hold.
    signed_by = f"{layout.NVIDIA_KEY},{key['fingerprint']}"
    files[layout.NVIDIA_SOURCE] = f"{HEADER}deb [arch=amd64 signed-by={signed_by}] {url} /\n"
    del files[layout.NVIDIA_KEY]
    return Repository(files, url + key["file"], key["fingerprint"])
