"""`make demo`: the real deploy on a throw-away host, with a small real model."""

import json
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from llamastead.base.problems import Refused
from llamastead.settings.host import Settings
from llamastead.upstream.git import resolve_ref
from llamastead.upstream.hub import list_repository
from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.hub import Hub
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream

REPO = "unsloth/SmolLM2-135M-Instruct-GGUF"
QUESTION = "What is the capital of France?"


def say(text):
    print(f"demo: {text}", flush=True)


def answers(name, ask):
    try:
        ask()
    except Refused as refused:
        say(f"{name} is out of reach, so the lab's stand-in is used. ({refused.problems[0].cause})")
        return False
    say(f"using {name}")
    return True


def sources(stack):
    """The settings that differ from the defaults, and the model's name."""
    default, settings, repo = Settings(), {}, REPO
    if not answers("upstream's git", lambda: resolve_ref(default.llama_repo, default.llama_ref)):
        settings["llama_repo"] = stack.enter_context(Upstream(cache.source())).url
    if not answers("the Hub", lambda: list_repository(default.llama_hub, REPO, "main")):
        hub, repo = stack.enter_context(Hub()), "lab/SmolLM2-135M-Instruct-GGUF"
        hub.publish(repo, {"SmolLM2-135M-Instruct-Q8_0.gguf": cache.model()})
        settings["llama_hub"] = hub.url
    return settings, f"{repo}:Q8_0"


def main():
    with ExitStack() as stack:
        settings, model = sources(stack)
        say("starting a throw-away Debian 13 host")
        machine = stack.enter_context(Machine("demo"))
        folder = Folder(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        port = free_port()
        servers = {"chat": {"model": model, "port": port, "mlock": True}}
        # The host sees this machine's card, if there is one, but cannot use it.
        settings |= {"llama_servers": servers, "llama_backends": ["cpu"]}
        folder.inventory(demo=machine.ssh_data() | settings)

        say("pyinfra inventory/home.py deploy.py -y")
        command = ("pyinfra", "inventory/home.py", "deploy.py", "-y")
        deploy = folder.start(*command, stdout=None, stderr=None)
        stack.callback(deploy.kill)
        if deploy.wait():
            return 1

        body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        reply = machine.host.check_output("curl -s %s -d %s", url, json.dumps(body))
        print(f"\n> {QUESTION}\n{json.loads(reply)['choices'][0]['message']['content']}\n")
        say("removing the host, and with it the server above")
    say(f"done; {cache.CACHE} keeps what makes the next run quick, and may be deleted")
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except (RuntimeError, TimeoutError) as error:
        sys.exit(f"demo: {error}")
