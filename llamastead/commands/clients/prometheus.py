"""Prometheus's config and alert rules, for the metrics that gateways offer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import indent
from urllib.parse import urlsplit

import yaml

from llamastead.base.problems import Problem, Refused, did_you_mean
from llamastead.base.project import KIT
from llamastead.commands.clients.config import hints_on_url
from llamastead.commands.clients.endpoint import own_ports
from llamastead.commands.clients.exporting import export
from llamastead.commands.clients.findings import Findings
from llamastead.commands.clients.gateways import DeployedGateway, offers_for, visit_gateways
from llamastead.commands.clients.request import Request
from llamastead.facts.gateway import Target
from llamastead.remote import gateway_api
from llamastead.remote.scripts import script
from llamastead.session.inspection import Inspection

CONFIG_FILE, RULES_FILE = "prometheus.yml", "llamastead.rules.yml"
# A pattern, since Prometheus's check fails on a plain name that is missing.
_RULE_FILES = "llamastead*.rules.yml"
_NO_METRICS = 501


@dataclass(frozen=True)
class _Job:
    gateway: DeployedGateway
    targets: Sequence[Target]

    @property
    def name(self) -> str:
        return f"llamastead-{replace(self.targets[0], host=self.gateway.host.name).host_label}"

    @property
    def own_pem(self) -> str:
        """One that an authority signed is renewed, so a copy of it would soon be wrong."""
        certificate = self.gateway.certificate
        return certificate.pem if certificate and certificate.self_signed else ""

    @property
    def files(self) -> dict[str, str]:
        key = f"{self.gateway.key}\n" * bool(self.gateway.key)
        both = {f"{self.name}.key": key, f"{self.name}.pem": self.own_pem}
        return {name: text for name, text in both.items() if text}


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def rules() -> str:
    return (KIT / "templates/prometheus.rules.yml").read_text(encoding="utf-8")


def prometheus(request: Request, found: Findings) -> str | None:
    if request.rules_only:
        return rules()

    def read(gateway: DeployedGateway, inspection: Inspection, own: Findings) -> DeployedGateway:
        own.problems += _without_metrics(gateway, inspection, _selected(gateway, request))
        if not (gateway.routes.keyed and (request.show_key or request.out)):
            return gateway
        text = script("metrics_key", file=gateway_api.METRICS_KEY)
        return replace(gateway, key=inspection.shell.must("read the key for metrics", text)["key"])

    if not (gateways := visit_gateways(request, found, read)):
        return None
    if request.out and len(gateways) < len(offers_for(request.hosts)):
        raise Refused(
            "nothing was written, since the config would leave out a gateway.",
            "Try again when each gateway can be read, or choose among them with --limit.",
        )
    jobs = _jobs(gateways, request)
    found.hints += [hint for job in jobs for hint in _hints_on(job)]
    config = _config(jobs, inline=request.show_key)
    if request.out:
        files = {name: text for job in jobs for name, text in job.files.items()}
        files |= {RULES_FILE: rules(), CONFIG_FILE: config}
        export(request.out, files)
        found.hints.append(f"{request.out} has {', '.join(sorted(files))}.")
        if any(job.gateway.key for job in jobs):
            found.hints.append("Keep the .key file out of git, and let Prometheus's user own it.")
        return None
    if request.show_key and any(job.own_pem for job in jobs):
        found.hints.append('An inline "ca" needs Prometheus 2.45. For an older one, use --out DIR.')
    elif not request.show_key and any(job.own_pem or job.gateway.routes.keyed for job in jobs):
        found.hints.append(
            "This config names files beside it. --out DIR writes it with those files, and "
            "--show-key prints one that needs none."
        )
    return (
        f"{config}\n# The alert rules. Prometheus takes them only from a file of their own: add "
        f"--rules\n# to the same command, and save that beside this file, as {RULES_FILE}.\n#\n"
        + indent(rules(), "# ")
    )


def _selected(gateway: DeployedGateway, request: Request) -> list[Target]:
    hosts, names = {host.name for host in request.hosts}, {name.lower() for name in request.names}
    return [
        target
        for target in gateway.routes.targets
        if hosts & {gateway.host.name, target.host} and (not names or target.model.lower() in names)
    ]


def _without_metrics(
    gateway: DeployedGateway, inspection: Inspection, targets: Sequence[Target]
) -> Iterator[Problem]:
    """Prometheus would take such a server for down."""
    if gateway.is_running:
        scrapes = [gateway_api.Request(each.metrics_path) for each in targets]
        replies = gateway_api.ask(inspection.shell, gateway.routes, scrapes)
        for target, reply in zip(targets, replies, strict=True):
            if reply.code == _NO_METRICS:
                yield Problem(
                    f'{target.host}: server "{target.model}" offers no metrics.',
                    'Put "metrics": True in its "args", and deploy.',
                )


def _jobs(gateways: Sequence[DeployedGateway], request: Request) -> list[_Job]:
    """A server that two gateways offer is scraped once."""
    known = list(dict.fromkeys(name for gateway in gateways for name in gateway.routes.models))
    for name in (name for name in request.names if name.lower() not in map(str.lower, known)):
        raise Refused(
            f'no deployed gateway offers a server "{name[:80]}".',
            f"{did_you_mean(name, known)}There are: {', '.join(known) or 'none'}.",
        )
    jobs, taken = [], set[str]()
    urls = own_ports([(gateway.host.name, gateway.client_url) for gateway in gateways])
    for gateway, url in zip(gateways, urls, strict=True):
        if targets := [t for t in _selected(gateway, request) if t.metrics_path not in taken]:
            taken |= {target.metrics_path for target in targets}
            jobs.append(_Job(replace(gateway, client_url=url), targets))
    if not jobs:
        raise Refused(
            "no deployed gateway offers a server of the selected hosts.",
            "Check --limit, or deploy the gateway's host.",
        )
    return jobs


def _hints_on(job: _Job) -> Iterator[str]:
    host, certificate = job.gateway.host.name, job.gateway.certificate
    yield from hints_on_url(host, job.gateway.client_url)
    if job.gateway.client_url.tunnel:
        yield f"{host}: a Prometheus on that host itself needs no tunnel."
    if certificate and not certificate.self_signed:
        yield (
            f"{host}: if Prometheus's system does not trust the authority of the gateway's "
            'certificate, name that authority\'s file as "ca_file" in "tls_config".'
        )


def _config(jobs: Sequence[_Job], inline: bool) -> str:
    config = {"rule_files": [_RULE_FILES], "scrape_configs": [_scrape(j, inline) for j in jobs]}
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, width=2**16, allow_unicode=True)


def _scrape(job: _Job, inline: bool) -> dict[str, object]:
    gateway, url = job.gateway, urlsplit(job.gateway.client_url.url)
    # The rule for a stall needs several samples a minute, and the gateway waits 8 s for a server.
    scrape: dict[str, object] = {
        "job_name": job.name,
        "scrape_interval": "15s",
        "scrape_timeout": "10s",
        "scheme": url.scheme,
    }
    if gateway.routes.keyed:
        by_name = {"credentials_file": f"{job.name}.key"}
        scrape["authorization"] = {"credentials": gateway.key} if inline else by_name
    tls = {}
    if job.own_pem:
        tls = {"ca": job.own_pem} if inline else {"ca_file": f"{job.name}.pem"}
    certificate = gateway.certificate
    if certificate and certificate.names and not certificate.covers_address:
        tls["server_name"] = re.sub(r"^\*", "gateway", certificate.names[0])
    if tls:
        scrape["tls_config"] = tls
    scrape["static_configs"] = [
        {
            "targets": [url.netloc],
            "labels": {
                "__metrics_path__": target.metrics_path,
                "job": "llamastead",
                "host": target.host,
                "model": target.model,
            },
        }
        for target in job.targets
    ]
    return scrape
