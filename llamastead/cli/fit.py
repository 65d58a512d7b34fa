"""The options of `llamastead fit`."""

import re
import sys

import click

from llamastead.base.problems import Refused
from llamastead.settings.host import MAX_CARDS, VRAM_RESERVE
from llamastead.settings.model_name import HubModel
from llamastead.settings.validation import memory_size
from llamastead.settings.workers import MAX_DEVICES


def _size(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    try:
        return None if given is None else memory_size(given)
    except Refused as refused:
        raise click.BadParameter(f"it {refused}".replace("\n", " ")) from None


def _cards(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> tuple[int, ...] | None:
    sizes = [_size(context, option, part) for each in given for part in each.split(",")]
    if len(sizes) > MAX_CARDS:
        raise click.BadParameter(f"at most {MAX_CARDS} cards are supported")
    return tuple(size for size in sizes if size) if given else None


def _workers(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[tuple[tuple[int, ...], bool]]:
    """Each one's sizes, and whether that is its RAM."""
    found = []
    for each in given:
        sizes, is_ram = re.subn(r"(?i)^\s*ram\s*[=:]", "", each)
        wholes = _cards(context, option, (sizes,)) or ()
        if not wholes or (is_ram and len(wholes) > 1):
            raise click.BadParameter("give its cards, such as 12GiB,8GiB, or with none ram=64GiB")
        found.append((wholes, bool(is_ram)))
    if sum(len(wholes) for wholes, _ in found) > MAX_DEVICES:
        raise click.BadParameter(f"llama.cpp takes at most {MAX_DEVICES} devices")
    return found


class _Command(click.Command):
    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(context, args)
        except click.NoSuchOption as error:
            hint = "llama-server's own options go after --."
            raise click.UsageError(f"{error.format_message()} {hint}", context) from None


@click.command(cls=_Command)
@click.argument("model")
@click.argument("words", nargs=-1, metavar="[-- ARGS]")
@click.option(
    "--vram",
    multiple=True,
    callback=_cards,
    metavar="SIZE",
    help="A card's total memory, such as 16GiB. Repeat for each card; 0 for no GPU.",
)
@click.option(
    "--ram",
    callback=_size,
    metavar="SIZE",
    help="The host's RAM. Without this, RAM is not checked.",
)
@click.option(
    "--worker",
    "workers",
    multiple=True,
    callback=_workers,
    metavar="SIZES",
    help="Another machine's cards, such as 12GiB,8GiB, or ram=64GiB. Repeat for each machine.",
)
@click.option(
    "--reserve",
    callback=_size,
    metavar="SIZE",
    help=f"VRAM to keep free on each card. {VRAM_RESERVE // 2**20}MiB by default.",
)
@click.option(
    "--profile", metavar="NAME", help="Use this profile's settings and hardware for MODEL."
)
@click.option(
    "--mmproj", help="A vision projector: true, false, a precision such as F16, or a path."
)
@click.option("--draft", help="A draft model or MTP head, as in a server's entry.")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def fit(
    model: str,
    words: tuple[str, ...],
    vram: tuple[int, ...] | None,
    ram: int | None,
    workers: list[tuple[tuple[int, ...], bool]],
    reserve: int | None,
    profile: str | None,
    mmproj: str | None,
    draft: str | None,
    as_json: bool,
) -> None:
    """Find the best quant and settings for your hardware.

    Reads only the headers of the model's files, and needs no host. MODEL is one of:

    \b
      owner/repo        compare its quants, and recommend one
      owner/repo:QUANT  show the memory that it needs (also a URL or a file)
      PROFILE           the same, with a profile's settings and hardware

    Options override a profile. ARGS are llama-server's own options. The values of -c and
    --n-cpu-moe may be "auto".
    """
    from llamastead.commands.fit import ranking, view
    from llamastead.commands.fit.answer import Machine, answer
    from llamastead.commands.fit.entry import Request
    from llamastead.memory.split import Device

    request = Request(model, profile, mmproj, draft, words)
    finder, vram = request.finder, request.vram if vram is None else vram
    if vram is None:
        why = "The profile does not give its cards' memory. " * bool(finder.server.profile)
        raise click.UsageError(
            f"Missing option '--vram'. {why}Add --vram 16GiB, say, or --vram 0 for no GPU."
        )
    machine = Machine(
        finder.cards_among(vram),
        request.ram if ram is None else ram,
        VRAM_RESERVE if reserve is None else reserve,
        tuple(tuple(Device(whole, is_ram) for whole in wholes) for wholes, is_ram in workers),
    )
    for doubt in finder.doubts():
        click.echo(doubt, err=True)
    named = finder.server.model
    if isinstance(named, HubModel) and not named.choice:
        quants = ranking.each_quant(finder, machine)
        view.print_quants(quants, request, machine, as_json)
        sys.exit(not any(quant.setup for quant in quants))
    found = answer(str(named), finder.model(), finder.choices, machine, finder.quants())
    view.print_answer(found, request, machine, as_json)
    sys.exit(not found.fits)
