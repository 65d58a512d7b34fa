"""llama-server's arguments for one server, in the words that one build understands."""

from llamastead.base import layout
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.formats.links import rpc_devices
from llamastead.formats.lora_options import write_adapters
from llamastead.formats.quants import is_head
from llamastead.planning.capacity.demand import Demand
from llamastead.planning.models.files import ModelFile, ServerFiles
from llamastead.planning.servers.placement import Placement
from llamastead.planning.servers.server import direct_address
from llamastead.planning.servers.translation import ALL_LAYERS, Known, translate
from llamastead.settings.args import Option, Options
from llamastead.settings.lora import LORA_FLAGS
from llamastead.settings.server import PROOF_VERBOSITY, Server


def command_line(
    name: str,
    server: Server,
    files: ServerFiles,
    placement: Placement,
    has_cards: bool,
    known: Known,
    threads: int | None = None,
    added: Options = (),
) -> Options:
    options = list(translate(server, known).options)
    flags = {option.flag for option in options}

    def add(flag: str, *values: object) -> None:
        if flag not in flags:
            options.append(Option(flag, tuple(map(str, values))))
            flags.add(flag)

    def has(flag: str) -> bool:
        return known is None or flag in known

    # Repacking copies weights into memory that llama.cpp does not lock.
    if server.mlock and "--repack" not in flags and has("--no-repack"):
        add("--no-repack")

    # A named device makes a start without it fail. Otherwise llama.cpp would take the CPU.
    if placement.workers:
        options[:] = [option for option in options if option.flag != "--device"]
        flags.discard("--device")
        add("--rpc", ",".join(link.endpoint for link in placement.workers))
        add("--device", ",".join([*rpc_devices(placement.workers), *placement.devices]))
        # Otherwise the first worker would get the projector.
        is_placed = flags & {"-mmdev", "--no-mmproj-offload"}
        if files.projector and placement.devices and not is_placed and has("--mmproj-device"):
            add("--mmproj-device", placement.devices[-1])
        # It has nothing left to choose, and each of its trial loads would start the workers anew.
        if "--ctx-size" in flags and "-fit" not in flags and has("--fit"):
            add("--fit", "off")
    elif has_cards:
        add("--device", ",".join(placement.devices) or "none")
    if placement.offloads and placement.layers is not None:
        add("--n-gpu-layers", ALL_LAYERS)
    if threads and "LLAMA_ARG_THREADS" not in server.env:
        add("--threads", threads)
    for option in added:
        add(option.flag, *option.values)
    if "--verbose" not in flags:
        add("--verbosity", PROOF_VERBOSITY)
    add("--model", files.weights[0].path)
    if files.projector:
        add("--mmproj", files.projector.path)
    if files.draft:
        add("--model-draft", files.draft[0].path)
        # Left unsaid, llama.cpp loads a plain draft model and never uses it.
        if has("--spec-type"):
            add("--spec-type", _draft_kind(files.draft[0]))
    if files.adapters and not flags & {*LORA_FLAGS}:
        # Lists of adapters came at about the same time as this option.
        takes_lists = known is None or bool(known & {"--ui-config", "--webui-config"})
        options += write_adapters([(f.path, scale) for f, scale in files.adapters], takes_lists)
    add("--alias", name)
    listen, port = direct_address(server)
    add("--host", listen)
    add("--port", port)
    if server.api_key:
        add("--api-key-file", layout.key_file(name))
    return tuple(options)


def added_options(demand: Demand | None, known: Known) -> Options:
    """The stall check reads /metrics. A draft's header may tell what its name does not."""
    options = [Option("--metrics", ())]
    draft = demand.model.draft if demand and demand.model else None
    if (
        demand
        and draft
        and draft.is_drafter
        and _draft_kind(demand.files.draft[0]) == "draft-simple"
    ):
        special = draft.architecture in table("options")["special_drafts"]
        kind = Option("--spec-type", (f"draft-{draft.architecture if special else 'mtp'}",))
        options += [kind] * (known is None or kind.flag in known)
    return tuple(options)


def threads_for(survey: Survey) -> int | None:
    """llama.cpp counts the host's cores, even in a container that has fewer."""
    return (
        survey.cpu.cores
        if survey.os.container and survey.cpu.cores < survey.cpu.physical_cores
        else None
    )


def _draft_kind(file: ModelFile) -> str:
    name = f"{file.origin.repo}/{file.name}" if file.origin else file.name
    special = next((k for k in table("options")["special_drafts"] if k in name.lower()), None)
    return f"draft-{special or ('mtp' if is_head(file.name) else 'simple')}"
