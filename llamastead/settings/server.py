"""One entry of `llama_servers`."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, InstanceOf

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.settings.api_key import VARIABLE, KeySource, parse_key_source
from llamastead.settings.args import (
    MAX_TEXT,
    UNPASSABLE,
    Options,
    parse_args,
    split_variables,
    value_of,
)
from llamastead.settings.duration import parse_duration
from llamastead.settings.lora import LORA_FLAGS, Adapter, parse_lora
from llamastead.settings.model_name import (
    HubModel,
    at_revision,
    host_path,
    is_url,
    parse_model,
    parse_sha256,
)
from llamastead.settings.option_names import long_name
from llamastead.settings.overriding import override
from llamastead.settings.profile import Profile, find_profile, load_profile
from llamastead.settings.secrets import parse_secret
from llamastead.settings.validation import (
    Strict,
    Text,
    Whole,
    boolean,
    fold_keys,
    folded,
    read_with,
    text,
    validate,
)
from llamastead.settings.workers import Worker, card_numbers, parse_workers

DRAFT_FLAGS = ("--spec-draft-model", "--model-draft", "-md", "--md")
_NO_OPTIONS = ("idle_stop", "swap_group", "known_answer", "gpus", "enabled", "workers")  # our keys
PROOF_VERBOSITY = 4  # the first level that logs which device holds the weights


@dataclass(frozen=True)
class Question:
    prompt: str = "What is the capital of France?"
    expect: str = "Paris"


def _question(value: object) -> Question | None:
    value = boolean(value)
    if isinstance(value, bool):
        return Question() if value else None
    if isinstance(value, Mapping) and (given := fold_keys(value)).keys() == {"prompt", "expect"}:
        return Question(text(given["prompt"]), text(given["expect"]))
    raise Refused("is not understood.", 'Use True, False or {"prompt": TEXT, "expect": TEXT}.')


def listen_address(value: object) -> str:
    address = text(value).lower().strip("[]")
    try:
        return str(ipaddress.ip_address("127.0.0.1" if address == "localhost" else address))
    except ValueError:
        raise Refused(
            f"is {address[:60]!r}, which is not an IP address.",
            'Use "127.0.0.1", "0.0.0.0" or an address of the host. The port goes in "port".',
        ) from None


def _projector(value: object) -> str | None:
    value = boolean(value)
    if isinstance(value, bool):
        return "auto" if value else None
    choice = text(value)
    return host_path(choice) if choice.startswith("/") else choice


def _draft(value: object) -> HubModel | str | None:
    """What names no repository is from the model's own, which `_with_companions` fills in."""
    value = boolean(value)
    if isinstance(value, bool):
        return HubModel("", "") if value else None
    choice = text(value)
    if re.fullmatch(r"(?i)[\w-]+|([^/:]+/)?[^/:]+\.gguf", choice):
        return HubModel("", choice)
    return parse_model(choice)


def _idle_stop(value: object) -> int | None:
    value = boolean(value)
    if value is False or (isinstance(value, str) and value.strip().lower() in ("never", "off")):
        return None
    if value is True:
        raise Refused("does not say after how long.", 'Give a length of time, such as "15m".')
    return parse_duration(value)


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise Refused(f"is of type {type(value).__name__}.", 'Give a dict: {"NAME": "value"}.')
    variables: dict[str, str] = {}
    for name, content in value.items():
        if fix := table("options")["refused_variables"].get(name):
            raise Refused(f"may not set {name}.", fix)
        if not isinstance(name, str) or not VARIABLE.fullmatch(name):
            raise Refused(
                "has a key that is not a valid variable name.", "Use letters, digits and _."
            )
        if isinstance(content, Mapping):
            variables[name] = parse_secret(name, content)
            continue
        if not isinstance(content, str | int | float) or len(str(content)) > MAX_TEXT:
            raise Refused(
                f"has a value for {name} that is too long, or is neither a number nor a string.",
                "Give a number or a short string.",
            )
        variables[name] = str(int(content) if isinstance(content, bool) else content)
        if UNPASSABLE.search(variables[name]):
            raise Refused(f"has a NUL or an invalid character in {name}.", "Remove it.")
    return variables


class Server(Strict):
    model: Annotated[InstanceOf[HubModel] | str, read_with(lambda v: parse_model(text(v)))]
    profile: Text | None = None
    revision: Text | None = None
    sha256: Annotated[str | None, read_with(parse_sha256)] = None
    mmproj: Annotated[str | None, read_with(_projector)] = None
    draft: Annotated[InstanceOf[HubModel] | str | None, read_with(_draft)] = None
    lora: Annotated[tuple[InstanceOf[Adapter], ...], read_with(parse_lora)] = ()
    port: Annotated[Whole, Field(ge=1, le=65535)] = 8080
    listen: Annotated[str, read_with(listen_address)] = "127.0.0.1"
    mlock: bool = False
    gpus: Annotated[tuple[Whole, ...] | None, read_with(card_numbers)] = None
    workers: Annotated[tuple[InstanceOf[Worker], ...], read_with(parse_workers)] = ()
    env: Annotated[dict[str, InstanceOf[str]], read_with(_environment)] = {}
    api_key: Annotated[
        InstanceOf[KeySource] | Literal[False] | None, read_with(parse_key_source)
    ] = None
    enabled: bool = True
    swap_group: Text | None = None
    idle_stop: Annotated[int | None, read_with(_idle_stop)] = None  # seconds
    known_answer: Annotated[InstanceOf[Question] | None, read_with(_question)] = Question()
    args: Annotated[Options, read_with(parse_args)] = ()

    @property
    def on_loopback(self) -> bool:
        return ipaddress.ip_address(self.listen).is_loopback

    @property
    def hub_projector(self) -> str | None:
        return None if self.mmproj is None or self.mmproj.startswith("/") else self.mmproj

    @property
    def hub_models(self) -> list[HubModel]:
        named = (self.model, self.draft, *(adapter.model for adapter in self.lora))
        return [model for model in named if isinstance(model, HubModel)]


def read_server(name: str, entry: object, folder: Path | None = None) -> Server:
    """Without the user's `folder`, only our own profiles are known."""
    if not isinstance(entry, Mapping):
        raise Refused(
            f"is of type {type(entry).__name__}.", 'Give a dict: {"model": "owner/repo:QUANT"}.'
        )
    server = _with_keys_from_args(_with_profile(_with_pasted_variables(entry), folder))
    _check_args(name, server.args)
    if not server.on_loopback and server.api_key is None:
        raise Refused(
            f"it listens on {server.listen}, where others can reach it, and has no API key.",
            'Add "api_key": {"env": NAME} or {"file": PATH}; or False, to leave it open.',
        )
    if isinstance(server.model, str):
        if server.revision or server.hub_projector:
            raise Refused(
                'a model on the host has no repository to take "revision" or "mmproj" from.',
                'Remove "revision", and give "mmproj" as an absolute path.',
            )
    elif server.revision:
        server = server.model_copy(update={"model": at_revision(server.model, server.revision)})
    # Their order gives them the ids that requests use, and a swap group keeps only one option.
    if server.lora and any(option.flag in LORA_FLAGS for option in server.args):
        raise Refused('"lora" and "args" both name adapters.', 'List them all in "lora".')
    if server.workers:
        _check_with_workers(server)
    return _with_companions(server)


def _check_with_workers(server: Server) -> None:
    if server.swap_group:
        raise Refused(
            'a member of a "swap_group" cannot have "workers".',
            'Give it a port of its own. "idle_stop" frees its workers while it is not used.',
        )
    if value_of(server.args, "--rpc") or "LLAMA_ARG_RPC" in server.env:
        raise Refused('it has both "workers" and an --rpc of its own.', "Keep one of them.")
    given = (" ".join(o.values) for o in server.args if long_name(o.flag) == "--split-mode")
    mode = next(given, server.env.get("LLAMA_ARG_SPLIT_MODE"))
    if mode not in (None, "layer"):
        raise Refused(
            f'"workers" take whole layers, and its "split-mode" is "{mode[:20]}".',
            'Remove "split-mode".',
        )


def read_profile(name: str, folder: Path | None = None) -> Profile:
    """Checks it alone, so that a mistake in it is reported with its file."""
    path = find_profile(name, folder)
    try:
        profile = load_profile(path, Server.model_fields.keys() - {"profile", "workers"})
        entry = dict(_with_pasted_variables(profile.server))
        options = _options(entry)
        named = any(table("options")["server_keys"].get(o.flag) == "model" for o in options)
        # It may leave the model to the inventory.
        _with_keys_from_args(entry if named else {"model": "/model.gguf"} | entry)
        _check_args(value_of(options, "--alias") or "", options)
    except Refused as refused:
        raise refused.about(str(path)) from None
    return replace(profile, server=entry)


def _options(given: Mapping[str, object]) -> Options:
    try:
        return parse_args(given.get("args", {}))
    except Refused:
        return ()  # validation reports it, with whatever else is wrong


def _with_profile(entry: Mapping[Any, object], folder: Path | None) -> Mapping[Any, object]:
    given = fold_keys(entry)
    if "profile" not in given:
        return entry
    try:
        name = text(given["profile"])
    except Refused as refused:
        raise refused.about('"profile"') from None
    profile = read_profile(name, folder)
    return override(profile.server, entry) | {"profile": profile.name}


def _with_companions(server: Server) -> Server:
    """Ties the projector, and a draft from the same repository, to the model."""
    model, draft, mmproj = server.model, server.draft, server.mmproj
    repo = model.repo if isinstance(model, HubModel) else ""
    if mmproj and is_url(mmproj):
        pasted = parse_model(mmproj)
        if isinstance(pasted, str) or pasted.repo.lower() != repo.lower():
            raise Refused(
                f'"mmproj" is from another repository than {repo}, and may not suit the model.',
                "Take the one beside the model, or give an absolute path on the host.",
            )
        mmproj = pasted.choice or "auto"
    if draft and any(option.flag in DRAFT_FLAGS for option in server.args):
        raise Refused('"draft" and "args" both name a draft model.', "Keep one of them.")
    if isinstance(draft, HubModel):
        if isinstance(model, HubModel) and draft.repo.lower() in ("", repo.lower()):
            revision = model.revision if draft.revision in (None, "main") else draft.revision
            draft = replace(draft, repo=repo, revision=revision, is_draft=True, beside=model)
        elif draft.repo:
            draft = replace(draft, is_draft=True)
        else:
            raise Refused(
                'a model on the host has no repository to take "draft" from.',
                'Give "draft" as "owner/repo:QUANT", or as an absolute path.',
            )
    return server.model_copy(update={"draft": draft, "mmproj": mmproj})


def _with_pasted_variables(entry: Mapping[Any, object]) -> Mapping[Any, object]:
    given = fold_keys(entry)
    variables, args = split_variables(given.get("args"))
    env = given.get("env", {})
    if not variables or not isinstance(env, Mapping):
        return entry
    stated = _environment({name: env[name] for name in variables if name in env})
    if differing := [name for name, value in stated.items() if variables[name] != value]:
        raise Refused(f'{differing[0]} in "args" disagrees with "env".', "Keep one of them.")
    # A key that is None stays: it takes a profile's value away.
    rest = {key: value for key, value in entry.items() if folded(key) not in ("env", "args")}
    return rest | {"env": {**env, **variables}, "args": args}


def _with_keys_from_args(entry: Mapping[Any, object]) -> Server:
    """Reads an option that a key covers, such as --port, as that key."""
    given = fold_keys(entry)
    options = _options(given)
    covered = {**table("options")["server_keys"], "--mlock": "mlock"}
    stated: list[tuple[str, str, object]] = [
        (o.flag, covered[o.flag], " ".join(o.values) if o.values else not o.off)
        for o in options
        if o.flag in covered
    ]
    if (mode := value_of(options, "--load-mode")) is not None:
        stated.append(("--load-mode", "mlock", "mlock" in mode.lower()))

    from_args = {key: value for _, key, value in stated if key not in given}
    server = validate(Server, {**entry, **from_args}, {})
    merged = given | from_args
    for flag, key, value in stated:
        ours = getattr(server, key)
        try:
            theirs = getattr(validate(Server, merged | {key: value}, {}), key)
        except Refused:
            theirs = ()  # such as a guide's relative path: ours is valid, so they differ
        if getattr(ours, "key", ours) != getattr(theirs, "key", theirs):
            raise Refused(f'{flag} in "args" disagrees with "{key}".', "Keep one of them.")
    kept = tuple(option for option in server.args if option.flag not in {*covered})
    return server.model_copy(update={"args": kept})


def _check_args(name: str, options: Options) -> None:
    for option in options:
        if not option.off and (fix := table("options")["refused"].get(option.flag)):
            raise Refused(f'"args" may not hold {option.flag}.', fix)
        if (key := folded(option.flag.lstrip("-"))) in _NO_OPTIONS:
            raise Refused(
                f'"{key}" is in "args", but is no option of llama-server.',
                'Move it out of "args", to stand beside "model".',
            )
    # llama-server would take the path for the template's text, and answer in gibberish.
    if re.fullmatch(
        r"[^{}\n]*(/[^{}\n]*|\.(?i:jinja2?|j2|tmpl|txt))",
        value_of(options, "--chat-template") or "",
    ):
        raise Refused(
            '"chat-template" in "args" is a path, but takes the name or the text of a template.',
            'For a file, use "chat-template-file".',
        )
    if value_of(options, "--alias") not in (None, name):
        raise Refused(
            '--alias in "args" disagrees with the name of the server, which is its model name.',
            "Remove the option, or rename the server.",
        )
    # llama-server reads "64k" as 64, and the proof holds it to these numbers.
    for flag, pattern, wanted in (
        ("--ctx-size", r"\d{1,9}|(?i:auto)", 'a whole number of tokens, such as 65536, or "auto"'),
        ("--n-cpu-moe", r"\d{1,9}|(?i:auto)", 'a whole number of layers, or "auto"'),
        ("--n-gpu-layers", r"-?\d{1,9}|all|auto", 'a whole number, "all" or "auto"'),
        ("--verbosity", r"\d{1,9}", "a whole number"),
    ):
        value = value_of(options, flag)
        if value is not None and not re.fullmatch(pattern, value, re.ASCII):
            raise Refused(f'{flag} in "args" is {value[:40]!r}.', f"Give {wanted}.")
    if int(value_of(options, "--verbosity") or PROOF_VERBOSITY) < PROOF_VERBOSITY:
        raise Refused(
            f"below --verbosity {PROOF_VERBOSITY}, the log does not say where the model is.",
            "Remove the option: a deploy reads that log to check the server.",
        )
