"""Which files a server gets, and that they are the pinned ones."""

import json
import struct

import pytest

from tests.lab import cache, gguf
from tests.lab.hub import Blob
from tests.lab.site import FILE, STORE, server


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_wrong_bytes_are_never_put_in_place(site, sample):
    right = sample.content
    site.task("lock").succeeds()
    for wrong, phrase in (
        (right[:-1] + b"?", "arrived with SHA-256"),
        (right[:-1], "has 2999999 bytes there"),
        (right[1:] * 2, "has 5999998 bytes there"),
    ):
        sample.content, sample.size = wrong, len(wrong)
        site.deploy().fails(phrase, "llamastead update")
        assert site.machine.sh(f"ls -A {STORE}/{sample.sha256}") == ""

    sample.content, sample.size = right, len(right)
    site.converge()
    assert site.holds(sample)


@pytest.mark.slow
def test_the_pinned_bytes_are_fetched_or_none_whatever_upstream_does(site, sample):
    hub, name = site.hub, "sample-Q4_0.gguf"
    site.task("lock").succeeds()
    pinned = site.folder.lock.read_text()
    hub.publish(sample.repo, {name: b"new bytes"})
    site.converge()
    assert site.holds(sample)

    # Deleted, with a twin in its place: the copy that we have goes on serving.
    hub.publish(sample.repo, {"sample-UD-Q4_0.gguf": bytes(2**21)}, squash=True)
    assert site.deploy().succeeds().changed == []
    site.machine.sh(f"rm {sample.path}")
    hub.reset()
    before = site.machine.snapshot()
    site.deploy().fails(f"no longer has {name}", "UD-Q4_0 (2 MiB)")
    hub.publish(sample.repo, {name: sample.content[::-1]}, squash=True)
    site.deploy().fails("changed upstream", "llamastead update")
    assert (hub.bytes_sent, site.machine.snapshot()) == (0, before)

    # The host sees it too, where this machine cannot ask.
    hub.faults.api = [503] * 4
    site.deploy().fails("changed upstream")
    assert hub.bytes_sent == 0

    hub.publish(sample.repo, {"renamed/sample-Q4_0.gguf": sample}, squash=True)
    site.converge()
    assert site.holds(sample)
    assert site.folder.lock.read_text() == pinned


def test_with_the_lock_and_the_files_no_network_is_needed(site):
    site.settings["llama_hub"] = "http://127.0.0.1:1"
    site.servers["chat"]["args"]["ctx-size"] = 768
    site.machine.sh(f"touch {site.model_path('chat')}")
    site.folder.environment = {"GIT_ALLOW_PROTOCOL": "none"}
    assert "768 tokens per request" in site.converge().text


@pytest.mark.slow
def test_a_real_model_is_served_from_shards_and_with_a_draft(site):
    shards = {f"Q8_0/{path.name}": path for path in reversed(cache.shards())}
    site.hub.publish("lab/split", shards)
    site.servers["chat"] |= {
        "model": "hf.co/LAB/split:q8_0",
        "draft": site.servers["chat"]["model"],
    }
    assert "Paris" in site.converge().text
    assert len(shards) == 3
    assert site.model_path("chat").endswith("/split-Q8_0-00001-of-00003.gguf")
    assert json.loads(site.ask("chat"))["timings"]["draft_n_accepted"] > 0
    assert site.machine.locked_kib("chat") > 2 * 130 * 1024

    # llama.cpp would load this draft, and serve without it.
    site.servers["chat"]["args"]["spec-type"] = "none"
    site.deploy().fails('does not use its "draft"', "serving again")


@pytest.mark.slow
def test_two_projectors_of_one_name_stay_apart_and_each_must_suit_its_model(site):
    for width in (2560, 4096):
        files = {"m-Q8_0.gguf": gguf.model(width), "mmproj-F16.gguf": gguf.projector(width)}
        site.hub.publish(f"lab/w{width}", files | {"mmproj-F32.gguf": gguf.projector(1)})
        site.servers[f"w{width}"] = server(model=f"lab/w{width}:Q8_0", mmproj=True, enabled=False)
    site.converge()
    plans = site.folder.plan()["box"]["servers"]
    paths = {}
    for width in (2560, 4096):
        arguments = plans[f"w{width}"]["args"]
        paths[width] = arguments[arguments.index("--mmproj") + 1]
        assert site.machine.host.file(paths[width]).content.endswith(struct.pack("<I", width))

    before, lock = site.machine.snapshot(), site.folder.lock.read_text()
    site.servers["w2560"]["mmproj"] = "F32"
    site.servers["chat"]["mmproj"] = paths[4096]
    site.deploy().fails("width 1, and the model takes 2560", "width 4096, and the model takes 576")
    assert (site.machine.snapshot(), site.folder.lock.read_text()) == (before, lock)


@pytest.mark.slow
def test_a_real_projector_is_accepted_and_served(site):
    site.hub.publish("lab/SmolVLM", cache.vision_model())
    site.servers["chat"] |= {"model": "lab/smolvlm:Q8_0", "mmproj": True, "known_answer": False}
    assert "to llama.cpp to check" not in site.converge().text
    url = f"http://127.0.0.1:{site.servers['chat']['port']}/props"
    assert json.loads(site.machine.sh(f"curl -s {url}"))["modalities"]["vision"]


@pytest.mark.slow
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
@pytest.mark.slow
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


def test_hostile_names_cannot_leave_the_folder_or_run(site):
    names = [
        "../../../../../../etc/pwned-Q4_0.gguf",
        '-rf `touch pwned`;\\"*-Q5_0.gguf',
        "a/./..-Q6_K.gguf",
    ]
    site.hub.publish("lab/hostile", {name: name.encode() for name in names})
    for quant in ("Q4_0", "Q5_0", "Q6_K"):
        site.servers[quant] = server(model=f"lab/hostile:{quant}", enabled=False)
    site.converge()
    for name in names:
        assert site.machine.sh(f"cat {STORE}/{Blob.of(name.encode()).sha256}/*.gguf") == name
    assert site.machine.sh(f"find / -xdev -name 'pwned*' ! -path '{STORE}/*'") == ""


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_private_file_in_a_home_is_refused_with_the_fix_and_then_served_through_a_link(site):
    real, link = "/home/ada/.hidden/blob", "/srv/linked.gguf"
    site.machine.sh(
        f"install -D -m 600 -o ada {site.model_path('chat')} {real} && ln -sf {real} {link} "
        "&& chmod 700 /home/ada"
    )
    site.servers["chat"]["model"] = link
    site.deploy().fails(f"chmod o+r {real}")
    site.machine.sh(f"chmod o+r {real}")
    assert "Paris" in site.converge().text
