"""Tells what kind of text was pasted, and imports it."""

import re
import textwrap

from llamastead.base.problems import Refused
from llamastead.commands.importing import posix, windows
from llamastead.commands.importing.command import Command
from llamastead.commands.importing.compose import read_compose
from llamastead.commands.importing.entry import Imported, Role, as_entry
from llamastead.commands.importing.inventory import as_servers
from llamastead.commands.importing.llama_swap import read_llama_swap
from llamastead.commands.importing.pasted import (
    cleaned,
    here_documents,
    straightened,
    with_plain_spaces,
)
from llamastead.commands.importing.preset import PRESET, read_models
from llamastead.commands.importing.scope import EnvFiles, Scope, merged
from llamastead.commands.importing.script import in_script
from llamastead.commands.importing.servers import Servers
from llamastead.commands.importing.unit import UNIT, read_unit
from llamastead.commands.importing.yaml_text import mapping, read_yaml

# By its first line, which no command looks like, or else by the key that holds the servers.
_YAML = re.compile(
    r"""\A(?=(?s:.*?)\b(?:services|models|image|cmd|build)["']?[ \t]*:)"""
    r"""(?:[ \t]*+(?:#.*)?\n)*+[ \t]*(?:---|\{\s*"|["']?[\w./:-]+["']?[ \t]*:[ \t\n])"""
    r"|^[ \t]*+(?:services|models):[ \t]*$",
    re.MULTILINE,
)


def import_text(pasted: str, files: EnvFiles | None = None) -> Imported:
    text, scope = cleaned(pasted), Scope(files or {})
    if not text.strip():
        raise Refused("the text is empty.", "Give a file, or paste a command.")
    written = [each for each in here_documents(text) if _is_file(each)]
    documents = [each for each in written if re.search(r"(?i)llama|gguf", each)]
    if len(documents) > 1:
        raise Refused(f"the text writes {len(documents)} files.", "Import one at a time.")
    if documents or (not written and _is_file(text)):
        found = _read_file(documents[0] if documents else text, scope)
    else:
        scope.known = merged(scope.files)
        shell = windows.shell_of(text) or posix.statements
        found = in_script(shell(text, scope), scope)
    if not found:
        raise Refused(
            'the text has no "llama-server" or "llama serve" command.',
            "If it starts a script, Compose or llama-swap, import that script or file. For another "
            'program, put "llama-server" before its options.',
        )
    result = as_servers(found) if isinstance(found, Servers) else as_entry(found, Role())
    result.remarks += ["The commands around the file are left out."] * len(documents)
    result.remarks = list(dict.fromkeys(result.remarks))
    result.to_fill_in = list(dict.fromkeys(result.to_fill_in))
    return result


def _is_file(text: str) -> bool:
    text = straightened(text)
    return bool(UNIT.search(text) or PRESET.search(text) or _YAML.search(text))


def _read_file(text: str, scope: Scope) -> Command | Servers | None:
    text = with_plain_spaces(text)
    if UNIT.search(text):
        return read_unit(straightened(text), scope)
    if PRESET.search(text) and not _YAML.search(text):  # a compose file may hold a preset
        return read_models(text, scope)
    loaded = read_yaml(textwrap.dedent(straightened(text)))
    document = mapping(loaded if isinstance(loaded, dict) else None, "the file")
    if "apiVersion" in document:
        raise Refused(
            "the text is for Kubernetes, which is not supported.",
            'Import "llama-server" followed by the container\'s arguments.',
        )
    # A guide may show only the entries.
    inner = {key for value in document.values() if isinstance(value, dict) for key in value}
    if "services" in document:
        return read_compose(document, scope)
    if "models" in document:
        return read_llama_swap(document, scope)
    if "cmd" in inner:
        macros = {"macros": document["macros"]} if "macros" in document else {}
        models = {key: value for key, value in document.items() if key not in macros}
        return read_llama_swap({"models": models} | macros, scope)
    if inner & {"image", "build"}:
        return read_compose({"services": document}, scope)
    raise Refused(
        'the text is YAML, but has neither Compose\'s "services" nor llama-swap\'s "models".',
        "Give the whole file.",
    )
