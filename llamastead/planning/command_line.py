"""llama-server's arguments for one server, in the words that one build understands."""

from llamastead import layout
from llamastead.planning.models import ModelFile, ServerFiles
from llamastead.planning.placement import ALL_LAYERS, Placement
from llamastead.quants import is_head
from llamastead.settings.args import Option
from llamastead.settings.server import PROOF_VERBOSITY, Server
from llamastead.tables import table


def command_line(
    name: str,
    server: Server,
    files: ServerFiles,
    placement: Placement,
    has_cards: bool,
    known: frozenset[str] | None,
) -> list[str]:
    """`known` is the build's options. Until it exists, we plan for today's."""
    options = [turned for option in server.args if (turned := _switch(option, known))]
    flags = {option.flag for option in options}

    def add(flag: str, *values: object) -> None:
        if flag not in flags:
            options.append(Option(flag, tuple(map(str, values))))

    if known is None or "--load-mode" in known:
        mapped = "--no-mmap" not in flags
        options = [option for option in options if option.flag not in ("--mmap", "--no-mmap")]
        if server.mlock or not mapped:
            add("--load-mode", ("mmap+mlock" if mapped else "mlock") if server.mlock else "none")
    elif server.mlock:
        add("--mlock")
    # Repacking copies weights into memory that llama.cpp does not lock.
    if server.mlock and "--repack" not in flags and (known is None or "--no-repack" in known):
        add("--no-repack")

    # A named device makes a start without it fail. Otherwise llama.cpp would take the CPU.
    if has_cards:
        add("--device", ",".join(placement.devices) or "none")
    if placement.devices:
        add("--n-gpu-layers", ALL_LAYERS)
    if "--verbose" not in flags:
        add("--verbosity", PROOF_VERBOSITY)
    add("--model", files.weights[0].path)
    if files.projector:
        add("--mmproj", files.projector.path)
    if files.draft:
        add("--model-draft", files.draft[0].path)
        # Left unsaid, llama.cpp loads a plain draft model and never uses it.
        if known is None or "--spec-type" in known:
            add("--spec-type", _draft_kind(files.draft[0]))
    add("--alias", name)
    add("--host", server.listen)
    add("--port", server.port)
    if server.api_key:
        add("--api-key-file", layout.key_file(name))
    return [word for option in options for word in (option.flag, *option.values)]


def _draft_kind(file: ModelFile) -> str:
    name = f"{file.origin.repo}/{file.name}" if file.origin else file.name
    special = next((k for k in table("options")["special_drafts"] if k in name.lower()), None)
    return f"draft-{special or ('mtp' if is_head(file.name) else 'simple')}"


def _switch(option: Option, known: frozenset[str] | None) -> Option | None:
    """False gives the opposite flag, or nothing where the option has none."""
    if not option.off:
        return option
    name = option.flag.lstrip("-")
    opposite = f"--{name[3:]}" if name.startswith("no-") else f"--no-{name}"
    if known is None or opposite in known or opposite == "--no-mmap":
        return Option(opposite)
    # An unknown name is kept, so that the binary rejects it.
    return None if option.flag in known or opposite == "--mmap" else Option(option.flag)
