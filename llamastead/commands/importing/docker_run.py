"""The options of `docker run`, which podman and nerdctl share."""

import csv
import json
import posixpath
import re
from collections.abc import Iterator

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import is_json
from llamastead.commands.importing.container import Container, is_host_path, split_volume
from llamastead.commands.importing.pasted import with_hyphens
from llamastead.commands.importing.scope import Scope
from llamastead.commands.importing.words import is_unknown, unknown

ENGINE = re.compile(r"(?i)(.*[/\\])?((nvidia-)?docker|podman|nerdctl)(\.exe)?", re.DOTALL)

# Every other option takes a value.
_SWITCHES = re.compile(
    r"-[diPqt]|--(detach|disable-content-trust|env-host|help|http-proxy|init|interactive"
    r"|no-healthcheck|no-hostname|no-hosts|oom-kill-disable|passwd|privileged|publish-all|quiet"
    r"|read-only|read-only-tmpfs|replace|rm|rmi|rootfs|sig-proxy|tls-verify|tty|unsetenv-all"
    r"|use-api-socket)"
)
_LONG = {
    "-e": "--env",
    "-p": "--publish",
    "-v": "--volume",
    "-w": "--workdir",
    "--net": "--network",
}


def read_run(words: list[str], scope: Scope) -> Container | None:
    """From the words after "docker". None if they start no container."""
    verb = next((n for n, word in enumerate(words) if word in ("run", "create")), None)
    if verb is None or {"compose", "exec", "network", "volume", "pod", "model"} & {*words[:verb]}:
        return None
    container = Container()
    from_files: dict[str, str] = {}
    rest = words[:verb:-1]
    for flag, value in _options(rest):
        if flag == "--env-file":
            from_files |= scope.read_file(value)
        elif not _take(container, _LONG.get(flag, flag), value, scope):
            container.left_out.append(flag)
    if not rest:
        raise Refused("the container has no image.", "Paste the whole command.")
    container.image, *container.command = reversed(rest)
    container.variables = from_files | container.variables
    return container


def _options(rest: list[str]) -> Iterator[tuple[str, str]]:
    """Takes them off the end of `rest`, up to the image."""
    while rest and with_hyphens(rest[-1][:1]) == "-":
        word = rest.pop()
        word = word if word.startswith("-") else _typeset(word)
        if word == "--":
            return
        flag, joint, value = word.partition("=")
        if not word.startswith("--"):  # -it, -dp 80:80 and -p80:80
            letters = word[1:].lstrip("diPqt")
            yield from ((f"-{letter}", "") for letter in word[1 : len(word) - len(letters)])
            if not letters or letters.startswith("="):
                continue
            flag, joint, value = f"-{letters[0]}", letters[1:], letters[1:].removeprefix("=")
        if not joint and not _SWITCHES.fullmatch(flag) and rest and not rest[-1].startswith("--"):
            value = rest.pop()
        yield flag, value


def _typeset(word: str) -> str:
    """Editors make one dash of one hyphen or of two."""
    name = word[1:].lstrip("-")
    return f"-{name}" if re.fullmatch(r"[dit]*[a-zA-Z]", name) else f"--{name}"


def _take(container: Container, flag: str, value: str, scope: Scope) -> bool:
    match flag:
        case "--env":
            name, equals, text = value.partition("=")
            container.variables[name] = text if equals else scope.value(name)
        case "--secret" if "type=env" in (fields := _fields(value)):  # podman's
            named = (field[7:] for field in fields if field.startswith("target="))
            container.variables[next(named, fields[0].removeprefix("source="))] = unknown()
        case "--publish":
            container.publish(value)
        case "--volume":
            source, target = split_volume(value)
            container.mount(target, _from(scope.folder, source) if is_host_path(source) else None)
        case "--mount":
            parts = dict(field.partition("=")[::2] for field in _fields(value))
            source = parts.get("source") or parts.get("src", "")
            target = parts.get("target") or parts.get("destination") or parts.get("dst", "")
            is_bound = parts.get("type") == "bind"
            container.mount(target, _from(scope.folder, source) if is_bound else None)
        case "--workdir":
            container.folder = value
        case "--entrypoint":  # podman also takes a list
            is_list = value.startswith("[") and is_json(value)
            container.entrypoint = (
                [*map(str, json.loads(value))] if is_list else [value][: bool(value)]
            )
        case "--network" if value == "host":
            container.on_host_network = True
        case "--gpus":
            _take_gpus(container, value)
        case "--device":
            container.give_device(value)
            return value.startswith("nvidia.com/gpu=")
        case _:
            container.has_gpu |= (flag, value) == ("--runtime", "nvidia") or flag == "--privileged"
            return False
    return True


def _take_gpus(container: Container, request: str) -> None:
    """A list of devices needs quotes of its own, which guides often lose."""
    if devices := re.search(r'device=([^"=]*?)(?:"|,\w+=|\Z)', request):
        container.give_cards(devices[1])
    elif is_unknown(request):
        container.give_cards(request)
    else:
        count = re.search(r"(?:\A|,|count=)([0-9]+)(?:,|\Z)", request)
        container.give_count(count[1] if count else "all")


def _fields(value: str) -> list[str]:
    try:
        return next(csv.reader([value]), [])
    except csv.Error:
        raise Refused("--mount is not a list of fields.", "Write it on one line.") from None


def _from(folder: str | None, source: str) -> str:
    is_relative = source.startswith(".")
    return posixpath.normpath(f"{folder}/{source}") if folder and is_relative else source
