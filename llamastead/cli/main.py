"""The commands. Exit 0 when all is well, 1 on a finding or refusal, 2 on bad usage."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path

import click
import pyinfra_cli  # noqa: F401  (gevent must patch the standard library before ssl is imported)

from llamastead import __version__
from llamastead.base import project
from llamastead.base.problems import Refused
from llamastead.cli.bench import bench, compare
from llamastead.cli.bug_report import report
from llamastead.cli.client import client
from llamastead.cli.control import restart, start, stop
from llamastead.cli.fit import fit
from llamastead.cli.inventory import reads_inventory, usual_inventory
from llamastead.cli.logs import logs
from llamastead.cli.status import status
from llamastead.cli.tune import tune
from llamastead.commands import init as initialising
from llamastead.commands import plan as planning
from llamastead.commands import update as updating
from llamastead.commands.hosts import load


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> None:
        try:
            super().invoke(context)
        except Refused as refused:
            click.echo(str(refused), err=True)
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Run llama.cpp on your own GPU. To deploy: pyinfra inventory/home.py deploy.py

    INVENTORY may be left out where this folder has inventory/home.py, or only one inventory.

    \b
    For tab completion, add this to ~/.bashrc (zsh_source and fish_source work too):
      eval "$(_LLAMASTEAD_COMPLETE=bash_source llamastead)"
    """


for _command in (fit, status, logs, restart, stop, start, report, bench, compare, tune, client):
    main.add_command(_command)


@main.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Start a folder of your own, to keep in git.

    In a pyinfra repository that you already have, it adds our files and changes none of yours.
    """
    click.echo(initialising.init(directory))


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="[INVENTORY]")
def deploy(words: tuple[str, ...]) -> None:
    """Show the pyinfra command that deploys."""
    given = [word for word in words[:1] if word.endswith(".py")]
    inventory = given[0] if given else "inventory/home.py"
    file = Path("deploy.py")
    with suppress(click.UsageError, Refused):
        inventory = given[0] if given else str(usual_inventory())
        file = initialising.deploy_file(project.folder_at(Path.cwd())).relative_to(Path.cwd())
    command = shlex.join(["pyinfra", inventory, str(file), *words[len(given) :]])
    click.echo(f"A deploy is run by pyinfra:\n  {command}", err=True)
    sys.exit(2)  # a script that relies on it has deployed nothing


@main.command()
@reads_inventory
def plan(inventory: Path, limit: tuple[str, ...], data: dict[str, str], as_json: bool) -> None:
    """Show what a deploy would do on each host, and why. Changes nothing."""
    plans = planning.plan_hosts(*load(inventory, limit, data))
    (planning.print_json if as_json else planning.print_text)(plans)
    sys.exit(any(each.plan.problems for each in plans.values()))


@main.command()
@reads_inventory
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--models", is_flag=True, help="Also pin the newest files of every model.")
@click.option("--keep-llama", is_flag=True, help="Keep the pinned version of llama.cpp.")
@click.option("--check", is_flag=True, help="Report what changed upstream, and write nothing.")
def update(
    inventory: Path,
    limit: tuple[str, ...],
    data: dict[str, str],
    as_json: bool,
    names: tuple[str, ...],
    models: bool,
    keep_llama: bool,
    check: bool,
) -> None:
    """Pin the newest llama.cpp, or newer model files.

    It updates the lock file for llama.cpp, and for the models of the named servers. No host
    changes until the next deploy.
    """
    hosts, folder = load(inventory, limit, data)
    outcome = updating.update(
        hosts, folder, names, all_models=models, llama=not keep_llama, check=check
    )
    click.echo(updating.as_json(outcome) if as_json else updating.as_text(outcome, check))
    sys.exit(check and bool(outcome.moved or outcome.problems))


@main.command()
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def profiles(name: str | None, as_json: bool) -> None:
    """List the ready-made set-ups, or show one in full.

    Those in ./profiles are listed too.
    """
    from llamastead.commands import profiles as showing

    folder = project.folder_at(project.place_of_inventory(Path("inventory")))
    if name is None:
        showing.print_all(folder, as_json)
    else:
        showing.print_one(name, folder, as_json)


# Unknown options are let through, so that the text may begin with one of llama-server's.
@main.command(
    "import", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("command", nargs=-1, metavar="[FILE | 'COMMAND']")
@click.option(
    "--env-file",
    "env_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A copy of a file of variables that the text names, or Compose's .env. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def import_(command: tuple[str, ...], env_files: tuple[Path, ...], as_json: bool) -> None:
    """Turn the set-up that you have into server entries. Runs nothing.

    It reads a llama-server command or script (also of cmd and PowerShell), a systemd unit, a
    docker run line, a compose file, llama-swap's config, or a preset of llama.cpp's router.

    With no argument, or with -, it reads standard input.
    """
    from llamastead.commands.importing import view

    if len(command) > 1:
        raise click.UsageError("Put the command in quotes, or paste it on standard input.")
    if command == ("-h",):
        click.echo(click.get_current_context().get_help())
    else:
        view.print_entry(command[0] if command else "-", env_files, as_json)
