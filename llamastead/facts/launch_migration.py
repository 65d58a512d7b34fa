"""The migration for a launcher that has no record: earlier releases wrote only the shell script.

It reads what those releases wrote, so a new back end or option needs nothing here. It also serves
for a generation whose damaged record was deleted.
"""

import re
import shlex
from itertools import pairwise, takewhile

from llamastead.facts.launcher import IdleStop, Launch, renamed_options
from llamastead.formats.device_names import UsedCard, outer_names, renamed_variables, renamed_words
from llamastead.settings.args import Option, Options

_PRESET = "llamastead_preset="
_CARD = re.compile(r"(?m)^# (\w+) is card (\d{1,3}), at ([\da-f:.]+)(?:, ([\w-]+))?$")
_CONTENT = re.compile(r"(?m)^# (.+): (SHA-256 \w*|\d+ bytes, modified at \S*)$")
_SECRETS = re.compile(r"(?m)^\[ ! -e (\S+\.env) \] \|\| \. \1$")
_IDLE = re.compile(r"(?m)^# A connection to (\S+) port (\d{1,5}) starts it, and (\d{1,9}) s ")
# Each back end's variable, and the lines that limit its cards, with any addresses as the group.
_LIMITS = {
    "cuda": ("CUDA_VISIBLE_DEVICES", r"\A(?:#.*\n)*# CUDA is shown no other card()"),
    "vulkan": (
        "GGML_VK_VISIBLE_DEVICES",
        r"\(vulkaninfo .* wanted='?([\da-f:.]+(?: [\da-f:.]+)*)",
    ),
}


def migrate(launcher: str) -> Launch | None:
    """None for one that is damaged."""
    try:
        # shlex reads an escaped line break as a word.
        words = [word for word in shlex.split(launcher, comments=True) if word != "\n"]
        start = words.index("exec")
        preset = next((word for word in reversed(words[:start]) if word.startswith(_PRESET)), "")
        if words[start + 1 :][:1] == ["3<$llamastead_file"]:
            start = words.index("exec", start + 1)
        program, *args, _ = words[start + 1 :]
    except ValueError:
        return None
    head = "\n".join(takewhile(lambda line: line.startswith("#"), launcher.split("\n")))
    cards = tuple(UsedCard(int(n), at, device, uuid) for device, n, at, uuid in _CARD.findall(head))
    names = outer_names(cards)
    exported = (word for before, word in pairwise(words[:start]) if before == "export")
    env = dict(word.partition("=")[::2] for word in exported if "=" in word)
    shown = {}
    for backend, (variable, pattern) in _LIMITS.items():
        if found := re.search(pattern, launcher):
            shown[backend] = tuple(found[1].split())
            env.pop(variable, None)
    idle = _IDLE.search(head)
    launch = Launch(
        program,
        _options(renamed_words(args, names)),
        renamed_variables(env, names),
        shown,
        cards,
        contents=dict(_CONTENT.findall(head)),
        on_nvidia="CUDA_DEVICE_ORDER" in env,
        needs_secrets=bool(_SECRETS.search(launcher)),
        idle=IdleStop(int(idle[3]), idle[1], int(idle[2])) if idle else None,
    )
    if not launch.files:
        own = read_preset(preset.removeprefix(_PRESET))
        launch = launch.with_members({name: renamed_options(own[name], names) for name in own})
    return launch if launch.is_whole else None


def _options(words: tuple[str, ...]) -> Options:
    groups: list[list[str]] = []
    for word in words:
        if re.match(r"--?[A-Za-z]", word) or not groups:
            groups.append([])
        groups[-1].append(word)
    return tuple(Option(flag, tuple(values)) for flag, *values in groups)


def read_preset(text: str) -> dict[str, Options]:
    """Of one that `write_preset` wrote."""
    models: dict[str, Options] = {}
    name = ""
    for line in filter(None, text.split("\n")):
        if line.startswith("["):
            name = line.strip("[]")
            continue
        setting, _, spelled = line.partition(" ; ")
        flag, has_value, value = (spelled or "--" + setting.replace(" = ", " ", 1)).partition(" ")
        models[name] = (*models.get(name, ()), Option(flag, (value,) if has_value else ()))
    return models
