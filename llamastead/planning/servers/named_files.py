"""The files that a server's "args" and "env" name: whether it can read them, and their content."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from llamastead.base import layout
from llamastead.base.problems import Refused, size
from llamastead.data.tables import table
from llamastead.facts.installed import NamedFile
from llamastead.facts.launcher import hashed, stamped
from llamastead.facts.survey import Survey
from llamastead.planning.servers.unit import is_hidden
from llamastead.settings.host import Settings
from llamastead.settings.server import Server
from llamastead.settings.swap_groups import unit_of


@dataclass(frozen=True)
class Reference:
    flag: str
    given: str
    path: str
    kind: str  # a key of "read_files" in data/options.yaml


def references(unit: str, server: Server) -> Iterator[Reference]:
    kinds = {flag: kind for kind, flags in table("options")["read_files"].items() for flag in flags}
    pairs = [(o.flag, o.values[0]) for o in server.args if o.values] + [*server.env.items()]
    for flag, value in ((flag, value) for flag, value in pairs if flag in kinds):
        several = re.search("lora|control-vector", flag)
        for part in value.split(",") if several else [value]:
            given = re.sub(r":[-+\d.]+$", "", part) if flag.endswith("-scaled") else part
            if given and given.isprintable():
                path = posixpath.join(layout.CACHE, "servers", unit, given)  # its working folder
                yield Reference(flag, given, path, kinds[flag])


def paths_to_survey(settings: Settings) -> list[str]:
    servers = settings.llama_servers.items()
    return [each.path for n, server in servers for each in references(unit_of(n, server), server)]


def tls_files(unit: str, server: Server) -> tuple[str, str]:
    """Its certificate and its key, or neither."""
    found = {"CERT" in r.flag.upper(): r.path for r in references(unit, server) if r.kind == "tls"}
    return (found[True], found[False]) if len(found) == 2 else ("", "")


def contents(unit: str, server: Server, survey: Survey) -> dict[str, str]:
    """What stands for each file's content in the generation."""
    return {
        each.path: hashed(file.sha256)
        if each.kind == "copied"
        else stamped(file.size, file.modified)
        for each in references(unit, server)
        if each.kind != "tls" and (file := survey.servers.named.get(each.path))
    }


def with_copies(unit: str, server: Server, survey: Survey) -> Server:
    copies = {
        (each.flag, each.given): f"{layout.COPIES}/{file.sha256}"
        for each in references(unit, server)
        if each.kind == "copied" and (file := survey.servers.named.get(each.path)) and file.sha256
    }
    args = tuple(
        replace(o, values=tuple(copies.get((o.flag, value), value) for value in o.values))
        for o in server.args
    )
    env = {name: copies.get((name, value), value) for name, value in server.env.items()}
    return server.model_copy(update={"args": args, "env": env})


def check_files(
    unit: str,
    server: Server,
    files: Mapping[str, NamedFile],
    in_docker: bool,
    copies: bool = True,
    rights: bool = True,
) -> None:
    """Without `rights`, a drop-in has given it others than we know of."""
    for each in (r for r in references(unit, server) if copies or r.kind != "copied"):
        file, what = files.get(each.path), f"{each.path}, which {each.flag} names"
        if file is None and (rights or not each.path.startswith("/run/credentials/")):
            raise Refused(
                f"there is no file {what}.", "Put it there, or give its absolute path on the host."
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
