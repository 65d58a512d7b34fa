"""WSL uses Windows' driver. A Linux driver would hide its libraries, so none is installed."""

from llamastead.base.problems import Refused
from llamastead.base.versions import within
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.hardware.selection import Hardware


def windows_driver(wanted: str, survey: Survey, hardware: Hardware) -> Driver | None:
    """None outside WSL, or where no card is used."""
    smi = survey.driver.smi
    if not (survey.os.is_wsl and hardware.nvidia and smi and smi.cards):
        return None
    version = smi.cards[0].driver
    if not within(version, wanted):
        raise Refused(
            f'"nvidia_driver" is {wanted}, but this is WSL, and the driver {version} belongs to '
            "Windows.",
            'Set it to "auto", and change the driver in Windows.',
        )
    if unusable := next((each for each in hardware.used if each.nvidia_modeset), None):
        raise Refused(
            f"NVIDIA's driver for WSL has no {unusable.label}.",
            f'Take "{unusable.name}" out of "llama_backends".',
        )
    decision = Decision("driver", f"keep {version}", "this is WSL, which uses Windows' driver")
    return Driver("keep", decision, version, source="host", working=True)
