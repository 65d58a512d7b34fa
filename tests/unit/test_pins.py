"""Against a real git daemon, and the Hub's stand-in through the real huggingface_hub client."""

import json

import pytest
import yaml
from huggingface_hub import hf_hub_download

from llamastead.hub import list_repository
from llamastead.lock import Lock
from llamastead.pins import Resolver
from llamastead.problems import Refused
from llamastead.settings.host import read_settings
from llamastead.upstream import resolve_ref
from tests.lab.folder import Folder
from tests.lab.hub import Blob, Hub
from tests.lab.upstream import Upstream

FILES = {"m-Q8_0.gguf": b"eight", "m-Q4_0.gguf": b"four", "mmproj-F16.gguf": b"eyes"}


@pytest.fixture
def hub():
    with Hub() as hub:
        hub.publish("Lab/Model", FILES)
        yield hub


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        upstream.commit(tag="v0.9.0")
        yield upstream


def data(hub, upstream, **servers):
    servers = servers or {"chat": {"model": "lab/model:q8_0"}}
    return {"llama_repo": upstream.url, "llama_hub": hub.url, "llama_servers": servers}


def test_refs_resolve_to_commits(upstream):
    untagged = upstream.commit()
    release = upstream.commit()
    upstream.git("tag", "--annotate", "--message=notes", "v0.10.0")
    upstream.commit(tag="v1.0.0-rc1")
    upstream.commit(tag="b9999")
    nightly = upstream.commit(tag="b10000")
    for ref, commit in {
        "latest": release,
        "V0.10.0": release,
        "refs/tags/v0.10.0": release,
        "nightly": nightly,
        "master": nightly,
        untagged: untagged,
        untagged[:8].upper(): untagged,
    }.items():
        assert resolve_ref(upstream.url, ref).commit == commit, ref
    assert resolve_ref(upstream.url, "latest").tag == "v0.10.0"


def test_an_ambiguous_or_absent_ref_is_refused(upstream):
    upstream.commit()
    upstream.git("branch", "v0.9.0")
    for ref, phrase in (
        ("v0.9.0", "more than one"),
        ("nightly", 'no "b" tag'),
        ("abcdef1", "no such"),
    ):
        with pytest.raises(Refused, match=phrase):
            resolve_ref(upstream.url, ref)


def test_the_official_client_accepts_the_stand_in(hub, tmp_path):
    path = hf_hub_download("Lab/Model", "m-Q8_0.gguf", endpoint=hub.url, cache_dir=tmp_path)
    assert (tmp_path / path).read_bytes() == b"eight"
    assert (tmp_path / path).resolve().name == Blob.of(b"eight").sha256


def test_every_page_of_a_listing_is_read(hub):
    hub.page_size = 1
    listing = list_repository(hub.url, "lab/model", "main")
    assert listing.repo == "Lab/Model"
    assert {f.path: f.sha256 for f in listing.files} == {
        p: Blob.of(c).sha256 for p, c in FILES.items()
    }


def test_the_hubs_refusals_are_explained(hub):
    hub.publish("lab/gated", FILES)
    hub.gated.add("lab/gated")
    for where, repo, revision, phrase in (
        (hub.url, "lab/none", "main", "no public repository"),
        (hub.url, "lab/gated", "main", "is gated"),
        (hub.url, "lab/model", "v9", 'no revision "v9"'),
        (hub.url, "lab/a--b", "main", "spelling"),
        ("http://127.0.0.1:1", "lab/model", "main", "cannot be reached"),
    ):
        with pytest.raises(Refused, match=phrase):
            list_repository(where, repo, revision)


def test_hosts_of_one_run_share_one_answer_and_a_full_lock_asks_nothing(hub, upstream):
    settings, resolver = read_settings(data(hub, upstream)), Resolver(Lock())
    pins = resolver.pins_for(settings)
    upstream.commit(tag="v2.0.0")
    hub.publish("Lab/Model", {"m-Q8_0.gguf": b"newer"})
    hub.requests.clear()
    assert resolver.pins_for(settings) == Resolver(pins).pins_for(settings) == pins
    assert hub.requests == []


def test_a_projector_added_later_comes_from_the_models_own_commit(hub, upstream):
    lock = Resolver(Lock()).pins_for(read_settings(data(hub, upstream)))
    seeing = read_settings(data(hub, upstream, chat={"model": "lab/model:Q8_0", "mmproj": "f16"}))
    hub.publish("Lab/Model", {"m-Q8_0.gguf": b"newer", "mmproj-F16.gguf": b"newer eyes"})
    (pin,) = Resolver(lock).pins_for(seeing).models.values()
    assert pin.mmproj["F16"].sha256 == Blob.of(b"eyes").sha256

    hub.publish("Lab/Model", {"m-Q8_0.gguf": b"newer", "mmproj-F16.gguf": b"x"}, squash=True)
    with pytest.raises(Refused, match="changed upstream"):
        Resolver(lock).pins_for(seeing)


def test_a_servers_own_sha256_must_agree_with_the_pin(hub, upstream):
    settings = data(hub, upstream, chat={"model": "lab/model:Q8_0", "sha256": "0" * 64})
    with pytest.raises(Refused, match=Blob.of(b"eight").sha256):
        Resolver(Lock()).pins_for(read_settings(settings))


def test_update_moves_llama_cpp_and_only_the_models_it_is_told_to(hub, upstream, tmp_path):
    folder = Folder(tmp_path)
    servers = {"a": {"model": "lab/model:Q8_0"}, "b": {"model": "lab/model:Q4_0", "port": 1}}
    folder.inventory(
        **{"never-contacted.invalid": data(hub, upstream, **servers) | {"llama_locked": True}}
    )

    def moved(*arguments):
        ran = folder.llamastead("update", "--json", *arguments).succeeds()
        return [move["name"] for move in json.loads(ran.stdout)["moved"]]

    assert moved() == ["llama.cpp latest", "lab/model:Q8_0", "lab/model:Q4_0"]
    hub.publish("Lab/Model", FILES | {"README.md": b"only this is new"})
    written = folder.lock.read_text()
    assert "Nothing moved" in folder.llamastead("update", "--models").succeeds().stdout
    assert folder.lock.read_text() == written

    commit = upstream.commit(tag="v1.0.0")
    hub.publish("Lab/Model", {name: content * 2 for name, content in FILES.items()})
    assert moved("b", "--keep-llama") == ["lab/model:Q4_0"]
    said = folder.llamastead("update").succeeds().stdout
    assert f"-> v1.0.0 ({commit[:12]})" in said
    assert "lab/model:Q8_0: stays at" in said
    assert moved("--models") == ["lab/model:Q8_0"]
    pinned = yaml.safe_load(folder.lock.read_text())["models"]["lab/model:Q8_0"]
    assert pinned["files"][0]["sha256"] == Blob.of(b"eighteight").sha256
    folder.llamastead("update", "c").fails('no server "c"', "a, b")
