"""The gateways that offer the selected hosts' servers, each as it is deployed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from pyinfra.api.host import Host

from llamastead.base.problems import Problem, Refused, did_you_mean
from llamastead.commands.clients.certificate import Certificate, read_certificate
from llamastead.commands.clients.findings import Findings
from llamastead.commands.clients.request import Request
from llamastead.commands.hosts import visit
from llamastead.facts.gateway import Routes
from llamastead.output.client_url import ClientUrl
from llamastead.output.gateway import gateway_url
from llamastead.remote import gateway_api
from llamastead.session.gateway_map import gateway_of, offered_hosts
from llamastead.session.inspection import Inspection, inspect
from llamastead.settings.api_key import KeySource

Offers = dict[Host, list[Host]]  # each gateway's host, and the hosts that it offers


@dataclass(frozen=True)
class DeployedGateway:
    host: Host
    routes: Routes
    client_url: ClientUrl
    certificate: Certificate | None
    is_running: bool
    key_source: KeySource | None = None  # a file's path is absolute
    key: str = field(default="", repr=False)  # empty if it is not known here

    def offers(self, host: Host, name: str) -> bool:
        return any((t.host, t.model) == (host.name, name) for t in self.routes.targets)


def offers_for(hosts: Sequence[Host]) -> Offers:
    """By the settings. One that is not selected counts only for a host that has none that is."""
    every: Offers = {}
    for host in hosts[0].inventory:
        with suppress(Refused):  # reported with that host's other settings
            if gateway := gateway_of(host):
                every[host] = offered_hosts(host, gateway)
    covered = {each for host in hosts for each in every.get(host, ())}
    return {
        host: offered
        for host, offered in every.items()
        if host in hosts or {*offered} & {*hosts} - covered
    }


def read_gateway(inspection: Inspection, found: Findings) -> DeployedGateway | None:
    """None if it is not deployed."""
    host, installed = inspection.host, inspection.survey.gateway.installed
    if not (installed and (routes := installed.routes)):
        return None
    url = gateway_url(host, routes, inspection.survey.guest.address)
    certificate = None
    if routes.cert:
        address = urlsplit(url.url).hostname or ""
        certificate = read_certificate(inspection.shell, routes.cert, address)
    if not (is_running := bool(installed.active and installed.running)):
        cause = f"{host.name}: the gateway is not running."
        found.problems.append(Problem(cause, "A deploy starts it."))
    return DeployedGateway(host, routes, url, certificate, is_running)


def visit_gateways(
    request: Request,
    found: Findings,
    complete: Callable[[DeployedGateway, Inspection, Findings], DeployedGateway] | None = None,
) -> list[DeployedGateway]:
    """For a kind that is about the gateways themselves. It contacts no other host."""
    for host in request.hosts:
        try:
            if settings := gateway_of(host):
                offered_hosts(host, settings)
        except Refused as refused:
            found.problems += refused.about(host.name).problems
    if not (offers := offers_for(request.hosts)) and not found.problems:
        raise Refused(
            f'"{request.kind}" needs a gateway, and the selected hosts have none.',
            'Give a host "llama_gateway": {"listen": "0.0.0.0", "api_key": {"env": "LLAMA_KEY"}, '
            '"tls": "self-signed"}, and deploy.',
        )

    def read(host: Host) -> DeployedGateway:
        inspection = inspect(host, request.folder, adding=False)
        if not (gateway := read_gateway(inspection, found)):
            raise Refused("its gateway is not deployed.", "Deploy first.")
        return complete(gateway, inspection, found) if complete else gateway

    gateways = []
    for host, outcome in visit(list(offers), read).items():
        if isinstance(outcome, Refused):
            found.problems += outcome.about(host.name).problems
        else:
            gateways.append(outcome)
    return gateways


def with_key(
    gateway: DeployedGateway, inspection: Inspection, wanted: str | None, found: Findings
) -> DeployedGateway:
    settings, host = inspection.settings.llama_gateway, gateway.host.name
    if not gateway.routes.keyed:
        if wanted is not None:
            found.hints.append(f"{host}: --key is not used, since the gateway asks for no key.")
        return gateway
    if not (settings and (sources := settings.api_key)):
        raise Refused(
            'the gateway asks for an API key, and the inventory gives it no "api_key".',
            'Put "api_key" back in the inventory, or deploy to remove the key from the gateway.',
        )
    name = next(iter(sources)) if wanted is None else _named(wanted, list(sources))
    if wanted is None and len(sources) > 1:
        found.hints.append(
            f'{host}: this uses the gateway\'s first key, "{name}". '
            f"--key chooses another: {', '.join(list(sources)[1:])}."
        )
    source, key = sources[name], ""
    try:
        key = source.read(inspection.folder)
    except Refused as unread:
        found.hints.append(f"{host}: the gateway: {unread.problems[0].cause}")
    gateway = replace(gateway, key_source=_absolute(source, inspection.folder), key=key)
    found.problems += _check_key(gateway, inspection, name)
    return gateway


def _named(wanted: str, names: list[str]) -> str:
    alike = (name for name in names if name.strip().lower() == wanted.strip().lower())
    if name := wanted if wanted in names else next(alike, None):
        return name
    # Not quoted, since it may be the key itself.
    raise Refused(
        "the gateway has no key of the name that --key gives.",
        f"{did_you_mean(wanted, names)}There are: {', '.join(names)}.",
    )


def _absolute(source: KeySource, folder: Path) -> KeySource:
    is_file = source.kind == "file"
    return KeySource("file", str(source.path(folder).absolute())) if is_file else source


def _check_key(gateway: DeployedGateway, inspection: Inspection, name: str) -> Iterator[Problem]:
    if gateway.key and gateway.is_running:
        listing = gateway_api.Request("/v1/models", key=f"Authorization: Bearer {gateway.key}")
        (reply,) = gateway_api.ask(inspection.shell, gateway.routes, [listing])
        if reply.code in (401, 403):
            yield Problem(
                f'{gateway.host.name}: the gateway does not accept the key "{name}" as this '
                "machine has it.",
                "Put the deployed key back, or deploy this one.",
            )
