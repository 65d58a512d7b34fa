"""The lock file is written by an operation, so that --dry leaves it alone."""

from llamastead.base.project import LOCK_NAME
from llamastead.formats.lock_file import Lock, add_to_lock, read_lock
from llamastead.operations.step import Changes, controller_step
from llamastead.session.deployment import Deployment


@controller_step
def add_missing_pins(deployment: Deployment) -> Changes:
    path = deployment.folder / LOCK_NAME
    current = read_lock(path)
    if current.overlaid(deployment.pins) != current:
        yield lambda: add_to_lock(path, deployment.pins)


@controller_step
def record_fits(deployment: Deployment) -> Changes:
    """After the servers, since the build has measured the memory by then."""
    path, name, budget = deployment.folder / LOCK_NAME, deployment.host.name, deployment.plan.budget
    pins = budget.pins if budget and not deployment.settings.llama_locked else {}
    if pins and not pins.items() <= read_lock(path).fitted.get(name, {}).items():
        yield lambda: add_to_lock(path, Lock(fitted={name: pins}), move=True)


@controller_step
def record_choices(deployment: Deployment) -> Changes:
    """After the packages, since only then is it known what apt had."""
    path, name = deployment.folder / LOCK_NAME, deployment.host.name
    # A builder's toolkit is certain only once its build is here.
    pin = None if deployment.plan.order else deployment.plan.stack.pin
    if pin and not deployment.settings.llama_locked and read_lock(path).hosts.get(name) != pin:
        yield lambda: add_to_lock(path, Lock(hosts={name: pin}), move=True)
