"""tune's search on a simulated machine, and what it would try on real plans."""

import random

import pytest

from llamastead.base.problems import OutOfTime, Refused
from llamastead.commands.tune.dimensions import Dimensions
from llamastead.commands.tune.llama_bench import bench_arguments
from llamastead.commands.tune.pasting import new_args
from llamastead.commands.tune.search import Dimension, Failed, Round, Search, merged
from llamastead.commands.tune.subject import Subject
from llamastead.data.tables import table
from llamastead.settings.server import read_server
from tests.unit.planning.capacity.test_budget import DENSE, MIXTURE, card, planned

GOAL = table("tuning")["goals"]["balanced"]
KNOWN = frozenset({"--load-mode", "--spec-type", "--spec-draft-n-max", "--cache-ram", "--fit"})


class Simulated:
    """Each start has a speed of its own, and each run its own noise around that."""

    has_bench = True

    def __init__(self, factors, noise=0.03, seed=0, unservable=()):
        self.factors, self.noise, self.unservable = factors, noise, unservable
        self.chance, self.now = random.Random(seed), 0

    def needs_server(self, changes):
        return False

    def measure(self, changes, sizes, runs, seconds, served):
        if set(changes.values()) & set(self.unservable) if served else not self.has_bench:
            raise Failed("it does not start", "")
        mean = 50 * self.chance.gauss(1, self.noise)
        for value in changes.values():
            if self.factors.get(value) == 0:
                raise Failed("it crashes", "")
            mean *= self.factors.get(value, 1)
        took = 5 + runs * sum(sizes.values()) / mean
        self.now += min(took, seconds)
        if took > seconds:
            raise OutOfTime(seconds)
        return {m: [mean * self.chance.gauss(1, self.noise) for _ in range(runs)] for m in sizes}

    def verify(self, changes, seconds):
        self.now += 5
        if set(changes.values()) & set(self.unservable):
            raise Failed("out of memory", "")

    def search(self, seconds=3600, **values):
        dimensions = [
            Dimension(name, lambda *_, name=name: Round([{name: v} for v in values[name]]))
            for name in values
        ]
        return Search(self, GOAL, seconds, lambda _: None, lambda: self.now).run(dimensions)


def test_the_best_is_found_past_settings_that_crash_or_crawl():
    machine = Simulated({"a": 0, "b": 0.001, "c": 1.2, "d": 1.6, "x": 0.7, "y": 1.3})
    assert merged(machine.search(first="abcd", second="xy")) == {"first": "d", "second": "y"}
    assert machine.now < 400


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
def test_luck_is_seldom_kept(noise):
    kept = [merged(Simulated({}, noise, seed).search(only="abcdef")) for seed in range(300)]
    assert sum(map(bool, kept)) <= 15


@pytest.mark.parametrize("seconds", [15, 40, 90, 150, 250])
def test_it_ends_within_its_budget_and_says_what_is_left(seconds):
    machine = Simulated({"a": 1.5, "x": 1.5})
    steps = machine.search(seconds, first="abcd", second="xyz", third="pqrstuvw")
    assert machine.now <= seconds
    assert "budget" in steps[-1].outcome or "no time" in steps[-1].outcome


def test_a_budget_too_small_to_load_the_model_is_refused():
    with pytest.raises(Refused, match="Raise --budget"):
        Simulated({}).search(2, only="a")


def test_a_change_with_which_the_server_does_not_start_is_dropped():
    steps = Simulated({"a": 1.5, "x": 1.5}, unservable="x").search(first="a", second="x")
    assert merged(steps) == {"first": "a"}
    assert "the server fails: out of memory" in steps[1].outcome


def test_only_the_change_that_breaks_the_server_is_dropped_and_the_search_goes_on():
    factors = {"a": 1.5, "x": 1.5}
    assert merged(Simulated(factors, unservable="a").search(first="a", last="x")) == {"last": "x"}
    machine = Simulated(factors, unservable="a")
    machine.needs_server = lambda changes: "last" in changes
    assert merged(machine.search(first="a", last="x")) == {"last": "x"}


def test_the_server_is_measured_where_llama_bench_rejects_its_settings():
    machine = Simulated({"a": 1.5})
    machine.has_bench = False
    assert merged(machine.search(only="ab")) == {"only": "a"}


def subject_of(args, model=DENSE, vram=24576, entry=None, **settings):
    servers = {"chat": {"args": args} | (entry or {})}
    plan = planned(
        card(vram) | {"traits": "systemd nvidia-vulkan"} if vram else None,
        model,
        servers=servers,
        **settings,
    )
    assert not plan.problems
    return Subject(plan.models[0], KNOWN, plan.budget, plan.budget.demands["chat"])


def rounds(subject, *allowed, prompt=2000):
    speeds = {"prompt": prompt, "generation": 50}
    found = {d.name: d.round({}, speeds) for d in Dimensions(subject, GOAL, allowed).all()}
    return {name: getattr(each, "candidates", each) for name, each in found.items()}


def test_experts_go_to_the_card_as_far_as_they_fit():
    subject = subject_of({"ctx-size": 32768, "cpu-moe": True}, MIXTURE, 16384)
    tried = rounds(subject)
    best = tried["n-cpu-moe"][0]
    assert best["--cpu-moe"] is None and subject.fits(best)
    assert not subject.fits(best | {"--n-cpu-moe": str(int(best["--n-cpu-moe"]) - 1)})
    assert "--cpu-moe" not in [option.flag for option in subject.changed(best).options]


@pytest.mark.parametrize(
    ("args", "vram", "freed"),
    [
        ("-ngl 8", 6144, {"--n-gpu-layers": "999"}),
        ("-ot exps=CPU", 16384, {"--override-tensor": None}),
    ],
)
def test_experts_in_ram_are_tried_in_place_of_whole_layers_or_a_rule(args, vram, freed):
    subject = subject_of(f"-c 4096 {args}", MIXTURE, vram)
    best = rounds(subject)["n-cpu-moe"][0]
    assert freed.items() < best.items() and 0 < int(best["--n-cpu-moe"]) < 40
    assert subject.fits(best)


def test_a_context_that_llama_cpp_chose_is_not_spent(monkeypatch):
    subject = subject_of({"cpu-moe": True}, MIXTURE, 16384)
    monkeypatch.setattr(Subject, "context", 262144)
    stated = subject_of({"cpu-moe": True, "ctx-size": 262144}, MIXTURE, 16384)
    assert rounds(subject)["n-cpu-moe"] == rounds(stated)["n-cpu-moe"]


def test_a_card_gets_large_batches_however_slow_a_short_prompt_was():
    subject = subject_of({"ctx-size": 32768, "cpu-moe": True}, MIXTURE, 16384)
    assert rounds(subject, prompt=25)["batch sizes"][-1] == {"--ubatch-size": "2048"}


@pytest.mark.parametrize("args", ["-hfd o/d:Q8_0 -c 64", {"hfd": "o/d:Q8_0", "c": 64}])
def test_a_draft_goes_that_was_written_as_an_option(args):
    entry = {"model": "o/r:Q8_0", "args": args}
    assert read_server("chat", entry).draft
    assert not read_server("chat", entry | {"args": new_args(entry, {"draft": None})}).draft


def test_on_a_full_card_a_larger_batch_pays_with_experts_and_a_dense_model_goes_without():
    subject = subject_of({"ctx-size": 32768, "n-cpu-moe": "auto"}, MIXTURE, 16384)
    largest = rounds(subject)["batch sizes"][-1]
    assert (largest["--ubatch-size"], largest["--batch-size"]) == ("4096", "4096")
    assert int(largest["--n-cpu-moe"]) > subject.choices({}).cpu_moe
    full = rounds(subject_of({"ctx-size": "auto"}, DENSE, 8192))["batch sizes"]
    assert [each["--ubatch-size"] for each in full] == ["128", "256"]


def test_what_costs_quality_or_context_is_tried_only_if_allowed():
    subject = subject_of({"ctx-size": 262144, "n-cpu-moe": "auto"}, MIXTURE, 16384)
    flags = {f for each in rounds(subject).values() for c in each for f in c if len(f) > 1}
    assert not flags & {"--ctx-size", "--cache-type-k", "--cache-type-v"}
    allowed = rounds(subject, "kv-cache", "context")
    for (candidate,) in (allowed["kv-cache"], allowed["context"]):
        assert int(candidate["--n-cpu-moe"]) < subject.choices({}).cpu_moe


def test_the_other_back_end_is_tried_on_the_same_card():
    subject = subject_of({"ctx-size": 4096}, entry={"gpus": [0]}, llama_backends=["cuda", "vulkan"])
    (candidate,) = rounds(subject)["back end"]
    assert candidate == {"--device": "Vulkan0", "gpus": None}
    assert subject.changed(candidate).placement.shown["vulkan"] == ("0000:01:00.0",)


def test_a_load_mode_keeps_the_memory_lock():
    for mlock, mode in ((True, "mlock"), (False, "none")):
        subject = subject_of({"ctx-size": 4096}, vram=0, entry={"mlock": mlock})
        assert rounds(subject)["load mode"] == [{"--load-mode": mode}]


def test_llama_bench_gets_one_test_or_none():
    args = "-c 4096 -ts 3,1 -ot a=CPU,b=CPU -ot c=CPU -ub 64 -ub 256 -nkvo -ngl all --temp 1"
    words = bench_arguments(subject_of(args).changed({}))
    given = dict(zip(words[::2], words[1::2], strict=True))
    assert given.pop("--model").endswith(".gguf")
    assert given == {
        "--tensor-split": "3/1",
        "--override-tensor": "a=CPU;b=CPU;c=CPU",
        "--ubatch-size": "256",
        "--no-kv-offload": "1",
        "--n-gpu-layers": "999",
        "--device": "CUDA0",
    }
    assert bench_arguments(subject_of("-c 4096 --lora /a.gguf").changed({})) is None


@pytest.mark.parametrize(
    "args",
    [
        {"t": 64, "ctx-size": "auto", "port": 9000, "draft-max": 9},
        {"Threads": 64, "-c": "auto", "--port": "9000", "draft_max": 9},
        "A='b c' llama-server -t 9 -t 64 -c auto --port 9000 --draft-max 9 -r 'x y'",
    ],
)
def test_the_args_to_paste_change_nothing_else(args):
    entry = {"model": "o/r:Q8_0", "args": args}
    pasted = new_args(entry, {"--threads": "8", "--spec-draft-n-max": "2"})
    old, new = (read_server("chat", entry | {"args": each}) for each in (args, pasted))
    assert (new.port, new.env) == (9000, old.env)
    assert next(str(o) for o in new.args if o not in old.args) == "--threads 8"
    assert {str(o) for o in new.args if o in old.args} - {"-r x y", "--reverse-prompt x y"} == {
        "--ctx-size auto"
    }
    assert len([o for o in new.args if "draft" in o.flag]) == 1
