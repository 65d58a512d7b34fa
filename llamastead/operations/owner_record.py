"""Notes on the host whose it is, and tells hosts that share its models folder what it needs."""

import posixpath
import re

from llamastead.base.project import ID_NAME
from llamastead.facts.installed import Owner
from llamastead.operations.step import Changes, step
from llamastead.output import report
from llamastead.planning.models.unused_files import needed_folders
from llamastead.remote.scripts import script
from llamastead.session import ownership
from llamastead.session.deployment import Deployment


@step
def mark(deployment: Deployment) -> Changes:
    survey, settings, plan = deployment.survey, deployment.settings, deployment.plan
    if not (plan.build or plan.gateway):
        return
    own_id, owner = ownership.read_id(deployment.folder), survey.records.owner
    is_ours = owner and (owner.folder, owner.host) == (own_id, deployment.host.name)
    # Under "llama_locked" no file is written here, and an id that is not kept would lock us out.
    takes_host = not is_ours and bool(own_id or not settings.llama_locked)
    disk, needed = survey.storage.disks.get(settings.llama_models_dir), needed_folders(plan)
    tells = bool(disk and disk.writable and not needed <= survey.models.in_use)
    launches = filter(None, (each.launch for each in survey.servers.deployed.values()))
    stored = (p for each in launches for p in each.files if re.search(r"/[0-9a-f]{64}/[^/]+$", p))
    folders = {*survey.models.folders, settings.llama_models_dir}
    folders |= {posixpath.dirname(posixpath.dirname(path)) for path in stored}

    def write() -> None:
        record = ""
        if takes_host:
            ours = ownership.ensure_id(deployment.folder)
            record = Owner(ours, deployment.host.name, str(deployment.folder)).to_json()
            if not own_id:
                report.progress(deployment.host, f"wrote {ID_NAME}: commit it")
        values = {"owner": record, "folders": "\n".join(sorted(folders)), "tells": "yes" * tells}
        is_renamed = takes_host and owner and owner.host not in deployment.host.inventory.hosts
        values["old_name"] = owner.host if owner and is_renamed and owner.folder == own_id else ""
        text = script("mark", sorted(needed), **values, **deployment.model_sources.store)
        deployment.shell.must("record the host's owner and its models", text)

    if (
        takes_host
        or tells
        or folders != survey.models.folders
        or "variables-exposed" in survey.os.traits
    ):
        yield write
