"""A server's launcher, its record and its systemd unit, as text."""

import json
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from functools import cache, partial

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.base.project import KIT
from llamastead.facts.launch_record import write_record
from llamastead.facts.launcher import IdleStop, Launch, renamed_options, stamped
from llamastead.formats.device_names import inner_names, renamed_variables, renamed_words
from llamastead.planning.backends.backend import LauncherPart, backend, backends
from llamastead.planning.models.files import ServerFiles
from llamastead.planning.servers.placement import Placement
from llamastead.planning.servers.server import direct_address
from llamastead.settings.args import Options
from llamastead.settings.secrets import Secret, has_secrets
from llamastead.settings.server import Server


def is_hidden(path: str) -> bool:
    """By the unit's ProtectHome or PrivateTmp."""
    return path.startswith(("/home/", "/root/", "/run/user/", "/tmp/", "/var/tmp/"))


def unit_word(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def yaml_word(value: object) -> str:
    """JSON is YAML too. Compose would read a single $ as a variable."""
    return json.dumps(value, ensure_ascii=False).replace("$", "$$")


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(KIT / "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"shell_word": shlex.quote, "unit_word": unit_word, "yaml_word": yaml_word}
    templates.filters["nginx_word"] = partial(json.dumps, ensure_ascii=False)  # it cannot quote a $
    return templates


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


def guard_unit() -> str:
    return render("guard.service.j2", guard=layout.GUARD, switches=layout.SWITCHES)


def render_launcher(
    name: str,
    server: Server,
    program: str,
    args: Sequence[str],
    files: ServerFiles,
    placement: Placement,
    preset: str = "",
) -> str:
    lines: list[list[str]] = []
    names = inner_names(placement.cards)
    for word in renamed_words(args, names):
        if word.startswith("--") or not lines:
            lines.append([])
        lines[-1].append(word)
    late = [words for words in lines if placement.workers and words[0] in ("--rpc", "--device")]
    return render(
        "launch.sh.j2",
        name=name,
        env=_variables(server, placement, names),
        secrets=layout.secrets_file(name) if has_secrets(server.env) else "",
        contents=_contents(files),
        cards=placement.cards,
        parts=_parts(placement),
        program=program,
        lines=[words for words in lines if words not in late],
        for_workers=[word for words in late for word in words],
        workers=placement.workers,
        preset=preset,
        idle=_idle_stop(server),
    )


def render_record(
    launcher: str,
    server: Server,
    program: str,
    options: Options,
    files: ServerFiles,
    placement: Placement,
    members: Mapping[str, Options],
) -> str:
    """`members` has the options that a router's preset gives each of its models."""
    spelled = {device: device for device in inner_names(placement.cards)}  # cuda1 as CUDA1
    shown = {name: at for name, at in placement.shown.items() if at or backend(name).by_uuid}
    env = _variables(server, placement, spelled)
    env |= {name: value for part in _parts(placement) for name, value in part.exports.items()}
    for name in shown:
        env.pop(backend(name).variable, None)
    launch = Launch(
        program,
        renamed_options(options, spelled),
        env,
        shown,
        placement.cards,
        dict(_contents(files)),
        placement.on_nvidia,
        has_secrets(server.env),
        idle=_idle_stop(server),
        workers=placement.workers,
    )
    own = {name: renamed_options(each, spelled) for name, each in members.items()}
    return write_record(launch.with_members(own), launcher)


def _idle_stop(server: Server) -> IdleStop | None:
    return IdleStop(server.idle_stop, server.listen, server.port) if server.idle_stop else None


def idle_names(name: str, server: Server) -> dict[str, str]:
    """What the server's own unit says of its socket and proxy, if it has them."""
    names = {
        "socket": layout.socket_name(name),
        "proxy": layout.proxy_name(name),
        "running": posixpath.relpath(f"{layout.RUNNING}/{name}", "/run"),
        "failed": layout.failed_mark(name),
    }
    return names if server.idle_stop else {}


def _parts(placement: Placement) -> list[LauncherPart]:
    return [
        each.launcher_part(
            placement.shown[each.name], [c for c in placement.cards if each.owns(c.device)]
        )
        for each in backends(placement.shown)
    ]


def _variables(server: Server, placement: Placement, names: Mapping[str, str]) -> dict[str, str]:
    parts = _parts(placement)
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if placement.on_nvidia else {}
    env |= {"GGML_RPC_NO_COMM": "1"} if placement.workers else {}  # no all-reduce between workers
    env |= {name: value for part in parts for name, value in part.defaults.items()}
    plain = {k: value for k, value in sorted(server.env.items()) if not isinstance(value, Secret)}
    env |= renamed_variables(plain, names)
    return env | {name: value for part in parts for name, value in part.variables.items()}


def _contents(files: ServerFiles) -> list[tuple[str, str]]:
    own = [(file.path, stamped(file.size, file.modified)) for file in files.all if not file.origin]
    return [*own, *files.named]


def file_paths(files: ServerFiles) -> list[str]:
    """Our own files are bound by folder, so that one which was fetched again is seen."""
    return list(dict.fromkeys(posixpath.dirname(f.path) if f.origin else f.path for f in files.all))


def capabilities_of(server: Server) -> list[str]:
    _, port = direct_address(server)
    return ["CAP_IPC_LOCK"] * server.mlock + ["CAP_NET_BIND_SERVICE"] * (port < 1024)


def render_unit(name: str, server: Server, files: ServerFiles, placement: Placement) -> str:
    paths = file_paths(files)
    # A link that the server can see may lead to a file that it cannot.
    paths += [f.real_path for f in files.all if is_hidden(f.real_path) and not is_hidden(f.path)]
    paths = list(dict.fromkeys(paths))
    hidden = list(filter(is_hidden, paths))
    # systemd 257 loses its own quoting of these when it hands a bind mount to its executor.
    if unusable := [path for path in hidden if set(path) & set(":\"'\\")]:
        raise Refused(
            f"systemd cannot show {unusable[0]} to the server: it has a quote, colon or backslash.",
            "Rename it, or use a place outside /home, /root and /tmp.",
        )
    return render(
        "llama.service.j2",
        name=name,
        launcher=layout.launcher(name),
        user=layout.SERVICE_USER,
        mlock=server.mlock,
        on_nvidia=placement.on_nvidia,
        modeset=placement.nvidia_modeset,
        needs_network=not server.on_loopback,
        capabilities=capabilities_of(server),
        paths=paths,
        hidden_paths=hidden,
        idle=idle_names(name, server),
        workers=placement.workers,
    )
