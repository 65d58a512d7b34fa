"""Where this machine reaches a gateway, and what a deploy says of it."""

from collections.abc import Sequence
from dataclasses import replace

from pyinfra.api.host import Host

from llamastead.facts.gateway import Routes
from llamastead.output.client_url import ClientUrl, client_url_of
from llamastead.planning.gateway.plan import SELF_SIGNED
from llamastead.planning.proof.checks import NO_WEB_CHAT
from llamastead.planning.servers.server import ServerPlan
from llamastead.settings.server import Server


def gateway_url(host: Host, routes: Routes, own_address: str) -> ClientUrl:
    alike = Server.model_construct(model="", listen=routes.listen, port=routes.port)
    found = client_url_of(host, alike, own_address)
    return replace(found, url=found.url.replace("http:", "https:", bool(routes.cert)))


def gateway_summary(
    host: Host, routes: Routes, servers: Sequence[ServerPlan], own_address: str
) -> str:
    found = gateway_url(host, routes, own_address)
    lines = [
        f"{host.name}: the gateway serves at {found.url}",
        f"Models: {', '.join(routes.models) or 'none'}. "
        + ("Each needs a key." if routes.keyed else "It asks for no key."),
    ]
    proofs = {each.name: each.installed.proof for each in servers if each.installed}
    bare = {name for name, proof in proofs.items() if proof and NO_WEB_CHAT in proof.notes}
    if chats := [t.model for t in routes.targets if t.role == "chat" and t.model not in bare]:
        lines.append(f"Web chat: {found.url.removesuffix('/v1')}/servers/{chats[0]}/")
    if routes.cert in SELF_SIGNED:
        lines.append('To trust its certificate, run "llamastead client certificate".')
    if found.enclosed:
        lines.append(
            'It answers only inside that container. To reach it from outside, set "listen".'
        )
    elif found.tunnel:
        lines.append(f"From here, reach it through this tunnel: {found.tunnel}")
    return "\n  ".join(lines)
