"""Takes the named servers one by one, host by host, up to the first failure."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import click
from pyinfra.api.host import Host

from llamastead.base.problems import Refused, printable
from llamastead.commands.control.unit import Outcome, Verb, check, control, is_done
from llamastead.commands.hosts import connected
from llamastead.facts.survey import Survey
from llamastead.operations.gateway.steering import steered_away
from llamastead.planning.hardware.system import check_system
from llamastead.remote.lease import end_lease
from llamastead.session import ownership
from llamastead.session.inspection import Inspection, inspect

_SAID = {
    "restarted": "is restarted, and proven.",
    "started": "is started, and proven.",
    "proven": "was already running, and is now proven.",
    "unchanged": "is already running, and proven.",
    "stopped": "is stopped.",
}


@dataclass(frozen=True)
class Done:
    outcome: Outcome
    members: list[str]
    enabled: bool  # it starts at boot


@dataclass
class HostResult:
    servers: dict[str, Done] = field(default_factory=dict)  # by unit
    problems: list[str] = field(default_factory=list)
    skipped: bool = False


def go_round(verb: Verb, named: Mapping[Host, list[str]], folder: Path, as_json: bool) -> bool:
    """Whether it failed."""
    results: dict[str, HostResult] = {}
    failed = False
    for host, names in named.items():
        result = results[host.name] = HostResult(skipped=failed)
        try:
            for unit, done in () if failed else _visit(host, folder, names, verb):
                result.servers[unit] = done
                if not as_json:
                    click.echo(printable(_words(host, unit, done)))
        except Refused as refused:
            failed, result.problems = True, list(map(str, refused.problems))
            if not as_json:
                click.echo(str(refused.about(host.name)), err=True)
    if as_json:
        click.echo(json.dumps({name: asdict(each) for name, each in results.items()}, indent=2))
    elif skipped := [name for name, each in results.items() if each.skipped]:
        click.echo(f"Left alone after that failure: {', '.join(skipped)}.", err=True)
    return failed


def _visit(
    host: Host, folder: Path, names: Sequence[str], verb: Verb
) -> Iterator[tuple[str, Done]]:
    with connected(host):
        seen = inspect(host, folder, adding=False)
        units = _checked_units(seen, names, verb)
        try:
            is_busy = seen.survey.records.last_lease == "busy"
            if is_busy or not all(is_done(seen, unit, verb) for unit in units):
                # Taking the lease undoes any switch that a dead run has left.
                unfinished = any(old.needs_restart for old in seen.survey.servers.deployed.values())
                if (stale := seen.take_lease()) or unfinished:
                    if not stale:
                        seen.survey_again()
                    units = _checked_units(seen, names, verb)
            for index, unit in enumerate(units):
                with _about(unit):
                    if index:  # the one before may have taken its port
                        seen.survey_again()
                        check(seen, unit, verb)
                    needless = not seen.shell.lease or is_done(seen, unit, verb)
                    with steered_away(seen, [] if needless else [unit]):
                        outcome = "unchanged" if needless else control(seen, unit, verb)
                old = seen.survey.servers.deployed[unit]
                yield unit, Done(outcome, _members(seen.survey, unit), old.at_boot)
        finally:
            end_lease(seen.shell)


def _checked_units(host: Inspection, names: Sequence[str], verb: Verb) -> list[str]:
    """The plan's other problems are about a deploy, and do not stand in the way."""
    check_system(host.settings, host.survey)
    if foreign := list(ownership.problems(host.host, host.folder, host.settings, host.survey)):
        raise Refused.over(foreign)
    units = list(dict.fromkeys(installed_unit(host.survey, name) for name in names))
    for unit in units:
        with _about(unit):
            check(host, unit, verb)
    return units


def installed_unit(survey: Survey, name: str) -> str:
    """Until a deploy, a server may be in another unit than the settings say."""
    deployed = survey.servers.deployed
    having = [
        unit
        for unit, old in deployed.items()
        if old.generation and name in (unit, *_members(survey, unit))
    ]
    if not having:
        raise Refused(f'server "{name}": it is not deployed.', "Deploy first.")
    # A failed move into or out of a swap group leaves both.
    return max(having, key=lambda unit: deployed[unit].serving)


def _members(survey: Survey, unit: str) -> list[str]:
    launch = survey.servers.deployed[unit].launch
    return list(launch.members) if launch else []


@contextmanager
def _about(unit: str) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise refused.about(f'server "{unit}"') from None


def _words(host: Host, unit: str, done: Done) -> str:
    lines = [f'{host.name}: "{unit}" {_SAID[done.outcome]}']
    if done.members:
        members = ", ".join(f'"{member}"' for member in done.members)
        lines.append(f"It is a swap group, so that goes for all of its members: {members}.")
    if done.outcome == "stopped" and done.enabled:
        lines.append(
            f'It stays stopped until "llamastead start {unit}", a deploy or a reboot. To keep it '
            f'stopped, give {"its members" if done.members else "it"} "enabled": False and deploy.'
        )
    elif done.outcome != "stopped" and not done.enabled:
        lines.append("It is not enabled, so it will not start at boot.")
    return "\n  ".join(lines)
