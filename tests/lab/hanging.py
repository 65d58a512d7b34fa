"""Stops the one thread that computes, as a stuck card does, while the others answer /health."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

_TRACER = """
import ctypes, os, sys
libc, pid = ctypes.CDLL(None), int(sys.argv[1])
SEIZE, INTERRUPT, ANY_THREAD = 0x4206, 0x4207, 0x40000000
assert libc.ptrace(SEIZE, pid, 0, 0) == libc.ptrace(INTERRUPT, pid, 0, 0) == 0
os.waitpid(pid, ANY_THREAD)
print(flush=True)
os.waitpid(pid, ANY_THREAD)
"""


def model_process(machine, name):
    """Its id on this machine, which is not the one that the host knows it by."""
    inside = machine.sh(f"pgrep -f '[l]lama-server .*--alias {name}( |$)'")
    wanted = machine.host.file(f"/proc/{inside}/cmdline").content
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes() == wanted:
                return int(path.parent.name)
        except OSError:
            continue
    raise LookupError(name)


@contextmanager
def hung(machine, name):
    command = [sys.executable, "-c", _TRACER, str(model_process(machine, name))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tracer:
        try:
            assert tracer.stdout.readline()
            yield
        finally:
            tracer.kill()
