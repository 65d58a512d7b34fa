"""Writes a generation beside the one in use, and finds what can be found without starting it."""

import posixpath
import shlex

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.devices import parse_devices
from llamastead.facts.help_text import parse_usage
from llamastead.facts.launch_record import write_record
from llamastead.formats.device_names import inner_names, outer_names, renamed, renamed_words
from llamastead.formats.links import write_links
from llamastead.operations.folder_files import send_files
from llamastead.planning.servers import option_check
from llamastead.planning.servers.compose import project
from llamastead.planning.servers.named_files import copy_path, on_host, tls_files
from llamastead.planning.servers.server import ServerPlan, direct_url, key_file_content
from llamastead.planning.servers.translation import translate
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment


def stage(deployment: Deployment, server: ServerPlan) -> None:
    members = [member.name for member in server.members]
    assert server.generation.launch  # planning refuses a damaged generation
    try:
        send_files(deployment, server.generation.launch)
    except Refused as refused:
        raise refused.about(f'server "{server.name}"') from None
    for model in server.models:
        try:
            _stage(deployment, model, members)
        except Refused as refused:
            raise refused.about(f'server "{model.name}"') from None


def _stage(deployment: Deployment, server: ServerPlan, members: list[str]) -> None:
    # The plan could not read a file that came from a copy, or that only the host can reach.
    deployment.model_sources.check_projector(server.files)
    name, cards = server.generation.server, server.placement.cards
    launch, old = server.generation.launch, server.installed and server.installed.launch
    assert launch
    has_run = old and old.program == server.program and server.files.weights[0].path in old.files
    would_stop = server.runs and any(
        other.available for other in deployment.survey.servers.deployed.values()
    )
    sees_ours = (
        server.runs
        and name not in deployment.survey.servers.own_rights | deployment.survey.servers.own_mounts
    )
    in_place = [r.path for r in on_host(name, server.settings) if r.kind != "copied" and sees_ours]
    to_copy = [pair for pair in launch.copies.items() if pair[0] not in launch.sent]
    cert, tls_key = tls_files(name, server.settings)
    text = script(
        "stage",
        [*(file.path for file in server.files.all), *in_place],
        name=name,
        members=" ".join(members),
        workers=write_links(name, launch.workers),
        member_args=shlex.join(renamed_words(server.args, inner_names(cards))) if members else "",
        generation=server.generation.folder,
        program=server.program,
        launcher=server.generation.launcher,
        record=write_record(launch, server.generation.launcher),
        unit=server.generation.unit,
        socket=server.generation.socket,
        proxy=server.generation.proxy,
        compose=server.generation.compose,
        compose_command=f"{deployment.survey.docker.compose} -p {project(name)}",
        override=layout.compose_override(name),
        url=direct_url(server.settings),
        key=key_file_content(server.key),
        secrets=server.secrets,
        restores="yes" if server.hold else "",
        copies=shlex.join(word for pair in to_copy for word in pair),
        tls_cert=cert,
        tls_key=tls_key if sees_ours else "",
        on_nvidia="yes" if server.placement.on_nvidia else "",
        modeset="yes" if server.placement.nvidia_modeset else "",
        try_model="yes" if would_stop and not has_run else "",
    )
    output = deployment.shell.must("write its files", text, timeout=600)
    if output["missing"]:
        raise Refused(
            f"{output['missing']} is gone.",
            "Put it back, or deploy with --data llama_retry=true to fetch the file that the lock "
            "file pins.",
        )
    if "unmatched-tls" in output.sections:
        names = {copy_path(sha256): given for given, sha256 in launch.sent.items()}
        cert, tls_key = names.get(cert, cert), names.get(tls_key, tls_key)
        raise Refused(
            f"{cert} and {tls_key} are not a certificate and its key.",
            "Both must be PEM files, and the key must have no passphrase.",
        )
    usage = parse_usage(output["help"])
    known = deployment.survey.builds.options.get(posixpath.dirname(server.program))
    options = translate(server.settings, known).options
    if output["status"] != "0" and option_check.lacks_device(output["check"]):
        listing = deployment.shell.must(
            "list the devices", script("devices", program=server.program)
        )
        said = renamed(output["check"], outer_names(cards))
        raise option_check.missing_device(said, parse_devices(listing.text))
    if output["status"] != "0":
        raise option_check.rejection(output["check"], options, usage)
    if server.generation.compose and "container-works" not in output.sections:
        raise option_check.container_failure(output["container"], output["cdi"])
    option_check.check_numbers(options, usage)
    if members:
        option_check.check_each_is_given_once(options, usage)
    option_check.check_architecture(output["model"])
