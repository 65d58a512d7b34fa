"""The tasks: which steps each has, and which other tasks must come before it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pyinfra

from llamastead.operations import (
    builder,
    guests,
    llama_cpp,
    lock_file,
    models,
    owner_record,
    prune,
    rollback,
    servers,
    uninstall,
    verify,
    watch,
    workers,
)
from llamastead.operations.gateway import steps as gateway
from llamastead.operations.step import Step
from llamastead.operations.system import accounts, docker, driver, packages
from llamastead.session import guest_map
from llamastead.session.deployment import Deployment, Uninstallation

# A step with its name, or another task that must come first.
Steps = Iterator[tuple[str, Step] | str]


@dataclass(frozen=True)
class Task:
    steps: Callable[[Deployment], Steps]
    adding: bool = True  # it puts something on the host, so it needs free space and the Hub
    kind: type[Deployment] = Deployment


def _guests(host: Deployment) -> Steps:
    if any(map(guest_map.is_hypervisor, host.host.inventory)):
        if host.plan.is_hypervisor or host.settings.guests:
            yield from ("packages", "driver")
        yield "Set up the guests", guests.set_up


def _lock(host: Deployment) -> Steps:
    yield "Pin llama.cpp and the models", lock_file.add_missing_pins


def _packages(host: Deployment) -> Steps:
    yield "Install packages", packages.install
    yield "Pin the driver and CUDA", lock_file.record_choices
    yield "Set up the driver's config files", driver.look_after


def _accounts(host: Deployment) -> Steps:
    yield "Make users and folders", accounts.create
    yield "Record the host's owner and its models", owner_record.mark
    yield "Change the gateway's keys", gateway.set_keys


def _downloads(host: Deployment) -> Steps:
    yield from ("lock", "packages", "accounts")
    yield "Start the downloads", models.start_fetching


def _build(host: Deployment) -> Steps:
    yield from ("lock", "packages", "accounts")
    yield "Build llama.cpp", llama_cpp.build
    yield "Get llama.cpp from its builder", builder.fetch_build
    pin = replace(lock_file.record_choices, concerns=builder.is_concerned)
    yield "Pin the builder's CUDA", pin


def _image(host: Deployment) -> Steps:
    yield "build"
    # The Python API matches hosts' steps by number, so there all hosts get them.
    if host.settings.llama_runtime == "docker" or not pyinfra.is_cli:
        yield "Set up Docker", docker.set_up
        yield "Build the image", docker.build_image


def _models(host: Deployment) -> Steps:
    yield from ("lock", "packages", "accounts")
    yield "Fetch and verify the models", models.fetch


def _driver(host: Deployment) -> Steps:
    yield "packages"
    yield "Load the driver", replace(driver.activate, rolls=True)
    yield "Limit the cards' power", driver.limit_power


def _servers(host: Deployment) -> Steps:
    yield from ("build", "image", "models", "driver")
    yield "Set up the worker", workers.set_up
    yield "Connect the servers to their workers", workers.connect
    yield "Watch for servers that hang", watch.install
    yield servers.name_of_step(host.plan), replace(servers.serve, rolls=True)
    yield gateway.name_of_step(host.plan), gateway.serve
    yield "Remove what no server needs of the workers", workers.tidy
    yield 'Pin the values chosen for "auto"', lock_file.record_fits
    yield "Record what is installed", servers.publish
    yield "Report", servers.summarise


def _rollback(host: Deployment) -> Steps:
    rollback.announce(host)
    yield "Roll back, and prove the servers", rollback.roll_back
    yield "Point the gateway at them", gateway.follow
    yield "Watch for servers that hang", watch.install
    yield "Record what is installed", servers.publish
    yield "Report", rollback.summarise


def _verify(host: Deployment) -> Steps:
    yield "Hash the models again; repair any, and restart its servers", verify.verify


def _prune(host: Deployment) -> Steps:
    yield "Delete unused models and builds", prune.announce(host)


def _uninstall(host: Deployment) -> Steps:
    uninstall.announce(host)
    yield "Remove llamastead", uninstall.uninstall


# In the order of a whole deploy.
DEPLOY = {
    "guests": Task(_guests),
    "lock": Task(_lock),
    "packages": Task(_packages),
    "accounts": Task(_accounts),
    "downloads": Task(_downloads),
    "build": Task(_build),
    "image": Task(_image),
    "models": Task(_models),
    "driver": Task(_driver),
    "servers": Task(_servers),
}
TASKS = DEPLOY | {
    "rollback": Task(_rollback, adding=False),
    "verify": Task(_verify, adding=False),
    "prune": Task(_prune, adding=False),
    "uninstall": Task(_uninstall, adding=False, kind=Uninstallation),
}


def steps_of(
    host: Deployment, task: str, done: set[str]
) -> Iterator[tuple[tuple[int, int], str, Step]]:
    """Each step with its name, and a position that is the same on all hosts. It adds to `done`."""
    if task not in done:
        done.add(task)
        numbers = itertools.count()
        for each in TASKS[task].steps(host):
            if isinstance(each, str):
                yield from steps_of(host, each, done)
            else:
                yield (list(TASKS).index(task), next(numbers)), *each


def has_work(host: Deployment) -> bool:
    done: set[str] = set()
    steps = (step for task in DEPLOY for _, _, step in steps_of(host, task, done))
    return not host.plan.problems and any(step.has_work(host) for step in steps)
