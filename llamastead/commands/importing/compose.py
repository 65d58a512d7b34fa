"""The llama.cpp services of a compose file."""

import re
from collections.abc import Mapping

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import Command
from llamastead.commands.importing.container import Container, Port, is_host_path, split_volume
from llamastead.commands.importing.scope import REFERENCE, Notes, Scope, last_name, merged
from llamastead.commands.importing.script import in_container
from llamastead.commands.importing.servers import Servers, each_server
from llamastead.commands.importing.words import listed, shown, split_quoted
from llamastead.commands.importing.yaml_text import entries, mapping, scalar, sequence

MAX_EXTENDS = 8

_INTERPOLATED = re.compile(rf"\$\$|(?P<reference>{REFERENCE})|(?P<broken>\$\{{)")
_OPERATOR = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|([;&|<>])""", re.DOTALL)
_READ = re.compile(
    "image|build|entrypoint|command|environment|env_file|ports|volumes|working_dir|gpus|profiles"
    "|extends|deploy|x-.*"
)


def read_compose(document: Mapping[str, object], scope: Scope) -> Servers:
    services = entries(document.get("services"), "services")

    def read(name: str) -> Command | None:
        return _Service(_extended(name, services), document, scope.child()).command()

    notes = Notes()
    if document.get("include"):
        notes.to_fill_in.append(
            'The files under "include" are left out. Import what "docker compose config" prints.'
        )
    return Servers(each_server(services, read, notes), notes)


def _extended(name: str, services: Mapping[str, object], depth: int = 0) -> dict[str, object]:
    service = dict(mapping(services[name], "services"))
    if not (extends := service.get("extends")):
        return service
    source = extends if isinstance(extends, dict) else {"service": extends}
    if source.get("file"):
        return service
    if (base := scalar(source.get("service"), "extends")) not in services or depth >= MAX_EXTENDS:
        raise Refused(
            f'"extends" names no service of this file, or goes more than {MAX_EXTENDS} deep.',
            'Import what "docker compose config" prints.',
        )
    del service["extends"]
    inherited = _extended(base, services, depth + 1)
    for key in {"ports", "volumes", "env_file", "devices", "secrets", "configs"} & {*service}:
        service[key] = [*sequence(inherited.get(key)), *sequence(service[key])]
    service["environment"] = [
        *_as_list(inherited.get("environment")),
        *_as_list(service.get("environment")),
    ]
    if "deploy" in service:
        service["deploy"] = _overlaid(inherited.get("deploy"), service["deploy"])
    return inherited | service


def _overlaid(base: object, over: object) -> object:
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return base | {key: _overlaid(base.get(key), value) for key, value in over.items()}


def _as_list(environment: object) -> list[object]:
    if not isinstance(environment, dict):
        return sequence(environment)
    return [
        str(name) if value is None else f"{name}={scalar(value, 'environment')}"
        for name, value in environment.items()
    ]


def _unescape(after: str, quote: str) -> tuple[str, int]:
    """Unlike a shell, Compose drops a backslash in double quotes too."""
    return ("\\", 0) if quote == "'" else (after[:1], len(after[:1]))


class _Service:
    def __init__(
        self, keys: Mapping[str, object], document: Mapping[str, object], scope: Scope
    ) -> None:
        self._keys, self._document, self._scope = keys, document, scope
        self._container = Container()

    def command(self) -> Command | None:
        keys, container = self._keys, self._container
        self._take_variables()
        container.image = self._text(keys, "image")
        container.folder = self._text(keys, "working_dir") or None
        try:
            container.command = self._words("command")
            if keys.get("entrypoint") is not None:
                container.entrypoint = self._words("entrypoint")
        except Refused:
            if re.search(r"(?i)llama[-._]?(cpp|server)|gguf", str(keys)):
                raise
            return None  # another program's service need not be right
        self._take_ports()
        self._take_mounts()
        self._take_cards()
        container.left_out += [
            key for key in keys if not _READ.fullmatch(key) and not self._is_read(key)
        ]
        command = in_container(container, self._scope)
        if command:
            self._take_the_rest(command)
        return command

    def _take_the_rest(self, command: Command) -> None:
        notes = command.scope.notes
        if self._keys.get("extends"):
            notes.to_fill_in.append(
                'What "extends" takes from another file is left out. Import what "docker compose '
                'config" prints.'
            )
        if profiles := self._texts(self._keys, "profiles"):
            command.keys["enabled"] = False
            notes.remarks.append(
                f"Compose starts it only with the profile {listed(profiles)}, so it gets "
                '"enabled": False.'
            )

    def _is_read(self, key: str) -> bool:
        return key in ("secrets", "configs") or (
            key == "network_mode" and self._container.on_host_network
        )

    def _expand(self, text: str) -> str:
        def meaning(found: re.Match[str]) -> str:
            if found["broken"]:
                raise Refused(
                    'it has a "${" that Compose cannot read, or that is nested more than 4 deep.',
                    'Write ${NAME} or ${NAME:-default}, and "$$" for a dollar sign.',
                )
            return self._scope.resolve(found, self._expand) if found["reference"] else "$"

        return _INTERPOLATED.sub(meaning, text)

    def _text(self, keys: Mapping[str, object], key: str) -> str:
        return self._expand(scalar(keys.get(key), key))

    def _texts(self, keys: Mapping[str, object], key: str) -> list[str]:
        return [self._expand(scalar(item, key)) for item in sequence(keys.get(key))]

    def _words(self, key: str) -> list[str]:
        if isinstance(self._keys.get(key), list):
            return self._texts(self._keys, key)
        text = self._text(self._keys, key)
        if sign := next((found[1] for found in _OPERATOR.finditer(text) if found[1]), None):
            raise Refused(
                f'"{key}" has "{sign}" outside quotes, where Compose stops reading it.',
                "Put that value in quotes, or remove it.",
            )
        try:
            return split_quoted(text, _unescape)
        except Refused as refused:
            raise refused.about(f'"{key}"') from None

    def _take_variables(self) -> None:
        scope, variables = self._scope, self._container.variables
        files = [
            e.get("path") if isinstance(e, dict) else e
            for e in sequence(self._keys.get("env_file"))
        ]
        # Compose fills ${NAME} from .env, and never from a service's own files.
        own = {last_name(scalar(path, "env_file")) for path in files} - {".env"}
        scope.known = merged({name: file for name, file in scope.files.items() if name not in own})
        for path in files:
            variables |= scope.read_file(self._expand(scalar(path, "env_file")))
        for item in _as_list(self._keys.get("environment")):
            name, equals, value = self._expand(scalar(item, "environment")).partition("=")
            variables[name] = value if equals else scope.value(name)

    def _take_ports(self) -> None:
        self._container.on_host_network = self._text(self._keys, "network_mode") == "host"
        for port in sequence(self._keys.get("ports")):
            if not isinstance(port, dict):
                self._container.publish(self._expand(scalar(port, "ports")))
            elif self._text(port, "protocol") in ("", "tcp"):
                parts = (self._text(port, key) for key in ("target", "published", "host_ip"))
                self._container.ports.append(Port(*parts))

    def _take_mounts(self) -> None:
        for volume in sequence(self._keys.get("volumes")):
            below = ""
            if isinstance(volume, dict):
                source, target = self._text(volume, "source"), self._text(volume, "target")
                is_bound = self._text(volume, "type") == "bind"
                below = self._text(mapping(volume.get("volume"), "volume"), "subpath")
            else:
                source, target = split_volume(self._expand(scalar(volume, "volumes")))
                is_bound = is_host_path(source)
            path = source if is_bound else self._bound_folder(source)
            self._container.mount(target, f"{path}/{below}" if path and below else path)
        for kind, folder in (("secrets", "/run/secrets/"), ("configs", "/")):
            for item in sequence(self._keys.get(kind)):
                keys = item if isinstance(item, dict) else {"source": item}
                name = self._text(keys, "source")
                target = self._text(keys, "target") or name
                file = self._text(self._declared(kind, name), "file")
                self._container.mount(
                    target if target.startswith("/") else folder + target, file or None
                )

    def _declared(self, kind: str, name: str) -> Mapping[str, object]:
        return mapping(mapping(self._document.get(kind), kind).get(name), shown(name))

    def _bound_folder(self, volume: str) -> str | None:
        options = mapping(self._declared("volumes", volume).get("driver_opts"), "driver_opts")
        return self._text(options, "device") if "bind" in self._text(options, "o") else None

    def _take_cards(self) -> None:
        container, level, path = self._container, self._keys, ""
        for key in ("deploy", "resources", "reservations"):
            level, path = mapping(level.get(key), key), f"{path}{key}."
            container.left_out += [
                path + k for k in level if k not in ("resources", "reservations", "devices")
            ]
        container.has_gpu = (
            "nvidia" in self._text(self._keys, "runtime") or "privileged" in self._keys
        )
        for request in (*sequence(level.get("devices")), *sequence(self._keys.get("gpus"))):
            keys = request if isinstance(request, dict) else {"count": request}
            if ids := self._texts(keys, "device_ids"):
                container.give_cards(",".join(ids))
            else:
                container.give_count(self._text(keys, "count"))
        for device in sequence(self._keys.get("devices")):
            container.give_device(
                self._text(device if isinstance(device, dict) else {"source": device}, "source")
            )
