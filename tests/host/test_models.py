import random

import pytest

from tests.lab import cache
from tests.lab.hub import Blob
from tests.lab.site import FILE, server

STORE = "/var/lib/llamastead/models"


@pytest.fixture
def sample(site, request):
    """Three megabytes in a repository of the test's own, for a server that is never started."""
    blob = Blob.of(random.Random(request.node.name).randbytes(3_000_000))
    blob.repo = f"lab/{blob.sha256[:8]}"
    blob.path = f"{STORE}/{blob.sha256}/sample-Q4_0.gguf"
    site.hub.publish(blob.repo, {"sample-Q4_0.gguf": blob})
    site.servers["sample"] = server(model=f"{blob.repo}:q4_0", enabled=False)
    site.hub.bytes_sent = 0
    return blob


def test_a_deleted_model_is_fetched_again_and_nothing_else_changes(site):
    path, before = site.model_path("chat"), site.invocations()
    site.machine.sh(f"rm {path}")
    assert set(site.converge().changed) <= {"Start the downloads", "Fetch and verify the models"}
    assert site.machine.host.file(path).sha256sum == cache.sha256(cache.model())
    assert site.invocations() == before


def test_a_flipped_byte_is_found_despite_the_old_date_and_its_server_restarted(site):
    path, before = site.model_path("chat"), site.invocations()
    site.machine.sh(
        f"touch -r {path} /run/date && printf X | dd of={path} bs=1 seek=99999999 conv=notrunc "
        f"&& touch -r /run/date {path}"
    )
    site.converge()
    assert site.machine.host.file(path).sha256sum == cache.sha256(cache.model())
    assert site.invocations() != before


def test_a_file_is_read_again_only_when_it_has_changed(site):
    machine, path = site.machine, site.model_path("chat")
    # Every hash goes through openssl.
    spy = '#!/bin/sh\necho "$*" >>/run/hashed\nexec /usr/bin/openssl "$@"\n'
    machine.write("/usr/local/bin/openssl", spy, 0o755)
    try:
        site.deploy().succeeds()
        assert not machine.host.file("/run/hashed").exists
        before, site.hub.bytes_sent = site.invocations(), 0
        machine.sh(f"touch {path}")
        site.converge()
        assert machine.sh("wc -l </run/hashed") == "1"
        assert (site.hub.bytes_sent, site.invocations()) == (0, before)
    finally:
        machine.sh("rm -f /usr/local/bin/openssl /run/hashed")


@pytest.mark.parametrize("damage", [lambda b: b[:-1] + b"?", lambda b: b[:-1], lambda b: b[1:] * 2])
def test_wrong_bytes_are_never_put_in_place(site, sample, damage):
    right, sample.content = sample.content, damage(sample.content)
    site.deploy("-y", file="tasks/lock.py").succeeds()
    sample.size = len(sample.content)
    site.deploy().fails("arrived with SHA-256", "discarded", "llamastead update")
    assert site.machine.sh(f"ls -A {STORE}/{sample.sha256}") == ""

    sample.content, sample.size = right, len(right)
    site.converge()
    assert site.machine.host.file(sample.path).sha256sum == sample.sha256


def test_a_dropped_line_is_resumed(site, sample):
    site.hub.cut_after = [1_000_000, 0, 1_000_000]
    site.converge()
    assert site.machine.host.file(sample.path).sha256sum == sample.sha256
    assert site.hub.bytes_sent == sample.size


def test_a_server_that_ignores_range_is_read_from_the_start(site, sample):
    site.hub.cut_after, site.hub.ignore_range = [1_000_000], True
    site.converge()
    assert site.machine.host.file(sample.path).sha256sum == sample.sha256


def test_the_pinned_bytes_are_fetched_although_upstream_moved_on(site, sample):
    site.deploy("-y", file="tasks/lock.py").succeeds()
    pinned = site.folder.lock.read_text()
    site.hub.publish(sample.repo, {"sample-Q4_0.gguf": b"new bytes"})
    site.converge()
    assert site.machine.host.file(sample.path).sha256sum == sample.sha256

    site.machine.sh(f"rm {sample.path}")
    site.hub.publish(sample.repo, {"sample-UD-Q4_0.gguf": sample}, squash=True)
    site.deploy().fails("no longer gives out sample-Q4_0.gguf", "llamastead update")

    site.hub.publish(sample.repo, {"sample-Q4_0.gguf": sample}, squash=True)
    site.converge()
    assert site.machine.host.file(sample.path).sha256sum == sample.sha256
    assert site.folder.lock.read_text() == pinned


def test_projectors_and_shards_are_fetched_and_passed_on(site):
    shards = {f"BF16/m-BF16-0000{n}-of-00002.gguf": f"shard {n}".encode() for n in (2, 1)}
    site.hub.publish("lab/vision", shards | {"mmproj-BF16.gguf": b"eyes"})
    site.servers["vision"] = server(model="lab/vision:BF16", mmproj=True, enabled=False)
    site.converge()
    arguments = site.folder.plan()["box"]["servers"]["vision"]["args"]
    model, projector = (arguments[arguments.index(flag) + 1] for flag in ("--model", "--mmproj"))
    second = model.replace("00001-of", "00002-of")
    assert site.machine.sh(f"cat {model} {second} {projector}") == "shard 1shard 2eyes"


@pytest.mark.parametrize("folder", ["/home/ada/my mod;els 100% $x é", """/srv/"a:b" \\ it's %h"""])
def test_odd_names_from_the_hub_and_the_user_stay_text(site, folder):
    name = "sub dir/-$(touch pwned) 'a' #?%20é-Q8_0.gguf"
    site.hub.publish("lab/odd", {name: cache.model()})
    site.machine.sh("chmod 700 /home/ada")
    site.settings["llama_models_dir"] = folder
    site.servers["chat"]["model"] = "lab/odd:Q8_0"
    assert "Paris" in site.converge().text
    assert site.model_path("chat").startswith(f"{folder}/{cache.sha256(cache.model())}/_")
    assert site.machine.sh("find / -xdev -name pwned") == ""
    mounts = site.machine.unit("chat", "RequiresMountsFor")  # quoted for a shell
    assert folder in site.machine.sh(f"printf %s {mounts}")


def test_a_file_on_the_host_is_served_where_it_is_and_checked_if_asked(site):
    path = f"/root/{FILE}"
    site.machine.sh(f"cp {site.model_path('chat')} {path}")
    before = site.machine.sh(f"stat -c '%a %Z' {path}")
    site.servers["chat"] |= {"model": path, "sha256": "0" * 64}
    site.deploy().fails(cache.sha256(cache.model()), 'not the one in "sha256"')
    site.servers["chat"]["sha256"] = cache.sha256(cache.model()).upper()
    site.converge()
    assert site.model_path("chat") == path
    assert site.machine.sh(f"stat -c '%a %Z' {path}") == before


def test_a_host_that_cannot_reach_the_hub_says_so(site, sample):
    site.deploy("-y", file="tasks/lock.py").succeeds()
    site.settings["llama_hub"] = "http://127.0.0.1:1"
    site.deploy("-y", file="tasks/models.py").fails("could not be downloaded", "Failed to connect")
    assert "Paris" in site.ask("chat")
