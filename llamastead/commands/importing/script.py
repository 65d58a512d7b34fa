"""Finds llama-server in a script or a command, through wrappers, shells and containers."""

import posixpath
import re
from collections.abc import Iterable
from itertools import islice, pairwise

from llamastead.base.problems import Refused
from llamastead.commands.importing import posix
from llamastead.commands.importing.command import Command, Given, read_options
from llamastead.commands.importing.container import Container
from llamastead.commands.importing.docker_run import ENGINE, read_run
from llamastead.commands.importing.scope import Scope, last_name
from llamastead.commands.importing.words import (
    UNKNOWN,
    Statement,
    Word,
    is_unknown,
    listed,
    shown,
    unknown,
)
from llamastead.settings.api_key import VARIABLE
from llamastead.settings.args import FLAG, MAX_OPTIONS

MAX_STATEMENTS = 2_000

_PROMPT = re.compile(
    r"[$%\u276f]|\((?!\()\S+\)|[^\s@]+@\S+[$#%]|then|do|function|[\w-]+\(\)|[^(=]+\)"
)
_COMPUTED = re.compile(r"(?<!\w)((?<=-v )\w+|[A-Za-z_]\w*+(?= ?(?:[-+*/%]?=(?!=)|\+\+|--)))")
_FUNCTION = re.compile(r"function|[\w-]*\(\)\{?")
_ASSIGNMENT = re.compile(rf"({VARIABLE.pattern})(\+?)=(.*)", re.DOTALL)
_SERVER = re.compile(  # an unknown folder may end in its slash, as cmd's %~dp0 does
    rf"(?i)(.*[/\\]|{UNKNOWN.pattern})?llama-server(\.exe)?|(?-i:.*[/\\]server(\.exe)?)", re.DOTALL
)
# People keep several builds side by side, as llama-server-cuda or llama-server-b1234.
_RENAMED = re.compile(r"(?i)(?!.*\.(sh|py|bat|cmd|ps1)\Z).*llama[-_]server.*", re.DOTALL)
_LLAMA = re.compile(r"(?i)(.*[/\\])?llama(\.exe)?", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_WRAPPERS = ("sudo", "doas", "env", "nohup", "exec", "time", "setsid", "stdbuf", "tini")
_SCHEDULERS = ("nice", "ionice", "chrt", "taskset", "numactl")
_OPENING = ("if", "case", "for", "while", "until", "{", "else", "elif")
_CLOSING = ("fi", "esac", "done", "}", "else", "elif")
_NVIDIAS_CARDS = "NVIDIA_VISIBLE_DEVICES"  # Docker's --gpus overrides it
_SERVING_NOTHING = {*map(Given, ("--version", "--help", "-h", "--list-devices"))}
_TESTS = ("[", "[[", "test", "command", "which", "grep")
# They take a GGUF file too, and some of llama-server's options.
_OTHER_PROGRAMS = re.compile(
    r"(?i)vllm|sglang|kobold|ollama|whisper|diffusion|llama-swap|cpp.python|local-?ai|:light"
)


def in_script(statements: Iterable[Statement], scope: Scope) -> Command | None:
    script = _Script(scope)
    found: list[Command] = []
    has_others = redirects = False
    statements = (statement for statement in statements if statement.words)
    for statement in islice(statements, MAX_STATEMENTS):
        if not (words := script.follow(statement)):
            continue
        command = in_words(words, scope, may_be_options=scope.depth == 0)
        if command and _SERVING_NOTHING.isdisjoint(command.options):
            found.append(command)
            redirects |= statement.redirects
            script.set_later = set() if script.in_function else None
        else:
            has_others = True
    if next(statements, None):
        raise Refused(f"it has more than {MAX_STATEMENTS} commands.", "Give the server's alone.")
    if command := only(found):
        remarks = command.scope.notes.remarks
        remarks += ["The redirection is left out: the log goes to the journal."] * redirects
        remarks += ["The other commands in the text are left out."] * has_others
        if late := (script.set_later or set()) & {*scope.used, *scope.exported}:
            command.scope.notes.to_fill_in.append(
                "A function starts the server, and what is set below that is not followed. Check "
                f"what comes of {listed(sorted(late))}."
            )
    return command


def only(found: list[Command]) -> Command | None:
    if len(found) > 1:
        raise Refused(f"the text starts {len(found)} servers.", "Import one command at a time.")
    return found[0] if found else None


def in_words(words: list[Word], scope: Scope, may_be_options: bool = False) -> Command | None:
    texts = [word.text for word in words]
    if may_be_options and FLAG.fullmatch(texts[0].partition("=")[0]):
        return _server(words, scope.child())
    if (at := _program(texts)) is None:
        return None
    scope, program, rest = scope.child(), texts[at], texts[at + 1 :]
    for text in texts[:at]:
        if found := _ASSIGNMENT.fullmatch(text):
            scope.set(found[1], _without_home(found[3]))
        elif last_name(text) in _SCHEDULERS:
            scope.notes.remarks.append(
                f"{last_name(text)} is left out: a server's priority and cores are not part of "
                "its entry."
            )
    if _is_server(texts, at):
        if not _SERVER.fullmatch(program):
            name = shown(last_name(program))
            scope.notes.remarks.append(f"By its options, {name} is taken for llama-server.")
        return _server(words[at + 1 :], scope)
    if _LLAMA.fullmatch(program):
        return _server(words[at + 2 :], scope)
    if ENGINE.fullmatch(program):
        container = read_run(rest, scope)
        return in_container(container, scope) if container else None
    for option, text in pairwise(rest):
        if re.fullmatch(r"-[a-z]*c[a-z]*", option):
            return in_script(posix.statements(text, scope), scope)
    return None


def in_container(container: Container, outside: Scope) -> Command | None:
    scope = outside.child()
    variables = {n: v for n, v in container.variables.items() if not n.startswith("NVIDIA_")}
    scope.known, scope.exported = dict(variables), variables
    scope.used, scope.folder = set(), container.folder
    words = [Word(text) for text in (*(container.entrypoint or ()), *container.command)]
    command = in_words(words, scope) if words else None
    if not command and _leaves_it_to_the_image(container):
        command = _by_image(container, scope)
    if not command or command.container:  # we do not follow paths and ports through two
        return None
    if not container.asks_for_cards and (cards := container.variables.get(_NVIDIAS_CARDS)):
        container.give_cards(cards)
    command.container, command.cards = container, container.cards
    remarks = command.scope.notes.remarks
    image = f"The image {shown(container.image)}" if container.image else "The image"
    remarks.append(
        f'{image} is left out: a deploy builds llama.cpp. "llama_ref" chooses its release, and '
        '"llama_runtime": "docker" runs it in a container.'
    )
    if left_out := [*container.left_out, *sorted(container.variables.keys() - variables.keys())]:
        remarks.append(f"Left out of the container: {listed(left_out)}.")
    if not container.has_gpu:
        remarks.append(
            "The container is given no GPU, but the server will use every card. For the CPU, add "
            '"gpus": [].'
        )
    return command


def _leaves_it_to_the_image(container: Container) -> bool:
    return container.entrypoint is None or [*map(last_name, container.entrypoint)] == ["tools.sh"]


def _by_image(container: Container, scope: Scope) -> Command | None:
    """The program is the image's own, so its name or its options have to tell which it is."""
    words = container.command
    has_tools = container.entrypoint or re.search(r":full[^/]*\Z", container.image)
    if words[:1] in (["--server"], ["serve"]) or (has_tools and words[:1] == ["-s"]):
        words = words[1:]
    elif has_tools:
        return None
    if _OTHER_PROGRAMS.search(container.image) or (words and words[0][:1].isalnum()):
        return None
    if not container.is_llama_cpp:
        if not _names_a_model([*container.variables, *words]):
            return None
        scope.notes.remarks.append("By its options, the image is taken to run llama-server.")
    return _server([Word(word) for word in words], scope)


def _is_server(texts: list[str], at: int) -> bool:
    if _SERVER.fullmatch(texts[at]):  # whisper.cpp's was once called "server" too
        return "llama-server" in texts[at] or not _OTHER_PROGRAMS.search(texts[at])
    name = last_name(texts[at])
    if not (_RENAMED.fullmatch(name) or UNKNOWN.fullmatch(name)):
        return False
    rest = texts[at + 1 : at + 2 * MAX_OPTIONS]
    is_serving = not is_unknown(name) or "--port" in rest
    return is_serving and "".join(rest[:1]).startswith("-") and _names_a_model(rest)


def _names_a_model(words: list[str]) -> bool:
    """In a way that is llama.cpp's."""
    if {*words} & {"LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO", "-hf", "--hf-repo", "-ngl"}:
        return True
    return bool({*words} & {"-m", "--model"}) and any(word.endswith(".gguf") for word in words)


def _server(arguments: list[Word], scope: Scope) -> Command:
    return Command(scope, read_options(arguments, scope))


def _program(texts: list[str]) -> int | None:
    """The place of the first word that may be, or start, a server."""
    wrapped = False
    before = ""
    for n, text in enumerate(texts):
        is_serve = _LLAMA.fullmatch(text) and texts[n + 1 : n + 2] == ["serve"]
        starts_others = last_name(text) in _SHELLS or ENGINE.fullmatch(text)
        if _ASSIGNMENT.fullmatch(text):
            pass
        elif is_serve or starts_others or _is_server(texts, n):
            return n
        elif last_name(text) in _WRAPPERS + _SCHEDULERS:
            wrapped = True
        # What is left must be a wrapper's option, or the value of one.
        elif not (wrapped and (re.match(r"[-\d]", text) or re.fullmatch(r"-\w|--[\w-]+", before))):
            return None
        before = text
    return None


def _without_home(value: str) -> str:
    return unknown("HOME") + value[1:] if value.startswith("~") else value


class _Script:
    """Keeps a scope up to date. What is set under a condition is unknown after it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._blocks: list[set[str]] = []  # the variables that each open one has set; "" for cd
        self._tested = self._exports_all = self.in_function = False
        self.set_later: set[str] | None = None  # since a function was seen to start the server

    def follow(self, statement: Statement) -> list[Word]:
        """Gives back the words of what would run a program."""
        words = statement.words
        self.in_function |= any(_FUNCTION.fullmatch(word.text) for word in words[:2])
        start = next((n for n, w in enumerate(words) if not _PROMPT.fullmatch(w.text)), len(words))
        words = words[start:]
        first = words[0].text if words else ""
        in_doubt = statement.after == "||" or (statement.after == "&&" and self._tested)
        self._tested = first in _TESTS or in_doubt
        if first in _CLOSING or any(word.text.endswith(")") for word in statement.words[:start]):
            self._forget(self._blocks[-1] if self._blocks else set())
        if first in _CLOSING and self._blocks:
            self._blocks.pop()
        self.in_function &= first != "}" or bool(self._blocks)
        if first in _OPENING:
            self._blocks.append(set())
            self._forget({word.text for word in words[1:2] if first == "for"})
            words = words[1:] if first in ("{", "else") else words
        elif first in _CLOSING:
            return []
        changed = self._change([word.text for word in words]) if words else set()
        if changed is None:
            return words
        if self.set_later is not None:
            self.set_later |= changed
        if in_doubt:
            self._forget(changed)
        elif self._blocks:
            self._blocks[-1] |= changed
        return []

    def _change(self, texts: list[str]) -> set[str] | None:
        """None if the command is not one that sets something."""
        scope, (first, *rest) = self._scope, texts
        names = {text for text in rest if VARIABLE.fullmatch(text)}
        if first in posix.DECLARING or all(map(_ASSIGNMENT.fullmatch, texts)):
            exports = first == "export" or "-x" in rest or self._exports_all
            for name in names if exports else ():
                scope.set(name, scope.known.get(name, unknown(name)))
            for found in filter(None, map(_ASSIGNMENT.fullmatch, texts)):
                before = scope.known.get(found[1], unknown(found[1])) if found[2] else ""
                scope.set(found[1], before + _without_home(found[3]), exports)
                names.add(found[1])
        elif first in ("source", ".") and rest and not rest[0].endswith(("activate", "vars.sh")):
            names = set(variables := scope.read_file(rest[0]))
            for name, value in variables.items():
                scope.set(name, value)
        elif first == "unset":
            for name in names:
                scope.known[name] = ""
                scope.exported.pop(name, None)
        elif first == "read":
            self._forget(names)
        elif first == "let" or first.startswith("((") or texts[:2] == ["printf", "-v"]:
            names = set(_COMPUTED.findall(" ".join(texts)))
            self._forget(names)
        elif first in ("cd", "pushd", "popd"):
            path = posixpath.join(scope.folder or "", rest[-1]) if rest else "~"
            is_clear = path.startswith("/") and not is_unknown(path) and rest[-1][:1] not in "~-"
            scope.folder = posixpath.normpath(path) if is_clear else None
            return {""}
        elif first == "set":
            self._exports_all = "-a" in rest or (self._exports_all and "+a" not in rest)
            return set()
        else:
            return None
        return names

    def _forget(self, names: set[str]) -> None:
        for name in names - {""}:
            self._scope.set(name, unknown(name), export=False)
        if "" in names:
            self._scope.folder = None
