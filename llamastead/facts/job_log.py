"""The lines of a long log that a person needs: how far it is, or why it failed."""

import re

_STRONG = re.compile(
    r"(^|[\s:])(fatal |internal compiler )?error( #?\d+)?:|CMake Error|undefined reference"
    r"|^E: |^Error!|^dpkg: error|No space left|Killed signal|^nvcc fatal|Illegal instruction",
    re.IGNORECASE,
)
_WEAK = re.compile(r"^fatal: |^FAILED: |error while|: not found")


def first_error(log: str) -> list[str]:
    """Ninja and apt end on a summary; the cause is the first error before it."""
    lines = [line for line in log.splitlines() if line.strip()]
    for pattern in (_STRONG, _WEAK):
        for index, line in enumerate(lines):
            if pattern.search(line[:1000]):
                following = lines[index + 1 : index + 4]
                return [line, *(more for more in following if more.startswith(" "))]
    return lines[-4:]


def progress(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    steps = re.findall(r"(?m)^\[(\d+)/(\d+)\] ", log)
    if steps and not lines[-1].startswith("== "):
        return f"step {steps[-1][0]} of {steps[-1][1]}"
    return lines[-1].removeprefix("== ")[:100] if lines else "starting"
