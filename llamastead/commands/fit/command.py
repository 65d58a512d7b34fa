"""The options of `llamastead fit`."""

import sys

import click

from llamastead.base.problems import Refused
from llamastead.commands.fit import answer as fitting
from llamastead.commands.fit import view
from llamastead.commands.fit.files import Finder
from llamastead.settings.host import MAX_CARDS, VRAM_RESERVE
from llamastead.settings.model_name import HubModel
from llamastead.settings.validation import memory_size


def _size(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    try:
        return None if given is None else memory_size(given)
    except Refused as refused:
        raise click.BadParameter(f"it {refused}".replace("\n", " ")) from None


def _cards(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> tuple[int, ...]:
    sizes = [_size(context, option, part) for each in given for part in each.split(",")]
    if len(sizes) > MAX_CARDS:
        raise click.BadParameter(f"there may be {MAX_CARDS} cards")
    return tuple(size for size in sizes if size)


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
    required=True,
    callback=_cards,
    metavar="SIZE",
    help="A card's whole memory, such as 16GiB. Once for each card; 0 for none.",
)
@click.option("--ram", callback=_size, metavar="SIZE", help="The host's RAM, to check that too.")
@click.option(
    "--reserve",
    callback=_size,
    metavar="SIZE",
    help=f"VRAM to keep free on each card. {VRAM_RESERVE // 2**20}MiB by default.",
)
@click.option("--mmproj", help="A projector, as in a server's entry: true, a precision or a path.")
@click.option("--draft", help="A draft model or MTP head, as in a server's entry.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON alone.")
def fit(
    model: str,
    words: tuple[str, ...],
    vram: tuple[int, ...],
    ram: int | None,
    reserve: int | None,
    mmproj: str | None,
    draft: str | None,
    as_json: bool,
) -> None:
    """Estimate the memory that MODEL needs, from its header alone.

    MODEL is owner/repo:QUANT, a file's URL on the Hub, or a file on this machine. A repository
    alone shows each of its quants. ARGS are llama-server's, with "auto" for -c or --n-cpu-moe.
    """
    finder = Finder(model, mmproj, draft, words)
    space = fitting.Machine(
        finder.cards_among(vram), ram, VRAM_RESERVE if reserve is None else reserve
    )
    for doubt in finder.doubts():
        click.echo(doubt, err=True)
    named = finder.server.model
    if isinstance(named, HubModel) and not named.choice:
        answers = fitting.each_quant(finder, space)
        view.print_quants(answers, as_json)
        sys.exit(not any(answer.fits for answer in answers.values()))
    answer = fitting.answer(str(named), finder.model(), finder.choices, space, finder.quants())
    view.print_answer(answer, space, as_json)
    sys.exit(not answer.fits)
