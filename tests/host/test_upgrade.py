"""A host and a folder that the last release made."""

import time

import pytest

from tests.lab import cache
from tests.lab.site import server

pytestmark = pytest.mark.slow


def test_they_are_taken_up_with_no_download_build_or_lost_pin_or_rollback(fresh):
    site, machine = fresh, fresh.machine
    (site.folder.path / "llamastead.id").unlink()
    site.folder.environment |= {"PYTHONPATH": str(cache.release()), "KEY": "sesame"}
    member = {"swap_group": "pair", "api_key": {"env": "KEY"}}
    site.servers["chat"]["env"] = {"MINE": "staple"}
    site.servers |= {"a": server(**member), "b": server(port=None, **member)}
    site.deploy().succeeds()
    time.sleep(3)
    site.servers["chat"]["args"]["ctx-size"] = 768
    site.deploy().succeeds()
    site.task("rollback").succeeds()
    assert not machine.host.file("/var/lib/llamastead/owner.json").exists
    assert machine.sh("stat -Lc %a /opt/llamastead/bin/llama-chat") == "755"

    del site.folder.environment["PYTHONPATH"]
    lock, builds = site.folder.lock.read_bytes(), machine.sh("ls -i /opt/llamastead/builds")
    held = machine.unit("chat", "InvocationID")
    site.hub.reset()
    site.converge()
    assert site.hub.bytes_sent == 0 and site.folder.lock.read_bytes() == lock
    assert machine.sh("ls -i /opt/llamastead/builds") == builds
    assert machine.unit("chat", "InvocationID") == held
    assert machine.sh("stat -Lc %a /opt/llamastead/bin/llama-chat") == "750"
    assert (site.folder.path / "llamastead.id").exists() and site.status()["problems"] == []
    # The group has a new generation, and so a record.
    assert machine.sh('stat -c %a "$(readlink /opt/llamastead/bin/llama-pair).json"') == "644"

    assert (
        "is rolled back"
        in site.task("rollback", "--data", "llama_rollback_servers=pair").succeeds().text
    )

    site.deploy("-y", "--data", "llama_retry=true").succeeds()
    record = '"$(readlink /opt/llamastead/bin/llama-chat).json"'
    assert machine.sh(f"stat -c %a {record}") == "640"
    machine.sh(f"echo damaged >{record}")
    site.converge()
    assert "staple" in machine.sh(f"cat {record}")
