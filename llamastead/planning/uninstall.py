"""What leaving a host takes away, and what it leaves."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.base.problems import Refused, size
from llamastead.facts.stored_files import StoredFiles
from llamastead.facts.survey import Survey
from llamastead.planning.build.docker_image import TOOLKIT
from llamastead.planning.decision import Decision
from llamastead.planning.gpu import host_driver, wake
from llamastead.planning.models.files import check_mounted
from llamastead.planning.models.unused_files import (
    SharedModels,
    is_model,
    is_source,
    others_needs,
    reason_to_keep,
)
from llamastead.planning.package_manager import package_managers
from llamastead.planning.servers.installed import PROGRAMS
from llamastead.settings.host import Settings

_DOCKER = ("docker.io", "docker-cli", "docker-compose", "docker-compose-v2", TOOLKIT)
_NGINX = ("nginx", "libnginx-mod-http-js")
# The host's package sources, and the user's own containers and sites, may have come to need these.
STAYING_PACKAGES = (
    "ca-certificates",
    "openssl",
    "openssh-client",
    "openssh-server",
    *_DOCKER,
    *_NGINX,
)
_PROGRAMS = (
    layout.CURRENT,
    layout.INSTALLED,
    layout.GUARD,
    layout.GUARD_UNIT,
    layout.WATCH,
    layout.WATCH_UNIT,
    layout.GATEWAY,
    layout.GATEWAY_KEYS,
    layout.GATEWAY_UNIT,
    *(layout.WORKER, layout.WORKER_KEYS, layout.WORKER_SOCKET, layout.WORKER_UNIT),
    *(layout.LINKS, layout.LINK_KEYS, layout.LINK_SOCKET, layout.LINK_UNIT),
    layout.OWNER,
    layout.COPIES,
    layout.SWITCHES,
    layout.GENERATIONS,
    layout.LAUNCHERS,
    layout.COMPOSE,
    layout.BUILDS,
    layout.TOOLS,
    layout.DOWNLOADS,
    *(
        f"{layout.CACHE}/{name}"
        for name in ("build", "ccache", "exports", "image", "servers", "worker")
    ),
    *(f"{layout.STATE}/{name}" for name in ("servers", "missed-chats")),
)
_SOURCES = tuple(path for each in package_managers() for path in each.own_sources)
_DRIVER_RECORDS = (layout.DRIVER_RECORD, layout.OLD_DRIVER, f"{layout.STATE}/rebooted")
_MODEL_RECORDS = (f"{layout.STATE}/verified", layout.MODEL_FOLDERS)
PATHS = (
    *_PROGRAMS,
    *_SOURCES,
    *_DRIVER_RECORDS,
    layout.LOGS,
    layout.ADDED_PACKAGES,
    *_MODEL_RECORDS,
)


@dataclass(frozen=True)
class Removal:
    servers: tuple[str, ...]
    paths: tuple[str, ...]
    accounts: tuple[str, ...]
    models: tuple[str, ...]
    packages: bool
    driver: tuple[str, ...] | None  # its packages, if it goes
    driver_files: tuple[str, ...]  # our files around it
    records: tuple[str, ...]  # these go last, so that an interrupted run can be finished
    decisions: tuple[Decision, ...]

    def __bool__(self) -> bool:
        lists = (
            self.servers,
            self.paths,
            self.accounts,
            self.models,
            self.driver_files,
            self.records,
        )
        return any(lists) or self.packages or self.driver is not None


def plan_removal(
    settings: Settings,
    survey: Survey,
    stored_files: StoredFiles,
    present: Collection[str],
    accounts: tuple[str, ...],
    added: Collection[str],
    shared_models: SharedModels,
) -> Removal:
    def existing(*paths: str) -> tuple[str, ...]:
        return tuple(path for path in paths if path in present)

    decisions = []

    def note(choice: str, reason: str) -> None:
        decisions.append(Decision("uninstall", choice, reason))

    links = (f"{layout.ON_PATH}/{program}" for program in PROGRAMS)
    paths = (
        *(
            link
            for link in links
            if survey.builds.links.get(link, "").startswith(f"{layout.CURRENT}/")
        ),
        *existing(*_PROGRAMS),
    )
    theirs = [settings.llama_models_dir, settings.llama_model_archive or ""]
    for folder in (*theirs, *settings.llama_model_sources):
        if inside := [path for path in paths if f"{folder}/".startswith(f"{path}/")]:
            raise Refused(
                f"{folder} is inside {inside[0]}, which the uninstall deletes.",
                "Move it elsewhere first.",
            )
    if survey.servers.deployed:
        note(
            f"stop and remove {', '.join(survey.servers.deployed)}",
            "llamastead deployed them; your systemd drop-ins stay",
        )
    if survey.gateway.installed:
        note("stop and remove the gateway", "llamastead deployed it")
    if survey.worker.files:
        note("stop and remove the worker", "llamastead deployed it; a server that uses it stops")
    for folder in dict.fromkeys(map(posixpath.dirname, paths)):
        names = ", ".join(posixpath.basename(p) for p in paths if posixpath.dirname(p) == folder)
        note(f"delete from {folder}: {names}", "llamastead created them")
    if accounts:
        note(f"delete the users {', '.join(accounts)}", "llamastead created them")
    if packages := layout.ADDED_PACKAGES in present:
        names = ", ".join(name for name in added if name not in STAYING_PACKAGES)
        note(
            f"purge {names} and what came with them",
            "llamastead installed them; any that another package needs will stay",
        )
    if set(_NGINX) & set(added):
        note("keep nginx's packages", "your own sites may use them")
    if set(_DOCKER) & set(added):
        note("keep Docker, without our images", "your own containers may use it")

    if settings.llama_remove_models:
        check_mounted(survey)
    # While our servers run, they are among the users. This is planned again once they are gone.
    in_use = {"": "" if survey.servers.deployed else stored_files.in_use} | others_needs(
        stored_files, shared_models
    )
    models = [
        item
        for item in stored_files.items
        if is_model(item) and reason_to_keep(item, in_use) is None and not is_source(item, settings)
        if item.path not in stored_files.linked.splitlines()
    ]
    for item in filter(is_model, stored_files.items) if settings.llama_remove_models else ():
        if reason := reason_to_keep(item, in_use):
            note(f"keep {item.path}", reason)
    amount = f"{size(sum(item.size for item in models))} of models"
    if models and settings.llama_remove_models:
        note(
            f"delete {amount}",
            '"llama_remove_models" is set; your own files stay, as do those that you use elsewhere',
        )
    elif models:
        note(f"keep {amount}", "models stay unless you add --data llama_remove_models=true")

    if "old-driver-copied" in survey.os.traits and not settings.llama_remove_driver:
        raise Refused(
            "a replacement of the driver has not finished, and the host may have none.",
            'Run "pyinfra INVENTORY tasks/packages.py" first, to finish or undo the replacement.',
        )
    driver = host_driver.find_host_driver(survey)
    ours = bool(driver and driver.ours)
    staying = ours and not settings.llama_remove_driver
    users = [key for key, config in survey.hypervisor.containers.items() if config.uses_nvidia]
    if ours and not staying and (stranded := set(users) - set(settings.nvidia_strand_guests)):
        raise Refused(
            f"without the driver, container {', '.join(sorted(stranded))} would lose the card, "
            "and one that gets the card through a devN option would not start.",
            'Take the card out of its config first, or name it in "nvidia_strand_guests".',
        )
    if settings.guests:
        note("leave the guests and their configs as they are", "an uninstall never changes a guest")
    if staying:
        note(
            "keep the driver, and our files around it",
            "the driver stays unless you add --data llama_remove_driver=true",
        )
    elif ours:
        note(
            "remove the driver",
            '"llama_remove_driver" is set; the driver stays loaded until you reboot',
        )
    elif driver and (
        survey.driver.library or host_driver.parts(survey)
    ):  # not just a loaded module
        note("keep the driver", "we did not install it")
    # Debian's own driver, though not ours, may be updated from the components that we added.
    sources = (
        () if staying or (driver and not ours and driver.driver_source) else existing(*_SOURCES)
    )
    return Removal(
        servers=tuple(survey.servers.deployed),
        paths=paths,
        accounts=accounts,
        models=tuple(item.path for item in models) if settings.llama_remove_models else (),
        packages=packages,
        driver=tuple(host_driver.parts(survey)) if ours and not staying else None,
        driver_files=tuple(
            path for path in survey.driver.files if path in wake.FILES or not staying
        ),
        records=(
            *sources,
            *existing(layout.LOGS),
            *(() if staying else existing(*_DRIVER_RECORDS)),
            *(existing(*_MODEL_RECORDS) if settings.llama_remove_models else ()),
        ),
        decisions=tuple(decisions),
    )
