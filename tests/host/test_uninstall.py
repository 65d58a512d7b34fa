import pytest

from tests.lab.cards import install_stand_in
from tests.lab.site import STORE

OURS = "find /etc /opt /run /usr/local /var/cache /var/lib /var/log -iname '*llama*' -prune"


def packages(machine):
    return set(machine.sh("dpkg-query -W -f '${db:Status-Abbrev}${Package}\\n'").splitlines())


@pytest.mark.slow
def test_it_leaves_the_host_as_it_was_but_for_the_models_and_what_is_the_users(fresh):
    machine = fresh.machine
    machine.sh("apt-get update && apt-get install -y --no-install-recommends make jq")
    machine.sh("apt-mark auto jq")  # unneeded, but not ours to remove
    machine.write("/usr/bin/llama-bench", "#!/bin/sh\necho mine\n", 0o755)
    before = packages(machine)
    machine.sh("useradd llamastead")  # the user's own
    assert fresh.converge("tasks/uninstall.py").changed == []
    machine.sh("userdel llamastead")

    assert "/usr/bin/llama-bench is your own" in fresh.converge().text
    assert machine.sh("llama-bench") == "mine"
    assert "version: 1.0.0" in machine.sh("llama-server --version 2>&1")
    model = fresh.model_path("chat")
    machine.write(f"{STORE}/mine.gguf", "mine")
    untouched = machine.snapshot()
    assert "stop and remove chat" in fresh.deploy("--dry", file="tasks/uninstall.py").text
    assert machine.snapshot() == untouched

    # Nothing needs this one either, but it needs one of ours.
    install_stand_in(machine, "theirs", Depends="libarchive13t64")
    machine.sh("apt-mark auto theirs")
    fresh.servers["chat"]["model"] = "no longer valid"
    assert "keep 138 MiB of models" in fresh.converge("tasks/uninstall.py").text
    assert machine.sh(OURS) == "/var/lib/llamastead"
    assert machine.host.file(model).exists
    assert "llama-server" not in machine.sh("ps -eo comm")
    assert "llamastead" not in machine.sh("cat /etc/passwd /etc/group")
    assert not any(map(machine.host.exists, ("cmake", "gcc", "git")))
    assert machine.host.package("theirs").is_installed
    machine.sh("apt-get purge -y theirs libarchive13t64 libxml2")
    # libc6 recommends these two.
    assert packages(machine) - {"ii libidn2-0", "ii libunistring5"} == before

    fresh.settings["llama_remove_models"] = True
    fresh.converge("tasks/uninstall.py")
    assert machine.sh(f"find {STORE} -mindepth 1") == f"{STORE}/mine.gguf"
    assert machine.sh("llama-bench") == "mine"
