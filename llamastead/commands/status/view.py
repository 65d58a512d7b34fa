"""All hosts on one screen, or as JSON."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import click

from llamastead.base.problems import printable, size
from llamastead.commands.status.findings import CardStatus, HostStatus, ServerStatus


def as_json(hosts: Mapping[str, HostStatus]) -> str:
    return json.dumps(
        {
            name: {
                "ok": not host.findings,
                "problems": [str(finding) for finding in host.findings],
                "findings": [
                    {"kind": each.kind, "server": each.server, **asdict(each.problem)}
                    for each in host.findings
                ],
                "ignored": [str(finding) for finding in host.ignored],
                "driver": host.driver,
                "gpus": [asdict(card) for card in host.gpus],
                "servers": {name: asdict(server) for name, server in host.servers.items()},
                "gateway": host.gateway and asdict(host.gateway),
                "notes": host.notes,
            }
            for name, host in hosts.items()
        },
        indent=2,
    )


def as_text(hosts: Mapping[str, HostStatus]) -> str:
    lines = [line for name, host in hosts.items() for line in _host(name, host)]
    for name, host in hosts.items():
        for finding in host.findings:
            cause, _, rest = f"{name}: {finding}".partition("\n")
            lines += ["", click.style(f"[{finding.kind}] {cause}", fg="red")]
            lines += [f"  {line}" for line in rest.splitlines()]
    return "\n".join(lines)


def _host(name: str, host: HostStatus) -> Iterator[str]:
    count = len(host.findings)
    verdict = f"{count} problem{'s' * (count > 1)}" if count else "ok"
    head = [click.style(f"{name}: {verdict}", fg="red" if count else "green", bold=True)]
    head += [f"{len(host.ignored)} ignored"] * bool(host.ignored)
    head += [printable(f"driver {host.driver}")] * bool(host.driver)
    yield ", ".join(head)
    lines = [*host.notes, *map(_card, host.gpus)]
    for server in host.servers.items():
        lines += _server(*server)
    if gateway := host.gateway:
        lines.append(f"gateway: {'serving' if gateway.healthy else 'not serving'}, {gateway.url}")
        lines.append(f"  for {', '.join(gateway.models) or 'no server'}")
    yield from (f"  {printable(line)}" for line in lines)


def _card(card: CardStatus) -> str:
    parts = [f"{card.name} at {card.address}"]
    if card.vram_used_mib is not None and card.vram_mib:
        parts.append(f"VRAM {size(card.vram_used_mib << 20)} of {size(card.vram_mib << 20)}")
    if card.lanes:
        parts.append(f"PCIe x{card.lanes} of x{card.most_lanes}")
    return ", ".join(parts)


def _server(name: str, server: ServerStatus) -> Iterator[str]:
    group = f' in the swap group "{server.swap_group}"' * bool(server.swap_group)
    yield f"{name}: {server.state}{' and proven' * server.proven}{group}, {server.url}"
    parts = [f"{server.model}, llama.cpp {server.build}"] * bool(server.model)
    if server.state == "serving":
        parts.append(f"on {', '.join(server.devices) or 'the CPU'}")
        parts.append(
            f"{size(server.locked_mib << 20)} locked" if server.locked_mib else "not locked"
        )
    tried = "; ".join(f"{what}: {outcome}" for what, outcome in server.deep.items())
    yield from (f"  {line}" for line in (", ".join(parts), tried, *server.notes) if line)
