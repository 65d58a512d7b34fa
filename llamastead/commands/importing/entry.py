"""A pasted command as a server's entry, with what the user should know of it."""

import re
import shlex
from dataclasses import dataclass, field

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import SECRET_FLAG, Command, Given, read_command
from llamastead.data.tables import table
from llamastead.settings.api_key import VARIABLE
from llamastead.settings.args import as_number
from llamastead.settings.model_name import HubModel, is_url, parse_model
from llamastead.settings.option_names import flag_of_variable, identity
from llamastead.settings.server import PROOF_VERBOSITY, Server, read_server

KEY_VARIABLE = "LLAMA_API_KEY"
DEFAULT_QUANT = "Q4_K_M"  # llama-server's, for -hf

_SECRET_VARIABLE = re.compile(r"(?i)(TOKEN|KEY|SECRET|PASSWORD|PASSWD)(?![A-Z])")
_LOGIN = re.compile(r"://[^/\s]*@")
_REFERENCE = re.compile(rf"\$({VARIABLE.pattern})|\$\{{({VARIABLE.pattern})\}}")
_NOT_EXPANDED = "takes its value from the shell or from a placeholder, and is left out."
# We set or read these ourselves, so that their variable would count for nothing.
_READ_BY_US = (
    "--alias",
    "--ctx-size",
    "--device",
    "--mlock",
    "--model-draft",
    "--n-cpu-moe",
    "--n-gpu-layers",
    "--verbosity",
)


@dataclass
class Imported:
    entry: dict[str, object] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    to_fill_in: list[str] = field(default_factory=list)


def import_command(pasted: str) -> Imported:
    command = read_command(pasted)
    result = Imported(remarks=command.remarks)
    env, from_variables = _sort_variables(command, result)
    options = _Options([*from_variables, *command.options], result)
    _take_secrets(options, result)
    has_model = _take_model(options, result)
    _take_projector(options, result, has_model)
    _take_keys(options, result)
    if env:
        result.entry["env"] = env
    if args := _args(options.rest(), result):
        result.entry["args"] = args
    _check(result, has_model)
    result.entry = {key: result.entry[key] for key in Server.model_fields if key in result.entry}
    return result


class _Options:
    """The options that count, which are taken out one by one as they become keys."""

    def __init__(self, given: list[Given], result: Imported) -> None:
        self._result = result
        adding = table("option_names")["adding"]
        last = {identity(option.flag): option for option in given}
        self._options = [o for o in given if o.flag in adding or last[identity(o.flag)] is o]

    def take(self, flag: str) -> Given | None:
        found = next((option for option in self._options if option.flag == flag), None)
        self._options = [option for option in self._options if option is not found]
        return found

    def value(self, flag: str) -> str | None:
        option = self.take(flag)
        if option and not option.text:
            raise Refused(f"{flag} has no value.", "Paste the whole command.")
        return option.text if option and self._is_known(option) else None

    def flags(self) -> list[str]:
        return [option.flag for option in self._options]

    def rest(self) -> list[Given]:
        return [option for option in self._options if self._is_known(option)]

    def _is_known(self, option: Given) -> bool:
        if option.unknown:
            self._result.to_fill_in.append(f"{option.flag} {_NOT_EXPANDED}")
        elif _LOGIN.search(option.text):
            self._result.to_fill_in.append(f"{option.flag} holds a login, and is left out.")
        else:
            return True
        return False


def _sort_variables(command: Command, result: Imported) -> tuple[dict[str, str], list[Given]]:
    rules = table("options")
    as_options = {*_READ_BY_US, *rules["server_keys"], *rules["refused"]}
    env, options = {}, []
    for name, value in command.variables.items():
        flag = flag_of_variable(name)
        if flag == "--mlock":
            options += [Given(flag)] * (value.text.lower() in ("1", "true", "on", "enabled"))
        elif flag in as_options:
            options.append(Given(str(flag), (value,)))
        elif _LOGIN.search(value.text) or (
            SECRET_FLAG.search(flag) if flag else _SECRET_VARIABLE.search(name)
        ):
            result.remarks.append(f'{name} is left out: all users of the host can read "env".')
        elif name in ("LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "MODEL_ENDPOINT"):
            result.remarks.append(
                f'{name} is left out: downloads are configured with "llama_models_dir" and '
                '"llama_hub".'
            )
        elif name in ("PATH", "LD_LIBRARY_PATH"):
            result.remarks.append(f"{name} is left out: our build finds its own libraries.")
        elif value.unknown:
            result.to_fill_in.append(f"{name} {_NOT_EXPANDED}")
        else:
            env[name] = value.text
    return env, options


def _take_secrets(options: _Options, result: Imported) -> None:
    if path := options.value("--api-key-file"):
        result.entry["api_key"] = {"file": path}
        result.remarks.append(f"{path} is read on this machine, and must hold one key.")
    if key := options.take("--api-key"):
        named = _REFERENCE.fullmatch(key.text) if key.unknown else None
        variable = (named[1] or named[2]) if named else KEY_VARIABLE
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


def _take_model(options: _Options, result: Imported) -> bool:
    """Whether the entry names a model that a deploy can find."""
    repo, file = options.value("--hf-repo"), options.value("--hf-file")
    url, path = options.value("--model-url"), options.value("--model")
    if file and not repo:
        result.remarks.append("--hf-file is left out: the command names no repository for it.")
    if repo:
        result.entry["model"] = _hub_name(repo, file, result)
    elif url and _is_on_the_hub(url):
        result.entry["model"] = url.partition("?")[0]
    elif path and path.startswith("/"):
        result.entry["model"] = path
        return True
    else:
        what = "The command names no model that we can fetch"
        if path:
            # Without the dot, models/qwen/file.gguf would name a repository.
            result.entry["model"] = f"./{path}" if re.match(r"\w.*/", path) else path
            what = f"{path} is a path on the author's machine"
        result.to_fill_in.append(
            f'{what}. Set "model" to "owner/repo:QUANT", or to an absolute path on the host.'
        )
        return False
    if path:
        result.remarks.append("--model is left out: the model comes from the Hub.")
    return True


def _hub_name(repo: str, file: str | None, result: Imported) -> str:
    if file:
        return f"{repo.partition(':')[0]}:{file}"
    if repo.count("/") > 1 or ":" in repo:
        return repo
    result.remarks.append(
        f"{repo} comes with no quant, so it gets llama-server's default, {DEFAULT_QUANT}."
    )
    return f"{repo}:{DEFAULT_QUANT}"


def _is_on_the_hub(url: str) -> bool:
    try:
        model = parse_model(url)
    except Refused:
        return False
    return is_url(url) and isinstance(model, HubModel) and model.revision is not None


def _take_projector(options: _Options, result: Imported, has_model: bool) -> None:
    path, url = options.value("--mmproj"), options.value("--mmproj-url")
    from_hub = has_model and not str(result.entry["model"]).startswith("/")
    if options.take("--no-mmproj-auto"):
        return
    if path and path.startswith("/"):
        result.entry["mmproj"] = path
    elif path and (from_hub or not has_model):
        result.entry["mmproj"] = name = path.rpartition("/")[2]
        result.remarks.append(
            f"{name} is taken from the model's repository. For your own, give an absolute path."
        )
    elif url and from_hub and _is_on_the_hub(url):
        result.entry["mmproj"] = url.partition("?")[0]
    elif path or url:
        result.to_fill_in.append('Set "mmproj" to the projector\'s absolute path on the host.')
    elif from_hub:
        result.remarks.append(
            'If the repository has a projector, -hf would load it. For images, add "mmproj": True.'
        )


def _take_keys(options: _Options, result: Imported) -> None:
    if draft := options.value("--spec-draft-hf"):
        result.entry["draft"] = _hub_name(draft, None, result)
    if port := options.value("--port"):
        result.entry["port"] = as_number(port)
    if listen := options.value("--host"):
        result.entry["listen"] = listen
    if options.take("--mlock"):
        result.entry["mlock"] = True
    if alias := options.value("--alias"):
        result.remarks.append(
            "--alias is left out: the server's name is its model name, so name this server "
            f'"{alias}".'
        )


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
            is_path = re.search(table("option_names")["paths"], option.flag)
            is_read = any(option.flag in flags for flags in table("options")["read_files"].values())
            if is_read and not option.text.startswith(("/", "~/")):
                result.to_fill_in.append(
                    f"{option.flag} needs its file in your folder, or an absolute path on the host."
                )
            elif option.text.startswith("~/") or (is_path and not option.text.startswith("/")):
                result.to_fill_in.append(f"{option.flag} needs an absolute path on the host.")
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


def _as_text(option: Given) -> str:
    values = shlex.join(value.text for value in option.values)
    joint = "=" if option.flag.startswith("--") and re.match(r"-\D", option.text) else " "
    return joint.join(filter(None, [option.flag, values]))


def _check(result: Imported, has_model: bool) -> None:
    """A value that a deploy would refuse is refused now."""
    stand_ins: dict[str, object] = {} if has_model else {"model": "owner/repo:QUANT"}
    server = read_server("imported", {"api_key": False} | result.entry | stand_ins)
    if not server.on_loopback and "api_key" not in result.entry:
        result.entry["api_key"] = {"env": KEY_VARIABLE}
        result.remarks.append(
            f"The command lets anyone use {server.listen}, with no key. The entry asks for one: "
            f'set {KEY_VARIABLE} when you deploy, or write "api_key": False to leave it open.'
        )
