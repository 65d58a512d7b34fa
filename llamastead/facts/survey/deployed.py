"""What earlier deploys left on a host: builds, model files, servers and records."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from llamastead.facts import procfs
from llamastead.facts.installed import (
    Access,
    Failure,
    HostFile,
    InstalledServer,
    NamedFile,
    Owner,
    Removal,
    parse_access,
    parse_file,
    parse_named,
    parse_record,
    parse_server,
)
from llamastead.facts.sections import Sections, count
from llamastead.formats.lock_file import SourcePin


@dataclass(frozen=True)
class Builds:
    options: Mapping[str, frozenset[str]]  # each whole build's folder to its options
    sources: Mapping[str, SourcePin]  # what each of those was built from
    toolkits: Mapping[str, tuple[str, str]]  # and with which CUDA, if any: its version and nvcc
    exports: frozenset[str]  # the whole builds for other hosts
    programs: frozenset[str]  # in any of them
    missed_chats: Mapping[str, str]  # the web chats that could not be had, by hash, and why
    links: Mapping[str, str]  # llama-* on the PATH, and our own link; each with its target, if any

    @classmethod
    def parse(cls, said: Sections) -> Self:
        records = said.each("build-record").items()
        return cls(
            options={path: frozenset(text.split()) for path, text in said.each("build").items()},
            sources={path: pin for path, text in records if (pin := _source(text))},
            toolkits={path: cuda for path, text in records if (cuda := _toolkit(text))},
            exports=said.lines("exports"),
            programs=said.lines("programs"),
            missed_chats={sha256: why.strip() for sha256, why in said.each("missed-chat").items()},
            links=dict(line.partition(" ")[::2] for line in said.text("links").splitlines()),
        )


def _source(record: str) -> SourcePin | None:
    try:
        build = json.loads(record)
        return SourcePin(commit=build["commit"], tag=build["tag"], web_chat=build.get("web_chat"))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _toolkit(record: str) -> tuple[str, str] | None:
    match json.loads(record).get("cuda") if _source(record) else None:
        case [str(version), str(nvcc)] if re.fullmatch(r"\d+\.\d+", version):
            return version, nvcc
    return None


@dataclass(frozen=True)
class ModelFiles:
    files: Mapping[str, HostFile]
    partials: Mapping[str, int]  # how much of a model file an unfinished download holds
    archived: Mapping[str, int]  # the sizes of the archive's files
    copies: Mapping[str, str]  # for a missing file, another of its size; looked for only at first
    access: Mapping[str, Access]  # to the user's own files
    in_use: frozenset[str]  # as this host has told others that share its models folder
    folders: frozenset[str]  # each models folder that it has had

    @classmethod
    def parse(cls, said: Sections) -> Self:
        return cls(
            files={path: parse_file(text) for path, text in said.each("file").items()},
            partials={path: count(text) for path, text in said.each("partial").items()},
            archived={path: count(text) for path, text in said.each("archived").items()},
            copies=said.first_lines("copies"),
            access={path: parse_access(text) for path, text in said.each("access").items()},
            in_use=frozenset(said.text("models-in-use").splitlines()[1:]),
            folders=said.lines("model-folders"),
        )


@dataclass(frozen=True)
class Servers:
    deployed: Mapping[str, InstalledServer]
    failures: Mapping[str, Failure]  # by generation's folder
    removals: Mapping[str, Removal]
    listeners: tuple[procfs.Listener, ...]
    unit_files: frozenset[str]
    named: Mapping[str, NamedFile]  # the files that their options name
    drop_ins: frozenset[str]  # the user's files beside our units and compose files
    own_rights: frozenset[str]  # the servers whose drop-ins change what they may read
    own_mounts: frozenset[str]  # or which files they see
    filtered: frozenset[str]  # the units whose drop-ins limit who may connect
    watch: Mapping[str, str]  # the stall check's files
    guard_unit: str

    @classmethod
    def parse(cls, said: Sections) -> Self:
        def with_drop_ins(section: str) -> frozenset[str]:
            return frozenset(re.findall(r"/llama-([^/]+)\.service\.d/", said.text(section)))

        parts = ("launcher", "unit", "proof", "hold", "compose", "launch-record", "socket", "proxy")
        failures = {key: parse_record(Failure, text) for key, text in said.each("failed").items()}
        removals = {key: parse_record(Removal, text) for key, text in said.each("removal").items()}
        return cls(
            deployed={
                name: parse_server(text, *(said.get(f"{part} {name}", "") for part in parts))
                for name, text in said.each("server").items()
            },
            failures={folder: each for folder, each in failures.items() if each},
            removals={name: each for name, each in removals.items() if each},
            listeners=procfs.parse_listeners(said.text("listeners")),
            unit_files=said.words("unit-files"),
            named={
                path: parse_named(text, said.get(f"access {path}", ""))
                for path, text in said.each("named").items()
            },
            drop_ins=said.lines("drop-ins"),
            own_rights=with_drop_ins("own-rights"),
            own_mounts=with_drop_ins("own-mounts"),
            filtered=frozenset(re.findall(r"/([^/]+)\.d/[^/]+$", said.text("filtered"), re.M)),
            watch=said.each("watch"),
            guard_unit=said.text("guard-unit"),
        )


@dataclass(frozen=True)
class Records:
    format: str
    installed: str  # the readable record
    last_lease: str  # the token of the last run that changed the host, or "busy"
    owner: Owner | None

    @classmethod
    def parse(cls, said: Sections) -> Self:
        owner = parse_record(Owner, said.text("owner"))
        return cls(said.text("format"), said.get("installed", ""), said.text("lease"), owner)
