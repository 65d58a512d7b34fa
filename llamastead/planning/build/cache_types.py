"""The types of the servers' KV caches, and the kernels that they need."""

from collections.abc import Iterable, Iterator, Sequence

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.planning.decision import Decision
from llamastead.settings.args import value_of
from llamastead.settings.server import Server

FORK = 'A type from a fork needs that fork as "llama_repo".'


def extra_kernels(servers: Iterable[Server]) -> list[str]:
    """GGML_CUDA_FA_QUANTS, if the default lacks a pair. Such a pair is converted at every step."""
    types = table("options")["cache_types"]
    used = {
        f"{k}-{v}"
        for server in servers
        if not _without_flash_attention(server)
        for k, v in _pairs(server)
        if {k, v} <= set(types["with_kernels"])
    }
    if used <= {f"{name}-{name}" for name in types["built_anyway"]}:
        return []
    return sorted(used | {f"{name}-{name}" for name in types["always_named"]})


def check_cache(server: Server) -> None:
    """The binary takes this command line, and fails only when it loads the model."""
    _, value = _pairs(server)[0]
    if _without_flash_attention(server) and value.startswith(("q", "iq")):
        raise Refused(
            f"a V cache of type {value} needs flash attention, which is off.",
            'Remove "flash-attn" or "cache-type-v" from "args".',
        )


def foreign_types(server: Server) -> list[str]:
    """Those that only a fork of llama.cpp may know."""
    upstream = table("options")["cache_types"]["upstream"]
    return sorted({kind for pair in _pairs(server) for kind in pair} - set(upstream))


def doubtful_types(name: str, server: Server) -> Iterator[Decision]:
    """Only a warning, before the long build: the binary has the last word."""
    upstream = table("options")["cache_types"]["upstream"]
    for kind in foreign_types(server):
        reason = f"llama.cpp 1.0.0 has only the types {', '.join(upstream)}. {FORK.rstrip('.')}"
        yield Decision(
            f'server "{name}"', f"the build may reject the cache type {kind}", reason, warning=True
        )


def _without_flash_attention(server: Server) -> bool:
    return (value_of(server.args, "--flash-attn") or "").lower() in ("off", "0", "false")


def _pairs(server: Server) -> list[tuple[str, str]]:
    """The model's K and V types, then its draft's."""

    def given(names: Sequence[str]) -> str:
        values = [server.env[name] for name in names if name in server.env]
        values += [" ".join(option.values) for option in server.args if option.flag in names]
        return values[-1] if values else "f16"

    return [(given(k), given(v)) for k, v in table("options")["cache_types"]["options"]]
