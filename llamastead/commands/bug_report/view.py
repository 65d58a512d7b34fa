"""Reports as Markdown."""

import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from llamastead import __version__


def markdown(hosts: Sequence[Mapping[str, Any]]) -> str:
    tools = f"pyinfra {version('pyinfra')}, Python {platform.python_version()}"
    blocks = [f"llamastead {__version__}, {tools}"]
    for number, host in enumerate(hosts, 1):
        blocks += [f"## Host {number}", *_host(host)]
    return "\n\n".join(blocks)


def _host(host: Mapping[str, Any]) -> Iterator[str]:
    if host["facts"]:
        yield "\n".join(f"- **{name}:** {_inline(text)}" for name, text in host["facts"].items())
    if host["gpus"]:
        rows = [["Card", "Compute capability", "VRAM", "Estimate", "In use"], ["---"] * 5]
        for number, card in enumerate(host["gpus"]):
            name = f"{number}: {card['name']} ({card['pci_id']})"
            figures = (_mib(card[key]) for key in ("vram_mib", "estimate_mib", "used_mib"))
            rows.append([name, card["compute_capability"] or "none", *figures])
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    for server in host["servers"]:
        verdict = "proven" if server["proven"] else "not proven"
        yield f'### Server "{server["name"]}": {server["state"]}, {verdict}'
        lines = [f"Model: {server['model']}"] * bool(server["model"])
        lines += [f"llama.cpp {server['llama_cpp']}"] * bool(server["llama_cpp"])
        lines += [f"Estimate of VRAM: {_mib(server['estimate_mib'])}"] * bool(
            server["estimate_mib"]
        )
        if lines := [*lines, *server["proof"]]:
            yield "\n".join(f"- {line}" for line in lines)
        if server["args"]:
            yield _fenced(server["args"])
    yield "### Errors"
    yield _fenced("\n\n".join(host["errors"])) if host["errors"] else "None."


def _mib(count: int | None) -> str:
    return "unknown" if count is None else f"{count} MiB"


def _inline(text: str) -> str:
    return f"`{text}`" if text.startswith("-D") else text


def _fenced(text: str) -> str:
    """A log may hold backticks of its own."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}text\n{text}\n{fence}"
