"""What is wrong with a host or a unit although no deploy would change it. Pure functions."""

from collections.abc import Collection, Iterator

from llamastead.base.problems import Problem, size
from llamastead.commands.status.findings import Finding
from llamastead.facts.health import HostHealth, Link, UnitHealth
from llamastead.facts.survey import Survey
from llamastead.planning.gpu import driver_faults
from llamastead.planning.hardware import kernels
from llamastead.planning.plan import Plan
from llamastead.planning.proof.checks import start_failure

LOOP_RESTARTS, LOOP_SECONDS = 3, 900
SWAP_ALLOWED = 32 * 2**20  # what a process never touches again may well be swapped out
NARROW_LANES = 4  # two cards on one board get eight each, and lose little by it
_LESS_RAM = (
    'In "args", lower "cache-ram", "ctx-checkpoints" or "ctx-size"; or free RAM, or take a '
    "smaller quant."
)


def of_host(
    plan: Plan, survey: Survey, health: HostHealth, at_work: Collection[str]
) -> Iterator[Finding]:
    lacking = (
        driver_faults.missing_module(plan.driver, survey, plan.system) if plan.system else None
    )
    if lacking:
        yield Finding("module", lacking)
    # For a driver that is yet to be installed, the fault is only a forecast, and drift says enough.
    if (driver_fault := plan.stack.driver_fault) and not plan.driver.driver_source:
        yield Finding("reboot" if driver_fault.reboot_cures else "driver", driver_fault.problem)
    elif why := _reboot_for(survey, health):
        first = "First build the missing module, or the card will be gone. " * bool(lacking)
        fix = f"{first}Reboot when it suits you: the servers start by themselves."
        yield Finding("reboot", Problem(f"a reboot is pending, for {why}.", fix))
    for address, link, cause in _narrow_links(plan, health):
        if _is_sure(link, address in at_work):
            problem = Problem(
                f"{cause} That slows loading, and prompts while any weights are in RAM.",
                "Move it to the slot nearest the CPU, or reseat it and any riser. If the narrow "
                "link is intended, add --ignore pcie.",
            )
            yield Finding("pcie", problem)


def idle_links(plan: Plan, health: HostHealth, at_work: Collection[str]) -> list[str]:
    return [
        f"{cause} It is idle, and may widen under load."
        for address, link, cause in _narrow_links(plan, health)
        if not _is_sure(link, address in at_work)
    ]


def _narrow_links(plan: Plan, health: HostHealth) -> Iterator[tuple[str, Link, str]]:
    for card in (card for card in plan.cards if not card.integrated):
        link = health.links.get(card.address)
        if link and link.lanes <= NARROW_LANES and link.lanes < link.most:
            lanes = f"x{link.lanes}, although it supports x{link.most}"
            yield card.address, link, f"{card} at {card.address} has a PCIe link of {lanes}."


def _is_sure(link: Link, at_work: bool) -> bool:
    return at_work or 0 < link.slot <= NARROW_LANES


def _reboot_for(survey: Survey, health: HostHealth) -> str | None:
    kernel = kernels.next_kernel(survey)
    # One that was there at the boot and did not run was passed over on purpose.
    is_new = kernel in health.new_kernels or kernel == survey.kernels.pinned
    if is_new and kernel != survey.kernels.running and not survey.os.container:
        return f"the kernel {kernel} ({survey.kernels.running} is running)"
    if health.reboot_for is None:
        return None
    return ", ".join(health.reboot_for[:5]) or "an upgrade that left /run/reboot-required"


def of_unit(name: str, unit: UnitHealth, has_run_out: bool) -> Iterator[Finding]:
    again = f'"llamastead restart {name}" clears this finding.'
    if killed := unit.oom_kills or (unit.kills if has_run_out else ()):
        who = "the kernel killed it" if unit.oom_kills else "it was killed, most likely"
        cause = f"{who} for lack of memory (OOM), {_ago(killed[-1])}."
        yield Finding("oom", Problem(cause, f"{_LESS_RAM} {again}"), name)
    for ago in unit.stalls:
        cause = f"it made no progress, and was restarted {_ago(ago)}."
        fix = (
            f'"llamastead logs {name}", and "dmesg" on the host, show what it was doing. If it '
            f'was only slow, raise "llama_stall_seconds". {again}'
        )
        yield Finding("stall", Problem(cause, fix), name)
    if is_looping(unit):
        count = sum(ago < LOOP_SECONDS for ago in unit.restarts)
        what = f"it is in a restart loop, {count} times in {LOOP_SECONDS // 60} minutes"
        problem = start_failure(name, what, unit.failure).problems[0]
        fix = f"{problem.fix} Once it serves again, {again}"
        yield Finding("restarts", Problem(problem.cause, fix), name)
    if unit.swapped > SWAP_ALLOWED:
        cause = f"{size(unit.swapped)} of its memory is in swap, which makes it slow."
        fix = f'{_LESS_RAM} "mlock" keeps its weights in RAM. {again}'
        yield Finding("swap", Problem(cause, fix), name)


def is_looping(unit: UnitHealth) -> bool:
    return sum(ago < LOOP_SECONDS for ago in unit.restarts) >= LOOP_RESTARTS


def why_down(name: str, unit: UnitHealth, state: str, other_run: bool) -> Problem:
    """For a server that should answer, and does not."""
    if other_run:
        return Problem(
            "it does not answer while a deploy, bench or tune is running on this host.",
            "Wait for that run to finish. If the run has died, the host brings the server back "
            "within a minute.",
        )
    if state == "loading":
        return Problem(
            "it is still loading its model.", f'Wait, or see "llamastead logs {name} --follow".'
        )
    if state == "hung":
        return Problem(
            "it is running, but does not answer.",
            f'Run "llamastead restart {name}".',
        )
    if unit.result in ("", "success") and not unit.restarts:
        return Problem("it is stopped.", f'Run "llamastead start {name}", or deploy.')
    return start_failure(name, "it has failed", unit.failure).problems[0]


def restart_note(unit: UnitHealth) -> list[str]:
    if not unit.restarts or is_looping(unit):
        return []
    return [
        f"It has restarted by itself {len(unit.restarts)} time(s), last {_ago(unit.restarts[-1])}."
    ]


def _ago(seconds: float) -> str:
    return f"{seconds / 3600:.0f} hours ago" if seconds > 5400 else f"{seconds / 60:.0f} min ago"
