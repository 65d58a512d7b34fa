"""bench's arithmetic and its files."""

import json
import random
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.commands.bench import plot, results
from llamastead.commands.bench.comparison import changes, differences, rows_of, slowdowns
from llamastead.commands.bench.noise import Spread, exceeds
from llamastead.commands.bench.results import Run
from llamastead.commands.bench.timings import parse_run
from tests.lab.folder import Folder
from tests.unit.hosts import RECORDINGS

SAMPLE = RECORDINGS / "result-1.json"
CARD = "0000:01:00.0"


def request(began, first, ended, prompt_n=100, tokens=101):
    timings = {"prompt_n": prompt_n, "prompt_ms": 500, "predicted_n": tokens}
    timings["predicted_per_second"] = (tokens - 1) / (ended - first)
    last = json.dumps({"timings": timings}, separators=(",", ":"))
    return f"began {began:.3f}\nfirst {first:.3f}\n\ndata: {last}\n\nended {ended:.3f}\n"


def test_power_is_that_of_its_own_cards_while_it_generates():
    sections = {"request 1": request(10, 10.6, 12.6)}
    for at, used, watts in ((10.1, 5000, 300), (11.0, 5200, 190), (12.0, 5100, 210), (13, 10, 20)):
        sections[f"cards {at}"] = f"0000{CARD}, {used}, 6144, {watts}\n0000:02:00.0, 999, 999, 99"
    run = parse_run(sections, 100, [CARD])
    assert (run.prompt_tps, run.generation_tps, run.ttft_ms) == (200, 50, 600)
    assert (run.peak_vram_mib, run.watts) == (5200, 200)
    (row,) = rows_of(results.read(SAMPLE).model_copy(update={"runs": [run], "concurrent": ()}))
    # A million tokens take 20,000 s at 200 W, which is 1.11 kWh.
    assert (row.tokens_per_watt, row.cost(0.36)) == (0.25, pytest.approx(0.4))

    silent = parse_run(
        {"request 1": sections["request 1"], "cards 11": f"{CARD}, 5, 6, [N/A]"}, 100, [CARD]
    )
    assert (silent.peak_vram_mib, silent.watts) == (5, None)


def test_two_requests_count_double_only_where_they_overlap():
    first = {"request 1": request(0, 0.5, 2.5)}
    together = parse_run(first | {"request 2": request(0, 0.5, 2.5)}, 100, [])
    queued = parse_run(first | {"request 2": request(0, 3, 5)}, 100, [])
    assert (together.prompt_tps, together.generation_tps, together.ttft_ms) == (400, 100, 500)
    assert (queued.prompt_tps, queued.generation_tps, queued.ttft_ms) == (200, 50, 3000)


@pytest.mark.parametrize(
    ("said", "phrase"),
    [
        (request(0, 1, 2, prompt_n=1), "read 1 of a prompt's 100"),
        ('began 1.0\n{"error":{"message":"out of memory"}}\nended 2.0', "| out of memory"),
        ("began 1.0\n\nended 2.0", "(no reply)"),
    ],
)
def test_a_cached_or_failed_request_gives_no_figure(said, phrase):
    with pytest.raises(Refused) as refused:
        parse_run({"request 1": said}, 100, [])
    assert phrase in str(refused.value)


def test_noise_is_seldom_a_slowdown_and_a_fifth_nearly_always_is():
    chance = random.Random(0)

    def flagged(factor, noise):
        def three(mean):
            return Spread.of([chance.gauss(mean, noise * mean) for _ in range(3)])

        return sum(exceeds(three(100), three(100 * factor), 0.05) for _ in range(2000)) / 2000

    assert flagged(1, 0.1) < 0.015
    assert flagged(0.98, 0.001) == 0
    assert flagged(0.8, 0.02) > 0.95
    assert exceeds(Spread(45.4, 11.2, 3), Spread(10.4, 0.4, 3), 0.05)


def slowed(result, **more):
    runs = [
        run.model_copy(update={"generation_tps": run.generation_tps / 9}) for run in result.runs
    ]
    return result.model_copy(update={"runs": tuple(runs), **more})


def test_a_slowdown_is_of_one_model_and_names_what_differs():
    old = results.read(SAMPLE)
    new = slowed(old, commit="f" * 40, args=(*old.args, "--ubatch-size", "64"))
    assert {change.metric for change in slowdowns(old, new)} == {"generation_tps"}
    assert list(differences(old, new)) == [
        f"llama.cpp {old.commit[:12]} to ffffffffffff",
        "--ubatch-size unset to 64",
    ]
    assert not slowdowns(new, old) and not slowdowns(old, slowed(old, sha256="0" * 64))


def test_a_large_change_in_wild_runs_is_not_called_noise():
    def result(*speeds):
        runs = [Run(depth=8, prompt_tps=9, generation_tps=each, ttft_ms=9) for each in speeds]
        return results.read(SAMPLE).model_copy(update={"runs": runs, "concurrent": ()})

    found = changes(result(20, 50, 80), result(20, 30, 40))
    assert [change.verdict for change in found] == ["", "unsure", ""]


def test_a_variable_and_any_of_a_repeated_option_are_differences():
    sample = results.read(SAMPLE)
    old = sample.model_copy(update={"args": ("-ot", "a=CPU", "-ot", "z=CPU")})
    new = sample.model_copy(
        update={"args": ("-ot", "b=CPU", "-ot", "z=CPU"), "env": {"GGML_CUDA_GRAPH_OPT": "1"}}
    )
    assert list(differences(old, new)) == [
        "-ot a=CPU z=CPU to b=CPU z=CPU",
        "GGML_CUDA_GRAPH_OPT unset to 1",
    ]


@pytest.mark.parametrize("host", ["box", "@pct/node/101", "..", "../../x", "<&>"])
def test_results_stay_in_their_folder_and_none_replaces_another(tmp_path, host):
    first = results.read(SAMPLE).model_copy(update={"host": host})
    second = slowed(first, model="<script>")
    paths = [results.save(tmp_path, each) for each in (first, second)]
    assert {path.resolve().parents[2] for path in paths} == {tmp_path / "results"}
    assert list(map(results.read, paths)) == [first, second]
    assert results.latest(tmp_path, host, first.server) == second
    drawn = ElementTree.fromstring(plot.draw([first, second]))
    assert len(drawn.findall(".//{*}polyline")) == 6 and "<script>" in "".join(drawn.itertext())


def test_compare_reads_a_file_however_it_was_saved_and_refuses_a_newer_one(tmp_path):
    folder, copy = Folder(tmp_path / "folder"), tmp_path / "copy.json"
    copy.write_text("\ufeff" + SAMPLE.read_text().replace("\n", "\r\n"))
    same = folder.run("llamastead", "compare", SAMPLE, copy, "--plot", "a.svg").succeeds()
    assert "What differs: nothing" in same.stdout and (folder.path / "a.svg").exists()
    copy.write_text(json.dumps(json.loads(SAMPLE.read_text()) | {"format": 2}))
    folder.run("llamastead", "compare", SAMPLE, copy).fails("has format 2", "Upgrade llamastead")


VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@given(st.sampled_from(["format", "runs", "args", *Run.model_fields]), VALUES)
def test_a_damaged_result_is_refused_or_can_be_drawn(tmp_path_factory, key, value):
    values, path = json.loads(SAMPLE.read_text()), tmp_path_factory.getbasetemp() / "result.json"
    (values if key in values else values["runs"][0])[key] = value
    path.write_text(json.dumps(values))
    try:
        result = results.read(path)
    except Refused as refused:
        assert str(path) in str(refused)
    else:
        assert ElementTree.fromstring(plot.draw([result])).tag.endswith("svg")
