"""Sends the files of the user's folder that a generation reads, and shows how they changed."""

import base64

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.launcher import Launch
from llamastead.operations.push import BATCH
from llamastead.planning.servers.named_files import copy_path
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment
from llamastead.session.folder_files import FolderFile


def send_files(deployment: Deployment, launch: Launch) -> None:
    """An earlier generation's are on the host already, and the folder may have moved on."""
    if not (names := {sha256: name for name, sha256 in launch.sent.items()}):
        return
    here = deployment.folder_files.by_hash
    secret = " ".join(sha256 for sha256 in names if sha256 in here and here[sha256].is_secret)
    text = script("copies_lacking", list(names), secret=secret)
    for sha256 in deployment.shell.must("look for its files", text).text.split():
        if sha256 not in here:
            raise Refused(
                f"the host's copy of {names[sha256]} is gone or damaged, and your folder has "
                "another version.",
                "Restore that file from git, and deploy.",
            )
        _send(deployment, here[sha256])


def _send(deployment: Deployment, file: FolderFile) -> None:
    content = file.content()
    for start in range(0, len(content), BATCH):
        text = script(
            "copy_receive",
            sha256=file.sha256,
            offset=start,
            size=len(content),
            mode=640 if file.is_secret else 644,
        )
        batch = content[start : start + BATCH]
        deployment.shell.must(f"send {file.reference.name}", text, timeout=3600, feed=batch)


def deployed_text(deployment: Deployment, sha256: str) -> bytes:
    """Empty if that copy is gone."""
    text = script("head", file=copy_path(sha256), count=layout.LARGEST_COPY)
    output = deployment.shell.run(text)
    try:
        return base64.b64decode("".join(output.text.split()), validate=True)
    except ValueError:
        return b""
