"""A lab host, the stand-ins that it fetches from, and a folder whose inventory names them."""

import json
import os
import random
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.hub import Blob, Hub
from tests.lab.machine import SUDO_USER, Machine
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream
from tests.lab.waiting import wait_for

STORE = "/var/lib/llamastead/models"
REPO = "lab/SmolLM2-135M-Instruct-GGUF"
FILE = "SmolLM2-135M-Instruct-Q8_0.gguf"
MODEL = f"{REPO}:Q8_0"


def server(**keys):
    """One thread: with two cores, a second one spends its time waiting for the first."""
    args = keys.pop("args", {})
    args = {"ctx-size": 512, "threads": 1} | args if isinstance(args, dict) else args
    return {"model": MODEL, "port": free_port(), "mlock": True, "args": args} | keys


@dataclass
class Site:
    machine: Machine
    folder: Folder
    hub: Hub
    upstream: Upstream
    servers: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    user: str = SUDO_USER
    others: dict = field(default_factory=dict)  # more hosts of the inventory, such as guests

    def sources(self):
        return {"llama_repo": self.upstream.url, "llama_hub": self.hub.url}

    def data(self):
        return self.sources() | {"llama_servers": self.servers} | self.settings

    def save(self):
        others = {name: self.sources() | data for name, data in self.others.items()}
        # Guests first: their hypervisor must come before them wherever it stands.
        self.folder.inventory(**others, box=self.machine.ssh_data(self.user) | self.data())
        return self.folder

    def deploy(self, *flags, **options):
        return self.save().deploy(*flags, **options)

    def task(self, name, *flags):
        return self.deploy("-y", *flags, file=f"tasks/{name}.py")

    def converge(self, file="deploy.py"):
        return self.save().converge(self.machine, file)

    def start(self):
        command = ("pyinfra", "inventory/home.py", "deploy.py", "-y")
        return self.save().start(*command, stderr=subprocess.STDOUT)

    @contextmanager
    def paused(self, condition):
        """A deploy, left waiting for its first script after which the shell `condition` holds.

        $count is that script's number. It gives None if the deploy succeeds before that.
        """
        flag = self.machine.root / "var/tmp/lab-paused"
        # Each script's reply passes through base64.
        self.machine.write(
            "/usr/local/bin/base64",
            '#!/bin/sh\nreply=$(/usr/bin/base64 "$@"); echo >>/var/tmp/lab-count\n'
            "count=$(wc -l </var/tmp/lab-count)\n"
            f"if [ -e $0 ] && {condition}; then rm $0; touch /var/tmp/lab-paused\n"
            "  while [ -e /var/tmp/lab-paused ]; do sleep 0.1; done\nfi\n"
            'echo "$reply"\n',
            0o755,
        )
        process = self.start()
        try:
            wait_for(lambda: flag.exists() or process.poll() is not None, "the pause", 600)
            assert flag.exists() or process.returncode == 0, process.stdout.read()
            yield process if flag.exists() else None
        finally:
            for path in ("usr/local/bin/base64", "var/tmp/lab-count", "var/tmp/lab-paused"):
                (self.machine.root / path).unlink(missing_ok=True)

    def running(self, pattern):
        """A condition: a process on the host has that on its command line."""
        return lambda: (
            self.machine.host.run("pgrep -f %s", f"[{pattern[0]}]{pattern[1:]}").succeeded
        )

    def interrupt(self, when, how=signal.SIGINT):
        """Signals a deploy's process group, as a terminal does, once `when()` holds."""
        process = self.start()
        wait_for(lambda: process.poll() is not None or when(), "the moment to interrupt", 600)
        assert process.poll() is None, process.stdout.read()
        os.killpg(process.pid, how)
        said = process.communicate(timeout=10)[0]
        assert process.returncode != 0, said
        assert "Traceback" not in said
        return said

    def sample(self, seed, size=3_000_000, name="sample"):
        """Random bytes in a repository of their own, for a server that is never started."""
        blob = Blob.of(random.Random(seed).randbytes(size))
        blob.repo = f"lab/{blob.sha256[:8]}"
        blob.path = f"{STORE}/{blob.sha256}/sample-Q4_0.gguf"
        self.hub.publish(blob.repo, {"sample-Q4_0.gguf": blob})
        self.servers[name] = server(model=f"{blob.repo}:q4_0", enabled=False)
        self.hub.reset()
        return blob

    def holds(self, blob, path=None):
        file = self.machine.host.file(path or blob.path)
        return file.exists and file.sha256sum == blob.sha256

    def ask(self, name, *curl):
        """What the server says, asked by curl on the host."""
        question = {"role": "user", "content": "What is the capital of France?"}
        body = json.dumps({"messages": [question], "temperature": 0, "max_tokens": 8})
        url = f"http://127.0.0.1:{self.servers[name]['port']}/v1/chat/completions"
        words = " %s" * (len(curl) + 2)
        return self.machine.host.run(f"curl -s -d{words}", body, url, *curl).stdout

    def status(self, *flags):
        """Its entry in the JSON of status, whose exit code must agree with it."""
        ran = self.save().llamastead("status", "--json", *flags)
        assert "Traceback" not in ran.stderr, ran.stderr
        hosts = json.loads(ran.stdout)
        assert ran.code == (not all(host["ok"] for host in hosts.values())), ran.text
        return hosts["box"]

    def drop_in(self, name, settings):
        path = f"/etc/systemd/system/llama-{name}.service.d/mine.conf"
        self.machine.write(path, f"[Service]\n{settings}\n")
        self.machine.sh("systemctl daemon-reload")

    def wait_until_healthy(self, name):
        url = f"http://127.0.0.1:{self.servers[name]['port']}/health"
        wait_for(lambda: self.machine.host.run(f"curl -sf {url}").succeeded, f"{name} to answer")

    def units(self):
        listed = self.machine.sh("cd /etc/systemd/system && echo llama-*.service")
        return [name[6:-8] for name in listed.split() if "*" not in name]

    def invocations(self):
        return {name: self.machine.unit(name, "InvocationID") for name in self.servers}

    def option(self, name, flag):
        arguments = self.machine.arguments(name)
        return arguments[arguments.index(flag) + 1]

    def model_path(self, name):
        return self.option(name, "--model")

    def version(self, name):
        """Of the program that is running."""
        return self.machine.sh(f"{self.machine.arguments(name)[0]} --version 2>&1")

    def commit_lock(self):
        git = (
            "git",
            "-C",
            self.folder.path,
            "-c",
            "user.name=lab",
            "-c",
            "user.email=lab@localhost",
        )
        for command in (["init"], ["add", "--all"], ["commit", "--message=lock"]):
            cache.run(*git, *command)
