"""`make test-gpu`: builds, serves, proves and measures on this machine's first card.

It stops before its time is up, and the next run goes on from there.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from llamastead.base.problems import Refused
from llamastead.base.project import KIT
from llamastead.commands.bench.prompts import Prompts
from llamastead.commands.bench.requests import time_requests
from llamastead.commands.tune.llama_bench import bench_arguments, parse_speeds
from llamastead.planning.build.llama_cpp import TOOLS
from llamastead.planning.servers.unit import render_launcher
from llamastead.settings.host import VRAM_RESERVE
from llamastead.settings.profile import profile_names
from tests.gpu.machine import ThisMachine
from tests.lab import models

UNFINISHED = 75
_STEP_SECONDS = 90  # that a step after the build may take
_PROMPT, _TOKENS, _RUNS = 512, 64, 5


class OutOfTime(Exception):
    pass


def _inputs(options):
    """What has passed counts only for the same code, card, driver, compiler and options."""
    query = ("nvidia-smi", "--format=csv", "--query-gpu=uuid,driver_version")
    said = [subprocess.run(c, capture_output=True).stdout for c in (query, ("nvcc", "--version"))]
    folders = (KIT / name for name in ("llamastead", "templates", "tests/gpu"))
    files = sorted(p for folder in folders for p in folder.rglob("*.*") if p.suffix != ".pyc")
    parts = [*said, repr(options.cmake).encode(), *(path.read_bytes() for path in files)]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


class Run:
    def __init__(self, options):
        self.options, self.work = options, options.work
        self.deadline = time.monotonic() + options.minutes * 60
        self.machine = ThisMachine(self.work / "work/bin", options.cmake)
        self.small = {"model": str(self.work / "model.gguf"), "args": "-c 2048 -np 1"}
        # What has passed stays with the build, for the next run.
        self.record = self.work / "work/results.json"
        self.record.parent.mkdir(exist_ok=True)
        self.results = json.loads(self.record.read_text()) if self.record.exists() else {}
        if self.results.get("inputs") != (inputs := _inputs(options)):
            self.results = {"inputs": inputs}

    def step(self, name, work, *arguments):
        """Whether it has passed, now or before."""
        if "error" in self.results.get(name, {"error": ""}):
            if self.deadline - time.monotonic() < _STEP_SECONDS:
                raise OutOfTime
            try:
                self.results[name] = work(*arguments)
            except Refused as refused:
                self.results[name] = {"error": str(refused)}
            self.record.write_text(json.dumps(self.results, indent=2))
        print(f"{name}: {json.dumps(self.results[name])}")
        return "error" not in self.results[name]

    def build(self):
        plan = self.machine.plan(self.small)
        sections = self.machine.sections
        kept = ("os-release", "kernel", "pci", "nvidia-", "vram", "nvcc", "cores", "meminfo")
        said = [f"== {name}\n{text}" for name, text in sections.items() if name.startswith(kept)]
        for flags in ([], ["-q"]):
            ran = subprocess.run(["nvidia-smi", *flags], capture_output=True, text=True)
            said.append(f"== nvidia-smi {' '.join(flags)}\n{ran.stdout}")
        (self.work / "machine.txt").write_text("\n".join(said))

        compilers = {"C_COMPILER": "gcc", "CXX_COMPILER": "g++", "CUDA_HOST_COMPILER": "g++"}
        cmake = [
            *plan.build.cmake,
            *(f"-DCMAKE_{k}={shutil.which(v)}" for k, v in compilers.items()),
        ]
        targets = ("--target", "llama-server", *TOOLS)
        for command in (
            ["cmake", "-S", "src", "-B", "work", "-G", "Ninja", *cmake],
            ["cmake", "--build", "work", "--parallel", str(plan.build.jobs), *targets],
        ):
            left = str(max(int(self.deadline - time.monotonic()), 1))
            with (self.work / "build.log").open("a") as log:
                options = {"cwd": self.work, "stdout": log, "stderr": log}
                status = subprocess.run(["timeout", left, *command], **options).returncode
            if status == 124:
                raise OutOfTime
            if status:
                raise Refused("llama.cpp did not build.", "See build.log.")
        return {"cards": [str(card) for card in plan.cards], "driver": plan.driver.version} | {
            "cuda": plan.cuda.version,
            "cmake": cmake,
        }

    def proof(self):
        plan, log = self.machine.plan(self.small), self.work / "load-proof.log"
        with self.machine.serving(plan, log) as (_, pid):
            return asdict(self.machine.prove(plan, pid, log))

    def speed(self):
        plan = self.machine.plan(self.small)
        (server,) = plan.servers
        with self.machine.serving(plan, self.work / "load-speed.log") as (api, _):
            prompts = Prompts(api, _PROMPT)
            asked = ([prompts.of(_PROMPT)] for _ in range(1 + _RUNS))  # the first warms it up
            runs = [time_requests(api, each, _TOKENS, seconds=300) for each in asked][1:]
        theirs = {}
        for sizes in (f"-p {_PROMPT} -n 0", f"-p 0 -n {_TOKENS} -d {_PROMPT}"):
            args = [*bench_arguments(server), *sizes.split(), "-r", str(_RUNS), "-o", "json"]
            program = f"{plan.build.folder}/llama-bench"
            text = render_launcher(
                "bench", server.settings, program, args, server.files, server.placement
            )
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            said, errors = self.machine.launch(plan, text, **pipes).communicate()
            if not parse_speeds(said):
                raise Refused("llama-bench fails.", errors[-1000:])
            theirs |= parse_speeds(said)
        results = {}
        for metric, speeds in theirs.items():
            ours = statistics.median(getattr(run, f"{metric}_tps") for run in runs)
            bench = statistics.median(speeds)
            results[metric] = {"ours": round(ours, 1), "llama-bench": round(bench, 1)}
            results[metric]["ratio"] = round(ours / bench, 3)
        return results

    def memory(self, name):
        """Of the small model, or of a profile whose model is a header and a hole."""
        entry = self.small
        if name != "small":
            entry = {"profile": name, "mlock": False} | models.write_profile(name, self.work)
        try:
            plan = self.machine.plan(entry)
        except Refused as refused:
            if "the servers need" not in str(refused):
                raise
            return {"too large for this machine": refused.problems[0].cause}
        (demand,) = plan.budget.demands.values()
        estimate, before = demand.estimate().cards[0].total >> 20, self.machine.used(plan)
        if before is None:
            raise Refused("the card does not tell its memory.", "See machine.txt.")
        with self.machine.serving(plan, self.work / f"load-{name}.log") as (api, _):
            loaded = self.machine.used(plan) - before
            # Some of its memory is taken only by the first large batch.
            count = min(demand.choices.ubatch, self.options.batch)
            values = {"prompt": Prompts(api, count).of(count), "n_predict": 1}
            reply = api.ask("/completion", values | {"response_fields": ["timings"]}, 300)
            used = self.machine.used(plan) - before
        result = {"fit_mib": estimate, "loaded_mib": loaded, "after_a_batch_mib": used}
        if reply.code != 200:
            result["error"] = f"a prompt fails:{reply}"
        elif not 0.9 * estimate - 100 <= used <= estimate + (VRAM_RESERVE >> 20):
            result["error"] = "it takes more than fit and the reserve, or a tenth less than fit"
        return result

    def write(self, folder):
        """In four files, since a lent machine may return only a few."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.json").write_text(json.dumps(self.results, indent=2))
        for name in ("machine.txt", "build.log"):
            if (self.work / name).exists():
                shutil.copyfile(self.work / name, folder / name)
        logs = sorted(self.work.glob("load-*.log"))
        text = "".join(f"== {log.name}\n{log.read_text(errors='replace')}\n" for log in logs)
        (folder / "servers.log").write_text(text)
        print(f"What it saw is in {folder}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT") or ".gpu/results")
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--cmake", action="append", default=[], help="an option for the build")
    parser.add_argument("--profiles", nargs="*", choices=profile_names(None))
    parser.add_argument("--batch", type=int, default=2048, help="the most tokens in a prompt")
    options = parser.parse_args()
    if options.minutes * 60 <= _STEP_SECONDS:
        parser.error(f"a step may take {_STEP_SECONDS} s, so --minutes must allow more")
    profiles = profile_names(None) if options.profiles is None else options.profiles
    run = Run(options)
    try:
        if passed := run.step("build", run.build):
            steps = [("proof", run.proof), ("speed", run.speed)]
            steps += [(f"memory of {name}", run.memory, name) for name in ("small", *profiles)]
            passed = all([run.step(*step) for step in steps])  # noqa: C419, each is to run
    except OutOfTime:
        print("Its time is up, and it is not finished. Run it again to go on.")
        return UNFINISHED
    finally:
        run.write(options.out)
    print("All passed." if passed else "Some steps failed.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
