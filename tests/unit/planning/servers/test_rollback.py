"""Stored generations: reading them back, choosing among them, and remembering their failures."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.installed import Failure, Hold, Removal, parse_record
from llamastead.facts.launch_migration import migrate
from llamastead.facts.stored_files import Item, StoredFiles, StoredGeneration
from llamastead.planning.models.unused_files import plan_pruning
from llamastead.planning.servers.difference import difference
from llamastead.planning.servers.installed import plan_publication
from llamastead.planning.servers.removal import outlived
from llamastead.planning.servers.rollback import plan_rollback
from llamastead.planning.servers.server import question_text
from llamastead.planning.servers.stored import stored_plan
from llamastead.settings.host import read_settings
from tests.unit.hosts import plan, survey, working

KEYED = {"api_key": {"env": "KEY"}}
KEYS = {"chat": "secret"}


def planned(**server):
    return plan({}, server, KEYS if server.get("api_key") else {}).servers[0]


def running(server, **more):
    """The sections of a host on which it serves."""
    generation, (file,) = server.generation, server.files.all
    return {
        f"build {server.program.rpartition('/')[0]}": "--load-mode --no-repack",
        f"file {file.path}": f"{file.size} 1 1 1\n{file.size} 1 1 1 {file.sha256}",
        "server chat": f"Launcher={generation.folder}/launch\nUrl=http://127.0.0.1:8080\n"
        "ActiveState=active\nUnitFileState=enabled\nHealth=200",
        "launcher chat": generation.launcher,
        "launch-record chat": generation.record,
        "unit chat": generation.unit,
    } | {f"{kind} chat": text for kind, text in more.items()}


def stored(server, used_at, untried=False):
    generation = server.generation
    return StoredGeneration(
        generation.folder,
        used_at,
        untried,
        generation.launcher,
        generation.unit,
        record=generation.record,
    )


def roll_back(entry, history, sections=None, **settings):
    keys = KEYS if entry.get("api_key") else {}
    sections = running(planned(**entry)) | (sections or {})
    whole = plan(sections, entry, keys)
    return plan_rollback(whole, survey(sections), history, read_settings(settings)).servers[0]


@pytest.mark.parametrize(
    "sections", [{}, working("580.65.06"), {"pci": "0000:03:00.0 0x030000 0x1002 0x744c"}]
)
@given(
    note=st.text("a #'\"\\\n$exc", min_size=2).filter(str.strip),
    layers=st.sampled_from([7, "auto", "all"]),
)
def test_a_launcher_says_all_that_its_proof_needs(sections, note, layers):
    args = {"ctx-size": 99, "ngl": layers, "reasoning-budget-message": note}
    entry = {
        "mlock": True,
        "port": 99,
        "listen": "::1",
        "args": args,
        "env": {"N": f"\nexec {note}"},
    }
    (server,) = plan(sections, entry).servers
    again = stored_plan(server.generation, question_text(server.settings), survey(sections))
    assert (again.args, again.program) == (server.args, server.program)
    for field in ("port", "listen", "mlock", "known_answer"):
        assert getattr(again.settings, field) == getattr(server.settings, field)
    for field in ("devices", "layers", "addresses", "on_nvidia"):
        assert getattr(again.placement, field) == getattr(server.placement, field)
    assert again.files.weights[0].path == server.files.weights[0].path


@given(st.integers(0, 400))
def test_a_launcher_that_is_cut_short_is_no_launcher(length):
    text = planned().generation.launcher
    assert migrate(text[: min(length, text.index("--port"))]) is None


def test_steps_count_over_generations_that_have_served():
    first, second, untried, now = (planned(args={"seed": n}) for n in range(4))
    history = [stored(first, 1), stored(second, 10), stored(untried, 20, True), stored(now, 40)]
    entry = {"args": {"seed": 3}}
    assert roll_back(entry, history).generation == second.generation
    failed = {f"failed {second.generation.folder}": Failure("", "no room").to_json()}
    with pytest.raises(Refused, match="no room"):
        roll_back(entry, history, failed)
    assert roll_back(entry, history, failed, llama_retry=True).generation == second.generation
    assert (
        roll_back(entry, history, failed, llama_rollback_steps="2").generation == first.generation
    )
    with pytest.raises(Refused, match="has 2 earlier"):
        roll_back(entry, history, llama_rollback_steps=3)
    with pytest.raises(Refused, match='Did you mean "chat"'):
        roll_back(entry, history, llama_rollback_servers="caht")
    with pytest.raises(Refused, match="no server that the last deploy changed"):
        roll_back(entry, history[-1:])


def test_a_rollback_neither_opens_a_server_up_nor_starts_one_without_its_key():
    keyed = planned(**KEYED)
    with pytest.raises(Refused, match="with no API key"):
        roll_back(KEYED, [stored(planned(), 1), stored(keyed, 9)])
    with pytest.raises(Refused, match="needs an API key"):
        roll_back({}, [stored(keyed, 1), stored(planned(), 9)])


def test_a_hold_lasts_while_pins_and_settings_do():
    old, new = planned(args="-c 1"), planned(args="-c 2")
    hold = roll_back({"args": "-c 2"}, [stored(old, 1), stored(new, 9)]).hold
    sections = running(old, hold=hold.to_json())

    def generation(args, **settings):
        return plan(sections, {"args": args}, **settings).servers[0].generation

    assert generation("-c 2") == old.generation
    assert generation("-c 2", llama_retry=True) == new.generation
    assert generation("-c 3") == planned(args="-c 3").generation
    assert generation("-c 2", llama_cmake_args=["-DX=1"]) != old.generation
    assert parse_record(Hold, json.dumps(json.loads(hold.to_json()) | {"launcher": 1})) is None


def test_a_known_failure_stops_a_switch_only_where_a_good_server_would_go_down():
    bad = planned(args="-c 2")
    failure = Failure(question_text(bad.settings), "it fell over")
    failed = {f"failed {bad.generation.folder}": failure.to_json()}
    good = running(planned()) | failed
    assert "it fell over" in plan(good, {"args": "-c 2"}).blockers["chat"].cause
    assert plan(good, {"args": "-c 2"}, llama_retry=True).blockers == {}
    assert plan(good, {"args": "-c 2", "known_answer": False}).blockers == {}
    down = good | {"server chat": good["server chat"].replace("=active", "=failed")}
    assert plan(down, {"args": "-c 2"}).blockers == {}


def test_programs_go_on_the_path_only_where_the_user_has_none():
    server = planned()
    folder = server.program.rpartition("/")[0]
    sections = running(server) | {
        "programs": "\n".join(
            f"{folder}/llama-{name}" for name in ("server", "bench", "fit-params")
        ),
        "links": "/usr/local/bin/llama-bench \n/usr/bin/llama-fit-params \n"
        "/usr/local/bin/llama-fit-params /opt/llamastead/current/llama-fit-params",
    }
    assert plan_publication(plan(sections), survey(sections)).links == {
        "/opt/llamastead/current": folder,
        "/usr/local/bin/llama-server": "/opt/llamastead/current/llama-server",
        "/usr/local/bin/llama-fit-params": "",
    }


def test_another_servers_kernels_do_not_end_a_hold():
    def chat(args):
        servers = {
            "chat": {"model": "o/r:Q8_0"},
            "code": {"model": "o/r:Q8_0", "port": 1, "args": args},
        }
        return plan(working("580.65.06"), llama_servers=servers).servers[0]

    assert chat("").generation != chat("-ctk q8_0").generation
    assert chat("").intent == chat("-ctk q8_0").intent


def test_a_file_of_the_users_that_was_replaced_cannot_be_gone_back_to():
    entry = {"model": "/srv/m.gguf"}
    then, now = ({"file /srv/m.gguf": f"5 {at} 1 1"} for at in (1, 2))
    old, new = (plan(sections, entry).servers[0] for sections in (then, now))
    sections = running(new) | now
    with pytest.raises(Refused, match="has changed since"):
        plan_rollback(
            plan(sections, entry),
            survey(sections),
            [stored(old, 1), stored(new, 9)],
            read_settings({}),
        )


def test_prune_keeps_the_pinned_build_during_a_rollback():
    old, new = plan(llama_cmake_args=["-DX=1"]), plan()
    generation = old.servers[0].generation
    hold = Hold(new.servers[0].intent, "", generation.launcher, generation.unit, "")
    sections = running(old.servers[0], hold=hold.to_json())
    builds = tuple(Item("build", each.build.folder, 1, "") for each in (old, new))
    stored_files, host = StoredFiles(builds, (), ""), survey(sections)
    assert plan_pruning(plan(sections), host, stored_files, read_settings({}), {}).paths == ()


def test_generations_are_told_apart_by_their_options_but_not_by_their_variables():
    def between(old, new):
        return difference(planned(**old).generation.launch, planned(**new).generation.launch)

    assert between({"args": "--temp 0.3"}, {"args": "--top-k 5"}) == (
        "with --top-k 5, without --temp 0.3"
    )
    assert "secret" not in between({}, {"env": {"TOKEN": "secret"}})
    assert len(between({}, {"args": " ".join(f"--o{n} {'x' * 99}" for n in range(99))})) < 400


@pytest.mark.parametrize(
    ("own", "is_installed", "stays"),
    [
        (Removal("a", True, []), False, False),
        (Removal("a", True, []), True, False),  # by a deploy that was cut short
        (None, False, False),
        (None, True, True),
        (Removal("a", True, [], parked=True), False, True),
    ],
)
def test_only_a_new_server_ceases_to_be_the_successor_that_its_namesake_was(
    own, is_installed, stays
):
    sections = {"removal trio": Removal("b", True, ["chat", "fast"]).to_json()}
    sections |= {"removal chat": own.to_json()} if own else {}
    sections |= running(planned()) if is_installed else {}
    amended = outlived(plan(sections).servers, survey(sections))
    assert amended == ({} if stays else {"trio": Removal("b", True, ["fast"], outlived=True)})
