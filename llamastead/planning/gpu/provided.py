"""On arm64, NVIDIA's driver comes with the machine's own system, and is only ever kept."""

from llamastead.base.problems import Refused
from llamastead.base.versions import within
from llamastead.facts.survey import Survey
from llamastead.planning.gpu.host_driver import find_host_driver
from llamastead.planning.hardware.cards import FOR_THE_CPU, Card
from llamastead.planning.hardware.system import processor_of
from llamastead.settings.host import Settings


def gets_nvidia(survey: Survey) -> bool:
    """Whether we install NVIDIA's driver and toolkit on this kind of processor."""
    return bool(processor_of(survey)["gets_nvidia"])


def to_change_the_driver(survey: Survey, by_a_deploy: str) -> str:
    """The advice to give: `by_a_deploy`, where a deploy can do it."""
    if survey.os.is_wsl:
        return "Update the driver in Windows."
    if not gets_nvidia(survey):
        return "Update the driver as the machine's maker describes."
    if survey.os.container:
        return (
            f"This is a container, so change the driver of its host. For that host: {by_a_deploy}"
        )
    return by_a_deploy


def keeping_the_driver(settings: Settings, survey: Survey, cards: tuple[Card, ...]) -> Settings:
    """The same settings, where we can install a driver or none is needed."""
    if gets_nvidia(survey) or not cards:
        return settings
    why = f"llamastead installs none on {processor_of(survey)['debian']}"
    present = find_host_driver(survey)
    if present is None:
        raise Refused(
            f"{cards[0]} has no driver, and {why}.",
            "Install the driver and the CUDA toolkit as the machine's maker describes, and deploy "
            f"again. {FOR_THE_CPU}",
        )
    differs = {
        "nvidia_driver": not within(present.version or "", settings.nvidia_driver),
        "nvidia_module": present.module and settings.nvidia_module not in ("auto", present.module),
    }
    if key := next((key for key, is_other in differs.items() if is_other), None):
        raise Refused(
            f'"{key}" asks for another driver than this host\'s {present.version} '
            f"({present.module or 'unknown'} module), and {why}.",
            f'Remove "{key}", or change the driver yourself.',
        )
    return settings.model_copy(update={"nvidia_driver": "keep"})
