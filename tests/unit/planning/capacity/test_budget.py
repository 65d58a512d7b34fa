"""A host's servers against its cards and RAM, in the plan."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.facts.installed import Hold
from llamastead.formats.lock_file import FilePin, Lock, ModelPin, dump, parse_lock
from llamastead.memory.choices import read_choices
from llamastead.memory.measure import askable, parse_measure
from llamastead.planning.capacity.demand import Knowledge
from llamastead.settings.args import parse_args
from llamastead.settings.profile import profile_names
from llamastead.settings.server import read_profile, read_server
from tests.lab import models
from tests.unit.hosts import PINS, cards, plan, working
from tests.unit.memory.test_estimate import shape

PATH = f"/var/lib/llamastead/models/{'a' * 64}/m-Q8_0.gguf"
DENSE = shape(models.llama_8b())
HYBRID = shape(models.qwen35("9B"))
MIXTURE = shape(models.qwen35("35B", body=models.Q8_0))


def card(mib):
    return working("580.65.06") | {"vram": f"00000000:01:00.0, {mib} MiB"}


def planned(host, model=DENSE, known=None, **settings):
    servers = settings.pop("servers", None) or {"chat": {"args": settings.pop("args", {})}}
    servers = {
        name: {"model": "o/r:Q8_0", "port": 8080 + n} | entry
        for n, (name, entry) in enumerate(servers.items())
    }
    knowledge = Knowledge(shapes={PATH: model} if model else {}, **known or {})
    return plan(host, known=knowledge, llama_servers=servers, **settings)


def said(result):
    return "\n".join(
        [*map(str, result.problems), *(f"{d.choice} ({d.reason})" for d in result.decisions)]
    )


def option(result, flag, number=0):
    args = result.servers[number].args
    return int(args[args.index(flag) + 1])


def test_what_clearly_cannot_fit_is_refused_with_the_nearest_settings_that_do():
    quants = {"quants": {"o/r": {"Q2_K": 2**31, "Q3_K": 3 * 2**30, "Q8_0": 2**33}}}
    refused = planned(card(8192), args="-c 32768", known=quants)
    (problem,) = refused.problems
    assert '"chat" takes 3.9 GiB of weights, 4.0 GiB of KV' in problem.cause
    for change in ('"ctx-size": 2', '"cache-type-k": "q8_0"', "the quant Q3_K", "llama_overcommit"):
        assert change in problem.fix
    assert refused.budget.short == ["chat"]
    context = int(problem.fix.partition('"ctx-size": ')[2].split()[0])
    fitting = planned(card(8192), args={"ctx-size": context})
    assert not fitting.problems and not any(
        d.warning for d in fitting.decisions if d.subject == "VRAM"
    )
    assert planned(card(8192), args={"ctx-size": context}, llama_vram_reserve="1 GiB").problems

    for doubtful in (
        planned(card(8192), args={"ctx-size": context + 512}),
        planned(card(8192), args="-c 32768", llama_overcommit=True),
    ):
        assert not doubtful.problems
        assert "go on, although the servers need" in said(doubtful)


def test_experts_on_the_cpu_and_fewer_slots_are_offered_where_they_help():
    assert '"n-cpu-moe": 3' in said(planned(card(6144), MIXTURE))
    assert '"parallel": 1' in said(planned(card(6144), MIXTURE, args="-np 32 -c 8192 -ncmoe 35"))


def test_servers_count_together_unless_they_are_disabled_or_on_other_cards():
    two = {"a": {}, "b": {}}
    assert '"swap_group"' in planned(card(8192), servers=two).problems[0].fix
    for other in ({"enabled": False}, {"gpus": []}):
        assert not planned(card(8192), servers=two | {"b": other}).problems
    turns = {"swap_group": "main", "port": 8080}
    assert not planned(card(8192), servers={"a": turns, "b": turns}).problems


def test_ram_is_refused_for_what_must_stay_in_it_and_warned_of_for_what_may_grow():
    host, args = card(6144) | {"meminfo": "MemTotal: 12582912 kB"}, "-ncmoe 36"
    assert (
        "this host's RAM has 12.0 GiB"
        in planned(host, MIXTURE, args=f"{args} --mlock").problems[0].cause
    )
    paged = planned(host, MIXTURE, args=args)
    assert not paged.problems
    assert "exhaust" not in said(paged) and 0 < option(paged, "--cache-ram") < 1536
    greedy = planned(host, MIXTURE, args=f"{args} --cache-ram 9000")
    assert (
        'with long use, the caches may exhaust the RAM; in "args", set for "chat", "cache-ram": '
        in said(greedy)
    )


@given(st.integers(8, 40), st.integers(1, 4))
def test_caches_that_nobody_set_fit_the_ram_and_stay_put_from_then_on(gib, count):
    host, model = card(49152) | {"meminfo": f"MemTotal: {gib << 20} kB"}, HYBRID
    sections, servers = dict(host), {}
    for number in range(count):
        servers[f"s{number}"] = {"args": "-c 8192"}
        result = planned(sections, model, servers=servers)
        estimates = [demand.estimate() for demand in result.budget.running]
        assert sum(each.host.total + each.growth for each in estimates) <= (gib << 30) - 2**29
        assert "exhaust" not in said(result)
        for server in result.servers:
            sections[f"server {server.name}"] = f"Launcher={server.generation.folder}/launch"
            sections[f"launcher {server.name}"] = server.generation.launcher
        less = sections | {"meminfo": f"MemTotal: {(gib << 20) - 4096} kB"}
        for again in (
            planned(less, model, servers=servers),
            planned(sections, model, servers=servers),
            planned(sections, None, servers=servers),
        ):
            assert [s.generation for s in again.servers] == [s.generation for s in result.servers]


def test_a_file_whose_header_shows_a_drafter_is_no_model_and_tells_its_kind_as_a_draft():
    drafter = replace(DENSE, architecture="eagle3")
    assert "is a draft model, and cannot serve on its own" in said(planned(card(24576), drafter))
    host = card(24576) | {"file /srv/d.gguf": "5 1 1 1"}
    known = Knowledge(shapes={PATH: DENSE, "/srv/d.gguf": drafter})
    assert "draft-eagle3" in plan(host, {"draft": "/srv/d.gguf"}, known=known).servers[0].args


@pytest.mark.parametrize("more", ["-ncmoe 5", "-ot exps.0=CPU", "-sm row", "-ngl auto -ncmoe 5"])
def test_what_defeats_fit_is_planned_with_all_layers(more):
    assert "the servers need" in said(planned(card(6144), MIXTURE, args=f"--fit on {more}"))


def test_fit_leaves_room_for_a_neighbour_and_ends_no_rollback_of_an_earlier_release():
    servers = {"a": {"args": "--fit on -c 4096"}, "b": {"args": "-c 4096"}}
    result = planned(card(10240), servers=servers)
    assert not result.problems and 0 < option(result, "--n-gpu-layers") < 33
    alone = planned(card(10240), args="--fit on -c 4096").servers[0]
    assert "--n-gpu-layers" not in alone.args and alone.intent == "bbf8690f12d1"


def test_a_tensor_that_is_sent_to_the_servers_own_card_counts_there():
    rows = [f"00000000:0{n}:00.0, 0x220410DE, 8.6, 580.65.06, A card" for n in (1, 2)]
    host = working("580.65.06") | cards("2204", "2204", driver="nvidia")
    host |= {"nvidia-smi": "\n".join(rows), "vram": "\n".join(f"{r[:16]}, 4096 MiB" for r in rows)}
    entry = {"gpus": [1], "args": "-c 8192 -ot blk.*=CUDA1"}
    assert "the servers need" in said(planned(host, servers={"chat": entry}))


def test_auto_goes_by_what_a_rolled_back_neighbour_takes():
    then = planned(card(24576), servers={"a": {"args": "-c 32768"}}).servers[0].generation
    servers = {"a": {"args": "-c 4096"}, "b": {}}
    intent = planned(card(24576), servers=servers).servers[0].intent
    hold = Hold(intent, "", then.launcher, then.unit, "").to_json()
    host = {
        "server a": f"Launcher={then.folder}/launch",
        "launcher a": then.launcher,
        "hold a": hold,
    }
    result = planned(card(24576) | host, servers=servers)
    assert not result.problems and result.servers[0].hold
    assert 65536 < option(result, "--ctx-size", 1) < 100_000


def test_auto_is_a_number_that_the_lock_holds_until_what_it_came_from_changes():
    args = {"ctx-size": "Auto", "cache-type-k": "q8_0"}
    first = planned(card(8192), args=args)
    context, pins = option(first, "--ctx-size"), first.budget.pins
    assert f'"auto" is ctx-size {context}' in said(first)
    assert not planned(card(8192), args=args | {"ctx-size": context}).problems
    assert "go on" in said(planned(card(8192), args=args | {"ctx-size": context + 256}))

    text = dump(Lock(fitted={"box": pins}))
    assert "format: 5" in text
    known = {"recorded": parse_lock(text.encode()).fitted["box"]}
    again = planned(card(8100), None, known, args=args | {"temp": 0.5})
    assert (option(again, "--ctx-size"), again.budget.pins) == (context, pins)
    assert (
        option(planned(card(8192), DENSE, known, args={"ctx-size": "auto"}), "--ctx-size") < context
    )


def test_two_servers_with_auto_share_what_is_spare():
    auto = {"args": {"ctx-size": "auto"}}
    result = planned(card(16384), servers={"a": auto, "b": auto})
    assert not result.problems and "go on" not in said(result)
    assert abs(option(result, "--ctx-size") - option(result, "--ctx-size", 1)) <= 512
    assert option(result, "--ctx-size") > 20_000


def test_auto_is_not_shared_with_a_server_elsewhere_and_equally_on_the_cpu():
    auto = {"args": {"ctx-size": "auto"}}
    alone = option(planned(card(12288), servers={"a": auto}), "--ctx-size")
    assert (
        option(planned(card(12288), servers={"a": auto, "b": auto | {"gpus": []}}), "--ctx-size")
        == alone
    )
    result = planned(
        {"meminfo": "MemTotal: 25165824 kB\nMemAvailable: 9000000 kB"},
        servers={"a": auto, "b": auto},
    )
    assert option(result, "--ctx-size") == option(result, "--ctx-size", 1) > 4096


def test_what_auto_comes_to_is_no_part_of_what_a_rollback_holds_against():
    args = {"ctx-size": "auto"}
    results = [
        planned(card(8192), None, args=args),
        *(planned(card(n), args=args) for n in (8192, 9000)),
    ]
    assert len({option(result, "--ctx-size") for result in results}) == 3
    assert len({result.servers[0].intent for result in results}) == 1


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        ({"args": "-c auto --cache-ram 8G"}, "would misread"),
        ({"args": "-c 4096", "env": {"LLAMA_ARG_CACHE_RAM": "8G"}}, "would misread"),
        ({"args": "-ngl auto --mlock"}, '"mlock": False'),
    ],
)
def test_what_cannot_be_counted_or_only_moves_to_ram_is_refused(entry, phrase):
    host = card(6144) | {"meminfo": "MemTotal: 8388608 kB\nMemAvailable: 8000000 kB"}
    assert phrase in "".join(map(str, planned(host, MIXTURE, servers={"chat": entry}).problems))


def test_a_file_that_two_servers_lock_counts_once():
    host = {"meminfo": "MemTotal: 8388608 kB\nMemAvailable: 8000000 kB"}
    assert not planned(host, servers={"a": {"mlock": True}, "b": {"mlock": True}}).problems


@pytest.mark.parametrize("group", [None, "main"])
def test_what_is_serving_may_go_on_with_as_much_but_not_with_more(group):
    def entry(context):
        return {"chat": {"args": {"ctx-size": context}, "swap_group": group}}

    unit = planned(card(8192), servers=entry(32768), llama_overcommit=True).servers[0]
    installed = card(8192) | {
        f"server {unit.name}": "Launcher=/a/0123/launch\nActiveState=active\nHealth=200",
        f"launcher {unit.name}": unit.generation.launcher,
    }
    assert not planned(installed, servers=entry(32768)).problems
    assert not planned(installed, servers=entry(30000)).problems
    assert planned(installed, servers=entry(40000)).problems


def test_a_server_that_is_rolled_back_counts_as_it_runs():
    now = planned(card(16384), servers={"a": {"args": "-c 4096"}}).servers[0]
    then = planned(card(16384), servers={"a": {"args": "-c 65536"}}).servers[0].generation
    hold = Hold(now.intent, now.generation.name, then.launcher, then.unit, "")
    host = card(16384) | {"server a": f"Launcher={then.folder}/launch", "hold a": hold.to_json()}
    (problem,) = planned(host, servers={"a": {"args": "-c 4096"}, "b": {}}).problems
    assert "at 65536 tokens" in problem.cause


def test_before_the_driver_runs_the_cards_usual_size_counts_and_nothing_is_pinned():
    assert planned(cards("1c03"), MIXTURE).problems
    result = planned(cards("1c03"), MIXTURE, args={"n-cpu-moe": "auto"})
    assert 33 <= option(result, "--n-cpu-moe") <= 37
    assert (result.problems, result.budget.pins) == ([], {})


@pytest.mark.parametrize(("weights", "context", "fits"), [(4000, 512, True), (4000, 9000, False)])
def test_the_builds_own_tool_has_the_last_word_on_any_architecture(weights, context, fits):
    novel = models.llama_8b()
    novel.architecture = "novel"
    for model, args in ((shape(novel), "-c 4096"), (DENSE, "-c 4096"), (DENSE, "-c 65536")):
        asked = askable(model, read_choices(parse_args(args), {}, False))
        measure = parse_measure(f"CUDA0 {weights} {context} 200 \nHost 280 0 20 \n", asked, 1)
        result = planned(card(8192), model, {"measures": {"chat": (measure,)}}, args=args)
        assert (not result.problems) == fits
        assert "by the build's llama-fit-params" in said(result)


def context_of(result, number=0):
    return option(result, "--ctx-size", number)


def test_servers_with_no_context_share_the_card_and_run_as_planned():
    nine = shape(models.qwen35("9B"))
    assert context_of(planned(card(16384), nine)) == 262144
    both = planned(card(16384), nine, servers={"a": {}, "b": {}})
    assert context_of(both) == context_of(both, 1) < 262144 // 2
    assert both.budget.pins.keys() == {"a", "b"} and not both.problems
    assert context_of(both) == context_of(
        planned(card(16384), nine, servers={"a": {"args": "-c auto"}, "b": {"args": "-c auto"}})
    )
    left = (
        both.budget.capacity["0000:01:00.0"].space
        - both.budget.needs(both.budget.running)["0000:01:00.0"]
    )
    assert 0 <= left < 64 * 2**20


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        (working("580.65.06", "2230"), {}),
        (card(16384), {"env": {"LLAMA_ARG_CTX_SIZE": 777}}),
        (card(16384), {"args": "--kv-unified-per-slot 777"}),
    ],
)
def test_a_context_that_is_set_elsewhere_or_cannot_be_worked_out_is_left_alone(host, entry):
    result = planned(host, servers={"chat": entry})
    assert not result.problems and "--ctx-size" not in result.servers[0].args


@pytest.mark.parametrize(
    "entry",
    [{"args": {"fit": "on"}}, {"args": "-fitt 512"}, {"env": {"LLAMA_ARG_FIT": "on"}}],
)
def test_fit_on_leaves_the_layers_to_llama_cpp(entry):
    result = planned(card(6144), MIXTURE, servers={"chat": entry})
    assert not result.problems and "--n-gpu-layers" not in result.servers[0].args
    assert (result.servers[0].placement.layers, context_of(result)) == (None, 4096)


def test_under_fit_the_context_leaves_its_margin_free_and_fit_off_changes_nothing():
    plain, fitted = (context_of(planned(card(8192), args=a)) for a in ("--fit off", "--fit on"))
    assert 7000 < plain - fitted <= 8192  # 1 GiB, at 128 KiB a token
    assert context_of(planned(card(8192))) == plain
    assert option(planned(card(8192), args="--fit on -ngl 7"), "--n-gpu-layers") == 7
    assert planned(card(6144), MIXTURE, args="--fit off --fit-target 512").problems


def novel():
    model = models.llama_8b()
    model.architecture = "novel"
    return shape(model)


def test_auto_for_an_architecture_that_we_do_not_know_is_what_the_build_measures():
    def cache(context):  # half of its layers keep a window of 16384 tokens
        return (context + min(context, 16384)) // 16

    model, measures = novel(), ()
    assert "once the build can measure" in said(planned(card(8192), model, args="-c auto"))
    while True:
        result = planned(card(8192), model, {"measures": {"chat": measures}}, args="-c auto -np 1")
        if not (probe := result.budget.probes.get("chat")):
            break
        said_by_tool = f"CUDA0 4000 {cache(probe.context)} 200 \nHost 280 0 20 \n"
        measures += (parse_measure(said_by_tool, askable(model, probe), 1),)
    spare = 8192 - 390 - 128 - 140 - 4000 - 200 - cache(context_of(result))
    assert 0 <= spare <= 48 and len(measures) <= 6
    assert result.budget.pins["chat"].ctx_size == context_of(result) and not result.problems


def test_where_the_build_cannot_measure_a_running_server_keeps_its_number():
    failed = {"unmeasured": {"chat"}}
    assert "cannot be worked out" in said(planned(card(8192), novel(), failed, args="-c auto"))
    assert "--ctx-size" not in planned(card(8192), novel(), failed).servers[0].args
    estimated = context_of(planned(card(8192)))
    for model, running, expected in (
        (novel(), 9984, 9984),
        (DENSE, estimated - 512, estimated - 512),
        (DENSE, 9984, estimated),
    ):
        launcher = (
            planned(card(8192), model, args={"ctx-size": running}).servers[0].generation.launcher
        )
        host = card(8192) | {
            "server chat": "Launcher=/a/0/launch\nHealth=200",
            "launcher chat": launcher,
        }
        assert context_of(planned(host, model, failed, args="-c auto")) == expected


@pytest.mark.parametrize("enabled, runtime", [(False, "systemd"), (True, "none")])
def test_a_number_that_is_neither_measured_nor_proven_is_not_pinned(enabled, runtime):
    def run(known, enabled=enabled, runtime=runtime):
        servers = {"chat": {"args": "-c auto -np 1", "enabled": enabled}}
        return planned(card(8192), known=known, servers=servers, llama_runtime=runtime)

    beside_a_full_card = run({"unmeasured": {"chat"}})
    estimated = context_of(beside_a_full_card)
    asked = askable(DENSE, beside_a_full_card.budget.demands["chat"].choices)
    more = parse_measure(f"CUDA0 4600 {estimated // 8} 300 \nHost 280 0 20 \n", asked, 1)
    known = {"measures": {"chat": (more,)}, "recorded": beside_a_full_card.budget.pins}
    started = run(known, True, "systemd")
    assert not started.problems and context_of(started) < estimated
    assert run(known).budget.pins["chat"].ctx_size == context_of(started)
    assert run({"unmeasured": {"chat"}}, True, "systemd").budget.pins["chat"].ctx_size == estimated


def test_a_card_that_env_names_by_its_uuid_is_checked_too():
    host = card(8192) | {"vram": "00000000:01:00.0, 8192 MiB, GPU-8a1b2c3d-0000"}
    for name in ("GPU-8a1b2c3d-0000", "GPU-8a1b", "0"):
        entry = {"env": {"CUDA_VISIBLE_DEVICES": name}, "args": "-c 65536"}
        assert "the servers need" in said(planned(host, servers={"chat": entry}))


def test_what_mlock_pins_between_the_experts_counts_against_the_ram():
    host = card(24576) | {"meminfo": "MemTotal: 12582912 kB\nMemAvailable: 12000000 kB"}
    spread = r"-c 4096 --mlock -ot 'blk\.\d*[13579]\.ffn_.*_exps=CPU'"
    (problem,) = planned(host, MIXTURE, args=spread).problems
    assert '"no-mmap": True' in problem.fix
    assert not planned(host, MIXTURE, args=f"{spread} --no-mmap").problems


@pytest.mark.parametrize("name", profile_names(None))
def test_every_profile_fits_the_hardware_that_it_names(name):
    hardware, server = read_profile(name).about.hardware, read_server("chat", {"profile": name})
    size, model = models.published(server)
    assert model.parts()[1] == pytest.approx(size, rel=0.015)
    pin = ModelPin(
        repo=server.model.repo,
        commit="d" * 40,
        files=[FilePin(path="m-Q8_0.gguf", sha256="a" * 64, size=size)],
        mmproj={"BF16": FilePin(path="mmproj.gguf", sha256="b" * 64, size=931_000_000)},
    )
    (gpu,) = hardware.cards
    host = working("580.65.06", gpu.pci_id[-4:], gpu.compute_capability) | {
        "vram": f"00000000:01:00.0, {gpu.vram_mib} MiB",
        "meminfo": f"MemTotal: {hardware.ram_mib * 1000} kB\nMemAvailable: 8000000 kB",
    }
    pins = PINS.model_copy(update={"models": {server.model.key: pin}})
    full_size = shape(model).scaled(size / shape(model).size)
    known = Knowledge(shapes={PATH: full_size})
    result = plan(host, pins=pins, known=known, llama_servers={"chat": {"profile": name}})
    assert result.problems == []
    (vram,) = [decision for decision in result.decisions if decision.subject == "VRAM"]
    assert not vram.warning, vram
