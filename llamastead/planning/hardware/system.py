"""Whether we can deploy to this system at all."""

from collections.abc import Mapping
from typing import Any

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.settings.host import Settings

System = Mapping[str, Any]  # a row of data/systems.yaml
_SYSTEMD_IN_WSL = 'Put "systemd=true" under [boot] in /etc/wsl.conf and run "wsl --shutdown"'


def processor_of(survey: Survey) -> Mapping[str, Any]:
    """Its row of data/processors.yaml, for a host that has passed `check_system`."""
    row: Mapping[str, Any] = table("processors")[survey.os.machine]
    return row


def check_system(settings: Settings, survey: Survey) -> System:
    systems: dict[str, System] = table("systems")
    if survey.os.id not in systems or survey.os.machine not in table("processors"):
        raise Refused(
            f"{survey.os.name} on {survey.os.machine} is not supported.",
            f"Use one of these on x86_64 or arm64: {', '.join(name.title() for name in systems)}, "
            "or a system that is built on one of them, such as Linux Mint.",
        )
    if "32-bit" in survey.os.traits:
        raise Refused(
            f"this is the 32-bit edition of {survey.os.name}, though its kernel has 64 bits.",
            "Install its 64-bit edition.",
        )
    if survey.records.format and not survey.records.format.isdecimal():
        raise Refused(
            f"{layout.STATE}/format is damaged.",
            f'If no newer llamastead has deployed here, write "{layout.HOST_FORMAT}" into it.',
        )
    if int(survey.records.format or 0) > layout.HOST_FORMAT:
        raise Refused(
            f"a newer llamastead has deployed here: its records have format "
            f"{survey.records.format}, and this one reads {layout.HOST_FORMAT}.",
            "Upgrade llamastead.",
        )
    wants_units = settings.llama_servers and settings.llama_runtime != "none"
    boot = _SYSTEMD_IN_WSL if survey.os.is_wsl else "Boot it with systemd"
    if wants_units and "systemd" not in survey.os.traits:
        raise Refused(
            "systemd is not running on this host.",
            f'{boot}, or set "llama_runtime" to "none" and run the launcher.',
        )
    if settings.roles.main and "systemd" not in survey.os.traits:
        raise Refused("a worker needs systemd, which is not running here.", f"{boot}.")
    system = systems[survey.os.id]
    system = {**system, **system.get("derived", {}).get(survey.os.own_id, {})}
    return {**system, **system.get("proxmox", {})} if "proxmox" in survey.os.traits else system
