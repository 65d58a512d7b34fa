"""As a part of the user's own pyinfra code."""

import json
import sys

import pytest

from tests.lab import cache
from tests.lab.site import server

HEAD = "from pyinfra.operations import server\nfrom llamastead.run import deploy, task\n"
API = """
import json, signal, sys
from pyinfra.api import Config, Inventory, State
from pyinfra.api.connect import connect_all
from pyinfra.api.deploy import add_deploy
from pyinfra.api.operations import run_ops
from llamastead.run import deploy

handler = signal.getsignal(signal.SIGTERM)
for data in json.load(open("runs.json")):
    state = State(Inventory(([("box", data)], {})), Config())
    connect_all(state)
    add_deploy(state, deploy)
    run_ops(state)  # its connection stays open
    (operations,) = state.ops.values()
    print(any(each.operation_meta.did_change() for each in operations.values()))
assert signal.getsignal(signal.SIGTERM) is handler
"""


def run(site, code, *flags):
    (site.folder.path / "mine.py").write_text(HEAD + code)
    return site.deploy(*flags, file="mine.py")


def test_a_run_with_nothing_to_change_is_short(site):
    site.folder.environment["COLUMNS"] = "80"
    said = site.deploy().succeeds().text
    assert "box: nothing to change." in said and len(said.splitlines()) <= 30, said
    assert "box: up to date." in site.folder.llamastead("plan").succeeds().stdout

    site.servers["chat"]["args"]["ctx-size"] = 768
    plan = site.save().run("llamastead", "plan").succeeds().stdout
    assert "box: ready to deploy." in plan
    assert all(len(line) <= 80 or " " not in line.strip() for line in plan.splitlines()), plan


def test_the_cause_and_the_fix_are_the_last_words(site):
    site.servers["chat"]["args"]["no-such-option"] = True
    ending = site.deploy().fails().stderr.partition("No hosts remaining")[2]
    assert "box: " in ending and "no-such-option" in ending


def test_global_arguments_reach_the_steps_and_the_refusals(site):
    before = site.invocations()
    site.servers["chat"]["args"]["ctx-size"] = 768
    assert run(site, "deploy(_if=lambda: False)").succeeds().changed == []
    site.servers["chat"]["prot"] = 1
    run(site, "deploy(_if=lambda: False)").succeeds()
    run(site, "deploy(_if=lambda: True)").fails('"prot"')
    mine = 'deploy(_ignore_errors=True)\nserver.shell(name="Mine", commands="true")'
    assert run(site, mine).succeeds().changed == ["Mine"]
    assert site.invocations() == before
    del site.servers["chat"]["prot"]
    run(site, 'task("servers", _if=lambda: False)\ntask("servers", _serial=True)').succeeds()
    assert site.option("chat", "--ctx-size") == "768"
    run(site, 'task("bild")').fails('Did you mean "build"')


@pytest.mark.slow
def test_one_call_does_not_spoil_the_next(site):
    site.servers["chat"]["args"]["ctx-size"] = 8_000_000
    run(site, 'task("verify", _if=lambda: False)\ndeploy()').fails("the servers need")

    site.servers["chat"]["args"]["ctx-size"], path = 512, "/srv/late.gguf"
    copy = f"install -m 644 {site.model_path('chat')} {path}"
    site.servers["chat"]["model"] = path
    mine = f'server.shell(commands="{copy}", _sudo=True)\n'
    run(site, mine + 'task("lock", _if=lambda: False)\ntask("lock")').succeeds()
    site.machine.sh(f"rm {path}")

    later = f"systemd-run --on-active=6 --timer-property=AccuracySec=1 {copy}"
    mine = f'server.shell(commands="{later}", _sudo=True)\n'
    ran = run(site, mine + 'task("lock", _retries=20, _retry_delay=1)').succeeds()
    assert "Retrying" in ran.text and path not in ran.text.partition("Disconnecting")[2]
    site.machine.sh(f"rm {path}")


@pytest.mark.parametrize("flags", [["-y"], pytest.param([], marks=pytest.mark.slow)])
def test_the_users_earlier_operations_come_before_the_plan(site, flags):
    path, copy = "/srv/mounted/model.gguf", f"install -D -m 644 {site.model_path('chat')}"
    site.servers["chat"]["model"] = path
    site.deploy().fails(path)
    mine = f'{HEAD}server.shell(commands="[ -e {path} ] || {copy} {path}", _sudo=True)\ndeploy()'
    (site.folder.path / "mine.py").write_text(mine)
    command = ("pyinfra", "inventory/home.py", "mine.py", *flags)
    try:
        site.folder.run(*command, answer="\n").succeeds()
        assert site.model_path("chat") == path
        assert site.folder.run(*command, answer="\n").succeeds().changed[1:] == []

        # Nor is a step skipped because the host looked right before those operations.
        stop = 'server.shell(commands="systemctl stop llama-chat", _sudo=True)'
        run(site, f"{stop}\ndeploy()").succeeds()
        assert "Paris" in site.ask("chat")
    finally:
        site.machine.sh("rm -r /srv/mounted")


def test_two_runs_in_one_program_share_nothing_and_leave_its_signals_alone(site):
    runs = []
    for context in (640, 704, 704):
        servers = {"chat": server(port=site.servers["chat"]["port"], args={"ctx-size": context})}
        runs.append(site.machine.ssh_data(site.user) | site.data() | {"llama_servers": servers})
    (site.folder.path / "runs.json").write_text(json.dumps(runs))
    ran = site.folder.run(sys.executable, "-c", API).succeeds()
    assert ran.stdout.split() == ["True", "True", "False"]
    assert site.option("chat", "--ctx-size") == "704"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "file"), [(".", "llama_deploy.py"), ("llama", "llama/deploy.py")]
)
def test_a_pyinfra_repository_adopts_us(site, tmp_path, place, file):
    folder, repository = site.save(), tmp_path / "theirs"
    (repository / "group_data").mkdir(parents=True)
    (repository / "deploy.py").write_text("")
    (repository / "inventory.py").write_text(f"gpu = [('box', {site.machine.ssh_data(site.user)})]")
    site.servers["chat"]["args"]["ctx-size"] = 896
    site.settings["llama_take_over"] = True
    values = "".join(f"{key} = {value!r}\n" for key, value in site.data().items())
    (repository / "group_data/gpu.py").write_text(values)
    cache.run(folder.programs / "llamastead", "init", repository / place)
    own, folder.path = folder.path, repository
    try:
        folder.run("pyinfra", "inventory.py", file, "-y").succeeds()
        (repository / "deploy.py").write_text(f"{HEAD}deploy()")
        assert folder.run("pyinfra", "inventory.py", "deploy.py", "-y").succeeds().changed == []
        assert [*repository.rglob("*.lock")] == [repository / place / "llamastead.lock"]
        folder.run("llamastead", "status").succeeds()
        folder.run("pyinfra", "inventory.py", f"{place}/tasks/rollback.py", "-y").succeeds()
        assert site.option("chat", "--ctx-size") != "896"
    finally:
        folder.path = own
        site.servers["chat"]["args"]["ctx-size"] = 512
        site.deploy().succeeds()
