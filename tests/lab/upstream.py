"""A git server on loopback, standing in for llama.cpp's."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.lab import cache
from tests.lab.ports import free_port
from tests.lab.waiting import wait_for

_AUTHOR = ("-c", "user.name=lab", "-c", "user.email=lab@localhost")


class Upstream:
    """With `source`, a clone of it with that tag. Without, an empty repository."""

    def __init__(self, source=None, tag="v1.0.0", address="127.0.0.1"):
        self._base = Path(tempfile.mkdtemp(prefix="upstream-"))
        self.folder = self._base / "llama.cpp"
        self._address, self._port = address, free_port()
        self.url = f"git://{address}:{self._port}/llama.cpp"
        if source:
            cache.run("git", "clone", "--quiet", source, self.folder)
            self.git("checkout", "--quiet", "-B", "master")
            self.git("tag", "--annotate", "--message=release", tag)
        else:
            cache.run("git", "init", "--quiet", "--initial-branch=master", self.folder)
        self.git("config", "uploadpack.allowFilter", "true")  # as GitHub has it

    def __enter__(self):
        daemon = Path(cache.run("git", "--exec-path").strip()) / "git-daemon"
        options = [
            "--export-all",
            "--reuseaddr",
            f"--listen={self._address}",
            f"--port={self._port}",
        ]
        self._daemon = subprocess.Popen(
            [daemon, *options, f"--base-path={self._base}"], stderr=subprocess.DEVNULL
        )
        ask = ["git", "ls-remote", self.url]
        wait_for(lambda: subprocess.run(ask, capture_output=True).returncode == 0, "git daemon")
        return self

    def __exit__(self, *_):
        self._daemon.terminate()
        self._daemon.wait()
        shutil.rmtree(self._base)

    def git(self, *arguments):
        # One date, so that a commit made again has the same id, and ccache knows it.
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-12-01T00:00:00Z")
        return cache.run(
            "git", "-C", self.folder, *_AUTHOR, *arguments, env=os.environ | dates
        ).strip()

    def release(self, source, tag):
        """Another checkout's commit, as a new release."""
        self.git("fetch", "--quiet", "--update-shallow", source, f"HEAD:refs/tags/{tag}")

    def commit(self, tag=None, append=None):
        """A new commit on master. `append` maps a file to text for its end."""
        for path, text in (append or {}).items():
            with (self.folder / path).open("a") as file:
                file.write(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", f"--message={tag or 'change'}")
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")
