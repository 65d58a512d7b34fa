"""Has another host compile this one's build, and brings it here through this machine."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import pyinfra

from llamastead.base import layout
from llamastead.base.problems import Refused, quoted_lines, size
from llamastead.formats.exported import Exported, parse_exported
from llamastead.operations import jobs, llama_cpp
from llamastead.operations.push import BATCH
from llamastead.operations.step import Changes, Step
from llamastead.operations.system import packages
from llamastead.output import report
from llamastead.planning.build.builder import Order, is_made
from llamastead.remote.lease import end_lease
from llamastead.remote.scripts import script
from llamastead.session.compiling import Compiling
from llamastead.session.deployment import Deployment
from llamastead.session.partners import partners_of
from llamastead.session.run import Run


def _fetch_build(deployment: Deployment) -> Changes:
    planned = deployment.plan.build
    if planned and planned.builder and planned.is_needed(deployment.settings):
        yield lambda: _provide(deployment)


def is_concerned(deployment: Deployment) -> bool:
    """A builder gets the step too, so that pyinfra runs it after the builder's own build."""
    return bool(deployment.settings.llama_builder or deployment.settings.roles.builds_for)


fetch_build = Step(_fetch_build, concerns=is_concerned)


def _provide(target: Deployment) -> None:
    builder, run = partners_of(target).builder(), Run.of(target.host.state)
    # Like targets come one after the other, and the second finds the build made.
    with run.compiling[builder.host], _on(builder), _leased(builder):
        if order := _order(target, builder):
            builder.order = order
            builder.survey_again()
            packages.bring_in(builder)
            _make_account(builder)
        assert target.plan.build
        if target.plan.build.web_chat or target.plan.build.missed_chat:
            _fetch_chat(target, builder)
        if not (order := _order(target, builder)) or order.build.present:
            return
        if not is_made(order, builder.survey):
            llama_cpp.compile_on(builder, order.build, order.stack.cuda, order.export, target)
        text = script("export_list", [order.twin or "/", order.export], ships=order.build.ships)
        listed = builder.shell.must("list the build", text, timeout=1800)
        exported = parse_exported(listed["files"], listed["links"])
    _copy(target, builder, exported)
    _install(target, builder, order, exported)


@contextmanager
def _on(builder: Compiling) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise refused.about(f"its builder {builder.host.name}") from None


@contextmanager
def _leased(builder: Compiling) -> Iterator[None]:
    """The command line's lease ends with its connection. A program may keep that open."""
    builder.take_lease()
    try:
        yield
    finally:
        own = Run.of(builder.host.state).hosts[builder.host].deployment
        if isinstance(own, Deployment) and own.shell.lease:
            builder.shell.lease = ""  # it is the same one, and its own steps give it back
        if not pyinfra.is_cli:
            end_lease(builder.shell)


def _order(target: Deployment, builder: Compiling) -> Order | None:
    """Planned again: by now the builder may have a toolkit, or this very build."""
    builder.survey_again()
    target.survey_again()
    if target.plan.problems:
        raise Refused.over(target.plan.problems)
    return target.plan.order


def _make_account(builder: Compiling) -> None:
    if layout.BUILD_USER not in builder.survey.accounts.users:
        builder.shell.must("make our user", script("accounts", [layout.BUILD_USER], groups=""))


def _fetch_chat(target: Deployment, builder: Compiling) -> None:
    """The target's record says whether its build has one, so that it need not ask again."""
    assert target.plan.build
    order, source, why = target.plan.order, target.plan.build.source, ""
    if not (order and order.build.web_chat and is_made(order, builder.survey)):
        llama_cpp.fetch_chat(builder, source, target.settings.llama_hub)
        builder.survey_again()
        why = builder.survey.builds.missed_chats.get(source.web_chat or "", "")
    text = script("web_chat_missed", sha256=source.web_chat, why=why)
    target.shell.must("note whether the web chat can be had", text)
    if why:
        report.progress(target.host, f"no web chat: its builder could not download it ({why})")


def _copy(target: Deployment, builder: Compiling, exported: Exported) -> None:
    """File by file, so that a run that was cut short goes on where it stopped."""
    files = {file.sha256: file for file in exported.files}
    output = target.shell.must("prepare for the build", script("receive_begin", files), 1800)
    has = {sha256: int(text) for sha256, text in output.each("has").items()}
    left, said_at = sum(file.size - has[sha256] for sha256, file in files.items()), 0.0
    for sha256, file in files.items():
        for offset in range(has[sha256], file.size, BATCH):
            if not said_at or time.monotonic() > said_at + jobs.POLL_SECONDS:
                said_at = time.monotonic()
                said = f"build: copying {size(left)} from {builder.host.name}"
                report.progress(target.host, said)
            count = min(BATCH, file.size - offset)
            with _on(builder):
                text = script("export_read", file=file.path, offset=offset, count=count)
                part = builder.shell.read(text, timeout=1800)
            text = script("receive_part", sha256=sha256, count=count)
            target.shell.must("store the build", text, timeout=1800, feed=part)
            left -= count


def _install(target: Deployment, builder: Compiling, order: Order, exported: Exported) -> None:
    text = script(
        "receive_end",
        folder=order.build.folder,
        record=order.build.record,
        files="\n".join(f"{file.sha256}  {file.name}" for file in exported.files),
        links="\n".join(map(" ".join, exported.links.items())),
    )
    output, name = target.shell.run(text, timeout=1800), builder.host.name
    if "damaged" in output.sections:
        raise Refused(
            f"these files arrived from {name} with another SHA-256, and were discarded: "
            f"{', '.join(output['damaged'].split())}.",
            "No server was touched. Deploy again.",
        )
    if "trial" in output.sections and "tried" not in output.sections:
        raise Refused(
            f"the build from {name} does not run here:"
            f"{quoted_lines(output['trial'].splitlines()[-4:])}",
            'No server was touched. Install any library that it lacks, check "llama_cmake_args", '
            'or remove "llama_builder".',
        )
    if not output.ok:
        said = (output["tried"] or output.text).splitlines()[-4:]
        raise Refused(
            f"could not install the build:{quoted_lines(said)}",
            "Fix that error on the host, then run the same command again.",
        )
