"""Keeping model files: one copy, the user's copies, the archive, verify and prune."""

import re

import pytest

from tests.lab import cache
from tests.lab.hub import Blob
from tests.lab.machine import Machine
from tests.lab.site import STORE, Site, server

MODELS = "tasks/models.py"


def rot(site, path):
    """Flips a byte as a disk would: with our record of the file still true to its dates."""
    record = f"/var/lib/llamastead/verified/$(printf %s {path} | sha256sum | cut -c1-64)"
    site.machine.sh(
        f"printf X | dd of={path} bs=1 seek=2999999 conv=notrunc && if [ -s {record} ]; then "
        f"""echo "$(stat -c '%s %.9Y %.9Z %i' {path}) $(cut -d' ' -f5 {record})" >{record}; fi"""
    )


def listing(site, *folders):
    return site.machine.sh(f"find {' '.join(folders)} ! -type d -printf '%p %m %u %n %T@ %C@\\n'")


@pytest.mark.slow
def test_a_file_is_stored_once_under_any_name_and_in_any_set_of_shards(site, sample):
    site.hub.publish("lab/twin", {"twin-Q4_0.gguf": sample})
    site.servers["twin"] = server(model="lab/twin:Q4_0", enabled=False)
    for name in ("first", "mended"):  # as when a chat template is corrected
        shards = {"s-F16-00001-of-00002.gguf": name.encode(), "s-F16-00002-of-00002.gguf": sample}
        site.hub.publish(f"lab/{name}", shards)
        site.servers[name] = server(model=f"lab/{name}:F16", enabled=False)
    site.converge()
    assert site.hub.bytes_sent == sample.size + len("first" + "mended")
    assert site.machine.sh(f"stat -c %h {sample.path}") == "4"

    del site.servers["twin"], site.servers["first"]
    site.converge()
    site.task("prune").succeeds()
    assert site.machine.sh(f"stat -c %h {sample.path}") == "2"
    assert site.deploy().succeeds().changed == []


@pytest.mark.slow
def test_pruning_a_models_name_in_an_earlier_folder_leaves_it_verified(site):
    site.settings["llama_rollback_depth"] = 0
    for folder in ("/srv/earlier", "/srv/later"):
        site.settings["llama_models_dir"] = folder
        site.deploy().succeeds()
    assert "delete /srv/earlier/" in site.task("prune").succeeds().text
    assert site.deploy().succeeds().changed == []


@pytest.mark.slow
def test_the_users_copies_are_adopted_by_hash_and_left_as_they_are(site, sample):
    cached = site.sample("cached", name="cached")
    blobs = "/home/ada/.cache/huggingface/hub/models--a--b/blobs"
    site.machine.write(f"{blobs}/{cached.sha256}", cached.content, 0o600)
    site.machine.write("/srv/my files/a/sample-Q4_0.gguf", sample.content[::-1])
    site.machine.write("/srv/my files/b/-any $(name).bin", sample.content, 0o600)
    site.task("lock").succeeds()
    site.settings |= {"llama_model_sources": ["/srv/my files/", "/mnt/absent"]}
    before = listing(site, blobs, "'/srv/my files'")
    site.hub.reset()
    said = site.converge().text
    assert "copied from /srv/my files/b/-any $(name).bin" in said
    assert "take nothing from /mnt/absent" in said
    assert site.holds(sample)
    assert site.holds(cached)
    assert (site.hub.requests, listing(site, blobs, "'/srv/my files'")) == ([], before)

    site.machine.sh(f"rm -r {sample.path} '/srv/my files/b'")
    site.converge(MODELS)
    assert site.holds(sample)
    assert site.hub.bytes_sent == sample.size
    site.machine.sh(f"rm -r {blobs}")  # or later tests' samples, of its size, would be sought here


@pytest.mark.slow
def test_the_lock_and_the_archive_bring_a_wiped_host_back_without_the_hub(site):
    site.hub.publish("lab/doomed", {"doomed-Q8_0.gguf": cache.model()})
    site.servers["chat"]["model"] = "lab/doomed:Q8_0"
    site.settings["llama_model_archive"] = "/mnt/nas/models"
    site.converge()
    served = site.machine.arguments("chat")
    path = site.model_path("chat")
    site.machine.sh(f"systemctl stop llama-chat && rm {path}")  # the two share one network
    del site.hub.repos["lab/doomed"]

    with Machine("wiped") as machine:
        cache.run("cp", "-a", site.machine.root / "mnt/nas", machine.root / "mnt")
        wiped = Site(machine, site.folder, site.hub, site.upstream, site.servers, site.settings)
        site.hub.reset()
        assert "The capital of France is Paris." in wiped.converge().text
        assert (machine.arguments("chat"), site.hub.requests) == (served, [])


@pytest.mark.slow
def test_verify_repairs_the_host_from_the_archive_and_the_archive_from_the_host(site, sample):
    site.settings["llama_model_archive"] = "/srv/archive"
    site.converge()
    path, model = site.model_path("chat"), Blob.of(cache.model())
    archived = sample.path.replace(STORE, "/srv/archive")
    before = site.invocations()
    healthy = site.task("verify").succeeds()
    assert (healthy.changed, "0 damaged" in healthy.text) == ([], True)

    rot(site, path)
    rot(site, archived)
    assert site.deploy().succeeds().changed == []
    site.hub.reset()
    assert "2 damaged" in site.task("verify").succeeds().text
    assert site.holds(model, path)
    assert site.holds(sample, archived)
    assert site.hub.bytes_sent == 0
    assert site.invocations()["chat"] != before["chat"]

    # One that cannot be repaired does not leave another's server on damaged bytes.
    for each in (sample.path, archived, path):
        rot(site, each)
    site.hub.faults.cdn = [416] * 99
    site.task("verify").fails("sample-Q4_0.gguf is NOT repaired", '"chat" is restarted and proven')
    site.hub.reset()
    site.converge()
    assert site.holds(sample)
    assert site.holds(sample, archived)
    assert site.task("verify").succeeds().changed == []


@pytest.mark.slow
def test_rot_in_an_unused_file_is_reported_and_never_reaches_the_archive(site, sample):
    site.deploy().succeeds()
    rot(site, sample.path)
    entry = site.servers.pop("sample")
    site.task("verify").succeeds()
    assert f"{sample.path} was damaged" in site.task("verify").succeeds().text
    site.servers["sample"] = entry
    site.converge()
    assert site.holds(sample)

    rot(site, sample.path)
    site.settings["llama_model_archive"] = "/srv/new-archive"
    site.converge()
    assert site.holds(sample)
    assert site.holds(sample, sample.path.replace(STORE, "/srv/new-archive"))

    site.machine.sh(f"rm {sample.path}")
    assert "1 damaged" in site.task("verify").succeeds().text
    assert site.holds(sample)


@pytest.mark.slow
def test_after_a_move_prune_frees_the_default_folder_only_once_the_files_are_over(site, sample):
    site.task("models").succeeds()
    site.settings |= {"llama_models_dir": "/srv/moved", "llama_rollback_depth": 0}
    site.task("prune").succeeds()
    assert site.holds(sample)
    site.hub.reset()
    site.converge()
    site.converge("tasks/prune.py")
    assert (site.holds(sample), site.hub.bytes_sent) == (False, 0)
    assert site.deploy().succeeds().changed == []


@pytest.mark.slow
def test_prune_keeps_what_servers_and_rollbacks_need_and_what_is_not_ours(site):
    samples = []
    for seed in range(3):
        samples.append(site.sample(f"prune {seed}"))
        site.deploy().succeeds()
    found = site.sample("found", name="found")
    site.machine.write(found.path, found.content)
    site.deploy().succeeds()
    del site.servers["found"]
    site.deploy().succeeds()
    foreign = [f"{STORE}/mine.gguf", f"{STORE}/{'f' * 64}/mine.gguf", f"{STORE}/a/b.gguf.part"]
    foreign += [f"{STORE}/{samples[0].sha256}/notes.txt", "/opt/llamastead/builds/mine/file"]
    stale = [f"{STORE}/{'e' * 64}/old.gguf.pieces/0", "/opt/llamastead/builds/0-cpu-0/manifest"]
    for path in foreign + stale:
        site.machine.write(path, "text")
    site.settings["llama_rollback_depth"] = 1
    # Too large to fetch: a deploy is refused, and prune must still run.
    site.hub.publish("lab/vast", {"vast-F32.gguf": Blob(b"", 10**15, "d" * 64)})
    site.servers["vast"] = server(model="lab/vast:F32", enabled=False)
    site.deploy().fails("tasks/prune.py")

    before, starts = site.machine.snapshot(), site.machine.unit("chat", "InvocationID")
    dry = site.deploy("--dry", file="tasks/prune.py").succeeds().text
    assert f"delete {samples[0].path}" in dry
    assert re.search(rf'keep {samples[1].path} \(3 MiB\)\s+Why: "sample" can go back to it', dry)
    assert site.machine.snapshot() == before
    site.converge("tasks/prune.py")
    assert [site.holds(each) for each in (*samples, found)] == [False, True, True, True]
    assert [path for path in foreign + stale if site.machine.host.file(path).exists] == foreign

    del site.servers["vast"]
    site.settings["llama_rollback_depth"] = 0
    site.task("prune").succeeds()
    assert [site.holds(each) for each in samples] == [False, False, True]
    assert site.deploy().succeeds().changed == []
    assert site.machine.unit("chat", "InvocationID") == starts


@pytest.mark.slow
def test_a_folder_on_another_disk_is_waited_for_and_may_be_read_only(site):
    machine, folder = site.machine, "/mnt/disk/models"
    machine.sh("mkdir -p /srv/disk /mnt/disk")
    machine.write("/etc/fstab", "/srv/disk /mnt/disk none bind,noauto 0 0\n")
    machine.sh("systemctl daemon-reload")
    site.settings["llama_models_dir"] = folder
    try:
        site.deploy().fails("/mnt/disk, which is not mounted")
        machine.sh("mount /mnt/disk")
        site.hub.reset()
        site.deploy().succeeds()
        assert site.hub.bytes_sent == 0

        # As a container sees its hypervisor's folder: read-only, and filled by another.
        machine.write("/etc/fstab", "/srv/disk /mnt/disk none bind,ro,noauto 0 0\n")
        machine.sh("systemctl daemon-reload && systemctl stop llama-chat mnt-disk.mount")
        machine.sh("chmod 644 /srv/disk/models/*/*.gguf && systemctl start llama-chat")
        assert "ro" in machine.host.mount_point("/mnt/disk").options
        assert "Paris" in site.converge().text
        site.task("verify").succeeds()
        site.task("prune").succeeds()
        assert machine.sh(f"ls {STORE}/*/SmolLM2* 2>/dev/null; true") != ""  # a rollback needs it
        site.sample("no room for it")
        site.deploy().fails("not a writable folder", "llama_model_sources")
    finally:
        machine.write("/etc/fstab", "")
        machine.sh("systemctl stop llama-chat mnt-disk.mount; systemctl daemon-reload")
