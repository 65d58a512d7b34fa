import json
import os

import pytest

from llamastead.upstream.git import compare_url
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.upstream import Upstream


@pytest.mark.parametrize(
    "repo",
    [
        "https://github.com/me/llama.cpp",
        "https://github.com/me/llama.cpp.git/",
        "HTTP://WWW.GitHub.com/me/llama.cpp",
        "https://me@github.com:443/me/llama.cpp",
        "git://github.com/me/llama.cpp.git",
        "git@github.com:me/llama.cpp.git",
        "git@github.com:/me/llama.cpp",
        "ssh://git@github.com/me/llama.cpp",
        "ssh://git@ssh.github.com:443/me/llama.cpp.git",
    ],
)
def test_every_spelling_of_a_github_repository_has_one_page_of_changes(repo):
    assert compare_url(repo, "a1", "b2") == "https://github.com/me/llama.cpp/compare/a1...b2"
    assert compare_url(repo, "a1", "a1") is None


@pytest.mark.parametrize(
    "repo",
    [
        "https://gitlab.com/me/llama.cpp",
        "https://github.com.example.org/me/llama.cpp",
        "https://github.com@example.org/me/llama.cpp",
        "https://mirror.lan/github.com/me/llama.cpp",
        "git@mygithub.com:me/llama.cpp",
        "/srv/github.com/me/llama.cpp",
        "https://github.com/me",
    ],
)
def test_no_page_is_made_up_for_another_server(repo):
    assert compare_url(repo, "a1", "b2") is None


def test_update_links_to_the_changes_in_text_and_json_and_with_check(tmp_path):
    repo = "https://github.com/me/fork"
    with Hub() as hub, Upstream() as upstream:
        hub.publish("lab/model", {"m-Q8_0.gguf": b"eight"})
        folder = Folder(tmp_path / "mine")
        servers = {"chat": {"model": "lab/model:q8_0"}}
        folder.inventory(box={"llama_repo": repo, "llama_hub": hub.url, "llama_servers": servers})
        (config := tmp_path / "gitconfig").write_text(
            f'[url "{upstream.url}"]\ninsteadOf = {repo}\n'
        )
        folder.environment["GIT_CONFIG_GLOBAL"] = os.fspath(config)
        old = upstream.commit(tag="v1.0.0")
        assert "compare" not in folder.llamastead("update").succeeds().stdout

        link = f"{repo}/compare/{old}...{upstream.commit(tag='v1.0.1')}"
        folder.llamastead("update", "--check").fails(f"  What changed: {link}\n")
        (moved,) = json.loads(folder.llamastead("update", "--json").succeeds().stdout)["moved"]
        assert moved["compare_url"] == link
