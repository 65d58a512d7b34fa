"""A lab host, the stand-ins that it fetches from, and a folder whose inventory names them."""

import json
from dataclasses import dataclass, field

from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import SUDO_USER, Machine
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream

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

    def data(self):
        sources = {"llama_repo": self.upstream.url, "llama_hub": self.hub.url}
        return sources | {"llama_servers": self.servers} | self.settings

    def save(self):
        self.folder.inventory(box=self.machine.ssh_data(self.user) | self.data())
        return self.folder

    def deploy(self, *flags, **options):
        return self.save().deploy(*flags, **options)

    def converge(self):
        return self.save().converge(self.machine)

    def ask(self, name, *curl):
        """What the server says, asked by curl on the host."""
        question = {"role": "user", "content": "What is the capital of France?"}
        body = json.dumps({"messages": [question], "temperature": 0, "max_tokens": 8})
        url = f"http://127.0.0.1:{self.servers[name]['port']}/v1/chat/completions"
        words = " %s" * (len(curl) + 2)
        return self.machine.host.run(f"curl -s -d{words}", body, url, *curl).stdout

    def invocations(self):
        return {name: self.machine.unit(name, "InvocationID") for name in self.servers}

    def model_path(self, name):
        arguments = self.machine.arguments(name)
        return arguments[arguments.index("--model") + 1]
