"""A host's settings. Their defaults live here and nowhere else."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, InstanceOf, PrivateAttr

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused, nearest
from llamastead.data.tables import table
from llamastead.settings import guest
from llamastead.settings.gateway import Gateway, read_gateway
from llamastead.settings.model_name import HUB_HOSTS, host_path
from llamastead.settings.server import Server, read_server
from llamastead.settings.swap_groups import disagreements, join_groups, unit_of
from llamastead.settings.validation import (
    Strict,
    Text,
    Whole,
    items,
    memory_size,
    read_with,
    text,
    validate,
    word,
)
from llamastead.settings.workers import Roles

UPSTREAM = "https://github.com/ggml-org/llama.cpp"
MAX_SERVERS = 64
MAX_CARDS = 64
MAX_SOURCES = 64
LEAST_RATE = 100_000
PREFIXES = ("llama_", "nvidia_", "proxmox_", "lxc_")
VRAM_RESERVE = 128 * 2**20
_SERVER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def _without_secret(url: str) -> str:
    if re.match(r"(?i)https?://[^/]*@|\w+://[^/]*:[^/]*@", url):
        raise Refused(
            "holds a login, which would be written to the lock file and the logs.",
            "Give a URL that can be read without one.",
        )
    return url


def _repo(value: object) -> str:
    url = _without_secret(text(value)).rstrip("/")
    if not re.fullmatch(r"(https?|git|ssh|file)://\S+|[\w.-]+@[\w.-]+:\S+|/.+", url, re.I):
        raise Refused("is not a git URL.", f'Give one such as "{UPSTREAM}".')
    return UPSTREAM if url.lower().removesuffix(".git") == UPSTREAM else url


def _ref(value: object) -> str:
    ref = text(value)
    if not re.fullmatch(r"\w[\w./+@-]{0,199}", ref):
        raise Refused("is not a tag, branch or commit.", 'Give one, or "latest" or "nightly".')
    lower = ref.lower()
    return lower if re.fullmatch(r"latest|nightly|[0-9a-f]{40}", lower) else ref


def _hub(value: object) -> str:
    url = _without_secret(text(value)).rstrip("/")
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[^\s?#]*)?", url, re.I):
        raise Refused("is not an http or https URL.", 'Give one such as "https://huggingface.co".')
    return url


def _proxy(value: object) -> str:
    url = text(value).rstrip("/")
    if "@" in url:
        raise Refused(
            "holds a login, which would be committed to git with the inventory.",
            "Set https_proxy in the host's /etc/environment instead.",
        )
    if not re.fullmatch(r"(?i)((https?|socks5h?)://)?([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?", url):
        raise Refused("is not a proxy URL.", 'Give one such as "http://proxy.lan:3128".')
    return url if "://" in url else f"http://{url}"


def _folder(value: object) -> str:
    return host_path(text(value))


def _folders(value: object) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple) or len(listed) > MAX_SOURCES:
        raise Refused(
            f"is not a list of up to {MAX_SOURCES} folders.", 'Write ["/mnt/nas/models"].'
        )
    return tuple(map(_folder, listed))


def _rate(value: object) -> int:
    """Bytes a second. Lines are sold in bits and downloads shown in bytes, so the unit must say."""
    given = str(value) if type(value) in (int, float) else text(value)
    found = re.fullmatch(
        r"(?i)(\d{1,15}(?:\.\d+)?) ?(?:([kmg])(i?))?(bits?|bytes?|b)?(/s|ps)?", given
    )
    fix = 'Give one such as "20 MB/s" or "100 Mbit/s".'
    if not found:
        raise Refused("is not a download rate.", fix)
    number, prefix, binary, unit, per = (part or "" for part in found.groups())
    # Mbps is the one spelling in which everybody means bits by "b".
    bits = unit.lower().startswith("bit") or (unit, per) == ("b", "ps")
    if unit == "b" and not bits and not binary:
        raise Refused(f'is "{given}", which may mean bits or bytes.', fix)
    scale = (1024 if binary else 1000) ** " kmg".index(prefix.lower() or " ")
    rate = int(float(number) * scale / (8 if bits else 1))
    if float(number) and rate < LEAST_RATE:
        raise Refused(
            f"is {rate} bytes a second, below the minimum of {LEAST_RATE // 1000} kB/s.", fix
        )
    return rate


def _backends(value: object) -> tuple[str, ...] | None:
    listed = items(value)
    names = sorted(set(map(word, listed))) if isinstance(listed, list | tuple | set) else []
    if names == ["auto"]:
        return None
    if not names or not table("backends").keys() >= {*names}:
        *known, last = (f'"{name}"' for name in table("backends"))
        raise Refused(
            "is not understood.", f'Use "auto", or a list of {", ".join(known)} and {last}.'
        )
    return tuple(names)


def _image(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w./:@-]{0,399}", text(value), re.ASCII):
        raise Refused("is not a Docker image name.", 'Give one such as "debian:13-slim".')
    return text(value)


def _address(value: object) -> str:
    address = text(value).strip("[]")
    if not re.fullmatch(
        r"\w[\w.-]{0,252}|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*", address, re.ASCII
    ):
        raise Refused(
            "is not a host name or an IP address.",
            'Give one such as "192.168.1.7". The port goes in "llama_worker_port".',
        )
    return address


def _cmake_args(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise Refused(
            "has a quote that is never closed.", 'Give a list: ["-DNAME=VALUE"].'
        ) from None


def _driver(value: object) -> str:
    if not re.fullmatch(r"auto|install|keep|\d{3}(\.\d+){0,2}", word(value)):
        raise Refused(
            "is not understood.",
            'Use "auto", "install", "keep", a branch such as 580, or a version.',
        )
    return word(value)


def _cuda(value: object) -> str:
    if isinstance(value, str) and text(value).startswith("/"):
        return host_path(text(value)).removesuffix("/bin/nvcc")
    if found := re.fullmatch(r"auto|(\d+\.\d+)(\.\d+)?", word(value)):
        return found[1] or "auto"
    raise Refused("is not understood.", 'Use "auto", a version such as "12.9", or a folder.')


def _capability(value: object) -> str | None:
    if word(value) == "auto":
        return None
    found = re.fullmatch(r"(?:sm_)?([1-9]\d?)\.?(\d)", word(value))
    if not found:
        raise Refused("is not understood.", 'Give it as NVIDIA does, such as "8.6".')
    return f"{found[1]}.{found[2]}"


def _power_limit(value: object) -> tuple[int, ...]:
    listed = items(value)
    given = listed if isinstance(listed, list | tuple) and len(listed) <= MAX_CARDS else []
    watts = [re.fullmatch(r"([1-9]\d{1,3})(?:\.0+)? ?w?", word(each)) for each in given]
    if not watts or not all(watts):
        raise Refused("is not understood.", "Give whole watts, such as 250, or one for each card.")
    return tuple(int(found[1]) for found in watts if found)


def _servers(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or len(value) > MAX_SERVERS:
        raise Refused(
            f"is not a dict of up to {MAX_SERVERS} servers.",
            'Write {"chat": {"model": "owner/repo:QUANT"}}.',
        )
    return {}  # read_settings reads the entries, to name the server in each problem


class Settings(Strict):
    llama_repo: Annotated[str, read_with(_repo)] = UPSTREAM
    llama_ref: Annotated[str, read_with(_ref)] = "latest"
    llama_backends: Annotated[tuple[str, ...] | None, read_with(_backends)] = None
    llama_cmake_args: Annotated[tuple[Text, ...], read_with(_cmake_args)] = ()
    llama_builder: Text | None = None
    llama_runtime: Annotated[Literal["systemd", "docker", "none"], read_with(word)] = "systemd"
    llama_docker_base: Annotated[str | None, read_with(_image)] = None
    llama_hub: Annotated[str, read_with(_hub)] = Field(
        default_factory=lambda: os.environ.get("HF_ENDPOINT") or "https://huggingface.co",
        validate_default=True,
    )
    llama_proxy: Annotated[str | None, read_with(_proxy)] = None
    llama_download_via: Annotated[Literal["host", "controller"], read_with(word)] = "host"
    llama_download_connections: Annotated[Whole, Field(ge=1, le=32)] = 8
    llama_download_rate: Annotated[int, read_with(_rate)] = 0
    llama_models_dir: Annotated[str, read_with(_folder)] = layout.MODELS
    llama_model_sources: Annotated[tuple[str, ...], read_with(_folders)] = ()
    llama_model_archive: Annotated[str | None, read_with(_folder)] = None
    llama_rollback_depth: Annotated[Whole, Field(le=100)] = 2
    llama_rollback_steps: Annotated[Whole, Field(ge=1, le=100)] = 1
    llama_rollback_servers: Annotated[tuple[Text, ...], read_with(items)] = ()
    llama_vram_reserve: Annotated[int, read_with(memory_size)] = VRAM_RESERVE
    llama_overcommit: bool = False
    llama_retry: bool = False
    llama_accept_cards: bool = False
    llama_take_over: bool = False
    llama_stall_seconds: Annotated[Whole, Field(le=86400)] = 300
    llama_rolling: bool = False
    llama_drain_seconds: Annotated[Whole, Field(le=3600)] = 120
    llama_web_chat: bool = True
    llama_remove_models: bool = False
    llama_remove_driver: bool = False
    llama_locked: bool = False
    llama_servers: Annotated[dict[str, Server], read_with(_servers)] = {}
    llama_gateway: Annotated[InstanceOf[Gateway] | None, read_with(read_gateway)] = None
    llama_worker_address: Annotated[str | None, read_with(_address)] = None
    llama_worker_port: Annotated[Whole, Field(ge=1024, le=64535)] = 7022
    nvidia_driver: Annotated[str, read_with(_driver)] = "auto"
    nvidia_module: Annotated[Literal["auto", "open", "proprietary"], read_with(word)] = "auto"
    nvidia_cuda: Annotated[str, read_with(_cuda)] = "auto"
    nvidia_compute_capability: Annotated[str | None, read_with(_capability)] = None
    nvidia_power_limit: Annotated[tuple[int, ...], read_with(_power_limit)] = ()
    nvidia_disable_old_cards: bool = False
    nvidia_strand_guests: Annotated[tuple[str, ...], read_with(guest.guest_names)] = ()
    proxmox_guests: Annotated[dict[str, guest.Guest], read_with(guest.proxmox_guests)] = {}
    proxmox_vfio: bool = False
    lxc_guests: Annotated[dict[str, guest.Guest], read_with(guest.lxc_guests)] = {}
    allow_reboot: bool = False
    _roles: Roles = PrivateAttr(Roles())

    @property
    def roles(self) -> Roles:
        return self._roles

    def with_roles(self, roles: Roles) -> Self:
        copy = self.model_copy()
        copy._roles = roles
        return copy

    @property
    def served(self) -> list[Server]:
        """Its own servers, and those that it is a worker of."""
        return [*self.llama_servers.values(), *self.roles.lends_to.values()]

    @property
    def guests(self) -> dict[str, guest.Guest]:
        return self.proxmox_guests or self.lxc_guests


def read_settings(data: Mapping[str, object], folder: Path | None = None) -> Settings:
    """`folder` is the user's, where their own profiles are."""
    ours = {key: value for key, value in data.items() if _is_ours(str(key).lower())}
    problems: list[Problem] = []
    for key in [key for key in ours if re.match(r"(?i)proxmox.*(api|token|password)", key)]:
        del ours[key]
        problems.append(
            Problem(
                f'"{key}" is not used: Proxmox does not let an API token pass a device to a '
                "guest, not even root's token.",
                'Remove it, and reach the node over SSH, with "ssh_user": "root".',
            )
        )
    try:
        settings = validate(Settings, ours, {})
    except Refused as refused:
        problems += refused.problems

    entries = next((v for k, v in ours.items() if k.lower() == "llama_servers"), None)
    servers = {}
    if isinstance(entries, Mapping) and len(entries) <= MAX_SERVERS:
        for name, entry in entries.items():
            try:
                servers[_server_name(name)] = read_server(name, entry, folder)
                if group := servers[name].swap_group:
                    _server_name(group, 'the name of its "swap_group"')
            except Refused as refused:
                problems += refused.about(f'server "{str(name)[:80]}"').problems
    servers = join_groups(servers)
    problems += [*disagreements(servers), *_shared_ports(servers)]
    if not problems:
        problems += _foreign_urls(servers, settings.llama_hub)
        if any(server.workers for server in servers.values()):
            problems += _against_workers(settings, servers)
        if settings.llama_model_archive in (settings.llama_models_dir, layout.MODELS):
            problems.append(
                Problem(
                    '"llama_model_archive" is the same as a models folder, from which the prune '
                    "task deletes files.",
                    "Give it a folder of its own, on another disk.",
                )
            )
    if problems:
        raise Refused.over(problems)
    return settings.model_copy(update={"llama_servers": dict(sorted(servers.items()))})


@cache  # every host has the same few keys, and comparing them costs more than all the rest
def _is_ours(key: str) -> bool:
    # A slip in the prefix counts too: "lama_servers" would otherwise remove every server.
    return key.startswith(PREFIXES) or bool(nearest(key, Settings.model_fields, cutoff=0.87))


def _server_name(name: object, what: str = "its name") -> str:
    if not isinstance(name, str) or not _SERVER_NAME.fullmatch(name):
        raise Refused(
            f"{what} cannot be part of a systemd unit's name.",
            'Use up to 64 letters, digits, ".", "_" and "-", starting with a letter or digit.',
        )
    return name


def _shared_ports(servers: Mapping[str, Server]) -> list[Problem]:
    first: dict[int, str] = {}
    return [
        Problem(
            f'servers "{first[server.port]}" and "{name}" both use port {server.port}.',
            'Give each its own "port".',
        )
        for name, server in servers.items()
        if server.enabled
        and unit_of(other := first.setdefault(server.port, name), servers[other])
        != unit_of(name, server)
    ]


def _against_workers(settings: Settings, servers: Mapping[str, Server]) -> Iterator[Problem]:
    if settings.llama_runtime == "none":
        yield Problem(
            '"workers" are reached through systemd units, and "llama_runtime" is "none".',
            'Set it to "systemd" or "docker".',
        )
    for name, each in {**servers, "gateway": settings.llama_gateway}.items():
        if each and each.port == layout.LINK_PORT:
            yield Problem(
                f'"{name}" has port {each.port}, on which servers reach their workers.',
                'Give it another "port".',
            )


def _foreign_urls(servers: Mapping[str, Server], hub: str) -> list[Problem]:
    hubs = (*HUB_HOSTS, hub.split("/")[2].lower())
    return [
        Problem(
            f'server "{name}": {model} is a URL on {model.origin}, which is not the Hub.',
            'If that is a mirror, set "llama_hub" to it.',
        )
        for name, server in servers.items()
        for model in server.hub_models
        if (model.origin or "hf.co").lower() not in hubs
    ]
