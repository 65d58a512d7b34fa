"""Swap groups: their settings, the router's preset, their plan, and reading them back."""

import json
import re
import subprocess
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.help_text import parse_usage
from llamastead.facts.installed import parse_proof
from llamastead.facts.launch_migration import migrate, read_preset
from llamastead.facts.stored_files import StoredGeneration
from llamastead.formats.preset import check_options, write_preset
from llamastead.planning.proof.swap_members import group_proof, judge_member
from llamastead.planning.servers.difference import difference
from llamastead.planning.servers.installed import plan_publication
from llamastead.planning.servers.option_check import check_each_is_given_once
from llamastead.planning.servers.rollback import plan_rollback
from llamastead.planning.servers.stored import stored_plan
from llamastead.remote.scripts import script
from llamastead.settings.args import Option
from llamastead.settings.host import read_settings
from tests.unit import hosts

KEYED = {"api_key": {"env": "KEY"}}
TWO_AMD_CARDS = {"pci": "0000:03:00.0 0x030000 0x1002 0x744c\n0000:04:00.0 0x030000 0x1002 0x744c"}


def entries(a=None, b=None, **others):
    member = {"model": "o/r:Q8_0", "swap_group": "pair"}
    return {"a": member | (a or {}), "b": member | (b or {})} | others


def settings(*members, **others):
    return read_settings({"llama_servers": entries(*members, **others)}).llama_servers


def plan(*members, sections=None, **more):
    keys = dict.fromkeys("ab", "secret") if members and "api_key" in members[0] else {}
    return hosts.plan(sections, keys=keys, llama_servers=entries(*members), **more)


def group(*members, **more):
    planned = plan(*members, **more)
    assert not planned.problems
    (only,) = planned.servers
    return only


def refusal(*members, **more):
    return "\n".join(map(str, plan(*members, **more).problems))


def evidence(member, locked=100 * 1024, candidates=("a", "b")):
    props = {
        "model_alias": member.name,
        "model_path": member.files.weights[0].path,
        "default_generation_settings": {"n_ctx": 512},
    }
    return {
        "props": json.dumps(props),
        "models": json.dumps({"data": [{"id": name} for name in candidates]}),
        "completion": json.dumps({"choices": [{"message": {"content": "Paris."}}]}),
        "log": "CPU_Mapped model buffer size = 100.00 MiB\nn_ctx = 512",
        "status": f"VmLck: {locked} kB",
        "invocation": "start1",
    }


def serving(server):
    """The sections of a host on which it is proven, and holds no model just now."""
    generation, (file,) = server.generation, server.files.all
    proofs = {m.name: judge_member(server, m, evidence(m)) for m in server.models}
    return {
        f"build {server.program.rpartition('/')[0]}": "--load-mode --no-repack --models-preset",
        f"file {file.path}": f"{file.size} 1 1 1\n{file.size} 1 1 1 {file.sha256}",
        "server pair": f"Launcher={generation.folder}/launch\nUrl=http://127.0.0.1:8080\n"
        "ActiveState=active\nUnitFileState=enabled\nHealth=200\nInvocationID=start1\nVmLck=0 kB",
        "launcher pair": generation.launcher,
        "launch-record pair": generation.record,
        "unit pair": generation.unit,
        "proof pair": group_proof(server, proofs).to_json(),
    }


def as_the_router_reads(text):
    """By the grammar in llama.cpp's common/preset.cpp."""
    end = r"[ \t]*(?:[;#].*)?"
    sections = {}
    for line in re.split(r"\r\n|\n|\r", text):
        if header := re.fullmatch(rf"\[[ \t]*([^]]+)\]{end}", line):
            current = sections[header[1]] = {}
        elif setting := re.fullmatch(rf"([a-zA-Z_][\w.-]*)[ \t]*=[ \t]*(.*?){end}", line):
            current[setting[1]] = setting[2]
        else:
            assert re.fullmatch(end, line)
    return sections


texts = st.text(" \t\r\n;#=[]'\"\\$`-aé\u2028\x0c") | st.sampled_from(["true", "exec", "\n[b]"])
flags = st.sampled_from(["--grammar", "--no-warmup", "-ngld", "--x.y-z"])


@given(st.dictionaries(flags, st.none() | texts, min_size=1))
def test_a_value_reaches_the_router_as_written_or_is_refused(values):
    options = tuple(Option(flag, () if v is None else (v,)) for flag, v in values.items())
    meant = {flag.lstrip("-"): "true" if v is None else v for flag, v in values.items()}
    models = {"a": options, "b.2": (Option("--model", ("/m",)),)}
    text = write_preset(models)
    try:
        check_options(options)
    except Refused:
        with pytest.raises(AssertionError):
            assert as_the_router_reads(text)["a"] == meant
    else:
        assert as_the_router_reads(text) == {"a": meant, "b.2": {"model": "/m"}}
        assert read_preset(text) == models


@given(st.text(" '\"\\$`=%[]aé").map(lambda text: f"-{text}."))
def test_the_launcher_hands_the_preset_over_and_can_be_read_back(tmp_path_factory, text):
    planned = group({"args": {"grammar": text}, "env": {"N": "exec"}}, {"env": {"N": "exec"}})
    router = tmp_path_factory.getbasetemp() / "router"
    router.write_text('#!/bin/sh\ncat "$2" "$2"\n')  # it reads the file anew at each reload
    router.chmod(0o755)
    launcher = planned.generation.launcher
    said = subprocess.check_output(["sh", "-c", launcher.replace(planned.program, str(router))])
    first, second = said[: len(said) // 2], said[len(said) // 2 :]
    assert first == second
    assert as_the_router_reads(first.decode())["a"]["grammar"] == text
    members = migrate(launcher).members
    assert {name: each.args for name, each in members.items()} == {
        member.name: member.args for member in planned.members
    }


def test_a_member_that_names_no_port_gets_its_groups():
    assert [s.port for s in settings({}, {"args": "--port 99"}).values()] == [99, 99]
    assert [s.port for s in settings().values()] == [8080, 8080]
    assert settings({"port": 99, "enabled": False})["b"].port == 99
    assert settings({"port": 98}, {"port": 99, "enabled": False})["a"].port == 98


@pytest.mark.parametrize(
    ("servers", "phrase"),
    [
        (entries({"port": 1}, {"port": 2}), 'differ in "port"'),
        (entries({"listen": "::1"}), 'differ in "listen"'),
        (entries(KEYED), 'differ in "api_key"'),
        (entries({"env": {"A": 1}}, {"env": {"A": 2}}), 'differ in "env"'),
        (entries({"swap_group": "a b"}), '"swap_group" cannot be part of a systemd unit'),
        (entries(pair={"model": "o/r:Q8_0", "port": 1}), "has the name of a server"),
        (entries({"swap_group": "a", "port": 1}), "has the name of a server"),
        (entries(c={"model": "o/r:Q8_0"}), '"a" and "c" both use port 8080'),
        (entries({"swap_group": "other"}), '"a" and "b" both use port 8080'),
    ],
)
def test_settings_that_one_unit_cannot_have_are_refused(servers, phrase):
    with pytest.raises(Refused, match=phrase):
        read_settings({"llama_servers": servers})


@pytest.mark.parametrize(
    ("member", "phrase"),
    [
        ({"args": {"grammar": "a # b"}}, "--grammar has '#'"),
        ({"args": {"grammar": "a\n[c]\nmodel = /x"}}, "--grammar has '\\n'"),
        ({"args": {"grammar": "a "}}, "a space or tab at one end"),
        ({"args": "--lora /a --lora /b"}, "--lora is given twice"),
        ({"args": "--control-vector-layer-range 1 2"}, "has 2 values"),
        ({"args": {"models-dir": "/srv"}}, "--models-dir would change which models"),
        ({"env": {"LLAMA_CACHE": "/srv"}}, "LLAMA_CACHE would change which models"),
        ({"args": {"timeout": 5}}, "differ in --timeout"),
    ],
)
def test_what_the_router_would_alter_is_refused(member, phrase):
    assert phrase in refusal(member, {"env": member.get("env")})
    alone = {"swap_group": None, "port": 1}
    assert not refusal(member | alone)


def test_two_names_of_one_option_are_refused_once_the_build_has_named_them():
    usage = parse_usage("-ot,  --override-tensor X   one\n--a N   same\n--b N   same\n")
    check_each_is_given_once([Option("--a"), Option("--b"), Option("-ot")], usage)
    with pytest.raises(Refused, match="-ot is given twice, also as --override-tensor"):
        check_each_is_given_once([Option("-ot"), Option("--override-tensor")], usage)


def test_a_build_without_a_router_and_a_unit_of_the_users_are_refused():
    build = {f"build {plan().build.folder}": "--mlock --ctx-size"}
    assert "has no router" in refusal(sections=build)
    assert "swap group another name" in refusal(sections={"unit-files": "llama-pair.service"})


def test_one_unit_runs_the_router_and_each_member_keeps_its_own_options():
    a = KEYED | {"mlock": True, "args": {"ctx-size": 512, "timeout": 5}}
    b = KEYED | {"args": {"timeout": 5}}
    router = group(a, b)
    assert " ".join(router.args) == (
        "--models-preset /dev/fd/3 --models-max 1 --timeout 5 --host 127.0.0.1 --port 8080 "
        "--api-key-file /etc/llamastead/pair.key"
    )
    assert "LimitMEMLOCK=infinity" in router.generation.unit
    shown = [(m.name, m.group, "mmap+mlock" in m.args) for m in plan(a, b).models]
    assert shown == [("a", "pair", True), ("b", "pair", False)]


def test_a_disabled_member_is_installed_on_its_own():
    servers = plan({"enabled": False}).servers
    assert [(s.name, s.runs, len(s.members)) for s in servers] == [
        ("a", False, 0),
        ("pair", True, 1),
    ]


def test_a_server_that_joins_a_group_loses_its_unit():
    planned = plan(sections={"server a": "ActiveState=active"})
    assert planned.retired == ["a"]
    assert 'it joins the swap group "pair"' in [d.reason for d in planned.decisions]


def test_the_unit_gets_the_cards_that_any_member_needs():
    router = group({"gpus": []}, sections=hosts.working("580.65.06"))
    assert [member.placement.devices for member in router.models] == [(), ("CUDA0",)]
    assert "nvidia-modprobe" in router.generation.unit
    assert "export CUDA_DEVICE_ORDER" in router.generation.launcher

    launcher = group({"gpus": []}, {"gpus": [1]}, sections=TWO_AMD_CARDS).generation.launcher
    assert migrate(launcher).shown["vulkan"] == ("0000:04:00.0",)
    assert "GGML_DISABLE_VULKAN" not in launcher
    assert "different Vulkan cards" in refusal({"gpus": [0]}, {"gpus": [1]}, sections=TWO_AMD_CARDS)


def test_a_group_whose_card_is_gone_does_not_move_to_the_cpu():
    launcher = group(sections=hosts.working("580.65.06")).generation.launcher
    assert refusal(sections={"server pair": "ActiveState=active", "launcher pair": launcher})


def test_only_one_member_counts_against_the_ram():
    own = {"file /srv/b.gguf": f"{4 * hosts.GIB} 1 1 1", "meminfo": "MemTotal: 6291456 kB"}
    b = {"model": "/srv/b.gguf", "mlock": True}
    assert not refusal({"mlock": True}, b, sections=own)
    assert "would lock" in refusal(
        {"mlock": True}, b | {"swap_group": None, "port": 1}, sections=own
    )


def test_a_proven_group_is_kept_with_no_model_loaded_until_a_member_changes():
    a = {"mlock": True}
    sections = serving(group(a))
    kept = group(a, sections=sections)
    assert kept.action == "keep"
    assert [member.installed.proof.answer for member in kept.models] == ["Paris.", "Paris."]
    assert group(a, {"known_answer": False}, sections=sections).action == "prove"
    changed = group(a, {"args": {"seed": 1}}, sections=sections)
    assert (changed.action, changed.reason) == ("start", 'it changes: "b" with --seed 1')
    assert changed.intent != kept.intent
    smaller = plan(a, {"enabled": False}).servers[0].generation.launch
    assert 'without "b"' in difference(kept.generation.launch, smaller)

    record = yaml.safe_load(plan_publication(plan(a), hosts.survey(sections)).record)["servers"]
    assert {name: each["swap_group"] for name, each in record.items()} == {"a": "pair", "b": "pair"}


def test_a_members_proof_is_of_its_own_process_and_names_the_groups_unit():
    router = group({"mlock": True})
    a, b = router.models
    with pytest.raises(Refused, match=r"(?s)locked 0 MiB.*llama-pair\.service"):
        judge_member(router, a, evidence(a, locked=0))
    with pytest.raises(Refused, match='answers as "a"'):
        judge_member(router, b, evidence(a))
    with pytest.raises(Refused, match='also lists the model "c"'):
        judge_member(router, a, evidence(a, candidates="abc"))
    failed = {"props": '{"error": {"message": "model name=a failed to load"}}'}
    with pytest.raises(Refused, match=r"(?s)stopped while loading.*out of memory"):
        judge_member(router, a, failed | {"last-load": "0.1 E out of memory"})


def test_a_members_log_is_its_own_although_ports_come_round_again():
    log = (
        "I srv load: spawning server instance with name=a on port 4000\n"
        "[ 4000] old\n[ 4000] listening on http://x\n"
        "I srv load: spawning server instance with name=a on port 4001\n"
        "[ 4000] ending\n[ 4001] whole\n[ 4001] listening on http://x\n[ 4001] a request\n"
        "I srv load: spawning server instance with name=a on port 4002\n[ 4002] failed\n"
        "I srv load: spawning server instance with name=aa on port 4002\n[ 4002] another's\n"
    )

    def lines(words):
        command = ["sh", "-c", f"{script('router')}\nmember_log {words}"]
        return subprocess.check_output(command, input=log, text=True).splitlines()

    assert lines("a whole") == ["whole", "listening on http://x"]
    assert lines("a") == ["failed"]


def test_a_rollback_of_a_member_takes_its_group_back_with_each_question():
    old = group({"args": {"ctx-size": 512}}, {"known_answer": False})
    sections, generation = serving(group()), old.generation
    proof = parse_proof(serving(old)["proof pair"])
    stored = StoredGeneration(
        generation.folder, 1, False, generation.launcher, generation.unit, proof
    )
    (back,) = plan_rollback(
        plan(sections=sections),
        hosts.survey(sections),
        [stored],
        read_settings({"llama_rollback_servers": "b"}),
    ).servers
    assert (back.generation, back.action, back.question) == (generation, "start", old.question)
    assert [member.args for member in back.models] == [member.args for member in old.models]
    assert group(sections=sections | {"hold pair": back.hold.to_json()}).generation == generation


def test_a_launcher_whose_preset_was_edited_away_counts_as_damaged():
    generation = group().generation
    edited = replace(generation, launcher=generation.launcher.replace("\nmodel = ", "\nx = "))
    with pytest.raises(Refused, match="damaged"):
        stored_plan(edited, "", hosts.survey())
