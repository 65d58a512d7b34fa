import re
import shutil

import pytest

from llamastead.planning.build.cache_types import extra_kernels
from llamastead.settings.server import Server
from tests.lab import cache
from tests.lab.client import Client
from tests.lab.site import server
from tests.lab.upstream import Upstream
from tests.lab.waiting import wait_for


def test_a_new_release_is_built_only_after_update_and_beside_the_old_one(site, fork):
    old, before = site.machine.arguments("chat")[0], site.invocations()
    commit = fork.commit(tag="v1.0.1")
    assert site.deploy().succeeds().changed == []

    assert "-> v1.0.1" in site.folder.llamastead("update").succeeds().stdout
    assert site.invocations() == before
    with Client(site.servers["chat"]["port"]) as client:
        site.converge()
    assert len(client.outages) == 1
    # This upstream's history is cut short, so no count of its commits would be true.
    assert f"version: 1.0.0 (build 0, commit {commit[:7]})" in site.version("chat")
    assert commit[:7] in site.machine.sh("llama-server --version 2>&1")
    assert cache.COMMIT[:7] in site.machine.sh(f"{old} --version 2>&1")
    assert site.machine.host.run("pgrep -a git").stdout == ""
    assert int(site.machine.sh("du -sm /var/cache/llamastead/build/history").split()[0]) == 1


@pytest.mark.slow
def test_a_compile_error_is_shown_with_its_log_and_the_server_stays_up(site, fork):
    before = site.invocations()
    broken = {"ggml/src/ggml-alloc.c": "int broken(void) { return undeclared_thing; }\n"}
    site.settings["llama_ref"] = fork.commit(append=broken)[:10]
    ran = site.deploy().fails("did not build", "error: 'undeclared_thing' undeclared", "llama_ref")
    assert '"chat" stays on llama.cpp v1.0.0' in ran.text
    assert 'set "llama_ref" to "v1.0.0"' in ran.text
    log = re.search(r"The whole log is (\S+)", ran.text)[1]
    assert site.machine.host.file(log).contains("ninja: build stopped")
    assert site.invocations() == before
    assert "Paris" in site.ask("chat")
    assert (
        site.machine.sh(f"find /opt/llamastead/builds -name '{site.settings['llama_ref']}*'") == ""
    )


@pytest.mark.slow
def test_a_damaged_build_is_made_again(site):
    folder = site.machine.arguments("chat")[0].rpartition("/")[0]
    site.machine.sh(f"rm {folder}/libllama.so.1.0.0")
    assert site.converge().changed == ["Build llama.cpp"]
    assert "version" in site.machine.sh(f"{folder}/llama-server --version 2>&1")


@pytest.mark.slow
def test_a_build_gives_way_to_the_server(site, fork):
    site.settings["llama_ref"] = fork.commit(append={"NOTES": "gentle"})
    process = site.start()
    pid = wait_for(lambda: site.machine.host.run("pgrep -of '[c]make -S'").stdout.strip(), "CMake")
    said = site.machine.sh(f"ps -o ni= -p {pid}; ionice -p {pid}; cat /proc/{pid}/cgroup")
    scope = re.search(r"/system.slice/(run-\S+\.scope)", said)[1]
    assert said.splitlines()[:2] == ["19", "best-effort: prio 7"]
    assert site.machine.sh(f"systemctl show --value -p CPUWeight {scope}") == "1"
    assert process.wait() == 0


def tiny_release(upstream, number, program):
    """A commit whose whole build is a script that starts `program`, which takes seconds."""
    (upstream.folder / "llama-server").write_text(f'#!/bin/sh\nexec {program} "$@" # {number}\n')
    (upstream.folder / "llama-server").chmod(0o755)
    (upstream.folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.14)\nproject(tiny NONE)\n"
        "file(COPY llama-server DESTINATION bin)\nadd_custom_target(llama-server)\n"
        'file(WRITE ${CMAKE_BINARY_DIR}/bin/number "${LLAMA_BUILD_NUMBER}")\n'
    )
    return upstream.commit()


@pytest.mark.slow
def test_builds_count_their_commits_and_only_the_last_few_are_kept(fresh):
    fresh.converge()
    program = fresh.machine.arguments("chat")[0]
    fresh.machine.sh(f"cp -a {program.rpartition('/')[0]} /opt/real")
    commits = []
    with Upstream() as fresh.upstream:
        for number in (1, 2, 3, 4):
            commits.append(tiny_release(fresh.upstream, number, "/opt/real/llama-server"))
            fresh.settings["llama_ref"] = commits[-1]
            # As a fetch that was killed leaves it.
            fresh.machine.write("/var/cache/llamastead/build/history/refs/heads/build.lock", "")
            fresh.converge()
            assert fresh.machine.sh("cat /opt/llamastead/current/number") == str(number)
    kept = {name[:12] for name in fresh.machine.sh("ls /opt/llamastead/builds").split()}
    assert kept == {commit[:12] for commit in commits[1:]}
    fresh.task("rollback", "--data", "llama_rollback_steps=2").succeeds()
    assert fresh.machine.sh("cat /opt/llamastead/current/number") == "2"


@pytest.mark.slow
def test_todays_options_start_an_older_build_and_its_memory_is_locked(site):
    cache.run("cp", "-al", cache.prebuilt(9222), site.machine.root / "opt/b9222")
    with Upstream() as site.upstream:
        commit = tiny_release(site.upstream, 9222, "/opt/b9222/bin/llama-server")
        site.settings["llama_ref"] = commit
        assert "136 MiB locked" in site.converge().text
        assert "--mlock" in site.machine.arguments("chat")
        assert site.machine.locked_kib("chat") > 139_000

        site.servers["chat"]["args"] = "-c 512 -t 1 -lm mlock --draft-max 4 -fa"
        assert "--load-mode mlock as --no-mmap --mlock" in site.converge().text
        assert site.machine.locked_kib("chat") > 139_000
    assert site.machine.arguments("chat")[0] == "/opt/b9222/bin/llama-server"


@pytest.mark.slow
@pytest.mark.parametrize("release", cache.SDISTS)
def test_llama_cpp_has_a_kernel_for_the_pair_that_we_ask_for(site, release):
    """Its own CMake function picks the files. Compiling them would take half an hour."""
    pair = server(args="-fa on -ctk q4_1 -ctv q8_0")
    kernels = extra_kernels([Server.model_validate(pair)])
    root = site.machine.root / f"var/tmp/ggml-{release}"
    shutil.copytree(cache.source(release) / "ggml", root)
    (root / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(kernels NONE)\ninclude(cmake/common.cmake)\n"
        "ggml_cuda_fattn_vec_instances(${CMAKE_SOURCE_DIR}/src/ggml-cuda files)\n"
        'message(STATUS "${files}")\n'
    )
    option = f"-DGGML_CUDA_FA_QUANTS={';'.join(kernels)}"
    said = site.machine.sh(f"cd /var/tmp/{root.name} && cmake -G Ninja -B work '{option}'")
    assert sorted(re.findall(r"fattn-vec-instance-([\w-]+)\.cu", said)) == kernels
    assert "q4_1-q8_0" in kernels
