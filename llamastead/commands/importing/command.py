"""Finds llama-server's command in a pasted script, and groups its words into options."""

import json
import re
from dataclasses import dataclass, field

from llamastead.base.problems import Refused
from llamastead.commands.importing.words import DOUBLE_QUOTES, Word, split_script
from llamastead.data.tables import table
from llamastead.settings.api_key import VARIABLE
from llamastead.settings.args import FLAG, read_flag
from llamastead.settings.option_names import long_name

SECRET_FLAG = re.compile(r"(api-?key|hf-?token|-token|password|secret|connect-code)$")

_PROMPT = re.compile(r"[$%\u276f]|\(\S+\)|[^\s@]+@\S+[$#%]")
_ASSIGNMENT = re.compile(rf"({VARIABLE.pattern})=(.*)", re.DOTALL)
_SERVER = re.compile(r"(?i)(.*/)?llama-server(\.exe)?|(?-i:.*/server)", re.DOTALL)
_LLAMA = re.compile(r"(?i)(.*/)?llama(\.exe)?", re.DOTALL)
_WRAPPERS = ("sudo", "doas", "env", "export", "nohup", "exec", "time", "setsid", "stdbuf")
_SCHEDULERS = ("nice", "ionice", "chrt", "taskset", "numactl")


@dataclass(frozen=True)
class Given:
    flag: str  # its long name
    values: tuple[Word, ...] = ()

    @property
    def text(self) -> str:
        return " ".join(value.text for value in self.values)

    @property
    def unknown(self) -> bool:
        return any(value.unknown for value in self.values)


@dataclass
class Command:
    variables: dict[str, Word] = field(default_factory=dict)
    options: list[Given] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def read_command(pasted: str) -> Command:
    script = split_script(pasted)
    commands = [words for words in map(_without_prompt, script.commands) if words]
    servers = [(n, parts) for n, words in enumerate(commands) if (parts := _split(words))]
    if not servers:
        raise Refused(
            'the text has no "llama-server" or "llama serve" command.',
            'Paste one. For another program or a container, put "llama-server" before its options.',
        )
    if len(servers) > 1:
        raise Refused(f"the text starts {len(servers)} servers.", "Import one command at a time.")
    ((position, (prefix, arguments)),) = servers

    command = Command(options=_options(arguments))
    exports = [words for words in commands[:position] if words[0].text == "export"]
    for word in (word for words in (*exports, prefix) for word in words):
        if found := _ASSIGNMENT.fullmatch(word.text):
            # A shell would expand ~ here too.
            command.variables[found[1]] = Word(found[2], word.unknown or found[2].startswith("~"))
    command.remarks += [
        f"{word.text} is left out: a server's priority and cores are not part of its entry."
        for word in prefix
        if word.text in _SCHEDULERS
    ]
    if script.redirects:
        command.remarks.append("The redirection is left out: the log goes to the journal.")
    if len(commands) > len(exports) + 1:
        command.remarks.append("The other commands in the text are left out.")
    return command


def _without_prompt(words: list[Word]) -> list[Word]:
    start = next((n for n, word in enumerate(words) if not _PROMPT.fullmatch(word.text)), None)
    return [] if start is None else words[start:]


def _split(words: list[Word]) -> tuple[list[Word], list[Word]] | None:
    """What stands before the program, and what after it."""
    if FLAG.fullmatch(words[0].text.partition("=")[0]):
        return [], words
    wrapped = False
    before = ""
    for n, word in enumerate(words):
        if _ASSIGNMENT.fullmatch(word.text):
            pass
        elif _SERVER.fullmatch(word.text):
            return words[:n], words[n + 1 :]
        elif _LLAMA.fullmatch(word.text) and [w.text for w in words[n + 1 : n + 2]] == ["serve"]:
            return words[:n], words[n + 2 :]
        elif word.text.rpartition("/")[2] in _WRAPPERS + _SCHEDULERS:
            wrapped = True
        # What is left must be a wrapper's option, or the value of one.
        elif not (
            wrapped and (re.match(r"[-\d]", word.text) or re.fullmatch(r"-\w|--[\w-]+", before))
        ):
            return None
        before = word.text
    return None


def _options(words: list[Word]) -> list[Given]:
    groups: list[tuple[str, list[Word]]] = []
    for word in words:
        name, equals, value = word.text.partition("=")
        flag, values = groups[-1] if groups else ("", [])
        # A key may begin with a dash, and so may a value in quotes.
        is_text = word.quoted and not SECRET_FLAG.search(name.lower().replace("_", "-"))
        awaited = flag and not values and (is_text or SECRET_FLAG.search(flag))
        if FLAG.fullmatch(name) and not awaited:
            groups.append((long_name(read_flag(name)), [Word(value, word.unknown)] * len(equals)))
        elif flag and len(values) < 1 + (flag in table("option_names")["two_values"]):
            values.append(Word(_with_straight_quotes(word.text), word.unknown))
        else:
            # The word is not shown: it may be a key.
            place = f"after {flag} and its value" if flag else "before the first option"
            if word.unknown:
                raise Refused(
                    f"the word {place} is a shell variable, a substitution or a placeholder, so "
                    "its value is unknown.",
                    "Write out the options that it holds, or remove it.",
                )
            raise Refused(
                f"there is a word {place} that is not an option.",
                "Remove it, or put a value with spaces in quotes.",
            )
    return [Given(flag, tuple(values)) for flag, values in groups]


def _with_straight_quotes(value: str) -> str:
    """Inside quotes, a curly one is text, unless the value is JSON only with straight ones."""
    straight = re.sub(f"[{DOUBLE_QUOTES}]", '"', value)
    return straight if value[:1] in "{[" and not _is_json(value) and _is_json(straight) else value


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
