"""The cause and the fix, for each way in which having a model file can fail."""

import posixpath

from llamastead.base.problems import Problem, quoted_lines, size
from llamastead.facts.transfers import Ending
from llamastead.planning.models.files import ModelFile

_UPDATE = '"llamastead update INVENTORY SERVER --keep-llama" pins what the Hub has now.'
# After these, this machine asks the Hub where the file is now, or brings it itself.
ELSEWHERE = ("gone", "changed", "login")


def explain(file: ModelFile, ending: Ending) -> Problem:
    said = quoted_lines([ending.text])
    archive = posixpath.dirname(posixpath.dirname(file.archived))
    match ending.kind:
        case "mismatch" if file.origin:
            return Problem(
                f"{file.name} arrived with SHA-256 {ending.text}, not the pinned {file.sha256}. "
                "It was discarded.",
                f"Deploy again. If it fails in the same way, the file changed upstream: {_UPDATE}",
            )
        case "mismatch":
            return Problem(
                f'{file.path} has SHA-256 {ending.text}, not the one in "sha256".',
                'Replace the file, or correct "sha256".',
            )
        case "changed":
            return Problem(
                f"{file.name} changed upstream, or the mirror's copy is damaged: {ending.text}, "
                f"and the pin is {file.sha256}, of {file.size} bytes. It was not fetched.",
                _UPDATE,
            )
        case "gone":
            return Problem(f"the Hub no longer has {file.name}:{said}", _UPDATE)
        case "login":
            return Problem(
                f"the Hub refuses {file.name} to the host, though not to this machine:{said}",
                'Check the host\'s proxy, or set "llama_download_via" to "controller".',
            )
        case "unreachable":
            return Problem(
                f"{file.name} could not be downloaded:{said}",
                'Check that the host itself can reach "llama_hub". If not, set "llama_proxy", or '
                '"llama_download_via" to "controller". The next run resumes.',
            )
        case "full":
            return Problem(
                f"the disk of {file.path} would fill up, so {file.name} was stopped.",
                f"Free {size(int(ending.text) + 2**20)} there, for example with tasks/prune.py. "
                "The next run resumes.",
            )
        case "archive-full":
            return Problem(
                f"the archive {archive} has too little free space for {file.name}.",
                f"Free {size(int(ending.text) + 2**20)} there.",
            )
        case "archive-mismatch" | "archive-unwritable":
            return Problem(
                f"{file.name} could not be put in the archive:{said or ' it reads back damaged.'}",
                f"Check the disk of {archive}, and that root may write there.",
            )
        case "killed":
            return Problem(f"the download of {file.name} was killed.", "The next run resumes it.")
    return Problem(
        f"{file.name} could not be stored{':' if said else '.'}{said}",
        f"Check the disk of {posixpath.dirname(file.path)}. If it is read-only, repair the file "
        "from a host that can write to it. The next run resumes.",
    )
