"""The cards that a container or a swapped model was shown, as a server's own."""

import re

from llamastead.commands.importing.command import Command, Given
from llamastead.commands.importing.words import is_unknown, shown
from llamastead.formats.device_names import renamed_variables, renamed_words

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PCI_ORDER = 'Its cards are counted in PCI order. Check their numbers with "llamastead plan".'


def with_cards(
    command: Command, env: dict[str, str], options: list[Given], in_group: bool
) -> tuple[dict[str, object], list[Given]]:
    """The keys "gpus" and "env", and the options with the host's names for the cards."""
    cards, notes = command.cards, command.scope.notes
    if _VISIBLE in env and (cards is not None or in_group):
        among = {str(n): card for n, card in enumerate(cards or ())}
        named = [
            word.strip() for word in env[_VISIBLE].split(",") if word.strip() not in ("", "-1")
        ]
        cards = [among.get(word, word) for word in named]
        env = {name: value for name, value in env.items() if name != _VISIBLE}
    keys: dict[str, object] = {}
    if cards is None:
        # CUDA's own order is the fastest card first.
        if env.get(_VISIBLE, "")[:1].isdigit() and "CUDA_DEVICE_ORDER" not in env:
            notes.remarks.append(_PCI_ORDER)
    elif is_unknown(text := ",".join(cards)):
        notes.to_fill_in.append(f'Its cards are {shown(text)}, which is left out. Set "gpus".')
    elif not all(re.fullmatch(r"[0-9]{1,2}", card) for card in cards):
        env = env | {_VISIBLE: text}
        if in_group:
            notes.remarks.append(f'For cards of its own, replace {_VISIBLE} with "gpus".')
    else:
        # A container numbers its cards in the host's order, however they were listed.
        numbers = [*map(int, cards)]
        if cards is command.cards:
            numbers.sort()
        names = {f"CUDA{n}": f"CUDA{number}" for n, number in enumerate(numbers)}
        options = [Given(o.flag, renamed_words([o.flag, *o.values], names)[1:]) for o in options]
        env = renamed_variables(env, names)
        if not any(option.flag == "--device" for option in options):
            keys["gpus"] = numbers
        notes.remarks.append(_PCI_ORDER)
    return keys | ({"env": env} if env else {}), options
