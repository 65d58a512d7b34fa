"""What llama-server's --help says of each option."""

import re
from dataclasses import dataclass

_HEAD = re.compile(r"(?P<names>-[\w.-]+(?:, +-[\w.-]+)*)(?: (?P<hint>[^\s]+))?(?P<rest>.*)", re.S)


@dataclass(frozen=True)
class Usage:
    hint: str  # what stands for its value, such as N or {none,layer,row}
    text: str

    @property
    def values(self) -> list[str]:
        """Those that it names, if any."""
        listed = re.search(r"allowed values: ((?:[\w+-]+, )*[\w+-]+)", self.text)
        if listed or (re.search(r"\w[,|]\w", self.hint) and ".." not in self.hint):
            return re.findall(r"[\w+-]+", listed[1] if listed else self.hint)
        return re.findall(r"(?<!\S)- ([\w+-]+)(?: \(default\))?: ", self.text)

    @property
    def is_whole(self) -> bool:
        """The default of a fraction is always printed with a point."""
        return re.search(r"default: -?\d+(?![\d.])", self.text) is not None


def parse_usage(text: str) -> dict[str, Usage]:
    options: dict[str, Usage] = {}
    for entry in re.split(r"\n(?=-)", text):
        if (found := _HEAD.match(entry)) and not entry.startswith("---"):
            usage = Usage(found["hint"] or "", " ".join(found["rest"].split()))
            options |= dict.fromkeys(re.split(r", +", found["names"]), usage)
    return options
