"""Plans the guests that a hypervisor is about to create or give a card. Changes nothing."""

from dataclasses import replace
from pathlib import Path

from llamastead.base.problems import Problem, Refused, Unreachable
from llamastead.facts.survey import Survey
from llamastead.formats.gguf import Fetch
from llamastead.planning.decision import Decision
from llamastead.planning.guests.foresight import Foresight, is_foreseeable
from llamastead.planning.guests.hypervisor import GuestHosts
from llamastead.planning.models.files import ModelFile, own_files
from llamastead.planning.plan import Plan
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell
from llamastead.session.folder_files import FolderFiles
from llamastead.session.model_sources import ModelSources
from llamastead.session.sizing import Sizing
from llamastead.upstream.pins import Resolver


def foresee(
    shell: Shell, folder: Path, resolver: Resolver, node: Survey, plan: Plan, hosts: GuestHosts
) -> dict[str, Plan]:
    """By the guests' names in the inventory. It adds their problems to the hypervisor's `plan`."""
    plans = {}
    for guest in plan.guests.each:
        if (host := hosts.get(guest.id)) and is_foreseeable(guest, host):
            shared, target = node.hypervisor.folders.get(guest.id), host.settings.llama_models_dir
            text = script(
                "guest_outlook",
                [path for path in own_files(host.settings) if path.startswith(f"{target}/")],
                host_name=host.name,
                models_dir=shared.path if shared else "",
                target=target,
            )
            said = shell.must(f"look at what {guest} will have", text).sections
            foresight = Foresight(guest, host, node, plan, said)
            own = plans[host.name] = _plan(foresight, shell, folder, resolver)
            plan.problems += (Problem(f"guest {guest.id}: {p.cause}", p.fix) for p in own.problems)
    return plans


def _plan(foresight: Foresight, shell: Shell, folder: Path, resolver: Resolver) -> Plan:
    name, settings = foresight.host.name, foresight.host.settings
    if unpinned := resolver.find(settings)[1]:
        return Plan(waits=True, problems=unpinned)
    sources = ModelSources(name, settings, shell)
    sizing = _SizingOnNode(name, shell, sources, resolver.fitted.get(name, {}))
    sizing.mount = settings.llama_models_dir, foresight.shared_folder or ""
    files = FolderFiles(settings, folder).hashes(foresight.survey(), needs_secrets=True)

    def planned() -> Plan:
        return foresight.plan(sizing.knowledge, resolver.hosts.get(name), files)

    plan = planned()
    findings = _ask_the_hub(foresight, sources, plan)
    while sizing.learn(plan):
        plan = planned()
    plan.note(findings)
    return plan


def _ask_the_hub(
    foresight: Foresight, sources: ModelSources, plan: Plan
) -> list[Problem | Decision]:
    if not (foresight.unknown or foresight.shared_folder):
        return list(sources.look_ahead(plan))
    # It may have a copy that we cannot see, so a file that the Hub withholds is no problem yet.
    demands = plan.budget.demands.values() if plan.budget else ()
    for file in (file for demand in demands for file in demand.files.all):
        try:
            if file.action == "fetch":
                sources.locate(file)
        except Refused as refused:
            if isinstance(refused, Unreachable):
                break
    return []


class _SizingOnNode(Sizing):
    """Reads a file of the guest's shared folder where the hypervisor has it."""

    mount: tuple[str, str]  # the folder in the guest, and on the hypervisor

    def _opened(self, file: ModelFile) -> Fetch:
        if file.action != "fetch":
            target, source = self.mount
            file = replace(file, path=source + file.path.removeprefix(target), action="keep")
        return super()._opened(file)
