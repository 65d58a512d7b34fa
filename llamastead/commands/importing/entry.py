"""A command as a server's entry, with what the user should know of it."""

import re
import shlex
from dataclasses import dataclass, field

from llamastead.base.problems import Refused, did_you_mean
from llamastead.commands.importing.cards import with_cards
from llamastead.commands.importing.command import SECRET_FLAG, Command, Given, is_json
from llamastead.commands.importing.options import NOT_EXPANDED, Options, is_read, takes_path
from llamastead.commands.importing.profile_match import profile_remarks
from llamastead.commands.importing.scope import Notes, Scope, last_name
from llamastead.commands.importing.variables import sort_variables
from llamastead.commands.importing.words import UNKNOWN, shown
from llamastead.data.tables import table
from llamastead.planning.build.cache_types import FORK, check_cache, foreign_types
from llamastead.settings.api_key import VARIABLE
from llamastead.settings.args import as_number
from llamastead.settings.model_name import HubModel, is_url, parse_model
from llamastead.settings.server import PROOF_VERBOSITY, Server, read_server

KEY_VARIABLE = "LLAMA_API_KEY"
_OTHER_DEVICE = re.compile(r"\b(ROCm|SYCL|MTL|MUSA|CANN)\d+")


@dataclass
class Imported(Notes):
    entry: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Role:
    """What the text says of a server, besides its command."""

    name: str | None = None
    behind_proxy: bool = False  # whose address the clients know, and not the server's
    in_group: bool = False


def as_entry(command: Command, role: Role) -> Imported:
    notes = command.scope.notes
    result = Imported(notes.remarks, notes.to_fill_in, dict(command.keys))
    env, from_variables = sort_variables(command, all_as_options=role.in_group)
    keys, given = with_cards(command, env, [*from_variables, *command.options], role.in_group)
    result.entry |= keys
    options = Options(given, command)
    _take_secrets(options, result, command.scope)
    has_model = _take_model(options, result)
    _take_projector(options, result, has_model)
    _take_address(options, result, command, role)
    _take_keys(options, result, role)
    rest = options.rest()
    if args := _args(_with_lists(rest) if role.in_group else rest, result):
        result.entry["args"] = args
    _check(result, has_model)
    result.entry = in_order(result.entry)
    return result


def in_order(entry: dict[str, object]) -> dict[str, object]:
    return {key: entry[key] for key in Server.model_fields if key in entry}


def as_server(entry: dict[str, object]) -> Server:
    """With a stand-in for a model that is still to be filled in."""
    model = str(entry.get("model", ""))
    try:
        parse_model(model)
    except Refused:
        model = "owner/repo:QUANT"
    return read_server("imported", {"api_key": False} | entry | {"model": model})


def _take_secrets(options: Options, result: Imported, scope: Scope) -> None:
    variable = result.entry.pop("api_key", None)  # that of a proxy before it
    if key := options.take("--api-key"):
        named = UNKNOWN.fullmatch(key.text)
        holding = (name for name in sorted(scope.used) if scope.known.get(name) == key.text)
        variable = variable or (named[1] if named else next(holding, ""))
    if file := options.text("--api-key-file"):
        path = options.usable("--api-key-file", file)
        if path and variable is None:
            result.entry["api_key"] = {"file": path}
            result.remarks.append(f"{path} is read on this machine, and must hold one key.")
        else:
            variable = variable or ""
    if variable is not None:
        variable = variable if VARIABLE.fullmatch(str(variable)) else KEY_VARIABLE
        result.entry["api_key"] = {"env": variable}
        result.remarks.append(
            f"The API key stays out of the entry. Set {variable} when you deploy."
        )
    if options.take("--hf-token"):
        result.remarks.append(
            'The Hub token is left out. Set HF_TOKEN when you deploy, or run "hf auth login".'
        )
    for flag in filter(SECRET_FLAG.search, options.flags()):
        options.take(flag)
        result.remarks.append(f"{flag} is left out: its value looks like a secret.")


def _take_model(options: Options, result: Imported) -> bool:
    """Whether the entry names a model that a deploy can find."""
    repo, file = options.value("--hf-repo"), options.value("--hf-file")
    url, path = options.value("--model-url"), options.value("--model")
    if file and not repo:
        result.remarks.append("--hf-file is left out: the command names no repository for it.")
    if repo:
        result.entry["model"] = f"{repo.partition(':')[0]}:{file}" if file else repo
        if not file and ":" not in repo and repo.count("/") == 1:
            result.remarks.append(
                f"{repo} comes with no quant. As in llama-server, it gets Q4_K_M, else Q8_0, else "
                "its first model."
            )
    elif url and _is_on_the_hub(url):
        result.entry["model"] = url.partition("?")[0]
    elif path and path.startswith("/"):
        result.entry["model"] = path
        return True
    else:
        what = "The command names no model that we can fetch"
        if router := [flag for flag in options.flags() if re.match("--(no-)?models-", flag)]:
            for flag in router:
                options.take(flag)
            what = (
                f"The command starts a router, so {', '.join(router)} is left out. Import its "
                "preset file and give each model these options, or write an entry for each model"
            )
        if path:
            # Without the dot, models/qwen/file.gguf would name a repository.
            result.entry["model"] = f"./{path}" if re.match(r"\w(?!:).*/", path) else path
            what = f"{path} is not an absolute path on a Linux host"
        result.to_fill_in.append(
            f'{what}. Set "model" to "owner/repo:QUANT", or to an absolute path on the host.'
        )
        return False
    if path:
        result.remarks.append("--model is left out: the model comes from the Hub.")
    return True


def _is_on_the_hub(url: str) -> bool:
    try:
        model = parse_model(url)
    except Refused:
        return False
    return is_url(url) and isinstance(model, HubModel) and model.revision is not None


def _take_projector(options: Options, result: Imported, has_model: bool) -> None:
    is_named = "--mmproj" in options.flags()
    path, url = options.value("--mmproj"), options.value("--mmproj-url")
    from_hub = has_model and not str(result.entry["model"]).startswith("/")
    if options.take("--no-mmproj-auto"):
        return
    if path and path.startswith("/"):
        result.entry["mmproj"] = path
    elif path and (from_hub or not has_model):
        result.entry["mmproj"] = name = last_name(path)
        result.remarks.append(
            f"{name} is taken from the model's repository. For your own, give an absolute path."
        )
    elif url and from_hub and _is_on_the_hub(url):
        result.entry["mmproj"] = url.partition("?")[0]
    elif is_named or url:
        result.to_fill_in.append('Set "mmproj" to the projector\'s absolute path on the host.')
    elif from_hub:
        result.remarks.append(
            'If the repository has a projector, -hf would load it. For images, add "mmproj": True.'
        )


def _take_address(options: Options, result: Imported, command: Command, role: Role) -> None:
    listen, port = options.text("--host"), options.text("--port")
    if role.behind_proxy:
        return
    if command.container:
        listen, port = command.container.address(listen, port, result)
    if port := options.usable("--port", port):
        result.entry["port"] = as_number(port)
    if listen := options.usable("--host", listen):
        result.entry["listen"] = listen


def _take_keys(options: Options, result: Imported, role: Role) -> None:
    if draft := options.value("--spec-draft-hf"):
        result.entry["draft"] = draft
    if mlock := options.take("--mlock"):
        if mlock.values:
            result.to_fill_in.append(f"--mlock {NOT_EXPANDED}")
        else:
            result.entry["mlock"] = True
    alias = options.take("--alias")
    if alias and alias.text != role.name:
        result.remarks.append(
            "--alias is left out: the server's name is its model name, so name this server "
            f'"{shown(alias.text)}"' + (", if clients ask for that." if role.name else ".")
        )


def _with_lists(options: list[Given]) -> list[Given]:
    """A swap group passes each option once."""
    joined: list[Given] = []
    for option in options:
        at = next((n for n, other in enumerate(joined) if other.flag == option.flag), None)
        if at is None or option.flag not in table("option_names")["comma_lists"]:
            joined.append(option)
        else:
            joined[at] = Given(option.flag, (f"{joined[at].text},{option.text}",))
    return joined


def _args(given: list[Given], result: Imported) -> dict[str, object] | str:
    options = []
    for option in given:
        quiet = option.flag == "--verbosity" and option.text in map(str, range(PROOF_VERBOSITY))
        if quiet or option.flag == "--log-disable":
            result.remarks.append(
                f"{option.flag} is left out: a deploy needs the full log to check the server."
            )
        elif fix := table("options")["refused"].get(option.flag):
            result.to_fill_in.append(f"{option.flag} is left out. {fix}")
        else:
            options.append(option)
            result.to_fill_in += filter(None, [_gap_in(option)])
    flags = {option.flag for option in options}
    if "--model-draft" in flags and "--spec-type" not in flags:
        result.remarks.append(
            'Without --spec-type, llama.cpp 1.0.0 does not use --model-draft. "draft" sets both.'
        )
    # A dict can hold each option only once, with one value.
    if len(flags) < len(options) or any(len(o.values) > 1 for o in options):
        return " ".join(map(_as_text, options))
    return {
        option.flag.removeprefix("--"): as_number(option.text) if option.values else True
        for option in options
    }


def _gap_in(option: Given) -> str | None:
    flag, text = option.flag, option.text
    if is_read(flag) and not text.startswith(("/", "~/")):
        return f"{flag} needs its file in your folder, or an absolute path on the host."
    if text.startswith("~/") or (takes_path(flag) and not text.startswith("/")):
        return f"{flag} needs an absolute path on the host."
    if flag in table("options")["name_devices"] and (device := _OTHER_DEVICE.search(text)):
        return (
            f'{flag} names {device[0]}, which our build lacks. "llamastead plan" lists the cards.'
        )
    if flag in ("--chat-template-kwargs", "--json-schema") and not is_json(text):
        return f"The value of {flag} is not JSON. Check its quotes."
    return None


def _as_text(option: Given) -> str:
    values = shlex.join(option.values)
    joint = "=" if option.flag.startswith("--") and re.match(r"-\D", option.text) else " "
    return joint.join(filter(None, [option.flag, values]))


def _check(result: Imported, has_model: bool) -> None:
    """A value that a deploy would refuse is refused now."""
    if has_model:
        read_server("imported", {"model": result.entry["model"]})
    server = as_server(result.entry)
    check_cache(server)
    for kind in foreign_types(server):
        known = table("options")["cache_types"]["upstream"]
        result.to_fill_in.append(
            f"llama.cpp has no cache type {shown(kind)}, so a deploy would refuse it. "
            f"{did_you_mean(kind, known)}{FORK}"
        )
    if not server.on_loopback and "api_key" not in result.entry:
        result.entry["api_key"] = {"env": KEY_VARIABLE}
        result.remarks.append(
            f"The command lets anyone use {server.listen}, with no key. The entry asks for one: "
            f'set {KEY_VARIABLE} when you deploy, or write "api_key": False to leave it open.'
        )
    model = result.entry.get("model")
    result.remarks += profile_remarks(server, None if model is None else str(model))
