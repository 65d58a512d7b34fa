"""When a card drops off the bus, the others take its number, and "all" is one fewer."""

from llamastead.base.problems import Refused
from llamastead.facts.launcher import Launch
from llamastead.facts.survey import Survey
from llamastead.formats.device_names import UsedCard, split_device
from llamastead.planning.backends.backend import backend_of, backends
from llamastead.planning.hardware.selection import Hardware
from llamastead.planning.servers.placement import Placement, takes_every_card
from llamastead.settings.args import value_of
from llamastead.settings.server import Server

_FIX = (
    '"dmesg" says whether a card fell off the bus: check its seating, power and cooling, and '
    'reboot. If you moved or removed it, check "gpus", and deploy once with --data '
    "llama_accept_cards=true."
)


def check_cards(
    server: Server,
    placement: Placement | None,
    launch: Launch | None,
    hardware: Hardware,
    survey: Survey,
) -> None:
    """With no `placement`, its settings no longer suit the cards, and this may be why."""
    before = _cards_of(launch, hardware) if launch else ()
    now = placement.cards if placement else ()
    if placement and not now:
        return
    numbers = {card.number for card in now}
    by_default = takes_every_card(server)
    for old in before:
        number = _number_now(old, hardware, survey)
        if number in numbers or number == old.number:
            continue
        backend = backend_of(old.device)
        left_out = backend and backend.drives_other_makes and backend not in hardware.used
        if left_out or not (placement is None or by_default or old.number in numbers):
            continue  # its settings have moved on
        card = f"its card at {old.address}" if old.address else f"its card {old.number}"
        if number is None:
            raise Refused(f"{card} is gone.", _FIX)
        raise Refused(f"{card} was card {old.number}, and is now card {number}.", _FIX)
    # The driver still knows of these, so even a server that never had them is not renumbered.
    is_new = not now or not numbers <= {_number_now(old, hardware, survey) for old in before}
    if survey.cards.lost and is_new:
        raise Refused(f"the driver has lost the card at {survey.cards.lost[0]}.", _FIX)


def _number_now(old: UsedCard, hardware: Hardware, survey: Survey) -> int | None:
    """A new disk can shift a card's address. A new card in the same slot takes its place."""
    address = next((at for at, uuid in survey.cards.uuids.items() if uuid == old.uuid), old.address)
    return next((n for n, card in enumerate(hardware.cards) if card.address == address), None)


def _cards_of(launch: Launch, hardware: Hardware) -> tuple[UsedCard, ...]:
    """A launcher that lists none has the addresses that it looks up, and else only numbers."""
    if launch.cards:
        return launch.cards
    named = (value_of(each.options, "--device") for each in launch.models)
    devices = {name for names in named for name in (names or "").split(",")}
    found = []
    for backend in backends():
        known = dict(enumerate(launch.shown.get(backend.name, ())))
        if backend.by_uuid:
            addresses = dict(enumerate(c.address for c in hardware.cards if backend.drives(c)))
            own = filter(None, map(split_device, filter(backend.owns, devices)))
            known = {n: addresses.get(n, "") for _, n in sorted(own)}
        found += [UsedCard(n, at, f"{backend.prefix}{n}") for n, at in known.items()]
    return tuple(found)
