"""A user's folder, and the commands that they would run in it."""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

# Compiled once and kept outside the checkout, or each command would spend a second on that.
_BYTECODE = {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(Path(tempfile.gettempdir(), f"llamastead-bytecode-{os.getuid()}")),
}


_IMPORT_ALL = """
import importlib, pkgutil, pyinfra_cli.main, llamastead
for module in pkgutil.walk_packages(llamastead.__path__, "llamastead."):
    importlib.import_module(module.name)
"""


@functools.cache
def _compile_once():
    """pyinfra turns the writing of bytecode off, so what only a deploy imports would have none."""
    subprocess.run([sys.executable, "-c", _IMPORT_ALL], env=os.environ | _BYTECODE, check=True)


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def changed(self):
        """The operations that pyinfra reports as having changed something."""
        parts = re.split(
            r"--> Starting operation: (?:llamastead \| )?(.*?) *\n",
            self.text.partition("--> Results")[0],
        )
        return [
            name for name, said in zip(parts[1::2], parts[2::2], strict=True) if "] Success" in said
        ]

    def succeeds(self):
        assert self.code == 0, self.text
        assert "Traceback" not in self.text, self.text
        return self

    def fails(self, *phrases):
        assert self.code == 1, self.text
        assert "Traceback" not in self.text, self.text
        for phrase in phrases:
            assert phrase in self.text, f"{phrase!r} is not in:\n{self.text}"
        return self


class Folder:
    def __init__(self, path, programs=None):
        self.path = path
        self.programs = programs or Path(sys.executable).parent
        self.lock = path / "llamastead.lock"
        # Wide, so that no phrase that a test looks for is wrapped.
        self.environment = {
            "COLUMNS": "2000",
            "XDG_CACHE_HOME": str(path.parent / f"{path.name}-cache"),
        }
        _compile_once()
        subprocess.run(
            [self.programs / "llamastead", "init", path],
            env=os.environ | _BYTECODE,
            check=True,
            capture_output=True,
        )

    def clone(self, other):
        """Takes its lock file, and so that hosts take the two for one folder, its id."""
        for name in ("llamastead.lock", "llamastead.id"):
            (self.path / name).write_bytes((other.path / name).read_bytes())

    def inventory(self, **hosts):
        (self.path / "inventory/home.py").write_text(f"gpu = {list(hosts.items())!r}\n")

    def start(self, program, *arguments, **options):
        return subprocess.Popen(
            [self.programs / program, *arguments],
            cwd=self.path,
            env=os.environ | _BYTECODE | self.environment,
            text=True,
            # No terminal to prompt on, and a process group of its own to interrupt.
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | options,
        )

    def run(self, program, *arguments, answer=None):
        process = self.start(program, *arguments, **({"stdin": subprocess.PIPE} if answer else {}))
        try:
            stdout, stderr = process.communicate(answer, timeout=3 * 3600)
        finally:
            process.kill()
        return Ran(process.returncode, stdout, stderr)

    def deploy(self, *flags, file="deploy.py"):
        return self.run("pyinfra", "inventory/home.py", file, *(flags or ["-y"]))

    def llamastead(self, command, *arguments):
        return self.run("llamastead", command, "inventory/home.py", *arguments)

    def client(self, kind, *arguments):
        return self.run("llamastead", "client", kind, "inventory/home.py", *arguments)

    def plan(self):
        return json.loads(self.llamastead("plan", "--json").stdout)

    def converge(self, machine, file="deploy.py"):
        """Deploys twice. The second run must change and restart nothing."""
        first = self.deploy(file=file).succeeds()
        before = machine.snapshot(), self.lock.exists() and self.lock.stat().st_mtime_ns
        second = self.deploy(file=file).succeeds()
        assert second.changed == [], second.text
        touched = machine.snapshot() ^ before[0]
        assert not touched, sorted(touched)
        assert (self.lock.exists() and self.lock.stat().st_mtime_ns) == before[1]
        return first
