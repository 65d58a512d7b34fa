"""A deploy removes no server that its inventory lacks by mistake, or never had."""

import copy

import pytest

from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.site import server

TAKE_OVER = ("-y", "--data", "llama_take_over=true")


def test_a_misnamed_file_of_group_data_or_a_second_group_removes_nothing(site):
    folder, before = site.folder, site.machine.snapshot()
    entry = site.machine.ssh_data() | site.sources()
    folder.inventory(box=entry)
    (folder.path / "group_data/gpus.py").write_text(f"llama_servers = {site.servers!r}\n")
    for file in ("deploy.py", "tasks/prune.py"):
        folder.deploy(file=file).fails('no "llama_servers" at all', '"chat"', "group_data/")
    folder.llamastead("status").fails('no "llama_servers" at all')

    inventory = folder.path / "inventory/home.py"
    inventory.write_text(f"gpus = {[('box', entry)]!r}\nlarge = ['box']\n")
    (folder.path / "group_data/large.py").write_text(f"llama_servers = {{'big': {server()!r}}}\n")
    folder.deploy().fails('the groups "gpus", "large"', "would be lost")

    (folder.path / "group_data/large.py").rename(folder.path / "group_data/all.py")
    assert folder.deploy().succeeds().changed == []
    (folder.path / "group_data/large.py").write_text("llama_servers = {}\n")
    own = entry | {"llama_servers": site.servers}
    inventory.write_text(f"gpus = {[('box', own)]!r}\nlarge = ['box']\n")
    assert folder.deploy().succeeds().changed == []
    assert site.machine.snapshot() == before


@pytest.mark.slow
def test_another_folder_needs_consent_and_a_clone_needs_none(site, tmp_path):
    site.commit_lock()
    clone, other = copy.copy(site), copy.copy(site)
    cache.run("git", "clone", site.folder.path, tmp_path / "clone")
    clone.folder = Folder(tmp_path / "clone")
    assert clone.deploy("-y", "--data", "llama_locked=true").succeeds().changed == []
    clone.folder.lock.unlink()
    before = site.machine.snapshot()
    clone.deploy().succeeds()

    other.folder, other.servers = Folder(tmp_path / "other"), {"code": server()}
    for file in ("deploy.py", "tasks/prune.py", "tasks/uninstall.py"):
        other.deploy(file=file).fails('"chat" were deployed from another folder', "llama_take_over")
    assert site.machine.snapshot() == before

    other.deploy(*TAKE_OVER).succeeds()
    assert other.converge().changed == [] and site.units() == ["code"]
    site.deploy().fails("another folder", str(other.folder.path))
    site.deploy(*TAKE_OVER).succeeds()


@pytest.mark.slow
def test_one_machine_under_two_names_is_refused_and_a_new_name_is_not(site):
    before, entry = site.invocations(), site.machine.ssh_data()
    site.others = {"twin": entry | {"llama_servers": {"code": server()}}}
    site.deploy("-y", "--limit", "twin").fails('deployed under the host name "box"')
    site.machine.sh("rm /var/lib/llamastead/owner.json")
    site.deploy().fails('the same machine as "box"', 'the same machine as "twin"')

    site.others = {}
    site.deploy().succeeds()
    site.folder.inventory(den=entry | site.data())
    site.folder.converge(site.machine)
    assert site.invocations() == before and site.units() == ["chat"]
