"""Prune and uninstall delete no last copy that is needed, and find the copies that are not."""

import pytest

from tests.lab.fleet import copies
from tests.lab.folder import Folder
from tests.lab.site import STORE, Site

pytestmark = pytest.mark.slow


def test_a_model_that_another_host_uses_outlasts_prune_and_uninstall(site, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    with copies(site.machine, 2, binds={shared: "/mnt/models"}) as machines:
        one, two = (
            Site(m, Folder(tmp_path / m.name), site.hub, site.upstream, {}) for m in machines
        )
        two.machine.write("/etc/hostname", "two\n")  # they have one machine-id, and are both "box"
        for each in (one, two):
            each.settings = {"llama_models_dir": "/mnt/models", "llama_rollback_depth": 0}
            blob, other = each.sample("shared"), each.sample("other", name="other")
            each.converge()
        path = blob.path.replace(STORE, "/mnt/models")

        del one.servers["sample"]
        one.converge()
        assert 'the host "box" shares that folder' in one.converge("tasks/prune.py").text
        assert two.holds(blob, path)
        del two.servers["sample"]
        two.deploy().succeeds()
        two.converge("tasks/prune.py")
        one.converge("tasks/prune.py")
        assert not two.holds(blob, path)

        one.task("uninstall", "--data", "llama_remove_models=true").succeeds()
        assert two.holds(other, other.path.replace(STORE, "/mnt/models"))
        assert two.deploy().succeeds().changed == []


def test_an_archive_that_only_leads_to_the_models_folder_is_no_second_copy(site, sample):
    site.deploy().succeeds()
    site.machine.sh(f"ln -sfn {STORE} /srv/linked && mkdir -p /srv/links")
    site.settings["llama_model_archive"] = "/srv/linked"
    del site.servers["sample"]
    for file in ("deploy.py", "tasks/prune.py"):
        site.deploy(file=file).fails("is the models folder under another name")

    site.machine.sh(f"ln -s {STORE}/{sample.sha256} /srv/links/")
    site.settings["llama_model_archive"] = "/srv/links"
    site.deploy().succeeds()
    assert "the archive holds no other copy of it" in site.task("prune").succeeds().text
    assert site.holds(sample)


def test_after_each_move_of_the_models_folder_prune_finds_the_old_copies(site, sample):
    site.settings["llama_rollback_depth"] = 0
    for folder in ("/srv/first", "/srv/second"):
        site.hub.reset()
        site.settings["llama_models_dir"] = folder
        site.converge()
    assert site.hub.bytes_sent == 0
    old, new = (sample.path.replace(STORE, f) for f in ("/srv/first", "/srv/second"))
    assert f"delete {old}" in site.converge("tasks/prune.py").text
    assert not site.holds(sample, old) and site.holds(sample, new)
