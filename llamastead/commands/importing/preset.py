"""The models of a preset, as llama.cpp's router would start them."""

import re
from collections.abc import Mapping

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import Command, Given, as_options
from llamastead.commands.importing.scope import Notes, Scope
from llamastead.commands.importing.servers import MAIN_GROUP, Servers, each_server
from llamastead.commands.importing.words import listed
from llamastead.commands.importing.yaml_text import entries
from llamastead.data.tables import table
from llamastead.formats.preset import UNNAMED, read_preset
from llamastead.settings.args import MAX_OPTIONS, read_flag
from llamastead.settings.option_names import flag_of_variable, identity, is_short, long_name

# Only settings and comments stand above the first section, which is not a shell's [ -f x ].
PRESET = re.compile(
    r"\A(?:[ \t]*+(?:[;#].*|[\w.-]++[ \t]*=.*)?\n)*+"
    r"""[ \t]*\[(?! [-"!$])[^\]\n]+\][ \t]*(?:[;#\n]|\Z)|^\[\*\]""",
    re.MULTILINE,
)

_OF_THE_ROUTER = re.compile(
    r"--(load-on-startup|stop-timeout|dedup-cache-models|host|port|(no-)?models-.*)"
)
_MODELS = {"--model", "--hf-repo", "--model-url", "--docker-repo"}


def read_models(text: str, scope: Scope) -> Servers:
    sections = read_preset(text)
    keys = [key for section in sections.values() for key in section]
    if "*" not in sections and not any(map(_is_known, keys)) and "/" not in "".join(sections):
        raise Refused(
            "the text has sections, but neither a unit's [Service] nor a preset's models.",
            'Give the whole file, or only the "llama-server" command in it.',
        )
    shared = _settings(sections.pop("*", {}))
    notes = Notes()
    above = _settings(sections.get(UNNAMED, {}))
    if not _MODELS & {*above, *shared}:
        sections.pop(UNNAMED, None)
        if above:
            notes.remarks.append(
                f"Left out, since the router gives them to no model: {listed([*above])}. Options "
                "for all models go under [*]."
            )
    if not sections:
        raise Refused("the preset has no section for a model.", 'Add "[name]", with its "model".')

    def read(name: str) -> Command:
        command = Command(scope.child(), [])
        settings = shared | _settings(sections[name])
        # A section may add options to a model in the router's cache, which has this name.
        if not _MODELS & {*settings} and re.fullmatch(r"[\w.-]+/[\w.-]+(:[\w.-]+)?", name):
            command.options.append(Given("--hf-repo", (name,)))
        left_out = [flag for flag, _ in settings.values() if _OF_THE_ROUTER.fullmatch(flag)]
        for flag, value in settings.values():
            if quoted := re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", value):
                value = quoted[1] or quoted[2] or ""
                command.scope.notes.remarks.append(
                    "The quotes around values are left out. The router took them for text."
                )
            command.options += [] if flag in left_out else as_options(flag, value)
        if left_out:
            names = listed([flag.removeprefix("--") for flag in left_out])
            command.scope.notes.remarks.append(f"Left out of the preset: {names}.")
        return command

    commands = each_server(entries(sections, "sections"), read, notes)
    return Servers(commands, notes, dict.fromkeys(commands, MAIN_GROUP))


def _is_known(key: str) -> bool:
    """Enough to tell a preset from another program's INI file."""
    return (
        bool(flag_of_variable(key))
        or is_short(f"-{key}")
        or f"--{key}" in table("options")["spellings"]
    )


def _settings(section: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """By option. Of two names for one, the router takes the later in the alphabet."""
    if len(section) > MAX_OPTIONS:
        raise Refused(f"a section has more than {MAX_OPTIONS} options.", "Give fewer.")
    for key in section:
        if key != key.lower() and not flag_of_variable(key) and not is_short(f"-{key}"):
            raise Refused(
                f'the router has no option "{key[:60]}". Letter case matters: "C" is not "c".',
                "Write each option as llama-server's --help does, without the dashes.",
            )
    flags = {
        key: flag_of_variable(key) or long_name(read_flag(key))
        for key in section
        if key != "version"
    }
    latest = {identity(flags[key]): (flags[key], section[key]) for key in sorted(flags)}
    return {identity(flag): latest[identity(flag)] for flag in flags.values()}
