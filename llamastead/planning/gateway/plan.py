"""What it takes to get from a host's gateway to the one that its settings ask for."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.data.tables import table
from llamastead.facts.gateway import InstalledGateway, Routes, Target
from llamastead.facts.survey import Survey
from llamastead.planning.decision import Decision
from llamastead.planning.gateway import config, targets
from llamastead.planning.gateway.config import GatewayGeneration, generation_of, secret_path
from llamastead.planning.gateway.targets import OtherHost
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import package_manager
from llamastead.planning.servers.idle import ports_of
from llamastead.planning.servers.server import ANY_ADDRESS, ServerPlan
from llamastead.planning.servers.steps import is_a_server
from llamastead.settings.gateway import Gateway, TlsFiles
from llamastead.settings.host import Settings
from llamastead.settings.server import Question

SELF_SIGNED = secret_path("self-signed.crt"), secret_path("self-signed.key")
ACCESS = "access"  # among what is proven: that each key works, and nothing works without one
NOT_RUNNING = "it is not running"


@dataclass(frozen=True)
class GatewayInputs:
    """What this machine knows. What a command could not read is missing, and is not compared."""

    host: str = ""
    address: str = ""  # this host's, as the inventory has it
    offers_own_host: bool = True
    others: tuple[OtherHost, ...] = ()
    keys: Mapping[str, str] | None = field(default=None, repr=False)  # by name
    tls: Mapping[str, str] = field(default_factory=dict, repr=False)  # by relative path
    tls_on_host: tuple[str, ...] = ()


@dataclass(frozen=True)
class GatewayPlan:
    routes: Routes
    generation: GatewayGeneration
    action: Literal["keep", "prove", "start"]
    reason: str
    installed: InstalledGateway | None
    questions: Mapping[Target, Question | None]  # of those that are to be proven
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # by file name
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    addresses: tuple[str, ...] = ()  # of its host, the best known first

    @property
    def url(self) -> str:
        """As a client is given it."""
        listen = self.routes.listen
        if listen in ANY_ADDRESS:
            listen = next(iter(self.addresses), ANY_ADDRESS[listen])
        return f"{self.routes.url(listen)}/v1"

    @property
    def new_secrets(self) -> dict[str, str]:
        found = self.installed.secrets if self.installed else {}
        return {n: t for n, t in self.secrets.items() if found.get(n) != _as_surveyed(n, t)}

    @property
    def unproven(self) -> list[Target]:
        proven = self.installed.proven if self.installed else ()
        new = self.new_secrets
        return [
            t for t in self.questions if self.fingerprint(t) not in proven or f"{t.id}.key" in new
        ]

    def fingerprint(self, target: Target) -> str:
        """Of the way to it alone: a proof may load its model, so others' changes must not count."""
        way = generation_of(replace(self.routes, targets=(target,)))
        return f"{target.id} {way.name}"

    @property
    def decision(self) -> Decision:
        models = [
            name
            + f" (on {', '.join(each.host for each in found)})"
            * (not all(t.is_local for t in found))
            for name, found in self.routes.models.items()
        ]
        where = self.routes.url(self.routes.listen)
        is_running = self.installed and self.installed.active
        verb = "update" if self.action == "start" and is_running else self.action
        choice = f"{verb}: {where}, for {', '.join(models) or 'no server'}"
        return Decision("gateway", choice, self.reason, warning=not models)


def packages_for(settings: Settings, survey: Survey, system: System) -> tuple[str, ...]:
    if not settings.llama_gateway:
        return ()
    able = [name.title() for name, row in table("systems").items() if "no_gateway" not in row]
    elsewhere = (
        'Move "llama_gateway" to another host, such as a small container with '
        f'{", ".join(able[:-1])} or {able[-1]}, and name this one in its "hosts". It needs no card.'
    )
    if why := system.get("no_gateway"):
        raise Refused(f"{survey.os.name} cannot run the gateway, since {why}.", elsewhere)
    if "systemd" not in survey.os.traits:
        raise Refused("the gateway needs systemd, which is not running on this host.", elsewhere)
    known, installed = package_manager(system).data, survey.packages.installed
    if "nginx" in installed and known["with_own_nginx"] not in installed:
        raise Refused(
            "this host's nginx is not its distribution's, which the gateway needs, and we do not "
            "replace it.",
            elsewhere,
        )
    return (*known["base"], *known["gateway"])


def plan_gateway(
    settings: Settings, survey: Survey, inputs: GatewayInputs, servers: Sequence[ServerPlan]
) -> tuple[GatewayPlan, list[Decision | Problem]]:
    gateway, facts = settings.llama_gateway, survey.gateway
    assert gateway
    own = servers if inputs.offers_own_host else ()
    questions = _questions(inputs.host, own)
    secrets = _client_files(inputs.keys) if inputs.keys else {}
    for host in inputs.others:
        for target in targets.targets_on(host, facts):
            questions[target] = host.servers[target.model].known_answer
            if key := host.keys.get(target.model):
                secrets[f"{target.id}.key"] = f"{key}\n"
    cert, key = _tls_paths(gateway, inputs, survey, secrets)
    routes = Routes(
        gateway.listen,
        gateway.port,
        bool(gateway.api_key),
        cert,
        key,
        inputs.offers_own_host,
        tuple(questions),
    )
    plan = GatewayPlan(
        routes, generation_of(routes), "keep", "", facts.installed, questions, secrets
    )
    names = (inputs.address, survey.guest.address, gateway.listen)
    plan = replace(
        _with_action(plan),
        keys=inputs.keys or {},
        addresses=tuple(name for name in names if name and name not in ANY_ADDRESS),
    )
    hosts = {inputs.host: targets.running(settings)} if inputs.offers_own_host else {}
    return plan, [
        plan.decision,
        *targets.check_openness(gateway, routes.targets),
        *targets.check_shared_names(hosts | {each.name: each.servers for each in inputs.others}),
        *_check_port(gateway, survey, servers),
    ]


def following(survey: Survey, host: str, servers: Sequence[ServerPlan]) -> GatewayPlan | None:
    """The gateway that is installed, whatever the settings say now, with the servers that run."""
    installed = survey.gateway.installed
    if not (installed and (routes := installed.routes) and routes.offers_own_host):
        return None
    # An open gateway must not give away what a key has come to protect since it was deployed.
    known = {target.unit for target in routes.targets if target.is_local and target.keyed}
    questions = _questions(
        host, [each for each in servers if routes.keyed or not each.keyed or each.name in known]
    )
    others = (target for target in routes.targets if not target.is_local)
    wanted = replace(routes, targets=(*questions, *others))
    if {*wanted.targets} == {*routes.targets}:
        return None
    return GatewayPlan(wanted, generation_of(wanted), "start", "", installed, questions)


def _questions(host: str, servers: Sequence[ServerPlan]) -> dict[Target, Question | None]:
    asked = {model.name: model.settings.known_answer for unit in servers for model in unit.models}
    found = sorted(targets.own_targets(host, servers), key=lambda target: target.model)
    return {target: asked[target.model] for target in found}


def _client_files(keys: Mapping[str, str]) -> dict[str, str]:
    """nginx gets their hashes. Root keeps one of them, for `status` to ask with."""
    names = {hashlib.sha256(key.encode()).hexdigest(): name for name, key in keys.items()}
    return {
        config.CLIENTS: json.dumps(names, indent=2, ensure_ascii=False) + "\n",
        config.CLIENT_KEY: f"{next(iter(keys.values()))}\n",
    }


def _tls_paths(
    gateway: Gateway, inputs: GatewayInputs, survey: Survey, secrets: dict[str, str]
) -> tuple[str, str]:
    """Adds to `secrets` the files that are sent."""
    if not isinstance(gateway.tls, TlsFiles):
        return SELF_SIGNED if gateway.tls else ("", "")
    old = survey.gateway.installed and survey.gateway.installed.routes

    def on_host(path: str, kind: str, installed: str) -> str:
        if path in inputs.tls:
            name = f"tls-{hashlib.sha256(inputs.tls[path].encode()).hexdigest()[:12]}.{kind}"
            secrets[name] = inputs.tls[path]
            return secret_path(name)
        if path.startswith("/") and path not in survey.gateway.tls_files:
            raise Refused(
                f'the host has no file {path}, which "tls" names.',
                "Put it there. For a file in your own folder, give a relative path.",
            )
        return path if path.startswith("/") else installed or path

    return (
        on_host(gateway.tls.cert, "crt", old.cert if old else ""),
        on_host(gateway.tls.key, "key", old.key if old else ""),
    )


def _as_surveyed(name: str, content: str) -> str:
    for_root = name == config.CLIENT_KEY or name.startswith("tls-")
    owners = "600 root root" if for_root else f"640 root {layout.GATEWAY_USER}"
    return f"{hashlib.sha256(content.encode()).hexdigest()} {owners}"


def _with_action(plan: GatewayPlan) -> GatewayPlan:
    if reason := _why_start(plan):
        return replace(plan, action="start", reason=reason)
    assert plan.installed
    if plan.unproven or ACCESS not in plan.installed.proven:
        return replace(plan, action="prove", reason="it is not proven as it is now")
    return replace(plan, reason="it is running, and proven")


def _why_start(plan: GatewayPlan) -> str:
    old, new = plan.installed, plan.generation
    if old is None or old.routes is None:
        return "it is new"
    if old.routes.targets != plan.routes.targets:
        return "its servers change"
    if old.routes != plan.routes:
        return "its address, its certificate or its need for a key changes"
    if old.files != new.files or old.unit != new.unit:
        return "its files on the host are not those that we would write"
    if plan.new_secrets or config.METRICS_KEY not in old.secrets:
        return "a key changes"
    if old.tls_changed:
        return "its TLS certificate or key changed"
    if not old.active:
        return NOT_RUNNING
    if old.running != new.name:
        return "it does not answer with its present config"
    return "" if old.at_boot else "it would not start at boot"


def _check_port(
    gateway: Gateway, survey: Survey, servers: Sequence[ServerPlan]
) -> Iterator[Problem]:
    fix = 'Give "llama_gateway" another "port"'
    if taking := [
        each.name for each in servers if each.runs and gateway.port in ports_of(each.settings)
    ]:
        yield Problem(f'the gateway and "{taking[0]}" both use port {gateway.port}.', f"{fix}.")
    ours = survey.gateway.installed.sockets if survey.gateway.installed else ()
    for listener in (each for each in survey.servers.listeners if not is_a_server(each, survey)):
        addresses = {listener.address, gateway.listen}
        overlap = len(addresses) == 1 or addresses & ANY_ADDRESS.keys()
        if listener.port == gateway.port and overlap and listener.inode not in ours:
            yield Problem(
                f"another program listens on port {gateway.port}, which is the gateway's.",
                f'{fix}, or stop that program: "ss -ltnp" names it.',
            )
