"""Adds the distribution's other components in a file of ours, and edits none of the user's.

apt rejects two entries for one archive whose options differ, so ours repeat the user's own, in
the same format.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

OURS = "/etc/apt/sources.list.d/llamastead"
HEADER = "# Added by llamastead, for NVIDIA's driver and CUDA.\n"


@dataclass(frozen=True)
class Entry:
    kind: str  # list or sources
    uri: str
    suite: str
    components: tuple[str, ...]
    options: str  # as written

    @property
    def archive(self) -> tuple[str, str]:
        return _archive(self.uri, self.suite)

    def render(self, components: Sequence[str]) -> str:
        names = " ".join(components)
        if self.kind == "list":
            return " ".join(filter(None, ("deb", self.options, self.uri, self.suite, names))) + "\n"
        fields = f"Types: deb\nURIs: {self.uri}\nSuites: {self.suite}\nComponents: {names}\n"
        return f"{fields}{self.options}\n"


def our_sources(
    files: Mapping[str, str], targets: str, codename: str, wanted: Sequence[str], maker: str
) -> dict[str, str]:
    """The content that each of our two files should have; empty for none.

    `targets` is apt's list of indexes. It tells the maker's archives from others of the suite.
    """
    rows = [line.split("|") for line in targets.splitlines() if line.count("|") == 4]
    makers = {
        _archive(uri, suite)
        for origin, uri, suite, name, _ in rows
        if origin == maker
        and name in (codename, f"{codename}-updates", f"{codename}-security")
        and not uri.startswith("cdrom:")
    }
    content = {f"{OURS}.list": "", f"{OURS}.sources": ""}
    entries = [
        entry
        for path, text in files.items()
        if path not in content
        for entry in parse_file(path, text)
    ]
    done = set()
    for entry in entries:
        if entry.archive in makers and entry.archive not in done:
            done.add(entry.archive)
            have = {
                c for other in entries if other.archive == entry.archive for c in other.components
            }
            if missing := [component for component in wanted if component not in have]:
                content[f"{OURS}.{entry.kind}"] += entry.render(missing)
    return {path: text and HEADER + text for path, text in content.items()}


def _archive(uri: str, suite: str) -> tuple[str, str]:
    # apt shows a URI without its login, and with its own idea of slashes.
    return re.sub(r"/+", "/", re.sub(r"//[^/]*@", "//", uri)).rstrip("/"), suite


def parse_file(path: str, text: str) -> Iterator[Entry]:
    return parse_deb822(text) if path.endswith(".sources") else parse_lines(text)


def parse_lines(text: str) -> Iterator[Entry]:
    for line in text.splitlines():
        found = re.match(r"\s*deb\s+(\[[^\]]*\])?\s*(\S+)\s+(\S+)(.*)", line.partition("#")[0])
        if found:
            yield Entry("list", found[2], found[3], tuple(found[4].split()), found[1] or "")


def parse_deb822(text: str) -> Iterator[Entry]:
    lines = [line.rstrip() for line in text.splitlines() if not line.startswith("#")]
    for stanza in "\n".join(lines).split("\n\n"):
        fields = {
            found[1].lower(): (found[2].split(), found[0])
            for found in re.finditer(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", stanza)
        }
        types, uris, suites, components, enabled = (
            fields.pop(name, ([], ""))[0]
            for name in ("types", "uris", "suites", "components", "enabled")
        )
        if "deb" in types and "".join(enabled).lower() not in ("no", "false", "off", "0"):
            options = "".join(f"{whole}\n" for _, whole in fields.values())
            for uri in uris:
                for suite in suites:
                    yield Entry("sources", uri, suite, tuple(components), options)
