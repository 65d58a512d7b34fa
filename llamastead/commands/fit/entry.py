"""The command line as a server's entry, and that entry again with the settings that fit."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from llamastead.base import project
from llamastead.base.problems import Refused, did_you_mean
from llamastead.commands.fit.files import Finder
from llamastead.memory.choices import Choices
from llamastead.memory.estimate import MIB, Model
from llamastead.settings.args import Option, as_number, parse_args, split_variables
from llamastead.settings.model_name import HubModel
from llamastead.settings.profile import profile_names
from llamastead.settings.server import read_profile
from llamastead.settings.validation import boolean

_PATH_OPTIONS = ("--mmproj", "-mm", "--model-draft", "--spec-draft-model", "-md")


class Request:
    """`vram` and `ram` are those of the profile's hardware, where it gives them."""

    def __init__(
        self,
        model: str,
        profile: str | None,
        mmproj: str | None,
        draft: str | None,
        words: Sequence[str],
    ) -> None:
        folder, model = None, _absolute(model)
        if profile is not None or "/" not in model:
            folder = project.folder_at(project.place_of_inventory(Path("inventory")))
        if profile is None and "/" not in model:
            if model.strip().lower() not in (names := profile_names(folder)):
                raise Refused(
                    f'"{model[:80]}" is not a repository, a file or a profile.',
                    f'{did_you_mean(model.lower(), names)}Use "owner/repo", "owner/repo:QUANT", '
                    'the path of a GGUF file, or a name from "llamastead profiles".',
                )
            profile = model
            self._keys: dict[str, object] = {"profile": profile}
        else:
            self._keys = ({} if profile is None else {"profile": profile}) | {"model": model}
        for key, value in (("mmproj", mmproj), ("draft", draft)):
            if value:
                self._keys[key] = boolean(_absolute(value))
        words = [
            _absolute(w) if b in _PATH_OPTIONS else w
            for b, w in zip(["", *words], words, strict=False)
        ]
        self._args = shlex.join(words) if len(words) != 1 else words[0]
        self.finder = Finder(self._keys | {"args": self._args}, folder)

        known = read_profile(profile, folder) if profile else None
        hardware = known.about.hardware if known else None
        cards = [(card.vram_mib or 0) * MIB for card in hardware.cards] if hardware else []
        self.vram = tuple(cards) if cards and all(cards) else None
        self.ram = hardware.ram_mib * MIB if hardware and hardware.ram_mib else None
        self._has_key = bool(known and "api_key" in known.server)

    def entry_for(self, choices: Choices, model: Model, quant: str = "") -> dict[str, object]:
        """What was asked for, with a number for each setting that `fit` worked out."""
        server, asked, entry = self.finder.server, self.finder.choices, dict(self._keys)
        if quant and isinstance(server.model, HubModel):
            entry["model"] = f"{server.model.repo}:{quant}"
            if server.model.revision not in (None, "main"):
                entry["revision"] = server.model.revision
        if not server.on_loopback and not self._has_key:
            entry["api_key"] = {"env": "LLAMA_API_KEY"}
        variables, text = split_variables(self._args)
        if variables:
            entry["env"] = variables

        found: dict[str, int | None] = {}
        if asked.context is None:
            found["--ctx-size"] = choices.context
        if choices.cpu_moe != asked.cpu_moe:
            found["--n-cpu-moe"] = min(choices.cpu_moe, len(model.shape.layers))
        if choices.layers != asked.layers:
            found["--n-gpu-layers"] = choices.layers
        options = [option for option in parse_args(text) if option.flag not in found]
        options += [Option(flag, (str(number),)) for flag, number in found.items()]
        return entry | ({"args": _as_args(options)} if options else {})


def _as_args(options: list[Option]) -> dict[str, object] | str:
    """A dict can hold each option only once, with one value."""
    if len({o.flag for o in options}) < len(options) or any(len(o.values) > 1 for o in options):
        return shlex.join(word for o in options for word in (o.flag, *o.values))
    return {
        o.flag.removeprefix("--"): as_number(o.values[0]) if o.values else True for o in options
    }


def _absolute(name: str) -> str:
    """A file on this machine, by any path. What is not one may be on the Hub."""
    path = os.path.expanduser(name.strip())  # noqa: PTH111 (a Path's own raises for an unknown user)
    is_path = os.path.isfile(path) or re.match(r"\.{1,2}/|[^/:]+\.gguf$", path, re.I)  # noqa: PTH113
    return str(Path(path).absolute()) if is_path else name
