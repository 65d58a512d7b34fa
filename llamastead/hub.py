"""A repository's listing, from the Hub. Slow to import, so imported only to resolve a pin."""

import os
import ssl
from dataclasses import dataclass

import httpx2
from huggingface_hub import HfApi, RepoFile, set_client_factory
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError

from llamastead.problems import Refused
from llamastead.quants import Listed

MAX_FILES = 100_000


class UnknownRevision(Refused):
    pass


@dataclass(frozen=True)
class Listing:
    repo: str  # in the Hub's own spelling
    commit: str
    files: tuple[Listed, ...]


def _client() -> httpx2.Client:
    # truststore, the default on some systems, fails under gevent.
    context = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE") or None)
    return httpx2.Client(verify=context, follow_redirects=True, timeout=30)


set_client_factory(_client)


def list_repository(hub: str, repo: str, revision: str) -> Listing:
    # No token: the host downloads without one, so it must be able to see what we pin.
    api = HfApi(endpoint=hub, token=False)
    try:
        info = api.model_info(repo, revision=revision, timeout=30)
        if info.gated:
            raise Refused(
                f"{repo} is gated, and this version does not log in to the Hub.",
                'Download the file yourself and give its path on the host as "model".',
            )
        files: list[Listed] = []
        for entry in api.list_repo_tree(info.id, revision=info.sha, recursive=True):
            if isinstance(entry, RepoFile):
                files.append(Listed(entry.path, entry.size, entry.lfs.sha256 if entry.lfs else ""))
            if len(files) > MAX_FILES:
                raise Refused(f"{repo} lists over {MAX_FILES} files.", "Use another repository.")
        return Listing(info.id, info.sha or "", tuple(files))
    except RevisionNotFoundError:
        raise UnknownRevision(
            f'{repo} has no revision "{revision}".', 'Correct or remove "revision".'
        ) from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status == 403:
            raise Refused(
                f"{hub} denies access to {repo} (HTTP 403).",
                'Check the spelling of "model", and that no proxy or mirror withholds it.',
            ) from None
        if status in (401, 404):
            raise Refused(
                f"{hub} has no public repository {repo} (HTTP {status}).",
                'Check the spelling of "model". Private and gated repositories are not supported.',
            ) from None
        raise Refused(f"{hub} answered HTTP {status} for {repo}.", "Try again later.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise Refused(
            f"{hub} cannot be reached: {error}.", 'Check "llama_hub" and this machine\'s network.'
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Refused(
            f"{hub} gave no listing that we can read for {repo}.",
            'Check the spelling of "model", and that "llama_hub" is the Hub or a mirror of it.',
        ) from None
