"""The llama.cpp models of llama-swap's config."""

import re
from collections.abc import Mapping

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import Command
from llamastead.commands.importing.scope import Notes, Scope, merged
from llamastead.commands.importing.script import in_words
from llamastead.commands.importing.servers import MAIN_GROUP, Servers, each_server
from llamastead.commands.importing.windows import (
    has_windows_path,
    looks_like_windows,
    split_arguments,
)
from llamastead.commands.importing.words import (
    UNKNOWN,
    Word,
    listed,
    shown,
    split_quoted,
)
from llamastead.commands.importing.yaml_text import entries, mapping, scalar, sequence
from llamastead.settings.duration import duration_text

MAX_MACRO_NESTING = 32

_MACRO = re.compile(r"\$\{(env\.)?([A-Za-z0-9_-]+)\}")
_READ = ("models", "macros", "groups", "globalTTL", "apiKeys")
_READ_OF_A_MODEL = ("cmd", "macros", "env", "ttl", "aliases", "filters")


def read_llama_swap(config: Mapping[str, object], scope: Scope) -> Servers:
    scope.known = merged(scope.files)
    models = entries(config.get("models"), "models")
    notes = Notes()
    commands = each_server(models, lambda name: _command(name, config, scope.child()), notes)
    if left_out := [key for key in config if key not in _READ]:
        notes.remarks.append(f"Left out of the config: {listed(left_out)}.")
    return Servers(commands, notes, _groups(config, list(commands), notes))


def _command(name: str, config: Mapping[str, object], scope: Scope) -> Command | None:
    model = mapping(mapping(config["models"], "models")[name], "models")
    # The port is llama-swap's choice, and no client's business.
    macros = {**mapping(config.get("macros"), "macros"), **mapping(model.get("macros"), "macros")}
    macros |= {"MODEL_ID": name, "PORT": "5800"}

    def text(value: object, key: str) -> str:
        return _expanded(scalar(value, key), macros, scope, has_comments=key == "cmd")

    for item in sequence(model.get("env")):
        variable, _, value = text(item, "env").partition("=")
        scope.set(variable, value)
    if not (words := _split(text(model.get("cmd"), "cmd"))):
        raise Refused('it has no "cmd".', "Give the command that starts it, or remove the model.")
    if not (command := in_words([Word(word) for word in words], scope)):
        return None

    notes = command.scope.notes
    ttl = text(model.get("ttl"), "ttl")
    ttl = text(config.get("globalTTL"), "globalTTL") if ttl in ("", "-1") else ttl
    if not re.fullmatch(r"[0-9]{0,18}", ttl):
        raise Refused('"ttl" is not a number of seconds.', "Give one, such as 900.")
    if seconds := min(int(ttl or 0), 30 * 86400):
        command.keys["idle_stop"] = duration_text(seconds).replace("min", "m").replace(" ", "")
    if keys := sequence(config.get("apiKeys")):
        named = UNKNOWN.fullmatch(text(keys[0], "apiKeys"))
        command.keys["api_key"] = named[1] if named else ""
        if len(keys) > 1:
            notes.remarks.append('A server has one API key. For several, add "llama_gateway".')
    if aliases := [text(alias, "aliases") for alias in sequence(model.get("aliases"))]:
        notes.to_fill_in.append(
            f"Its aliases are left out: {listed(aliases)}. Have clients ask for the server's name."
        )
    if model.get("filters"):
        notes.to_fill_in.append(
            'Its "filters" are left out, so requests reach it unchanged. Put defaults in "args".'
        )
    if left_out := [key for key in model if key not in _READ_OF_A_MODEL]:
        notes.remarks.append(f"Left out of the model: {listed(left_out)}.")
    return command


def _expanded(text: str, macros: Mapping[str, object], scope: Scope, has_comments: bool) -> str:
    def meaning(found: re.Match[str]) -> str:
        if found[1]:
            return scope.value(found[2])
        if found[2] not in macros:
            raise Refused(f"the macro {shown(found[0])} is not defined.", 'Paste "macros" too.')
        return scope.budget.spend(scalar(macros[found[2]], "macros"))

    for _ in range(MAX_MACRO_NESTING + 1):
        text = re.sub(r"(?m)^[ \t]*+#.*", "", text) if has_comments else text
        text, count = _MACRO.subn(meaning, text)
        if not count:
            return text
    raise Refused(
        f"a macro uses itself, or macros are nested more than {MAX_MACRO_NESTING} deep.",
        "Write it out.",
    )


def _split(cmd: str) -> list[str]:
    """No shell runs it, so $, ; and | are text."""
    cmd = re.sub(r"(?m)\\[ \t]*$", " ", cmd)
    program = next(iter(re.findall(r'"[^"]*"|\S+', cmd)), "")
    if looks_like_windows(program) or has_windows_path(cmd):
        return split_arguments(cmd)
    try:
        return split_quoted(cmd, _unescape)
    except Refused as refused:
        raise refused.about('"cmd"') from None


def _unescape(after: str, quote: str) -> tuple[str, int]:
    if quote == "'" or (quote and after[:1] not in '$`"\\'):
        return "\\", 0
    return after[:1], len(after[:1])


def _groups(config: Mapping[str, object], names: list[str], notes: Notes) -> dict[str, str | None]:
    """Groups that each hold one model and unload all the others are, together, one swap group."""
    router = mapping(mapping(config.get("routing"), "routing").get("router"), "router")
    settings = mapping(router.get("settings"), "settings")
    groups: dict[str, str | None] = dict.fromkeys(names, MAIN_GROUP)
    if config.get("matrix") or router.get("use") == "matrix":
        notes.to_fill_in.append(
            'The "matrix" is left out, so one model is loaded at a time. To keep one loaded beside '
            'the others, remove its "swap_group" and give it a "port".'
        )
        return groups
    declared = entries(config.get("groups") or settings.get("groups"), "groups")
    for name, value in declared.items():
        group = mapping(value, "groups")
        swap, exclusive, persistent = (
            scalar(group.get(key, default), key).lower() in ("true", "yes", "on")
            for key, default in (("swap", "true"), ("exclusive", "true"), ("persistent", ""))
        )
        members = [scalar(member, "members") for member in sequence(group.get("members"))]
        if not swap or not exclusive or persistent:
            groups |= {member: name if swap else None for member in members if member in groups}
    return groups
