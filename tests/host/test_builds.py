import re

import pytest

from tests.lab import cache
from tests.lab.upstream import Upstream


@pytest.fixture
def fork(site):
    with Upstream(cache.source()) as upstream:
        site.upstream = upstream
        site.deploy().succeeds()
        yield upstream


def test_a_new_release_is_built_only_after_update_and_beside_the_old_one(site, fork):
    old, before = site.machine.arguments("chat")[0], site.invocations()
    commit = fork.commit(tag="v1.0.1")
    assert site.deploy().succeeds().changed == []

    assert "-> v1.0.1" in site.folder.llamastead("update").succeeds().stdout
    assert site.invocations() == before
    site.converge()
    new = site.machine.arguments("chat")[0]
    assert commit[:7] in site.machine.sh(f"{new} --version 2>&1")
    assert cache.COMMIT[:7] in site.machine.sh(f"{old} --version 2>&1")


@pytest.mark.slow
def test_a_compile_error_is_shown_with_its_log_and_the_server_stays_up(site, fork):
    before = site.invocations()
    broken = {"ggml/src/ggml-alloc.c": "int broken(void) { return undeclared_thing; }\n"}
    site.settings["llama_ref"] = fork.commit(append=broken)[:10]
    ran = site.deploy().fails("did not build", "error: 'undeclared_thing' undeclared", "llama_ref")
    log = re.search(r"The whole log is (\S+)", ran.text)[1]
    assert site.machine.host.file(log).contains("ninja: build stopped")
    assert site.invocations() == before
    assert (
        site.machine.sh(f"find /opt/llamastead/builds -name '{site.settings['llama_ref']}*'") == ""
    )


@pytest.mark.slow
def test_a_damaged_build_is_made_again(site):
    folder = site.machine.arguments("chat")[0].rpartition("/")[0]
    site.machine.sh(f"rm {folder}/libllama.so.1.0.0")
    assert site.converge().changed == ["Build llama.cpp"]
    assert "version" in site.machine.sh(f"{folder}/llama-server --version 2>&1")
