"""The models that the inventory's other hosts may take from a folder shared with this one."""

from contextlib import suppress

from llamastead.base.problems import Refused
from llamastead.planning.models.files import folder_of
from llamastead.planning.models.unused_files import SharedModels
from llamastead.session.deployment import Deployment
from llamastead.settings.host import read_settings


def shared_models(deployment: Deployment) -> SharedModels:
    """By the lock file alone, so it needs neither them nor the Hub."""
    found = {}
    for host in (other for other in deployment.host.inventory if other is not deployment.host):
        with suppress(Refused):
            settings = read_settings(host.data.dict(), deployment.folder)
            locked = settings.model_copy(update={"llama_locked": True})
            pins = deployment.resolver.find(locked)[0].models.values()
            groups = (g for pin in pins for g in (pin.files, *zip(pin.mmproj.values())))
            found[host.name] = [folder_of(group) for group in groups]
    return found
