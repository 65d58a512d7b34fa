"""Holds the shell scripts to their headers. `make lint` runs it."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from llamastead.base import layout
from llamastead.remote import scripts

_SHELLCHECK = [
    Path(sys.executable).with_name("shellcheck"),
    *("--shell=sh", "--severity=warning", "--enable=check-unassigned-uppercase", "--format=json"),
]
_DEFINITION = re.compile(r"^ *(\w+)\(\) ", re.M)
# `must` runs its arguments.
_COMMAND = re.compile(
    r"(?:^|[;&|(){!]|\b(?:if|then|elif|else|while|until|do|must) ) *(\w+)(?=[\s;&|)]|$)", re.M
)
_TOKEN = re.compile(r"\\.|\$\(\(|\$\(|.", re.S)


def _code(text):
    """Without comments, strings and arithmetic, but with the commands that those substitute."""
    kept, inside, previous = [], ["("], "\n"
    for token in _TOKEN.findall(text):
        now = inside[-1]
        if now in ("'", "#"):
            if token.endswith("'" if now == "'" else "\n"):
                inside.pop()
                kept.append("\n" * (now == "#"))
        elif token == "$((":
            inside += ["$((", "$(("]
        elif token == "$(":
            inside.append("(")
            kept.append("(")
        elif now == '"':
            if token == '"':
                inside.pop()
        elif token == "(":
            inside.append(now)
            kept.append("(" * (now == "("))
        elif token == ")":
            # A pattern in a `case` has no opening one.
            inside[1:] = inside[1:-1]
            kept.append(")" * (now == "("))
        elif token in ("'", '"') or (token == "#" and previous.isspace()):
            inside.append(token)
            kept.append(" _" if token == "#" else "_")
        elif now == "(":
            kept.append(" " if token == "\\\n" else token)
        previous = token
    return "".join(kept)


def functions(name):
    return set(_DEFINITION.findall(scripts.sources()[name].text))


def commands(name):
    return set(_COMMAND.findall(_code(scripts.sources()[name].text)))


def _libraries(name):
    return {"prelude", *scripts.sources()[name].declared("Uses")} - {name}


def _is_used(library, name):
    source, text = scripts.sources()[library], scripts.sources()[name].text
    return (
        functions(library) & commands(name)
        or any(re.search(rf"\$\{{?{key}\b", text) for key in source.declared("Sets"))
        or re.search(r"^export ", source.text, re.M)  # which any command may read
    )


def function_faults(names):
    ours = {function for name in scripts.sources() for function in functions(name)}
    for name in names:
        known = functions(name).union(*map(functions, _libraries(name)))
        for function in sorted(commands(name) & ours - known):
            yield f"{name}: calls {function}, which is in no library that it uses"
        for library in sorted(_libraries(name)):
            if not _is_used(library, name):
                yield f"{name}: needs nothing of the library {library}"
        defined = [function for part in scripts.parts(name) for function in functions(part)]
        for function in sorted({each for each in defined if defined.count(each) > 1}):
            yield f"{name}: gets two functions called {function}"


def _alone(name):
    """A file with only what it declares, so that no library's own variable passes for one of those.

    ShellCheck minds no order, so they come last and the lines keep their numbers. It takes an
    export as a use.
    """
    source = scripts.sources()[name]
    offered = {*layout.VARIABLES}
    for library in _libraries(name):
        offered.update(scripts.sources()[library].declared("Takes", "Optional", "Sets"))
    lines = [" ".join(["export", *(f"{key}=x" for key in sorted(offered))])]
    lines += [f"{key}=''" for key in source.declared("Takes", "Optional", "Inherits")]
    lines += [f': "${key}"' for key in source.declared("Sets")]
    return "\n".join([source.text, *lines])


def _assembled(name):
    """As a host gets it. What is unused, a function's arguments too, is judged file by file."""
    files = [scripts.sources()[part] for part in scripts.parts(name)]
    values = {key: "" for file in files for key in file.declared("Takes", "Optional")}
    inherited = [f"{key}=''" for file in files for key in file.declared("Inherits")]
    directive = "# shellcheck disable=SC2034,SC2120 extended-analysis=false"
    # ShellCheck takes ${name:+word} for a test of whether it is set, so a misspelt one would pass.
    text = re.sub(r"(\$\{[a-z_]+):?[-+]", r"\1%", scripts.script(name, **values))
    return "\n".join([directive, *inherited, text])


def _shellcheck(label, text):
    ran = subprocess.run([*_SHELLCHECK, "-"], input=text.encode(), stdout=subprocess.PIPE)
    found = json.loads(ran.stdout)
    return [f"{label}:{each['line']}: SC{each['code']} {each['message']}" for each in found]


def shellcheck_faults(names):
    libraries = {library for name in names for library in _libraries(name)}
    texts = {name: _alone(name) for name in names}
    texts |= {f"{name} (assembled)": _assembled(name) for name in names if name not in libraries}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [fault for found in pool.map(_shellcheck, texts, texts.values()) for fault in found]


def faults(names):
    return [*function_faults(names), *shellcheck_faults(names)]


if __name__ == "__main__":
    sys.exit("\n".join(faults(sorted(scripts.sources()))) or 0)
