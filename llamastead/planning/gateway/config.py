"""A gateway's files, as text."""

import hashlib
import ipaddress
import json
import posixpath
import shlex
from dataclasses import dataclass
from functools import cache

from llamastead.base import layout
from llamastead.base.project import KIT
from llamastead.facts.gateway import Routes, Target
from llamastead.planning.servers.server import ANY_ADDRESS
from llamastead.planning.servers.unit import render

LARGEST_BODY = 64  # MiB
# Those whose JSON names a model, with or without /v1.
_ENDPOINTS = (
    "chat/completions",
    "chat/completions/input_tokens",
    "completions?",
    "responses",
    "responses/input_tokens",
    "messages",
    "messages/count_tokens",
    "embeddings?",
    "rerank",
    "reranking",
    "infill",
    "tokenize",
    "detokenize",
    "apply-template",
    "audio/speech",
)
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 502: "server_error"}
CLIENTS, CLIENT_KEY, METRICS_KEY = "clients.json", "client.key", "metrics.key"


@dataclass(frozen=True)
class GatewayGeneration:
    name: str
    files: dict[str, str]

    @property
    def unit(self) -> str:
        return self.files["unit"]


def secret_path(name: str) -> str:
    return f"{layout.GATEWAY_KEYS}/{name}"


def key_file(target: Target) -> str:
    return layout.key_file(target.unit) if target.is_local else secret_path(f"{target.id}.key")


def socket(target: Target, last: bool = False) -> str:
    """The `last` resort is taken even while a deploy is steering requests away from it."""
    return f"{layout.GATEWAY_RUN}/{target.id}{'-last' * last}.sock"


def mark(unit_id: str) -> str:
    return f"{layout.GATEWAY_RUN}/{unit_id}.avoid"


def own_url(routes: Routes) -> str:
    """As seen from the host itself."""
    return routes.url(ANY_ADDRESS.get(routes.listen, routes.listen))


@cache
def _program() -> str:
    return (KIT / "templates/gateway.js").read_text(encoding="utf-8")


def generation_of(routes: Routes) -> GatewayGeneration:
    pools = {name: f"pool-{number}" for number, name in enumerate(routes.models)}
    on_loopback = ipaddress.ip_address(routes.listen).is_loopback
    address = routes.url(routes.listen).partition("//")[2]
    config = render(
        "gateway.conf.j2",
        routes=routes,
        models=routes.models,
        pools=pools,
        units={target.id: target for target in routes.targets}.values(),
        address=address,
        user=layout.GATEWAY_USER,
        run=layout.GATEWAY_RUN,
        largest_body=LARGEST_BODY,
        endpoints=_ENDPOINTS,
        error_types=_ERROR_TYPES,
        key_file=key_file,
        socket=socket,
        closed=layout.closed_mark,
        failed=layout.failed_mark,
        mark=lambda target: mark(target.id),
    )
    files = {
        "nginx.conf": config,
        "gateway.js": _program(),
        "routes.json": routes.to_json(),
        "url": own_url(routes) + "\n",
        "hash-tls": shlex.join(["sha256sum", routes.cert, routes.key]) * bool(routes.cert) + "\n",
        "address": address + "\n",
        "unit": render(
            "gateway.service.j2",
            folder=f"{layout.GATEWAY}/current",
            user=layout.GATEWAY_USER,
            run=posixpath.basename(layout.GATEWAY_RUN),
            needs_network=not on_loopback,
        ),
    }
    name = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12]
    for_script = {
        "generation": name,
        "keyed": routes.keyed,
        "loopback": on_loopback,
        "clients": secret_path(CLIENTS),
        "metrics_key": secret_path(METRICS_KEY),
        "models": pools,
    }
    files["routes.js"] = f"export default {json.dumps(for_script, indent=2)};\n"
    return GatewayGeneration(name, files)
