"""The guide's own script, as it stands on the page."""

import os
import re
from pathlib import Path

import pytest

from tests.lab import cache

pytestmark = pytest.mark.slow

GUIDE = Path(__file__).parents[2] / "docs/guides/nightly-update.md"
# Only a unit has that variable, so the build and the check of its options both pass.
CRASH = """
#include <cstdlib>
static const int crash = std::getenv("CACHE_DIRECTORY") ? (std::_Exit(7), 1) : 0;
"""


def test_a_good_update_is_committed_and_a_bad_one_goes_back_by_itself(site, fork):
    folder, script = site.folder, site.folder.path / "nightly-update"
    script.write_text(re.search(r"(?s)```sh\n(#!/bin/sh.*?)```", GUIDE.read_text())[1])
    script.chmod(0o755)
    site.commit_lock()
    folder.environment |= {"PATH": f"{folder.programs}:{os.environ['PATH']}"}

    def git(*words):
        return cache.run("git", "-C", folder.path, *words).strip()

    git("config", "user.name", "lab")
    git("config", "user.email", "lab@localhost")
    assert folder.run(script).succeeds().text == ""

    good = fork.commit(tag="v1.0.1")
    inventory = (folder.path / "inventory/home.py").read_text()
    (folder.path / "inventory/home.py").write_text(f"{inventory}# half done\n")
    folder.run(script).fails("uncommitted changes")
    (folder.path / "inventory/home.py").write_text(inventory)
    folder.run(script).succeeds()
    assert good[:7] in site.version("chat")
    assert "-> v1.0.1" in git("log", "-1", "--format=%B")
    head = git("rev-parse", "HEAD")

    fork.commit(tag="v1.0.2", append={"tools/server/main.cpp": CRASH})
    folder.run(script).fails(
        "it stopped while starting", "Every host is back on the committed version."
    )
    assert good[:7] in site.version("chat") and "Paris" in site.ask("chat")
    assert (git("rev-parse", "HEAD"), git("status", "--porcelain")) == (head, "")

    before = site.invocations()
    folder.run(script).fails("failed before", "Every host is back on the committed version.")
    assert site.invocations() == before
