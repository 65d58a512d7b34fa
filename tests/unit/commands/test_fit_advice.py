"""What `llamastead fit` recommends, for a repository or a profile."""

import ast
import json

import pytest
from click.testing import CliRunner

from llamastead.base.problems import Refused
from llamastead.cli.fit import fit as command
from llamastead.memory.shape import shape_of
from llamastead.upstream import headers
from tests.lab import models
from tests.lab.folder import Folder
from tests.lab.hub import Blob, Hub
from tests.unit.memory.test_estimate import shape
from tests.unit.planning.capacity.test_budget import card, planned
from tests.unit.planning.test_workers import counts, main, two_cards

MOE, DENSE = "unsloth/Qwen3.6-35B-A3B-GGUF", "lab/dense"
KINDS = {"UD-IQ2_S": models.IQ2_S, "UD-IQ3_XXS": models.IQ3_XXS, "UD-Q4_K_M": models.Q4_K}
KINDS |= {"UD-Q5_K_M": models.Q5_K, "Q8_0": models.Q8_0, "BF16": models.BF16}
MODELS = {
    MOE: {name: models.qwen35("35B", body=models.Q8_0, experts=k) for name, k in KINDS.items()},
    DENSE: {name: models.qwen35("9B", body=kind) for name, kind in KINDS.items()},
}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        for repo, quants in MODELS.items():
            files = {f"m-{name}.gguf": Blob.hollow(*m.parts()) for name, m in quants.items()}
            hub.publish(repo, files | {"mmproj-F16.gguf": Blob.hollow(b"GGUF", 2**29)})
        yield hub


def fit(line, code=0, columns=80):
    ran = CliRunner().invoke(command, line.split(), env={"COLUMNS": str(columns)})
    assert isinstance(ran.exception, Refused | SystemExit | None), ran.exception
    assert ran.exit_code == code, (ran.output, ran.exception)
    if isinstance(ran.exception, Refused):
        return str(ran.exception)
    return json.loads(ran.stdout) if "--json" in line else ran.output


def pasted(text):
    return ast.literal_eval("{" + text[text.index('"chat": {') :] + "}")["chat"]


def test_a_6_gb_card_runs_the_35b_with_experts_in_ram_and_the_old_keys_keep_their_meaning():
    text = fit(f"{MOE} --vram 6GiB --ram 24GiB")
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in text.splitlines() if line}
    assert rows["Quant"] == "Size Runs Context n-cpu-moe"
    assert "yes, with experts in RAM 16384" in rows["UD-Q4_K_M"]
    assert rows["Q8_0"].endswith("no") and rows["Best:"].startswith("UD-Q4_K_M")
    said = fit(f"{MOE} --vram 6GiB --ram 24GiB --json")
    assert said["best"]["server"] == pasted(text)
    row = said["quants"]["UD-Q4_K_M"]
    assert (said["fits"], row["fits"], row["max_context"]) == (False, False, 0)
    least = fit(f"{MOE}:UD-Q4_K_M --vram 6GiB --json -- -c 4096 -ncmoe auto")["n_cpu_moe"]
    assert row["n_cpu_moe"] == least <= row["runs"]["n_cpu_moe"]


@pytest.mark.parametrize(
    ("repo", "vram", "ram", "args", "quant", "placement", "other"),
    [
        (MOE, 6, 24, "", "UD-Q4_K_M", "experts_in_ram", "UD-Q5_K_M"),
        (MOE, 6, 128, "-c 65536 -ctk q8_0 -ctv q8_0", "UD-Q4_K_M", "experts_in_ram", "UD-Q5_K_M"),
        (MOE, 6, 16, "", "UD-IQ3_XXS", "experts_in_ram", None),
        (MOE, 14, 32, "", "UD-Q4_K_M", "experts_in_ram", "UD-IQ2_S"),
        (MOE, 17, 32, "", "UD-IQ3_XXS", "gpu", "UD-Q4_K_M"),
        (DENSE, 48, 32, "", "Q8_0", "gpu", None),
        (DENSE, 8, 32, "--jinja -np 1", "UD-Q5_K_M", "gpu", None),
        (DENSE, 3, 32, "", "UD-IQ3_XXS", "partly_on_gpu", None),
        (DENSE, 0, 32, "", "UD-Q4_K_M", "cpu", "UD-Q5_K_M"),
    ],
)
def test_the_best_quant_comes_with_an_entry_that_a_plan_accepts(
    repo, vram, ram, args, quant, placement, other
):
    said = fit(f"{repo} --vram {vram * 1024} --ram {ram}GiB --json -- {args}")
    entry = said["best"]["server"]
    assert (entry["model"], said["quants"][quant]["runs"]["placement"]) == (
        f"{repo}:{quant}",
        placement,
    )
    assert (said["alternative"] or {}).get("quant") == other
    host = (card(vram * 1024) if vram else {}) | {"meminfo": f"MemTotal: {ram << 20} kB"}
    plan = planned(host, shape(MODELS[repo][quant]), args=entry["args"])
    assert not plan.problems
    assert not [d for d in plan.decisions if d.warning and d.subject in ("VRAM", "RAM")]


def test_when_nothing_runs_it_says_so_and_exits_1():
    assert "No quant runs" in fit(f"{MOE} --vram 2GiB --ram 4GiB", 1)
    assert fit(f"{MOE} --vram 2GiB --ram 4GiB --json", 1)["best"] is None


def test_the_entry_keeps_what_was_asked_for_and_adds_a_key_where_a_deploy_needs_one():
    text = fit(f"{DENSE} --vram 12GiB --mmproj true --reserve 1GiB -- -c 8192 --host 0.0.0.0")
    assert '"1024MiB"' in text
    assert pasted(text) == {
        "model": f"{DENSE}:Q8_0",
        "mmproj": True,
        "api_key": {"env": "LLAMA_API_KEY"},
        "args": {"ctx-size": 8192, "host": "0.0.0.0"},
    }
    twice = pasted(fit(f"{DENSE}:Q8_0 --vram 24GiB -- -ot a=CPU -ot b=CPU"))["args"]
    assert twice == "-ot a=CPU -ot b=CPU --ctx-size 262144"


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize("model", [MOE, "qwen3.6-35b-6gb"])
def test_piped_output_keeps_to_columns(model, columns):
    text = fit(f"{model} --vram 6GiB --ram 24GiB", columns=columns)
    assert columns - 12 < max(map(len, text.splitlines())) <= columns and "…" not in text


def test_a_profile_gives_its_model_args_and_hardware_and_flags_override_them():
    said = fit("qwen3.6-35b-6gb --json")
    assert (said["fits"], said["n_cpu_moe"]) == (True, 36) and said["host"]["locked"]
    assert said == fit("QWEN3.6-35b-6gb --vram 6GiB --ram 24GiB --json")
    assert pasted(fit("qwen3.6-35b-6gb")) == {
        "profile": "qwen3.6-35b-6gb",
        "args": {"ctx-size": said["ctx_size"]},
    }
    fit("qwen3.6-35b-6gb --ram 8GiB", 1)
    assert fit("qwen3.6-35b-6gb --vram 12GiB --json -- -ncmoe 30")["n_cpu_moe"] == 30
    best = fit(f"{MOE} --profile qwen3.6-35b-6gb --json")["best"]["server"]
    assert (best["profile"], best["model"]) == ("qwen3.6-35b-6gb", f"{MOE}:UD-Q4_K_M")


def test_a_users_own_profile_brings_its_projector_and_needs_vram_if_it_has_no_cards(tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles/eyes.yaml").write_text(f"model: {DENSE}:Q8_0\nmmproj: F16\ngpus: [1]")
    assert "does not give its cards' memory" in fit("eyes", 2)
    seeing, blind = (
        fit(f"eyes --vram 1GiB,24GiB --json {flag}")["gpus"] for flag in ("", "--mmproj false")
    )
    assert len(seeing) == 1 and seeing[0]["weights"] - blind[0]["weights"] == pytest.approx(512)
    assert 'Did you mean "eyes"?' in fit("eyez --vram 8GiB", 1)
    assert "Missing option '--vram'" in fit(DENSE, 2)


def test_the_real_command_reads_headers_side_by_side_and_a_bad_file_stops_no_other(hub, tmp_path):
    files = dict([*hub.repos[DENSE].values()][-1])
    hub.publish(DENSE, files | {"m-Q6_K.gguf": Blob.hollow(b"<html>", 2**33)})
    hub.faults.bytes_per_second = 200_000
    folder = Folder(tmp_path / "folder")
    folder.environment |= {"HF_ENDPOINT": hub.url, "XDG_CACHE_HOME": str(tmp_path / "own")}
    ran = folder.run("llamastead", "fit", DENSE, "--vram", "8GiB").succeeds()
    assert hub.most_connections >= 3
    assert "m-Q6_K.gguf cannot be used" in ran.stdout and "Best: UD-Q5_K_M" in ran.stdout


def test_a_hub_that_fails_is_an_error_and_not_a_row(hub):
    hub.faults.resolve = [403] * 99
    assert "denies access" in fit(DENSE + " --vram 8GiB", 1)


def test_one_run_learns_no_vocabulary_from_another():
    header, size = models.qwen35("9B").parts(words=True)

    def fetched(seen):
        counts = []

        def fetch(start, end):
            counts.append(end - start)
            return header[start:end].ljust(end - start, b"\0")

        assert shape_of([headers.header_of(None, size, lambda: fetch, seen)]).layers
        return sum(counts)

    shared = {}
    assert fetched(None) == fetched(None) == fetched(shared) > 10 * fetched(shared)


def test_the_summary_is_not_cut_in_the_list_of_commands():
    assert command.get_short_help_str(60) == command.help.splitlines()[0]


def test_it_answers_for_several_machines_as_their_deploy_would_split_it():
    ask = f"{DENSE}:Q8_0 --vram 6GiB --ram 32GiB"
    assert "It does not fit" in fit(f"{ask} -- -c 4096", code=1)
    said = fit(f"{ask} --worker 4GiB,4GiB --json -- -c 4096")
    ((first, second),), (own,) = said["workers"], said["gpus"]
    assert 0 < second["weights"] < own["weights"]
    deployed = main(card(6144), {"attic": two_cards(4096)}, shape(MODELS[DENSE]["Q8_0"]))
    assert counts(deployed)[:2] == [first["layers"], second["layers"]]

    text = fit(f"{DENSE} --vram 0 --ram 8GiB --worker RAM=8GB", columns=200)
    assert "Worker W1: 8.0 GiB of RAM." in text
    assert "yes, on the CPU" in next(line for line in text.splitlines() if line.startswith("Q8_0"))
    assert '"workers": ["W1"]' in text
    assert "ram=64GiB" in fit(f"{ask} --worker 0", code=2)
