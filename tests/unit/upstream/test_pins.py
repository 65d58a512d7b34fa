"""Against a real git daemon, and the Hub's stand-in through the real huggingface_hub client."""

import json
from types import SimpleNamespace

import pytest
import yaml
from huggingface_hub import hf_hub_download

from llamastead.base.problems import Refused
from llamastead.formats.lock_file import Lock, dump, parse_lock, read_lock
from llamastead.planning.models.files import ModelFile, Origin
from llamastead.settings.host import read_settings
from llamastead.upstream.git import resolve_ref
from llamastead.upstream.hub import list_repository
from llamastead.upstream.hub_files import locate, read
from llamastead.upstream.pins import Resolver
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
        ("nightly", "no tag like b1234"),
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


def test_a_repository_alone_is_resolved_once_and_then_stays_pinned(hub, upstream):
    settings = read_settings(data(hub, upstream, chat={"model": "lab/model", "mmproj": True}))
    lock = parse_lock(dump(Resolver(Lock()).pins_for(settings)).encode())
    hub.publish("Lab/Model", FILES | {"m-Q4_K_M.gguf": b"usual"})
    for known, path in ((lock, "m-Q8_0.gguf"), (Lock(), "m-Q4_K_M.gguf")):
        (pin,) = Resolver(known).pins_for(settings).models.values()
        assert ([file.path for file in pin.files], [*pin.mmproj]) == ([path], ["AUTO"])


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


@pytest.fixture
def token(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "none"))
    return lambda value: monkeypatch.setenv("HF_TOKEN", value)


def test_the_login_is_sent_only_when_asked_for_and_only_to_the_hub(hub, token):
    token("hf_good")
    hub.tokens["hf_good"] = {"lab/private", "lab/gated"}
    list_repository(hub.url, "lab/model", "main")
    assert hub.tokens_seen == set()
    for repo, kind in (("lab/private", hub.private), ("lab/gated", hub.gated)):
        hub.publish(repo, FILES)
        kind.add(repo)
        assert list_repository(hub.url, repo, "main").files[0].sha256 == Blob.of(b"eight").sha256
    hub.page_size, hub.pages_at = 1, hub.cdn
    assert len(list_repository(hub.url, "lab/gated", "main").files) == 3
    assert hub.tokens_seen == {(hub.url, "hf_good")}


def test_a_login_at_one_hub_is_not_sent_there_by_the_listing_of_another(hub, token):
    token("hf_good")
    with Hub() as earlier:
        for each in (earlier, hub):
            each.tokens["hf_good"] = {"lab/gated"}
            each.publish("lab/gated", FILES)
            each.gated.add("lab/gated")
        list_repository(earlier.url, "lab/gated", "main")
        earlier.reset()
        hub.page_size, hub.pages_at = 1, earlier.url
        assert len(list_repository(hub.url, "lab/gated", "main").files) == 3
        assert earlier.requests and not earlier.tokens_seen


@pytest.mark.parametrize(
    ("value", "repo", "phrase"),
    [
        ("", "lab/gated", "hf auth login"),
        ("hf_stale", "lab/gated", "rejects this machine's token"),
        ("hf_other", "lab/gated", "Accept its terms"),
        ("hf_other", "lab/none", "that your token may read"),
        ('hf_a"b c', "lab/gated", "invalid characters"),
    ],
)
def test_a_denial_says_what_to_do_and_never_the_token(hub, token, value, repo, phrase):
    token(value)
    hub.tokens["hf_other"] = set()
    hub.publish("lab/gated", FILES)
    hub.gated.add("lab/gated")
    with pytest.raises(Refused, match=phrase) as caught:
        list_repository(hub.url, repo, "main")
    assert "hf_" not in str(caught.value)


def test_a_busy_hub_is_waited_for_as_long_as_it_asks_and_only_so_often(hub, monkeypatch):
    waits = []
    monkeypatch.setattr("llamastead.upstream.hub_client.time", SimpleNamespace(sleep=waits.append))
    limited = (429, {"RateLimit": '"api";r=0;t=55', "Retry-After": "7"})
    hub.faults.api = [limited, (429, {"RateLimit": '"api";r=9;t=55', "Retry-After": "7"}), 503]
    assert len(list_repository(hub.url, "Lab/Model", "main").files) == 3
    assert waits == [56, 7, 4]
    hub.faults.api = [500] * 5
    with pytest.raises(Refused, match="HTTP 500"):
        list_repository(hub.url, "Lab/Model", "main")
    assert hub.faults.api == [500]


def test_a_head_added_later_comes_from_the_models_own_commit(hub, upstream):
    hub.publish("Lab/Model", FILES | {"MTP/mtp-m-Q4_0.gguf": b"head"})
    lock = Resolver(Lock()).pins_for(read_settings(data(hub, upstream)))
    hub.publish("Lab/Model", {"m-Q8_0.gguf": b"newer", "MTP/mtp-m-Q4_0.gguf": b"newer head"})
    settings = read_settings(data(hub, upstream, chat={"model": "lab/model:Q8_0", "draft": True}))
    pins = Resolver(lock).pins_for(settings).models
    assert pins["lab/model: as draft for lab/model:Q8_0"].files[0].sha256 == Blob.of(b"head").sha256


def test_check_reports_all_that_changed_upstream_and_writes_nothing(hub, upstream, tmp_path):
    folder = Folder(tmp_path)
    servers = {"a": {"model": "lab/model:Q8_0"}, "b": {"model": "lab/model:Q4_0", "port": 1}}
    folder.inventory(box=data(hub, upstream, **servers))
    folder.llamastead("update").succeeds()
    written = folder.lock.read_text()
    assert "Nothing changed upstream" in folder.llamastead("update", "--check").succeeds().stdout

    hub.publish("Lab/Model", {"m-Q8_0.gguf": b"newer", "m-UD-Q4_0.gguf": b"twin"})
    old, new = (Blob.of(content).sha256[:12] for content in (b"eight", b"newer"))
    folder.llamastead("update", "--check").fails(
        f"m-Q8_0.gguf: {old} (0 MiB) -> {new} (0 MiB)", 'no model "Q4_0"', "UD-Q4_0"
    )
    report = json.loads(folder.llamastead("update", "--check", "--json").fails().stdout)
    assert (len(report["moved"]), len(report["problems"])) == (1, 1)
    assert folder.lock.read_text() == written


def test_update_keeps_the_pins_of_hosts_that_it_leaves_out(hub, upstream, tmp_path):
    folder = Folder(tmp_path)
    folder.inventory(
        one=data(hub, upstream),
        two=data(hub, upstream, chat={"model": "lab/model:Q8_0", "mmproj": "F16"}),
        three=data(hub, upstream, chat={"model": "lab/model:Q4_0"}),
    )
    folder.llamastead("update").succeeds()
    before = read_lock(folder.lock).models
    hub.publish("Lab/Model", {name: content * 2 for name, content in FILES.items()})
    folder.llamastead("update", "--models", "--limit", "one").succeeds()
    after = read_lock(folder.lock).models
    assert after["lab/model:Q4_0"] == before["lab/model:Q4_0"]
    assert after["lab/model:Q8_0"].mmproj["F16"].sha256 == Blob.of(b"eyeseyes").sha256


def test_projectors_move_together_also_when_the_weights_stay(hub, upstream, tmp_path):
    folder, files = Folder(tmp_path), FILES | {"mmproj-F32.gguf": b"wide"}
    hub.publish("Lab/Model", files)
    chats = {p: {"model": "lab/model:Q8_0", "mmproj": p} for p in ("F16", "F32")}
    folder.inventory(**{p: data(hub, upstream, chat=chat) for p, chat in chats.items()})
    folder.llamastead("update").succeeds()
    hub.publish("Lab/Model", files | {"mmproj-F16.gguf": b"new", "mmproj-F32.gguf": b"newer"})
    assert "none" not in folder.llamastead("update", "--models", "--limit", "F16").succeeds().text
    (pin,) = read_lock(folder.lock).models.values()
    assert pin.mmproj["F32"].sha256 == Blob.of(b"newer").sha256


def test_a_gated_file_is_found_with_the_login_after_its_history_is_squashed(hub, token):
    token("hf_good")
    hub.tokens["hf_good"] = hub.gated = {"Lab/Model"}
    commit = hub.publish("Lab/Model", {"new-Q8_0.gguf": b"eight"}, squash=True)
    origin = Origin(hub.url, "Lab/Model", ("0" * 40, "main"))
    file = ModelFile("m-Q8_0.gguf", "/m", Blob.of(b"eight").sha256, 5, origin, "fetch")
    location = locate(file, origin)
    assert location.url == f"{hub.url}/Lab/Model/resolve/{commit}/new-Q8_0.gguf"
    assert b"".join(read(location, 1, 4, 5)) == b"igh"
    hub.faults.ignore_range, hub.faults.cut_after = True, [2]
    assert b"".join(read(location, 1, 5, 5)) == b"ight"


@pytest.mark.parametrize("proxy", ["socks://127.0.0.1:1", "http://me:s3cret/word@127.0.0.1:1"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(hub, upstream, tmp_path, proxy):
    folder = Folder(tmp_path)
    folder.inventory(box=data(hub, upstream))
    folder.environment = {"all_proxy": proxy}
    assert "s3cret" not in folder.llamastead("update").fails("all_proxy cannot be used").text


def test_the_web_chat_is_pinned_by_the_commits_own_build_and_never_the_newest(
    hub, upstream, tmp_path
):
    folder = Folder(tmp_path / "folder")
    folder.inventory(box=data(hub, upstream))

    def pin():
        folder.llamastead("update").succeeds()
        source = read_lock(folder.lock).llama_cpp[upstream.url]["latest"]
        return source.build, source.web_chat

    upstream.git("tag", "b70")
    upstream.commit(tag="b71")
    hub.publish_chat(71, b"newer")
    assert pin() == (70, None)
    hub.publish_chat(70, b"its own")
    assert pin() == (70, Blob.of(b"its own").sha256)
    hub.buckets.clear()
    assert pin() == (70, Blob.of(b"its own").sha256)
