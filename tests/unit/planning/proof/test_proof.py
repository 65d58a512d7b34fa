"""The logs in recorded/ are llama.cpp 1.0.0's own, with Mesa's software device as the GPU."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.load_log import parse_load_log
from llamastead.planning.proof.answer import needs_longer
from llamastead.planning.proof.batches import agree, prompt_length
from llamastead.planning.proof.checks import judge, start_failure
from llamastead.planning.proof.memory_lock import not_locked
from llamastead.settings.server import Question
from tests.unit.hosts import RECORDINGS, plan, working

MIB = 2**20


def recorded(name):
    # Only the back end's name differs between Vulkan's lines and CUDA's.
    return (RECORDINGS / f"{name}.log").read_text().replace("Vulkan", "CUDA")


def reply(finish="stop", **message):
    return json.dumps({"choices": [{"finish_reason": finish, "message": message}]})


def prove(log="vulkan-all", locked_kib=29380, gpu=True, keys=None, evidence=None, **entry):
    (server,) = plan(working("580.65.06") if gpu else {}, {"mlock": True} | entry, keys).servers
    props = {
        "model_alias": "chat",
        "model_path": server.files.weights[0].path,
        "total_slots": 4,
        "default_generation_settings": {"n_ctx": 512},
    }
    gathered = {
        "props": json.dumps(props),
        "completion": reply(content="Sure. It is **Paris**! Anything else?"),
        "status": f"CapEff:\t0000000000004000\nVmLck:\t{locked_kib} kB",
        "limits": "Max locked memory         8388608              8388608              bytes",
        "log": recorded(log),
    }
    return judge(server, gathered | (evidence or {}))


def test_a_vulkan_device_must_be_the_planned_card():
    (server,) = plan({"pci": "0000:03:00.0 0x030000 0x1002 0x744c"}).servers
    props = {"model_alias": "chat", "model_path": server.files.weights[0].path}

    def notes(device):
        log = f"using device Vulkan0 {device} - 9 MiB free\n" + recorded("vulkan-all")
        evidence = {"props": json.dumps(props), "completion": reply(content="Paris")}
        return judge(server, evidence | {"log": log.replace("CUDA", "Vulkan")}).notes

    assert notes("(Radeon (RADV NAVI31)) (0000:03:00.0)") == []
    assert "software" in notes("(llvmpipe (LLVM 19.1.7, 256 bits)) (unknown id)")[0]
    with pytest.raises(Refused, match=r"is Intel at 0000:00:02\.0, not the card at 0000:03:00"):
        notes("(Intel) (0000:00:02.0)")


def test_only_the_weights_in_ram_need_be_locked():
    proof = prove(args={"ctx-size": 500})
    assert (proof.devices, proof.layers, proof.context) == (["CUDA0"], "31/31", 512)
    assert (proof.host_weights // MIB, proof.answer) == (28, "It is **Paris**!")


def test_weights_that_are_split_by_tensor_are_on_the_cards():
    log = recorded("vulkan-all").replace("CUDA0 model", "Meta() model")
    assert prove(evidence={"log": log}).devices == ["CUDA0"]


def test_the_trial_load_of_a_verbose_log_is_passed_over():
    proof = prove("vulkan-partial-verbose", 106584, args="-ngl 10 -v")
    assert (proof.layers, proof.host_weights // MIB) == ("10/31", 104)
    assert prove("vulkan-partial-verbose", 106584, args="-ngl auto").layers == "10/31"


@pytest.mark.parametrize(
    ("case", "phrase"),
    [
        ({"log": "vulkan-fallen-back", "locked_kib": 139680}, "on the CPU, not on CUDA0"),
        (
            {"log": "vulkan-partial-verbose", "locked_kib": 106584},
            "10 layers on the GPU, not the planned 31",
        ),
        ({"args": "-c 4096"}, "not the planned 4096"),
        ({"locked_kib": 8192}, "locked 8 MiB of the 29 MiB"),
        # VmLck is as large as the weights here, but what it counts is not what is used.
        (
            {"log": "cpu-repacked", "locked_kib": 87352, "gpu": False},
            "57 MiB of its weights are repacked",
        ),
        ({"evidence": {"log": ""}}, "does not say where"),
        ({"evidence": {"props": "<html>"}}, "does not name a model"),
        ({"evidence": {"completion": reply(content="In comparison, ////")}}, 'did not say "Paris"'),
        ({"evidence": {"completion": '{"error": {"message": "no logits"}}'}}, "no logits"),
        (
            {"api_key": {"env": "K"}, "keys": {"chat": "k"}, "evidence": {"without-key": "400"}},
            "carry no API key",
        ),
    ],
)
def test_a_soft_failure_fails_the_proof(case, phrase):
    with pytest.raises(Refused) as caught:
        prove(**case)
    assert phrase in str(caught.value)


LOW = "Max locked memory         8388608              8388608              bytes"
LXC = {"container": "lxc", "uid-map": "0 100000 65536", "kernel": "6.17.4-2-pve"}


@pytest.mark.parametrize(
    ("runtime", "evidence", "layer", "fix"),
    [
        (
            "systemd",
            {"init-limits": LOW},
            "the hypervisor's memlock limit",
            "lxc.prlimit.memlock: unl",
        ),
        ("docker", {"init-limits": LOW, "docker-limits": LOW}, "the hypervisor's", "lxc.prlimit"),
        ("docker", {"docker-limits": LOW}, "the memlock limit of Docker's engine", "containerd"),
        ("docker", {}, "from its Docker container", "chat.compose.yaml"),
        ("systemd", {"docker-limits": LOW, "drop-ins": "/x.conf"}, "its systemd unit", "/x.conf"),
        ("systemd", {"log": recorded("vulkan-all")}, "llama.cpp did not ask", "load mode"),
        ("systemd", {"limits": ""}, "its memlock limit is high enough", "RAM"),
    ],
)
def test_c4_a_lock_that_fails_names_the_outermost_layer_at_fault(runtime, evidence, layer, fix):
    warning = (RECORDINGS / "platform/mlock-warning.txt").read_text()
    log = recorded("vulkan-all") + warning
    evidence = LXC | {"log": log, "limits": LOW} | evidence
    (problem,) = not_locked("chat", evidence, runtime == "docker", 0, 2**30).problems
    assert layer in problem.cause
    assert fix in problem.fix


@pytest.mark.parametrize(
    ("said", "phrase"),
    [
        (reply("length", content="Paris ////////"), "went on in gibberish"),
        (reply("length", content="Paris. GGGGGGGGGGGGGGG"), "went on in gibberish"),
        (reply("length", content="Paris " * 12 + "Par"), "went on in gibberish"),
        (reply("length", content="Paris \ufffdx\ufffd \ufffd"), "went on in gibberish"),
        (reply(content="Paris ////////"), "went on in gibberish"),
        (reply("length", content="Paris GGGGGGGGGGGG a b c d e f g h"), "went on in gibberish"),
        (reply(content="", reasoning_content="Not Paris. Lyon."), 'did not say "Paris"'),
        (reply(content="Lyon.", reasoning_content="Not Paris"), 'did not say "Paris"'),
        (reply(content="<think>Not Paris</think>\nLyon."), 'did not say "Paris"'),
        (reply(content="Not Paris\n</think>Lyon."), 'did not say "Paris"'),
        (reply("length", content=None, reasoning_content="Paris, or"), "still thinking"),
        (reply("length", content="<think>Paris, or"), "still thinking"),
    ],
)
def test_the_known_answer_counts_neither_in_thoughts_nor_before_gibberish(said, phrase):
    assert needs_longer(Question(), said) == ('"length"' in said)
    with pytest.raises(Refused, match=phrase):
        prove(evidence={"completion": said})


@pytest.mark.parametrize(
    "said",
    [
        reply("length", content="It is Paris. Some 2,100,000 people live there, and it"),
        reply(content="It is Paris. --------", reasoning_content="Lyon?"),
        reply(content="<think>\nLyon?\n</think>\n\nIt is Paris."),
        reply(content="", reasoning_content="It is Paris."),
    ],
)
def test_a_sound_answer_passes_however_it_ends(said):
    assert not needs_longer(Question(), said)
    assert prove(evidence={"completion": said}).answer == "It is Paris."


@pytest.mark.parametrize(
    ("whole", "stepped", "expected"),
    [
        ({1: 0.31, 2: 0.22}, {1: 0.24, 2: 0.27}, True),
        ({1: 0.0002}, {2: 0.0002}, True),
        ({1: 0.02, 2: 0.01}, {1: 0.9}, False),
        ({3: 0.1}, {1: 0.2, 2: 0.1}, False),
        ({}, {}, False),
    ],
)
def test_a_weak_model_must_expect_the_same_in_large_batches_and_small(whole, stepped, expected):
    assert agree(whole, stepped) == expected


@pytest.mark.parametrize(
    ("gpu", "args", "context", "speed", "expected"),
    [
        (True, "", 8192, 2, 512),
        (True, "-ub 2048", 8192, 2, 2048),
        (True, "-np 1", 512, 2, 504),
        (True, "", 512, 2, 256),
        (False, "", 8192, 400, 512),
        (False, "", 8192, 10, 150),
        (False, "", 8192, 2, 64),
    ],
)
def test_the_long_prompt_is_a_micro_batch_or_what_context_and_time_allow(
    gpu, args, context, speed, expected
):
    (server,) = plan(working("580.65.06") if gpu else {}, {"args": args}).servers
    props = {"default_generation_settings": {"n_ctx": context}}
    assert prompt_length(server, props, {"timings": {"prompt_per_second": speed}}) == expected


def test_weights_that_vulkans_driver_holds_need_not_show_as_locked():
    entry = {"mlock": True, "args": "--no-mmap"}
    (server,) = plan({"pci": "0000:03:00.0 0x030000 0x1002 0x744c"}, entry).servers
    props = {"model_alias": "chat", "model_path": server.files.weights[0].path}
    log = recorded("vulkan-all").replace("CUDA", "Vulkan").replace("CPU_Mapped", "Vulkan_Host")
    evidence = {"props": json.dumps(props), "completion": reply(content="Paris"), "log": log}
    proof = judge(server, evidence)
    assert proof.locked == 0 and "driver holds 29 MiB" in proof.notes[0]
    for more in ("CPU model buffer size = 99.00 MiB", "warning: failed to mlock 9-byte buffer"):
        with pytest.raises(Refused, match="it has locked 0"):
            judge(server, evidence | {"log": f"{log}\n{more}"})


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        (
            "0.1 E llama_model_load: error loading model: unknown model architecture: 'x'",
            "llamastead update",
        ),
        (
            "0.1 E alloc_buffer: allocating 9000 MiB on device 0: cudaMalloc failed: out of memory",
            '"ctx-size"',
        ),
    ],
)
def test_a_failed_start_shows_its_error_and_the_fix(line, fix):
    (problem,) = start_failure(
        "chat", "it stopped", f"0.0 I fine\n{line}\n0.2 E failed to load model"
    ).problems
    assert line in problem.cause
    assert fix in problem.fix


def test_options_that_it_turned_off_and_a_missing_web_chat_are_noted():
    log = recorded("vulkan-all") + "W srv load: cache_reuse is not supported by multimodal, so\n"
    assert prove(evidence={"log": log, "web-chat": "200"}).notes == []
    assert prove(evidence={"log": log, "web-chat": "404"}, args="--cache-reuse 8").notes == [
        'It turned --cache-reuse off: "cache_reuse is not supported by multimodal, so"',
        "It has no web chat; the API is not affected.",
    ]
    assert prove(evidence={"web-chat": "404"}, args={"webui": False}).notes == []


BUFFERS = {
    "CUDA0": False,
    "CUDA1_Split": False,
    "Meta(CUDA0,CUDA1)": False,
    "CPU": True,
    "CUDA_Host": True,
}


@given(st.lists(st.tuples(st.sampled_from(sorted(BUFFERS)), st.integers(0, 99_999))))
def test_buffers_add_up_on_their_own_side(buffers):
    log = parse_load_log(
        "\n".join(f"x: {name:>12} model buffer size = {mib:8.2f} MiB" for name, mib in buffers)
    )
    assert log.host_weights == sum(mib for name, mib in buffers if BUFFERS[name]) * MIB
    on_cards = " ".join(name for name, mib in buffers if mib)
    assert log.devices == [card for card in ("CUDA0", "CUDA1") if card in on_cards]
