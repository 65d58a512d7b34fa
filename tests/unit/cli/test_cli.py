import json
import re
import runpy

import pytest

from llamastead import __version__
from llamastead.settings.host import read_settings
from tests.lab.folder import Folder
from tests.lab.ports import free_port


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "mine")


def test_init_points_at_this_machine_with_qwen_and_ships_no_lock(folder):
    ((host, data),) = runpy.run_path(str(folder.path / "inventory/home.py"))["gpu"]
    assert host == "@local"
    assert str(read_settings(data).llama_servers["chat"].model) == "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"
    assert (folder.path / "llamastead.version").read_text() == f"{__version__}\n"
    assert not folder.lock.exists()


def test_init_adds_what_is_missing_and_overwrites_nothing(folder, tmp_path):
    (folder.path / "inventory/home.py").write_text("mine")
    (folder.path / "tasks/build.py").unlink()
    assert "Added: tasks/build.py." in folder.run("llamastead", "init", ".").succeeds().stdout
    assert (folder.path / "inventory/home.py").read_text() == "mine"


def test_init_in_a_pyinfra_repository_takes_no_name_of_the_users(folder, tmp_path):
    theirs = {"deploy.py": "a", "tasks/packages.py": "b", "config.py": "c", "inventory.py": "d"}
    (repository := tmp_path / "theirs").joinpath("tasks").mkdir(parents=True)
    for name, text in theirs.items():
        (repository / name).write_text(text)
    assert "llama_deploy.py" in folder.run("llamastead", "init", repository).succeeds().stdout
    assert {name: (repository / name).read_text() for name in theirs} == theirs
    assert 'task("packages")' in (repository / "tasks/llama_packages.py").read_text()
    assert 'task("rollback")' in (repository / "tasks/rollback.py").read_text()
    assert not (repository / "inventory").exists() and not (repository / "group_data").exists()
    assert "Added: nothing." in folder.run("llamastead", "init", repository).succeeds().stdout
    folder.path = repository
    assert "pyinfra inventory.py llama_deploy.py" in folder.run("llamastead", "deploy").stderr
    (repository / "llama_deploy.py").unlink()
    assert "Added: nothing." in folder.run("llamastead", "init", ".").succeeds().stdout


def test_init_gives_no_example_inventory_to_a_repository_whose_own_lies_deep(folder, tmp_path):
    (inventory := tmp_path / "theirs/inventories/prod/hosts.py").parent.mkdir(parents=True)
    inventory.touch()
    folder.run("llamastead", "init", tmp_path / "theirs").succeeds()
    assert not (tmp_path / "theirs/inventory").exists()


def test_help_cuts_no_description_short_and_mentions_completion(folder):
    folder.environment["COLUMNS"] = "80"
    said = folder.run("llamastead", "--help").succeeds().stdout
    assert "..." not in said.partition("Commands:")[2] and "_LLAMASTEAD_COMPLETE" in said
    folder.environment |= {"_LLAMASTEAD_COMPLETE": "bash_complete", "COMP_CWORD": "1"}
    folder.environment["COMP_WORDS"] = "llamastead stat"
    assert folder.run("llamastead").stdout == "plain,status\n"


def test_deploy_names_the_pyinfra_command_and_does_not_claim_success(folder):
    ran = folder.run("llamastead", "deploy", "-y")
    assert ran.code == 2 and "pyinfra inventory/home.py deploy.py -y" in ran.stderr


@pytest.mark.parametrize("command", ["update", "bench", "tune", "client env", "logs", "stop"])
def test_without_an_inventory_the_first_word_is_a_servers_name(folder, command):
    folder.run("llamastead", *command.split(), "caht").fails("caht", "chat")


def test_the_inventory_may_be_left_out_only_where_it_is_plain_which(folder):
    folder.inventory(box={"ssh_hostname": "127.0.0.1", "ssh_port": 1})
    folder.run("llamastead", "plan").fails("cannot connect", "box: a deploy would fail")
    (folder.path / "inventory/home.py").rename(folder.path / "inventory/den.py")
    ran = folder.run("llamastead", "plan")
    assert ran.code == 2 and "inventory/den.py, inventory/proxmox" in ran.stderr
    for example in folder.path.glob("inventory/proxmox*"):
        example.unlink()
    folder.run("llamastead", "status").fails("cannot connect")


@pytest.mark.parametrize(
    ("inventory", "phrase"),
    [("gpu = [", "error in line 1"), ("gpu = [nothing]", "line 1: NameError"), ("", "no host")],
)
def test_a_broken_inventory_gets_no_traceback(folder, inventory, phrase):
    (folder.path / "inventory/home.py").write_text(inventory)
    folder.llamastead("update").fails(phrase)


def test_logs_of_gateway_are_the_gateways_only_where_no_server_has_that_name(folder):
    closed = {"ssh_hostname": "127.0.0.1", "ssh_port": free_port()}
    odd = {"llama_servers": {"gateway": {"model": "o/r:Q8_0"}}}
    folder.inventory(front=closed | {"llama_gateway": {}}, back=closed, odd=closed | odd)

    def visited(*limit):
        ran = folder.llamastead("logs", "gateway", *limit).fails()
        return re.findall(r"(?m)^(\w+): cannot connect", ran.stderr)

    assert visited() == ["odd"]
    assert visited("--limit", "front", "--limit", "back") == ["front"]
    folder.llamastead("logs", "gateway", "--limit", "back").fails('no host has a server "gateway"')


def test_bad_usage_exits_2(folder):
    assert folder.llamastead("restart").code == 2
    assert folder.run("llamastead", "plan", "inventory/none.py").code == 2
    assert folder.llamastead("update", "--data", "x").code == 2


def test_an_unreachable_host_is_a_finding_in_pure_json(folder):
    folder.inventory(box={"ssh_hostname": "127.0.0.1", "ssh_port": 1})
    plan = json.loads(folder.llamastead("plan", "--json").fails().stdout)
    assert "cannot connect" in plan["box"]["problems"][0]


def test_a_folder_of_a_newer_version_is_refused(folder):
    (folder.path / "llamastead.version").write_text("99.0\r\n")
    folder.llamastead("update").fails("uses llamastead 99.0", "Upgrade")


def test_group_data_is_found_from_another_folder(folder):
    (folder.path / "group_data/gpu.py").write_text("llama_reff = 1")
    command = ("llamastead", "update", folder.path / "inventory/home.py")
    folder.path = folder.path.parent
    folder.run(*command).fails('@local: "llama_reff"')
