"""This machine, as the product surveys, plans for and asks it. Nothing is installed on it."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.health import parse_health
from llamastead.facts.survey import parse_survey
from llamastead.formats.lock_file import Lock, SourcePin
from llamastead.memory.shape import shape_of
from llamastead.operations.proof.evidence import gather_evidence, prove_model
from llamastead.planning.capacity.demand import Knowledge
from llamastead.planning.models.files import own_files
from llamastead.planning.plan import make_plan
from llamastead.planning.proof.checks import start_failure
from llamastead.remote.api import Api
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell
from llamastead.settings.host import UPSTREAM, read_settings
from llamastead.upstream.headers import local_header
from tests.lab import cache
from tests.lab.ports import free_port

_PINS = Lock(llama_cpp={UPSTREAM: {"latest": SourcePin(commit=cache.COMMIT, tag="v1.0.0")}})
# The plan's choice of packages is not used, so any Linux may pass for one that we know.
_KNOWN_SYSTEM = {"os-release": 'ID=debian\nVERSION_ID="12"', "container": "none", "traits": ""}


class _LocalShell(Shell):
    def __init__(self):
        self.lease = ""

    def _command(self, command, _stdin, _timeout, **_):
        options = {"capture_output": True, "text": True, "timeout": _timeout}
        return subprocess.run(["sh", "-s"], input=_stdin[0], **options).stdout.splitlines()


class ThisMachine:
    def __init__(self, programs, cmake_args):
        """`programs` is the folder that the build puts them in."""
        self.shell, self.programs = _LocalShell(), programs
        self._toolkit = str(Path(shutil.which("nvcc")).resolve().parents[1])
        self._cmake_args = cmake_args
        self.sections = {}

    def plan(self, entry):
        """For one server on card 0, by its model's header alone."""
        data = {
            "llama_servers": {"test": entry | {"port": free_port(), "gpus": [0]}},
            "llama_runtime": "none",
            "llama_web_chat": False,
            "llama_cmake_args": self._cmake_args,
            "nvidia_driver": "keep",
            "nvidia_cuda": self._toolkit,
        }
        settings = read_settings(data)
        unasked = dict.fromkeys(
            ("archive", "docker", "guests", "shared", "firmware", "power", "named", "host_name"), ""
        )
        values = {"models_dir": layout.MODELS, "toolkit": self._toolkit, "serves": "yes"}
        text = script("survey", own_files(settings), **unasked, **values)
        self.sections = self.shell.must("survey this machine", text).sections
        known = Knowledge({entry["model"]: shape_of([local_header(Path(entry["model"]))])})
        survey = parse_survey(self.sections | _KNOWN_SYSTEM)
        plan = make_plan(settings, survey, _PINS, {}, check_space=False, known=known)
        if plan.problems:
            raise Refused.over(plan.problems)
        return plan

    def used(self, plan):
        """MiB, on the server's card."""
        address = plan.cards[0].address
        sections = self.shell.must("read the card", script("host_health", cards=address)).sections
        return parse_health(sections).cards[address].used

    def launch(self, plan, launcher, **options):
        text = launcher.replace(plan.build.folder, str(self.programs))
        return subprocess.Popen(["sh", "-c", text], start_new_session=True, **options)

    @contextmanager
    def serving(self, plan, log):
        (server,) = plan.servers
        with log.open("w") as file:
            process = self.launch(plan, server.generation.launcher, stdout=file, stderr=file)
        try:
            api, deadline = Api.of(self.shell, server), time.monotonic() + 240
            while api.ask("/health", seconds=5).code != 200:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise start_failure(server.name, "it did not start", log.read_text())
                time.sleep(0.3)
            yield api, process.pid
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def prove(self, plan, pid, log):
        """A deploy's proof, with the log and the process in the place of the journal and unit."""
        deployment, (server,) = SimpleNamespace(shell=self.shell), plan.servers
        own = {name: Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "limits")}
        evidence = {**gather_evidence(deployment, server), **own, "log": log.read_text()}
        return prove_model(deployment, server, server, evidence)
