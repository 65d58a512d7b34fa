import json
import runpy

import pytest

from llamastead import __version__
from llamastead.settings.host import read_settings
from tests.lab.folder import Folder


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

    (tmp_path / "deploy.py").write_text("another project's")
    folder.run("llamastead", "init", "..").fails("already has deploy.py")
    assert not (tmp_path / "inventory").exists()


@pytest.mark.parametrize(
    ("inventory", "phrase"),
    [("gpu = [", "error in line 1"), ("gpu = [nothing]", "line 1: NameError"), ("", "no host")],
)
def test_a_broken_inventory_gets_no_traceback(folder, inventory, phrase):
    (folder.path / "inventory/home.py").write_text(inventory)
    folder.llamastead("update").fails(phrase)


def test_bad_usage_exits_2(folder):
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
