"""Judges what a running server shows against what was planned for it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from llamastead.base.problems import Refused, quoted_lines, size
from llamastead.data.tables import column, table
from llamastead.facts import procfs
from llamastead.facts.installed import Proof
from llamastead.facts.load_log import UNNAMED_CARDS, LoadLog, parse_load_log
from llamastead.facts.reply import as_object, dig
from llamastead.formats.device_names import outer_names, renamed
from llamastead.planning.backends.backend import backend_of
from llamastead.planning.proof.adapters import check_adapters
from llamastead.planning.proof.answer import check_answer
from llamastead.planning.proof.memory_lock import not_locked
from llamastead.planning.proof.workers import shares
from llamastead.planning.servers.option_check import known_fix
from llamastead.planning.servers.server import ServerPlan, question_text
from llamastead.settings.args import value_of

Evidence = Mapping[str, str]  # the sections of evidence.sh

NO_WEB_CHAT = "It has no web chat; the API is not affected."
_NO_CHAT = {"--no-ui", "--no-webui"}
_CONTEXT_STEP = 256  # llama.cpp rounds each slot's context up to this
_LOCK_SLACK = 2**20  # the log rounds its figures


def judge(server: ServerPlan, evidence: Evidence) -> Proof:
    props = reply_in(evidence, "props")
    _check_identity(server, props, evidence)
    if "adapters" in evidence:
        check_adapters(server, evidence["adapters"])
    answer = check_answer(server.chat_question, evidence.get("completion", ""))
    context = int(dig(props, "default_generation_settings", "n_ctx") or 0)
    notes = list(_turned_off(server, evidence.get("log", "")))
    if evidence.get("web-chat", "").strip() == "404" and not {*server.args} & _NO_CHAT:
        notes.append(NO_WEB_CHAT)

    log = load_log_of(server, evidence)
    earlier = server.installed.proof if server.installed else None
    if log.weights:
        _check_placement(server, log)
        _check_context(server, log, int(props.get("total_slots") or 1))
        devices = list(server.placement.devices) if UNNAMED_CARDS in log.devices else log.devices
        devices = [*server.placement.lent, *devices]
        notes += shares(server.placement.workers, log)
        host_weights = log.host_weights
        if (
            server.settings.mlock
            and log.held_by_driver
            and "failed to mlock" not in evidence["log"]
        ):
            host_weights -= log.held_by_driver
            notes.append(
                f"The card's driver holds {size(log.held_by_driver)} of its weights in RAM. "
                "The kernel does not count those as locked."
            )
        layers = f"{log.offloaded}/{log.layers}" if devices else None
        notes += [
            f"{device} is {name}: software that runs on the CPU, and no GPU."
            for device, (name, _) in log.cards.items()
            if name.startswith("llvmpipe")
        ]
    elif earlier and earlier.generation == server.generation.name and server.action != "start":
        devices, host_weights, layers = earlier.devices, earlier.host_weights, earlier.layers
        notes.append(
            "Its start is no longer in the journal: device and layers are an earlier start's."
        )
    else:
        raise Refused(
            "its log does not say where the weights are.",
            'Check that the journal keeps messages of level "info", and that no drop-in or '
            "/etc/llama.cpp/config.ini redirects or quietens the log.",
        )

    trained = dig(reply_in(evidence, "models"), "data", 0, "meta", "n_ctx_train")
    if int(value_of(server.settings.args, "--ctx-size") or 0) > context == trained:
        notes.append(f"One request gets {context} tokens, all that the model was trained for.")
    locked = procfs.kilobytes(evidence.get("status", ""), "VmLck")
    if server.settings.mlock and log.repacked:
        raise Refused(
            f"{size(log.repacked)} of its weights are repacked, and llama.cpp does not lock those "
            "in memory.",
            'Remove "repack" from "args", or set "mlock" to False.',
        )
    driver_may_hold_all = any(each.held_by_driver for each in server.placement.backends)
    must_lock = server.settings.mlock and (host_weights or not driver_may_hold_all)
    if must_lock and (locked + _LOCK_SLACK < host_weights or not locked):
        in_docker = bool(server.generation.compose)
        raise not_locked(server.generation.server, evidence, in_docker, locked, host_weights)
    return Proof(
        generation=server.generation.name,
        invocation=evidence.get("invocation", "").strip(),
        question=question_text(server.settings),
        answer=answer,
        devices=devices,
        layers=layers,
        context=context,
        host_weights=host_weights,
        locked=locked,
        notes=notes,
    )


def load_log_of(server: ServerPlan, evidence: Evidence) -> LoadLog:
    return parse_load_log(renamed(evidence.get("log", ""), outer_names(server.placement.cards)))


def start_failure(name: str, what: str, log: str, otherwise: str = "") -> Refused:
    lines = [line for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"(?i)^[\d.]+ E |error|failed|killed", line)]
    journal = f'"llamastead logs {name}" shows its whole log.'
    fix = (known_fix(log) or otherwise or journal).replace("logs NAME", f"logs {name}")
    return Refused(f"{what}:{quoted_lines(errors[:4] or lines[-4:])}", fix)


def _turned_off(server: ServerPlan, log: str) -> Iterator[str]:
    for flag, pattern in table("options")["turned_off"].items():
        asked = (
            flag in server.args
            or f"LLAMA_ARG_{flag[2:].upper().replace('-', '_')}" in server.settings.env
        )
        if asked and (found := re.search(rf"(?i)({pattern}).*", log)):
            yield f'It turned {flag} off: "{found[0].strip()}"'


def reply_in(evidence: Evidence, name: str) -> dict[str, Any]:
    return as_object(evidence.get(name, ""))


def _check_identity(server: ServerPlan, props: Mapping[str, Any], evidence: Evidence) -> None:
    restart = f'Check its systemd drop-ins, and run "llamastead restart {server.name}".'
    # A request that names the wrong model is still answered, so only /props can tell.
    name = props.get("model_alias") or dig(reply_in(evidence, "models"), "data", 0, "id")
    found = (name, props.get("model_path"))
    if not props.get("model_path"):
        raise Refused(
            "its /props endpoint does not name a "
            f"model:{quoted_lines([evidence.get('props', '')])}",
            restart,
        )
    if found != (server.name, server.files.weights[0].path):
        raise Refused(f'its port answers as "{found[0]}", with the model {found[1]}.', restart)
    if server.files.projector and not any((props.get("modalities") or {}).values()):
        raise Refused('it has not loaded its "mmproj".', 'Remove "no-mmproj" from "args".')
    if server.files.draft and re.search(r'"speculative": *false', evidence.get("slots", "")):
        raise Refused(
            'it does not use its "draft".',
            'A draft needs the same vocabulary as the model, and a "spec-type" in "args" that '
            f'suits it. "llamastead logs {server.name}" says what is wrong.',
        )
    if server.keyed and evidence.get("without-key", "").strip() != "401":
        raise Refused("it answers requests that carry no API key.", restart)


def _check_placement(server: ServerPlan, log: LoadLog) -> None:
    planned = server.placement
    if not planned.offloads:
        return
    named = (card.device for card in planned.cards)  # for a draft, or for single tensors
    has_none = planned.devices and not log.devices
    if has_none or not set(log.devices) <= {*planned.devices, *named, UNNAMED_CARDS}:
        raise Refused(
            f"its weights are on {', '.join(log.devices) or 'the CPU'}, "
            f"not on {', '.join(planned.devices)}.",
            f"Check that {' or '.join(column('backends', 'check').values())} works, "
            'that the card has memory free, and that no drop-in or "env" hides it.',
        )
    for device, (name, address) in log.cards.items():
        backend = backend_of(device)
        moved = address and address != planned.addresses.get(device, address)
        # A UUID holds when an address shifts.
        if moved and backend and not backend.by_uuid:
            raise Refused(
                f"{device} is {name} at {address}, not the card at {planned.addresses[device]}.",
                backend.wrong_card_fix,
            )
    wanted = None if planned.layers is None else min(planned.layers, log.layers or planned.layers)
    if wanted is not None and log.offloaded != wanted:
        raise Refused(
            f"it has {log.offloaded or 0} layers on the GPU, not the planned {wanted}.",
            'Set "n-gpu-layers" in "args" to what fits, and check its systemd drop-ins.',
        )


def _check_context(server: ServerPlan, log: LoadLog, slots: int) -> None:
    wanted = int(value_of(server.settings.args, "--ctx-size") or 0)
    if wanted and not wanted - slots <= (log.context or 0) <= wanted + _CONTEXT_STEP * slots:
        raise Refused(
            f"it has a context of {log.context} tokens, not the planned {wanted}.",
            'Set "ctx-size" in "args" to what the memory allows, and check its systemd drop-ins.',
        )
