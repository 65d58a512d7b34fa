"""A repository's listing, from the Hub."""

from dataclasses import dataclass

from huggingface_hub import HfApi, RepoFile, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError

from llamastead.base.problems import Refused
from llamastead.formats.quants import Listed
from llamastead.upstream.hub_client import denial, login, peek, reaching, token_only_for

MAX_FILES = 100_000


class UnknownRevision(Refused):
    pass


@dataclass(frozen=True)
class Listing:
    repo: str  # in the Hub's own spelling
    commit: str
    files: tuple[Listed, ...]


def list_repository(hub: str, repo: str, revision: str, token: str | None = None) -> Listing:
    api = HfApi(endpoint=hub, token=token or False)
    with reaching(hub), token_only_for(hub):
        try:
            info = api.model_info(repo, revision=revision, timeout=30)
            if info.gated:
                token = token or login()
            files: list[Listed] = []
            entries = api.list_repo_tree(
                info.id, revision=info.sha, recursive=True, token=token or False
            )
            for count, entry in enumerate(entries):
                if isinstance(entry, RepoFile):
                    sha256 = entry.lfs.sha256 if entry.lfs else ""
                    files.append(Listed(str(entry.path), int(entry.size), sha256))
                if count > MAX_FILES:
                    raise Refused(
                        f"{repo} lists over {MAX_FILES} files.", "Use another repository."
                    )
            # A gated repository lists its files to anyone, but may mask their hashes.
            if info.gated and (large := next((file for file in files if file.sha256), None)):
                url = hf_hub_url(info.id, large.path, revision=info.sha, endpoint=hub)
                if (response := peek(url, token)).status_code in (401, 403):
                    raise denial(hub, repo, response, token)
            return Listing(info.id, info.sha or "", tuple(files))
        except RevisionNotFoundError:
            raise UnknownRevision(
                f'{repo} has no revision "{revision}".', 'Correct or remove "revision".'
            ) from None
        except HfHubHTTPError as error:
            if error.response.status_code == 401 and not token and (token := login()):
                return list_repository(hub, repo, revision, token)
            raise denial(hub, repo, error.response, token) from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise Refused(
                f"{hub} did not return a valid list of files for {repo}.",
                'Check the spelling of "model", and that "llama_hub" is the Hub or a mirror of it.',
            ) from None
