"""Fetches NVIDIA's installer and archives on the host, and unpacks the archives."""

import re
from dataclasses import replace

from llamastead.base import layout
from llamastead.base.problems import Refused, quoted_lines, size
from llamastead.base.project import LOCK_NAME
from llamastead.formats.lock_file import InstallerPin, Lock, add_to_lock, read_lock
from llamastead.operations import jobs
from llamastead.output import report
from llamastead.planning.gpu.downloads import Download, Tool
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment
from llamastead.session.run import Run


def fetch(deployment: Deployment, download: Download) -> None:
    if not download.sha256:
        path, release = deployment.folder / LOCK_NAME, download.lock_key
        # Of several containers, the first one pins it, and the others are held to that.
        with Run.of(deployment.host.state).pinning[release]:
            if (pin := read_lock(path).installers.get(release)) is None:
                pin = _first_download(deployment, download)
                add_to_lock(path, Lock(installers={release: pin}))
                said = f"{download.name}: pinned in {LOCK_NAME}, with SHA-256 {pin.sha256}"
                report.progress(deployment.host, said)
                return
        download = replace(download, size=pin.size, sha256=pin.sha256)
    _download(deployment, download)


def _first_download(deployment: Deployment, download: Download) -> InstallerPin:
    log = _download(deployment, download)
    if not (found := re.search(r"\narrived ([\da-f]{64}) ([1-9]\d*)\s*\Z", log)):
        raise Refused(
            f"an earlier run's download of {download.name} gave no hash to pin.",
            "Nothing was installed. Deploy again.",
        )
    return InstallerPin(sha256=found[1], size=int(found[2]))


def _download(deployment: Deployment, download: Download) -> str:
    """Returns the job's log."""
    job = f"download-{download.sha256[:12] or download.name}"
    part = f"{layout.DOWNLOADS}/partial/{download.name}"
    whole = f" of {size(download.size)}" if download.sha256 else ""
    text = script(
        "download",
        url=download.url,
        other_url=download.other_url,
        file=download.path,
        part=part,
        size=download.size,
        sha256=download.sha256,
    )
    jobs.start(deployment, job, text)
    result = jobs.wait(
        deployment,
        job,
        download.name,
        part,
        lambda output: size(int(output["size"] or 0)) + whole,
    )
    if result.status == 0:
        return result.log
    lines = result.log.splitlines() or [""]
    ending, _, found = lines[-1].partition(" ")
    if ending == "mismatch":
        cure = "upgrade llamastead"
        if download.lock_key:
            cure = (
                f'if you trust the new file, delete "{download.lock_key}" under "installers" in '
                f"{LOCK_NAME}"
            )
        raise Refused(
            f"{download.url} arrived with SHA-256 {found}, not {download.sha256}. "
            "It was discarded.",
            "Nothing was installed. Deploy again; if it fails in the same way, check any proxy, "
            f"or {cure}.",
        )
    if ending == "damaged":
        raise Refused(
            f"{download.name} failed its built-in checksum test. It was discarded.",
            "Nothing was installed. Deploy again; if it fails in the same way, check any proxy.",
        )
    if ending == "unreachable":
        said = [line for line in lines if line.startswith("E:")][:1] or lines[-3:-1]
        raise Refused(
            f"{download.name} could not be downloaded:{quoted_lines(said)}",
            "Nothing was installed. Check that the host itself can reach the download server. The "
            "next run resumes the download.",
        )
    raise result.failure(
        f"{download.name} could not be stored", f"Check the disk of {layout.CACHE}."
    )


def unpack(deployment: Deployment, tool: Tool) -> None:
    name = tool.folder.rpartition("/")[2]
    paths = [archive.path for archive in tool.archives]
    text = script("unpack", paths, folder=tool.folder, patches=" ".join(tool.patches))
    jobs.start(deployment, jobs.PACKAGES, text, again=True)
    result = jobs.wait(deployment, jobs.PACKAGES, name)
    if result.status != 0:
        raise result.failure(f"{name} could not be unpacked", "Fix that error, and deploy again.")
