"""Where a host differs from its inventory and the lock file: what a deploy would change."""

from collections.abc import Iterator

from llamastead.base.problems import Problem
from llamastead.commands.status.findings import Finding
from llamastead.facts.survey import Survey
from llamastead.planning.plan import Plan
from llamastead.planning.servers.server import ServerPlan
from llamastead.planning.servers.steps import HUNG, NOT_RUNNING, UNFINISHED

_DEPLOY = (
    'Deploy, or undo your changes to the settings and the lock file. "llamastead plan" shows all '
    "changes."
)


def drift(plan: Plan, survey: Survey) -> Iterator[Finding]:
    for problem in [*plan.problems, *plan.blockers.values()]:
        yield Finding("refused", problem)
    if plan.problems:
        return
    for cause in _of_host(plan):
        yield Finding("drift", Problem(f"{cause}.", _DEPLOY))
    for name in plan.retired:
        cause = (
            "it is installed, but the inventory no longer has it as a server of its own or as a "
            "swap group."
        )
        yield Finding("drift", Problem(cause, _DEPLOY), name)
    for server in plan.servers:
        for cause in _of_server(server, survey):
            yield Finding("drift", Problem(f"{cause}.", _DEPLOY), server.name)
    for guest in plan.guests.each:
        if guest.pending and not (guest.options or guest.text):
            cause = f"{guest} needs a restart for: {', '.join(dict.fromkeys(guest.pending))}."
            yield Finding("reboot", Problem(cause, "Restart that guest from this host."))
        elif guest.has_work or guest.unfinished:
            cause = f"{guest} {guest.unfinished or 'lacks some of what its entry asks for'}."
            yield Finding(
                "drift", Problem(cause, guest.second_run.fix if guest.second_run else _DEPLOY)
            )


def _of_host(plan: Plan) -> Iterator[str]:
    if plan.driver.driver_source:
        yield f"a deploy would {plan.driver.decision.choice}"
    elif missing := plan.packages.missing:
        yield f"it lacks the packages {', '.join(missing)}"
    elif changed := plan.stack.driver_files.changes:
        yield f"a deploy would change {', '.join(changed)}"
    if unmet := plan.stack.driver_files.unmet_limits:
        yield f'the card at {", ".join(unmet)} is not set to its "nvidia_power_limit"'
    if plan.guests.vfio:
        yield "a card is not yet bound to vfio-pci for its virtual machine"
    if plan.docker and plan.docker.settings:
        yield "Docker's daemon.json lacks NVIDIA's runtime"
    if (
        plan.docker
        and not plan.docker.image.present
        and all(s.action == "keep" for s in plan.servers)
    ):
        yield f"the image {plan.docker.image.tag} is gone"


def _of_server(server: ServerPlan, survey: Survey) -> Iterator[str]:
    if server.installed is None:
        yield "it is not deployed"
        return
    is_paused = server.reason == UNFINISHED and survey.records.last_lease == "busy"
    if (
        server.action not in ("keep", "prove")
        and server.reason not in (NOT_RUNNING, HUNG)
        and not is_paused
    ):
        verb = {"start": "restart", "install": "reinstall"}.get(server.action, server.action)
        yield f"a deploy would {verb} it, since {server.reason}"
    if server.installed.generation != server.generation.name:
        return
    build = server.program.rpartition("/")[0]
    if build not in survey.builds.options:
        yield f"its build {build} is gone or damaged"
    for file in (file for file in server.files.all if file.action != "keep"):
        fate = "has changed since it was verified" if file.action == "check" else "is gone"
        yield f"{file.path} {fate}"
