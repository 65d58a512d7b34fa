"""A command's variables: those for "env", those that stand for options, and those left out."""

import re

from llamastead.commands.importing.command import SECRET_FLAG, Command, Given, as_options
from llamastead.commands.importing.options import LOGIN, NOT_EXPANDED, holds_login, takes_path
from llamastead.commands.importing.scope import SECRET_VARIABLE
from llamastead.commands.importing.words import is_unknown, listed, shown
from llamastead.data.tables import table
from llamastead.settings.api_key import VARIABLE
from llamastead.settings.option_names import flag_of_variable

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
_OF_THE_DOWNLOAD = ("LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "MODEL_ENDPOINT")
_OF_THE_RUNTIME = re.compile(r"(LLAMA_ARG|GGML|MTMD|CUDA|HIP|HSA|ROCR|VK|RADV|OMP|GOMP)_")
_HOLDS_SECRET = re.compile(
    r"(?i)--(api[-_]?key|hf[-_]token)[\s=]|-hft\s|(token|key|secret|password)="
    r"|\A(hf_\w{20}|sk-[\w-]{8}|(?-i:eyJ)[\w-]{8}|bearer\s)"
)
_OTHER_BACKENDS_CARDS = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ONEAPI_DEVICE_SELECTOR")


def sort_variables(command: Command, all_as_options: bool) -> tuple[dict[str, str], list[Given]]:
    """The members of a swap group share their variables, but each has its own options."""
    rules, notes = table("options"), command.scope.notes
    wanted = {*_READ_BY_US, *rules["server_keys"], *rules["refused"]}
    secrets = {option.text for option in command.options if SECRET_FLAG.search(option.flag)} - {""}
    env, options, substituted = {}, [], []
    for name, value in command.scope.exported.items():
        flag = flag_of_variable(name)
        if not VARIABLE.fullmatch(name):
            notes.to_fill_in.append("A variable is left out, since its name is not a valid one.")
        elif flag and (flag in wanted or takes_path(flag) or holds_login(flag, value)):
            options += as_options(flag, value) if value else []
        elif (
            LOGIN.search(value)
            or _HOLDS_SECRET.search(value)
            or value in secrets
            or (SECRET_FLAG.search(flag) if flag else SECRET_VARIABLE.search(name))
        ) and name not in command.scope.used:
            notes.remarks.append(
                f"{name} is left out, as it may hold a secret. If the server needs it, add "
                f'"{name}": {{"env": "{name}"}} to "env".'
            )
        elif name in command.scope.used and (
            not _OF_THE_RUNTIME.match(name) or LOGIN.search(value) or value in secrets
        ):
            substituted.append(name)
        elif name in _OF_THE_DOWNLOAD:
            notes.remarks.append(
                f'{name} is left out: downloads are configured with "llama_models_dir" and '
                '"llama_hub".'
            )
        elif name in ("PATH", "LD_LIBRARY_PATH"):
            notes.remarks.append(f"{name} is left out: our build finds its own libraries.")
        elif name in ("HOME", "USER"):
            notes.remarks.append(f"{name} is left out: a server runs as a user of its own.")
        elif name in _OTHER_BACKENDS_CARDS:
            notes.to_fill_in.append(
                f'{name} is left out: our build uses Vulkan for such cards. Set "gpus".'
            )
        elif is_unknown(value):
            notes.to_fill_in.append(f"{shown(name)} {NOT_EXPANDED}")
        elif flag and value and all_as_options and not flag.startswith("--no-"):
            options += as_options(flag, value)
        else:
            env[name] = value
    if substituted:
        notes.remarks.append(f'Written into the options, and not in "env": {listed(substituted)}.')
    return env, options
