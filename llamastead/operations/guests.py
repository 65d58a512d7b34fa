"""Makes a hypervisor's guests match their entries, one change and one look at a time."""

import hashlib
from contextlib import suppress

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused, quoted_lines
from llamastead.operations import jobs
from llamastead.operations.step import Changes, Step
from llamastead.operations.system import driver
from llamastead.output import report
from llamastead.planning.guests.guest_plan import GuestPlan, NewContainer
from llamastead.planning.guests.vfio import Vfio
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost
from llamastead.session.deployment import Deployment

POWER_SECONDS = 1000
_NOT_DOWNLOADED = 3  # the status of guest_create.sh


def _changes(deployment: Deployment) -> Changes:
    guests = deployment.plan.guests
    if guests.vfio or any(guest.has_work or guest.unfinished for guest in guests.each):
        yield lambda: _set_up(deployment)


# Every host has this operation, and so a guest's own come after its hypervisor's.
set_up = Step(_changes, resumes=False, always=True)


def _set_up(deployment: Deployment) -> None:
    if vfio := deployment.plan.guests.vfio:
        _free_card(deployment, vfio)
    problems: list[Problem] = []
    for key in [guest.id for guest in deployment.plan.guests.each]:
        try:
            _converge(deployment, key)
        except ConnectionLost:
            raise
        except Refused as refused:
            problems += (problem for problem in refused.problems if problem not in problems)
            deployment.survey_again()
    if problems:
        raise Refused.over(problems)


def _plan_of(deployment: Deployment, key: str) -> GuestPlan:
    plan = deployment.plan
    if found := [guest for guest in plan.guests.each if guest.id == key]:
        return found[0]
    raise Refused.over(plan.problems)


def _converge(deployment: Deployment, key: str) -> None:
    """Proxmox rewrites the config at each change, so each is planned from what the last left."""
    first = plan = _plan_of(deployment, key)

    def look() -> GuestPlan:
        deployment.survey_again()
        return _plan_of(deployment, key)

    if plan.create:
        _create(deployment, plan, plan.create)
        plan = look()
    if sharing := plan.sharing:
        text = script("guest_folder", folder=sharing.folder, owner=sharing.owner, how=sharing.how)
        fix = (
            f'If the file system does not support ACLs, run "chown {sharing.owner} '
            f'{sharing.folder}".'
        )
        _run(deployment, plan, f"let it write to {sharing.folder}", text, fix)
    if plan.options:
        words = _as_flags(plan.options)
        text = script("guest_set", words, tool=plan.tool, id=key, sha1=_sha1(plan.config.text))
        _run(deployment, plan, f"run {plan.tool} set", text)
        plan = look()
    if plan.text:
        _write(deployment, plan, plan.text)
        plan = look()
    if plan.power:
        _power(deployment, plan, None if first.create else first)
        plan = look()
    if plan.second_run:
        raise Refused.over([plan.second_run])
    if plan.power:
        lacks = f"still lacks {', '.join(plan.pending)}" if plan.pending else "has stopped"
        raise Refused(
            f"{plan} {lacks} after its start.",
            "Check its config and the node's journal for the cause.",
        )


def _as_flags(options: dict[str, str]) -> list[str]:
    return [word for key, value in options.items() for word in (f"--{key}", value)]


def _sha1(text: str) -> str:
    """Proxmox's own digest of a config."""
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def _run(deployment: Deployment, plan: GuestPlan, doing: str, text: str, fix: str = "") -> None:
    output = deployment.shell.run(text, POWER_SECONDS)
    if not output.ok:
        raise Refused(
            f"{plan}: could not {doing}:{quoted_lines(output.text.splitlines()[-6:])}",
            f"Fix that error, and deploy again. {fix}".strip(),
        )


def _write(deployment: Deployment, plan: GuestPlan, content: str) -> None:
    text = script("guest_config", id=plan.id, content=content, sha1=_sha1(plan.config.text))
    _run(deployment, plan, "edit its config", text)


def _create(deployment: Deployment, plan: GuestPlan, new: NewContainer) -> None:
    job = f"create-{plan.id}"
    text = script(
        "guest_create",
        _as_flags(new.options),
        id=plan.id,
        template=new.template,
        storages=" ".join(new.storages),
    )
    jobs.start(deployment, job, text)
    result = jobs.wait(deployment, job, str(plan))
    if result.status == _NOT_DOWNLOADED:
        raise result.failure(
            f"{plan}: its template could not be downloaded",
            f"Check that the node can reach download.proxmox.com, and that the storage "
            f"{new.storages[0]} has free space. Then deploy again.",
        )
    if result.status != 0:
        raise result.failure(
            f"{plan} could not be created", 'Correct its "create", and deploy again.'
        )


def _power(deployment: Deployment, plan: GuestPlan, before: GuestPlan | None) -> None:
    """One that does not come back is started as it was `before` this run."""

    def power(restart: bool) -> None:
        text = script("guest_power", id=plan.id, tool=plan.tool, restart="yes" * restart)
        fix = f"Its earlier configs are in {layout.GUESTS}/{plan.id}."
        _run(deployment, plan, "start it", text, fix)

    report.progress(deployment.host, f"{plan}: {plan.power}ing")
    try:
        power(plan.power == "restart")
    except ConnectionLost:
        raise
    except Refused as refused:
        deployment.survey_again()
        node, (problem,) = deployment.survey.hypervisor, refused.problems
        now = {**node.containers, **node.machines}.get(plan.id)  # unless HA has moved it
        if before and now and plan.power == "restart" and plan.id not in node.running:
            with suppress(Refused):
                _write(deployment, GuestPlan(plan.id, plan.tool, now), before.config.text)
                power(restart=False)
                problem = Problem(
                    problem.cause, f"It runs again, with its config as it was. {problem.fix}"
                )
        raise Refused.over([problem]) from None


def _free_card(deployment: Deployment, vfio: Vfio) -> None:
    if vfio.refresh:
        words = [word for pair in vfio.files.items() for word in pair]
        text = script("vfio", words, refresh=vfio.refresh)
        deployment.shell.must("set vfio-pci up", text, driver.INITRAMFS_SECONDS)
    if not deployment.settings.allow_reboot or deployment.host.name == "@local":
        raise Refused(
            "the node needs a reboot to free the card, so no guest was changed. A second run is "
            "needed.",
            'Reboot it, and deploy again. Or set "allow_reboot" to True, and a deploy does both.',
        )
    driver.reboot(deployment, "to free the card")
    if deployment.plan.problems:
        raise Refused.over(deployment.plan.problems)
