"""The unit and the script that make CUDA, and so the servers, work again after a suspend."""

import posixpath

from llamastead.base import layout
from llamastead.planning.servers.unit import render

FILES = (layout.WAKE, layout.WAKE_UNIT)
_TARGETS = ("suspend", "hibernate", "hybrid-sleep", "suspend-then-hibernate")


def files() -> dict[str, str]:
    """They find the servers as they run, so no server's own unit has to change."""
    script = render(
        "wake.sh.j2",
        run=layout.RUN,
        generations=layout.GENERATIONS,
        units=layout.UNITS,
        lock=f"{layout.LEASE}.lock",
        card_unit=posixpath.basename(layout.CARD_UNIT),
    )
    targets = " ".join(f"{name}.target" for name in _TARGETS)
    unit = render("wake.service.j2", script=layout.WAKE, targets=targets)
    return {layout.WAKE: script, layout.WAKE_UNIT: unit}
