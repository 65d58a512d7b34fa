"""The files that a server's "args" and "env" name: whether it can read them, and their content."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused, size
from llamastead.data.tables import table
from llamastead.facts.installed import NamedFile
from llamastead.facts.launcher import hashed, stamped
from llamastead.facts.survey import Survey
from llamastead.formats.path_lists import join_paths, split_paths
from llamastead.planning.servers.unit import is_hidden
from llamastead.settings.host import Settings
from llamastead.settings.server import Server
from llamastead.settings.swap_groups import unit_of


@dataclass(frozen=True)
class Reference:
    flag: str
    given: str
    path: str  # where llama-server would look for it
    kind: str  # a key of "read_files" in data/options.yaml

    @property
    def in_folder(self) -> bool:
        """In the settings, a relative path names a file in the user's folder."""
        return not self.given.lstrip().startswith("/")

    @property
    def name(self) -> str:
        return posixpath.normpath(self.given.strip()) if self.in_folder else self.path

    @property
    def is_text(self) -> bool:
        return self.kind not in ("large", "weights")

    @property
    def is_secret(self) -> bool:
        return re.search(table("options")["secret_files"], self.flag) is not None


# The hash of each file in the user's folder, or why it cannot be sent.
FolderHashes = Mapping[Reference, str | Refused]


def _parts(flag: str, value: str) -> list[tuple[str, str]]:
    is_list = flag in table("options")["file_lists"]
    return split_paths(value, flag.endswith("-scaled")) if is_list else [(value, "")]


def references(unit: str, server: Server) -> Iterator[Reference]:
    kinds = {flag: kind for kind, flags in table("options")["read_files"].items() for flag in flags}
    pairs = [(o.flag, o.values[0]) for o in server.args if o.values] + [*server.env.items()]
    for flag, value in ((flag, value) for flag, value in pairs if flag in kinds):
        for given in (path for path, _ in _parts(flag, value) if path):
            path = posixpath.join(layout.CACHE, "servers", unit, given)  # its working folder
            yield Reference(flag, given, path, kinds[flag])


def on_host(unit: str, server: Server) -> list[Reference]:
    """Those that we check there."""
    return [
        each
        for each in references(unit, server)
        if each.kind in ("copied", "large", "tls") and not each.in_folder
        if each.given.isprintable()
    ]


def paths_to_survey(settings: Settings) -> list[str]:
    servers = settings.llama_servers.items()
    return [each.path for n, server in servers for each in on_host(unit_of(n, server), server)]


def tls_files(unit: str, server: Server) -> tuple[str, str]:
    """Its certificate and its key, or neither."""
    found = {"CERT" in r.flag.upper(): r.path for r in references(unit, server) if r.kind == "tls"}
    return (found[True], found[False]) if len(found) == 2 else ("", "")


def copies_of(
    unit: str, server: Server, survey: Survey, folder: FolderHashes
) -> dict[Reference, str]:
    """The hash of each file that it reads a copy of."""
    hashes = {}
    problems: list[Problem] = []
    for each in references(unit, server):
        if not each.in_folder:
            file = survey.servers.named.get(each.path)
            if each.kind == "copied" and file and file.sha256:
                hashes[each] = file.sha256
        elif isinstance(found := folder[each], str):
            hashes[each] = found
        else:
            problems.extend(found.problems)
    if problems:
        raise Refused.over(problems)
    return hashes


def contents(
    unit: str, server: Server, survey: Survey, copies: Mapping[Reference, str]
) -> dict[str, str]:
    """What stands for each file's content in the generation."""
    found = {}
    for each in references(unit, server):
        if each in copies:
            found[each.name] = hashed(copies[each])
        elif each.kind in ("copied", "large") and (file := survey.servers.named.get(each.path)):
            found[each.name] = stamped(file.size, file.modified)
    return found


def with_copies(server: Server, copies: Mapping[Reference, str]) -> Server:
    paths = {(each.flag, each.given): copy_path(sha256) for each, sha256 in copies.items()}

    def replaced(flag: str, value: str) -> str:
        parts = _parts(flag, value)
        if not any((flag, path) in paths for path, _ in parts):
            return value
        return join_paths((paths.get((flag, path), path), scale) for path, scale in parts)

    args = tuple(
        replace(o, values=(replaced(o.flag, o.values[0]), *o.values[1:])) if o.values else o
        for o in server.args
    )
    env = {name: replaced(name, value) for name, value in server.env.items()}
    return server.model_copy(update={"args": args, "env": env})


def copy_path(sha256: str) -> str:
    return f"{layout.COPIES}/{sha256}"


def check_files(
    named: Iterable[Reference], files: Mapping[str, NamedFile], in_docker: bool, rights: bool = True
) -> None:
    """Without `rights`, a drop-in has given it others than we know of."""
    for each in named:
        file, what = files.get(each.path), f"{each.path}, which {each.flag} names"
        if file is None and (rights or not each.path.startswith("/run/credentials/")):
            raise Refused(
                f"there is no file {what}.",
                "Put it there on the host. For a file in your folder, give a relative path.",
            )
        if file is None or not (rights or each.kind == "copied"):
            continue
        if each.kind == "copied":
            if not file.sha256:
                limit = size(layout.LARGEST_COPY)
                raise Refused(
                    f"{what}, is larger than {limit}.", "Check that it is the right file."
                )
            continue
        user, real = layout.SERVICE_USER, shlex.quote(file.access.real_path)
        hidden = is_hidden(each.path) or is_hidden(file.access.real_path)
        if each.path.startswith("/tmp/") if in_docker else hidden:
            raise Refused(f"a server cannot see {what}.", "Move it out of /home, /root and /tmp.")
        if not file.access.readable:
            raise Refused(
                f"the user {user} may not read {what}.",
                f"On the host, run: chgrp {user} {real} && chmod g+r {real}",
            )
        if not (file.access.reachable or in_docker):
            raise Refused(
                f"the user {user} may not enter a folder above {what}.",
                f'"namei -l {shlex.quote(each.path)}" shows which. Give it "chmod o+x".',
            )
