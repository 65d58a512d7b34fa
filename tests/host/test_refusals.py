"""Each of these must leave a bare host as it was, which the `bare` fixture checks."""

import json
import re
import socket
from contextlib import contextmanager

import pytest

from tests.lab import cache
from tests.lab.hub import Blob
from tests.lab.site import FILE, REPO, server


@contextmanager
def showing(machine, path, content):
    """The host's own file, hidden for a while under another."""
    machine.host.check_output(
        "printf %%s %s >/run/shown && mount --bind /run/shown %s", content, path
    )
    try:
        yield
    finally:
        machine.sh(f"umount {path}")


def refused(site, *phrases):
    site.deploy().fails("box: ", *phrases)
    assert not site.folder.lock.exists()


def test_dry_and_plan_show_the_work_and_do_none_of_it(bare):
    ran = bare.deploy("--dry", "--diff").succeeds()
    for file in ("llamastead.lock", "llama-chat.service", "-watch.service", "-guard.service"):
        assert re.search(rf"\+\+\+ \S*{file}", ran.text), file
    assert "Build llama.cpp" in ran.text.partition("Detected changes")[2]
    assert "+LimitMEMLOCK=infinity" in ran.text
    assert "no supported card on the PCI bus" in bare.folder.llamastead("plan").succeeds().stdout

    plan = bare.folder.plan()["box"]
    assert (plan["gpus"], plan["driver"]["action"], plan["problems"]) == ([], "none", [])
    assert "-DGGML_NATIVE=ON" in plan["build"].pop("cmake")
    assert plan["build"].pop("builder") is None
    assert plan["build"] == {"commit": cache.COMMIT, "backends": ["cpu"], "cuda_architectures": []}
    assert [file["path"] for file in plan["servers"]["chat"]["files"]] == [FILE]
    assert "mmap+mlock" in plan["servers"]["chat"]["args"]
    assert not bare.folder.lock.exists()


@pytest.mark.parametrize(
    ("settings", "phrases"),
    [
        ({"llama_reff": "v1.0.0"}, ['"llama_reff"', 'Did you mean "llama_ref"?']),
        ({"llama_servers": {"chat": server(port=[1])}}, ['"port"', "a whole number"]),
        ({"llama_servers": {"a": server(port=81), "b": server(port="81")}}, ["both use port 81"]),
        ({"llama_servers": {"my chat": server()}}, ["unit's name", "letters, digits"]),
        ({"llama_servers": {"chat": server(listen="0.0.0.0")}}, ["no API key", '"api_key"']),
        ({"llama_servers": {"chat": server(api_key={"env": "NOT_SET"})}}, ["NOT_SET", "not set"]),
        ({"llama_ref": "v1.0.9"}, ["no such tag", 'Did you mean "v1.0.0"?']),
        ({"llama_ref": "ab" * 20}, ["no such tag, branch or commit"]),
        ({"llama_repo": "git://127.0.0.1:1/x"}, ["cannot be read", '"llama_repo"']),
        ({"llama_servers": {"chat": server(model="lab/none:Q8_0")}}, ["no public repository"]),
        ({"llama_servers": {"chat": server(model=f"{REPO}:Q4_0")}}, ["Q8_0 (138 MiB)"]),
        ({"llama_servers": {"chat": server(model="/srv/none.gguf")}}, ["no file /srv/none.gguf"]),
        ({"llama_locked": True}, ['"llama_locked"', "llamastead update"]),
        ({"llama_backends": ["cuda"]}, ["no NVIDIA card"]),
        ({"llama_models_dir": "/etc/passwd/models"}, ["not a writable folder"]),
    ],
)
def test_bad_settings_get_host_cause_and_fix(bare, settings, phrases):
    bare.settings = settings
    refused(bare, *phrases)


def test_a_damaged_lock_is_refused_and_kept(bare):
    bare.folder.lock.write_text("format: 1\nmodels: [")
    bare.deploy().fails("box: ", "is damaged", "git checkout")
    assert bare.folder.lock.read_text() == "format: 1\nmodels: ["


def test_an_unsupported_system_is_refused(bare):
    release = 'ID=fedora\nVERSION_ID=43\nPRETTY_NAME="Fedora Linux 43"\n'
    with showing(bare.machine, "/usr/lib/os-release", release):
        refused(bare, "Fedora Linux 43 on x86_64 is not supported", "Debian 13")
        plan = bare.folder.llamastead("plan", "--json").fails()
        assert "Fedora" in json.loads(plan.stdout)["box"]["problems"][0]


def test_too_little_disk_is_refused(bare):
    bare.machine.sh("mount -t tmpfs -o size=100M tmpfs /mnt")
    try:
        bare.settings["llama_models_dir"] = "/mnt/models"
        refused(bare, "has 100 MiB free", "138 MiB for models", '"llama_models_dir"')
    finally:
        bare.machine.sh("umount /mnt")


def test_locking_more_than_the_ram_is_refused(bare):
    bare.hub.publish("lab/large", {"large-Q8_0.gguf": Blob(b"", 5 * 2**30, "a" * 64)})
    bare.servers["chat"]["model"] = "lab/large:Q8_0"
    with showing(bare.machine, "/proc/meminfo", "MemTotal: 4194304 kB\nMemAvailable: 4000000 kB\n"):
        refused(bare, "would lock 5.0 GiB", "4.0 GiB of RAM", "smaller quant")


def test_a_port_that_another_program_holds_is_refused(bare):
    with socket.create_server(("127.0.0.1", bare.servers["chat"]["port"])):
        refused(bare, "another program listens on port")


def test_a_unit_that_we_did_not_make_is_not_overwritten(bare):
    bare.machine.sh("touch /run/systemd/system/llama-chat.service")
    try:
        refused(bare, "llama-chat.service that we did not make")
    finally:
        bare.machine.sh("rm /run/systemd/system/llama-chat.service")


@pytest.mark.parametrize(
    ("rule", "phrase"),
    [("", "cannot become root"), ("ada ALL=(ALL) ALL\n", "no terminal to ask on")],
)
def test_a_user_who_cannot_become_root_is_told_so(bare, rule, phrase):
    with showing(bare.machine, "/etc/sudoers.d/ada", rule):
        refused(bare, phrase, "Connect as root")


def test_runs_that_deploy_nothing_do_not_exit_zero(bare):
    folder = bare.save()
    folder.run("pyinfra", "inventory/home.py", "deploy.py").fails("no terminal", "-y")
    folder.run("pyinfra", "inventory/hom.py", "deploy.py", "-y").fails("No host was deployed")
    folder.deploy("-y", "--limit", "other").fails("No host was deployed")


def test_group_data_is_not_missed_from_another_folder(bare):
    folder = bare.save()
    (folder.path / "group_data/all.py").write_text('llama_ref = "v1.0.0"\n')
    elsewhere = ("--chdir", "..", "folder/inventory/home.py", folder.path / "deploy.py", "-y")
    folder.run("pyinfra", *elsewhere).fails("all.py was not read")


def test_one_refused_host_does_not_stop_another(bare, site):
    site.servers["chat"]["args"]["ctx-size"] = 768
    site.folder.inventory(
        good=site.machine.ssh_data() | site.data(),
        bad=bare.machine.ssh_data() | bare.data() | {"llama_runtime": "runit"},
    )
    ran = site.folder.run("pyinfra", "inventory/home.py", "deploy.py", answer="\n")
    ran.fails('bad: "llama_runtime"', 'good: "chat" serves', "768 tokens")
