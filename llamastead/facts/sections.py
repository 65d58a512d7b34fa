"""A script's reply, which comes in named sections."""

from collections.abc import Mapping


def sections_of(kind: str, sections: Mapping[str, str]) -> dict[str, str]:
    """Those named "KIND NAME", by name."""
    named = (name.partition(" ") for name in sections)
    return {rest: sections[f"{kind} {rest}"] for first, _, rest in named if first == kind}


class Sections(dict[str, str]):
    def text(self, name: str) -> str:
        return self.get(name, "").strip()

    def words(self, name: str) -> frozenset[str]:
        return frozenset(self.text(name).split())

    def lines(self, name: str) -> frozenset[str]:
        return frozenset(self.text(name).splitlines())

    def each(self, kind: str) -> dict[str, str]:
        return sections_of(kind, self)

    def first_lines(self, kind: str) -> dict[str, str]:
        parts = self.each(kind).items()
        return {name: text.partition("\n")[0] for name, text in parts if text.strip()}


def count(text: str) -> int:
    return int(text) if text.strip().isdecimal() else 0
