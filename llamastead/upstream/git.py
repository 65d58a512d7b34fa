"""`llama_ref` to a commit, by asking the git server; and where to read what changed."""

import os
import re
import subprocess
import tempfile

from llamastead.base.problems import Refused, did_you_mean, quoted_lines
from llamastead.base.versions import numbers
from llamastead.formats.lock_file import SourcePin

_NEWEST = {"latest": r"v\d+(\.\d+)*", "nightly": r"b\d+"}
_EXAMPLES = {"latest": "v1.0.0", "nightly": "b1234"}
_TIMEOUT = 300
_GITHUB = re.compile(
    r"(?:(?:https?|git|ssh)://(?:[^/@]+@)?(?:www\.|ssh\.)?github\.com(?::\d+)?/"
    r"|[\w.-]+@(?:www\.|ssh\.)?github\.com:)/*([\w.-]+/[\w.-]+?)(?:\.git)?/*",
    re.IGNORECASE | re.ASCII,
)


def resolve_ref(repo: str, ref: str) -> SourcePin:
    listing = git("ls-remote", "--", repo)
    if listing.returncode:
        raise Refused(
            f"the git repository {repo} cannot be read:"
            + quoted_lines(listing.stderr.splitlines()[:3]),
            'Check "llama_repo" and this machine\'s network.',
        )
    refs = {name: commit for commit, name in re.findall(r"(?m)^(\w{40})\t(.+)$", listing.stdout)}
    pin = _choose(repo, ref, refs)
    builds = [
        int(tag[1:])
        for tag, commit in _under("refs/tags/", refs).items()
        if commit == pin.commit and re.fullmatch(r"b[1-9]\d{0,8}", tag)
    ]
    return pin.model_copy(update={"build": max(builds, default=None)})


def compare_url(repo: str, old: str, new: str) -> str | None:
    """The page that lists the commits between two. Only GitHub's is known."""
    found = _GITHUB.fullmatch(repo)
    return f"https://github.com/{found[1]}/compare/{old}...{new}" if found and old != new else None


def _choose(repo: str, ref: str, refs: dict[str, str]) -> SourcePin:
    tags = _under("refs/tags/", refs)
    branches = _under("refs/heads/", refs)

    if ref in _NEWEST:
        releases = [tag for tag in tags if re.fullmatch(_NEWEST[ref], tag)]
        if not releases:
            raise Refused(
                f'"llama_ref" is "{ref}", but {repo} has no tag like {_EXAMPLES[ref]}.',
                'Set "llama_ref" to a tag, branch or commit of that repository.',
            )
        ref = max(releases, key=numbers)

    named = [name for name in (*tags, *branches) if name == ref]
    named = named or [name for name in (*tags, *branches) if name.lower() == ref.lower()]
    if len({names[name] for names in (tags, branches) for name in named if name in names}) > 1:
        raise Refused(
            f'"{ref}" names more than one commit in {repo}.',
            'Set "llama_ref" to "refs/tags/NAME", "refs/heads/NAME" or a commit.',
        )
    if named and named[0] in tags:
        return SourcePin(commit=tags[named[0]], tag=named[0])
    if named:
        return SourcePin(commit=branches[named[0]])
    if ref in refs:
        return SourcePin(commit=refs.get(f"{ref}^{{}}", refs[ref]))
    if re.fullmatch(r"[0-9a-fA-F]{7,40}", ref) and (
        commit := _find_commit(repo, ref.lower(), refs)
    ):
        return SourcePin(commit=commit)
    raise Refused(
        f'"llama_ref" is "{ref}", but {repo} has no such tag, branch or commit.',
        did_you_mean(ref, [*_NEWEST, *tags, *branches]) + '"latest" is the newest release.',
    )


def _under(prefix: str, refs: dict[str, str]) -> dict[str, str]:
    # An annotated tag is listed twice; the entry ending in ^{} is its commit.
    return {
        name.removeprefix(prefix): refs.get(f"{name}^{{}}", commit)
        for name, commit in refs.items()
        if name.startswith(prefix) and not name.endswith("^{}")
    }


def _find_commit(repo: str, start: str, refs: dict[str, str]) -> str | None:
    if start in _under("refs/", refs).values():
        return start
    with tempfile.TemporaryDirectory() as folder:
        git("init", "--quiet", "--bare", folder)
        # Commits alone, without their files. A short id can only be found among all of them.
        wanted = ["--depth=1", "--", repo, start]
        if len(start) < 40:
            wanted = ["--tags", "--update-shallow", "--", repo, "+refs/heads/*:refs/heads/*"]
        git("-C", folder, "fetch", "--quiet", "--filter=tree:0", *wanted)
        found = git("-C", folder, "rev-parse", "--verify", "--quiet", f"{start}^{{commit}}")
    return found.stdout.strip() or None


def git(*arguments: str) -> subprocess.CompletedProcess[str]:
    # Under a git hook, GIT_DIR would point these commands at the user's own repository.
    environment = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        return subprocess.run(
            ["git", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment | {"GIT_TERMINAL_PROMPT": "0"},
            timeout=_TIMEOUT,
        )
    except FileNotFoundError:
        raise Refused(
            "git is not installed on this machine, and pinning llama.cpp needs it.",
            'Install it: "sudo apt-get install git".',
        ) from None
    except subprocess.TimeoutExpired:
        raise Refused(
            f"the git server did not answer in {_TIMEOUT} seconds.",
            'Check "llama_repo" and this machine\'s network.',
        ) from None
