"""The real wait for nginx's old workers, on processes that bear their titles."""

import subprocess

import pytest

from llamastead.remote.scripts import script


@pytest.mark.parametrize(
    ("title", "is_awaited"),
    [
        ("nginx: worker process", True),
        ("nginx: worker process is shutting down", False),  # it only finishes its streams
        ("another program with that pid", False),
    ],
)
def test_only_a_worker_that_still_takes_requests_is_awaited(title, is_awaited):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([title], executable="cat", **pipes) as worker:
        worker.stdin.write(b".")
        worker.stdout.read(1)  # it runs, so its title is there
        text = f"{script('gateways')}\nsleep() {{ echo waits; exit; }}\noutlast {worker.pid}\n"
        ran = subprocess.run(["sh"], input=text, text=True, check=True, capture_output=True)
    assert ran.stdout == "waits\n" * is_awaited
