"""A card that no current driver runs, beside one that serves. A new driver leaves it with none."""

from collections.abc import Iterator

from llamastead.base.problems import Refused
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.gpu.driver_sources import has_desktop
from llamastead.planning.hardware.cards import old_cards
from llamastead.settings.host import Settings

_WHY = "it is Kepler or older, which no current driver or CUDA supports"


def about_old_cards(settings: Settings, survey: Survey, driver: Driver) -> Iterator[Decision]:
    if survey.os.container:
        return
    for device in old_cards(survey):
        card = f"{device.pci_id} at {device.address}"
        if not (driver.driver_source and device.driver):
            yield Decision("card", f"leave {card} unused", _WHY)
        elif has_desktop(survey) and not settings.nvidia_disable_old_cards:
            raise Refused(
                f"the card {card} would lose its driver, {device.driver}, and a display on it "
                f"would lose the desktop: {_WHY}.",
                'Plug any display into another card, then set "nvidia_disable_old_cards" to True.',
            )
        else:
            choice = f"leave {card} unused, and without its driver, {device.driver}"
            yield Decision("card", choice, _WHY, warning=True)
