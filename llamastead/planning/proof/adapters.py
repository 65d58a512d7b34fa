"""Whether a server has loaded its adapters, in their order and with their scales."""

import json
import math

from llamastead.base.problems import Refused, quoted_lines
from llamastead.planning.servers.server import ServerPlan


def check_adapters(server: ServerPlan, reply: str) -> None:
    """`reply` is that of /lora-adapters."""
    restart = f'"llamastead restart {server.name}"'
    try:
        loaded = [(each["path"], float(each["scale"])) for each in json.loads(reply)]
    except (ValueError, LookupError, TypeError, RecursionError):
        loaded = []
    if [path for path, _ in loaded] != [file.path for file, _ in server.files.adapters]:
        raise Refused(
            f'it has not loaded just the adapters in "lora":{quoted_lines([reply])}',
            f"Check its systemd drop-ins and /etc/llama.cpp/config.ini, and run {restart}.",
        )
    if "--lora-init-without-apply" in server.args:  # its clients set the scales
        return
    for (file, wanted), (_, scale) in zip(server.files.adapters, loaded, strict=True):
        if not math.isclose(scale, wanted, rel_tol=1e-4):
            raise Refused(
                f"its adapter {file.name} has the scale {scale:g}, not {wanted:g}.",
                f"A client can change that through /lora-adapters. {restart} sets it back.",
            )
