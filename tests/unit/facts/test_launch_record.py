"""launch.json, and the migration for launchers that have none."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.installed import Hold
from llamastead.facts.launch_migration import migrate
from llamastead.facts.launch_record import read_record, write_record
from llamastead.facts.stored_files import Item, StoredFiles, parse_stored_files
from llamastead.planning.models.unused_files import plan_pruning
from llamastead.planning.servers.server import Generation
from llamastead.planning.servers.stored import stored_plan
from llamastead.settings.host import read_settings
from tests.unit.hosts import RECORDINGS, plan, survey, working
from tests.unit.planning.servers.test_rollback import planned, running, stored
from tests.unit.planning.servers.test_visible_cards import host

MODEL = f"/var/lib/llamastead/models/{'a' * 64}/m-Q8_0.gguf"
RADEONS = "0000:03:00.0 0x030000 0x1002 0x744c\n0000:04:00.0 0x030000 0x1002 0x744c"
FILES = {
    "file /srv/my m.gguf": "5 1700000000.5 1 1",
    "named /srv/t.jinja": f"9 1.5 1 1\n{'b' * 64}",
    "named /srv/l.gguf": "7 2.5 1 1",
    "disk /var/lib/docker": "2049 26214400 4096 writable",
}
HOSTS = [
    ({}, "auto"),
    (working("580.65.06"), "auto"),
    (host(1, 2), "auto"),
    (host(1, 2), ["vulkan"]),
    ({"pci": RADEONS}, "auto"),
    (host(1) | {"pci": f"{host(1)['pci']}\n{RADEONS}"}, ["cuda", "vulkan"]),
]
CHOICES = {
    "model": ["o/r:Q8_0", "/srv/my m.gguf"],
    "gpus": [None, None, [], [0], [1], [1, 0]],
    "mlock": [False, True],
    "args": [
        {},
        {"ctx-size": 99, "ngl": 7, "seed": -1, "no-warmup": True},
        {"chat-template-file": "/srv/t.jinja", "lora": "/srv/l.gguf"},
        {"override-tensor": "exps=cuda1"},
        {"reasoning-budget-message": 'it\'s "$é" \\ exec'},
    ],
}
ENVS = [
    {},
    {"MINE": "a\nexec 'b'", "N": 1},
    {"TOKEN": {"env": "TOKEN"}},
    {"CUDA_VISIBLE_DEVICES": "1"},
    {"GGML_VK_VISIBLE_DEVICES": "1"},
    {"LLAMA_ARG_DEVICE": "CUDA1"},
]


def generations(seed, count):
    pick = random.Random(seed).choice
    for _ in range(count):
        sections, backends = pick(HOSTS)
        names = pick(["c", "ab"])
        shared = {"env": pick(ENVS)} | pick([{}, {"api_key": {"env": "KEY"}}])
        shared |= {"swap_group": "pair"} if names == "ab" else {}
        servers = {n: {key: pick(each) for key, each in CHOICES.items()} | shared for n in names}
        try:
            whole = plan(
                sections | FILES,
                keys=dict.fromkeys(names, "key"),
                llama_servers=servers,
                llama_backends=backends,
                llama_runtime=pick(["systemd", "docker", "none"]),
            )
        except Refused:
            continue
        yield from (server.generation for server in whole.servers)


def test_the_record_says_what_the_launcher_does():
    found = list(generations(seed=1, count=120))
    for generation in found:
        launch = migrate(generation.launcher)
        assert launch and json.loads(generation.record) == json.loads(
            write_record(launch, generation.launcher)
        )
        assert generation.launch == launch
    for trait in ("members", "cards", "shown", "copies", "on_nvidia", "needs_secrets"):
        assert {bool(getattr(each.launch, trait)) for each in found} == {False, True}


def released(name):
    """As commit b10d8d1 wrote it."""
    return Generation("chat", (RECORDINGS / "launchers" / name).read_text(), "")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", {"files": [MODEL], "env": {}, "on_nvidia": False, "needs_secrets": False}),
        ("gpu", {"on_nvidia": True, "cards": (), "shown": {}}),
        ("vulkan", {"on_nvidia": False, "shown": {"vulkan": ("0000:03:00.0",)}}),
        ("env", {"env": {"MINE": "it's\nexec $x"}}),
        ("own-file", {"contents": {"/srv/my m.gguf": "5 bytes, modified at 1700000000.5"}}),
        ("swap-group", {"files": [MODEL, MODEL], "on_nvidia": True}),
        ("docker", {"files": [MODEL], "members": {}}),
    ],
)
def test_a_launcher_of_the_last_release_becomes_a_record(name, expected):
    generation = released(name)
    launch = generation.launch
    assert {key: getattr(launch, key) for key in expected} == expected
    assert read_record(write_record(launch, generation.launcher), generation.launcher) == launch
    again = stored_plan(generation, "", survey())
    assert again.settings.port == 8080 and again.program.endswith("/llama-server")
    assert [model.name for model in again.models] == (["a", "b"] if launch.members else ["chat"])


def test_a_rollback_of_the_last_release_still_holds():
    old, new = released("env"), planned()
    hold = Hold(new.intent, new.generation.name, old.launcher, new.generation.unit, "").to_json()
    assert [*json.loads(hold)] == [
        "format",
        "intent",
        "left",
        "launcher",
        "unit",
        "question",
        "compose",
    ]
    sections = running(new, hold=hold, launcher=old.launcher) | {"launch-record chat": ""}
    assert plan(sections).servers[0].generation.launch == old.launch


def test_an_installed_a_stored_and_a_held_generation_are_read_from_the_record():
    server = planned()
    generation = server.generation
    marked = write_record(replace(generation.launch, env={"FROM": "json"}), generation.launcher)
    hold = Hold("", "", generation.launcher, generation.unit, "").to_json()
    sections = running(server, hold=hold) | {"launch-record chat": marked}
    installed = survey(sections).servers.deployed["chat"]
    listing = {"generation /a": f"1 \n{generation.launcher}", "launch-record /a": marked}
    for each in (installed, installed.hold, *parse_stored_files(listing).generations):
        assert each.launch.env == {"FROM": "json"}


def test_no_secret_is_in_the_record():
    entry = {"env": {"TOKEN": {"env": "SOURCE"}}, "api_key": {"env": "KEY"}}
    (server,) = plan({}, entry, {"chat": "sesame"}).servers
    assert server.generation.launch.needs_secrets
    assert not [word for word in ("sesame", "TOKEN", "SOURCE") if word in server.generation.record]


def test_an_edit_is_undone_but_a_missing_record_restarts_nothing():
    server = planned()
    generation = server.generation

    def action(kind, text):
        return plan(running(server) | {f"{kind} chat": text}).servers[0].action

    assert action("launch-record", "") == action("launch-record", generation.record) == "prove"
    assert action("launch-record", generation.record[:40]) == "start"
    assert action("launch-record", generation.record.replace("8080", "8081")) == "start"
    assert action("launcher", generation.launcher.replace("8080", "8081")) == "start"


@pytest.mark.parametrize(
    "change",
    [
        {"program": 1},
        {"program": "a\0"},
        {"options": [[]]},
        {"options": [["--model", "m"], ["--port", "9" * 5000]]},
        {"members": {"a": []}},
        {"shown": {"glide": []}},
        {"cards": [{"number": 0, "address": "", "device": "Voodoo0"}]},
        {"env": {"A": "\ud800"}},
        "[" * 100_000,
        "null",
    ],
    ids=lambda change: ascii(change)[:30],
)
def test_a_damaged_record_is_refused(change):
    generation = planned().generation
    text = change if isinstance(change, str) else json.dumps(json.loads(generation.record) | change)
    with pytest.raises(Refused, match="damaged"):
        stored_plan(replace(generation, record=text), "", survey())


@given(
    st.sampled_from(["program", "options", "env", "shown", "cards", "contents", "members"]),
    st.recursive(
        st.none() | st.integers() | st.text(max_size=3),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
        max_leaves=4,
    ),
)
def test_whatever_a_record_holds_a_deploy_restores_it(key, value):
    server = planned()
    record = json.loads(server.generation.record)
    sections = running(server) | {"launch-record chat": json.dumps(record | {key: value})}
    (again,) = plan(sections).servers
    assert again.generation.record == server.generation.record
    assert again.action == "start" or not value


def test_prune_keeps_what_a_generation_with_a_damaged_record_names():
    old = plan(FILES, llama_cmake_args=["-DX=1"])
    now = plan(FILES, {"model": "/srv/my m.gguf"})
    sections = running(now.servers[0]) | FILES
    items = (Item("build", old.build.folder, 1, ""), Item("model", MODEL, 1, ""))
    kept = (replace(stored(old.servers[0], 1), record="{"), stored(now.servers[0], 9))

    def pruned(generations):
        found = StoredFiles(items, generations, "")
        return plan_pruning(now, survey(sections), found, read_settings({}), {}).paths

    assert pruned(kept) == ()
    assert pruned(kept[1:]) == (old.build.folder, MODEL)
