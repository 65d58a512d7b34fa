"""What the node's version of pct can do for a container."""

from collections.abc import Sequence

from llamastead.base.problems import Refused
from llamastead.base.versions import numbers
from llamastead.data.tables import table
from llamastead.facts.survey import Survey

_PACKAGE = "pve-container"


def _needed(firsts: Sequence[str], survey: Survey) -> str | None:
    """The version that the node would need, if its own is too old."""
    own = numbers(survey.packages.installed.get(_PACKAGE, ""))
    first = next((each for each in firsts if own and numbers(each)[0] >= own[0]), None)
    return first if first and own < numbers(first) else None


def _require(firsts: Sequence[str], survey: Survey, lack: str) -> None:
    if needed := _needed(firsts, survey):
        raise Refused(
            f"this node has {_PACKAGE} {survey.packages.installed[_PACKAGE]}, which {lack}. "
            f"Version {needed} fixes that.",
            'Run "apt update && apt full-upgrade" on the node.',
        )


def hot_plugs_devices(survey: Survey) -> bool:
    return not _needed(table("proxmox")["hot_plugs_devices"], survey)


def check_devices(survey: Survey) -> None:
    _require(table("proxmox")["passes_devices"], survey, "cannot pass a device to a container")


def check_template(system: str, survey: Survey) -> None:
    lack = f"rejects a template of {system.title()}"
    _require(table("proxmox")["systems"].get(system, ()), survey, lack)


def check_restart(release: str, survey: Survey) -> None:
    """One that was upgraded while it ran would stop for good. `release` is as "debian 13.1"."""
    name, _, version = release.partition(" ")
    major, _, point = version.partition(".")
    if name == "debian" and point in ("", "0"):
        return
    firsts = table("proxmox")["systems"].get(f"debian {major}" if name == "debian" else release, ())
    _require(firsts, survey, f"would not start {release.title()} again after a restart")
