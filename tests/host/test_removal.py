"""A removal is named and can be undone, and so can a rename or a move between swap groups."""

import time

import pytest

from tests.lab.site import server

slow = pytest.mark.slow


def rolled_back(site, *data):
    """The units after a rollback, which neither a second one nor a deploy changes."""
    flags = [word for each in data for word in ("--data", each)]
    site.task("rollback", *flags).succeeds()
    before = site.machine.snapshot()
    assert site.task("rollback", *flags).succeeds().changed == []
    assert site.deploy().succeeds().changed == []
    assert site.machine.snapshot() == before
    return site.units()


def deployed(site):
    time.sleep(3)  # or it would count as the same deploy as the last
    return site.converge()


def test_a_removal_is_named_and_a_rollback_undoes_it_with_its_key(site):
    site.folder.environment["KEY"] = "sesame"
    chat = site.servers["chat"] | {"api_key": {"env": "KEY"}}
    site.servers = {"chat": chat}
    site.deploy().succeeds()
    site.servers = {}
    assert 'REMOVE "chat"' in site.deploy("--dry").succeeds().text.partition("Detected changes")[2]
    assert '"chat" is removed' in deployed(site).text.strip().splitlines()[-1]
    assert site.units() == [] and not site.machine.host.file("/etc/llamastead/chat.key").exists
    assert 'a rollback can bring "chat" back' in site.task("prune").succeeds().text

    assert rolled_back(site) == ["chat"]
    assert site.status()["problems"] == []
    site.servers = {"chat": chat}
    assert "Invalid API Key" in site.ask("chat")
    assert "Paris" in site.ask("chat", "-H", "Authorization: Bearer sesame")
    before = site.invocations()
    site.converge()
    assert site.invocations() == before


@slow
def test_a_rename_keeps_its_history_and_sheds_no_drop_in(site):
    site.servers["chat"]["args"]["ctx-size"] = 768
    deployed(site)
    site.drop_in("chat", "IPAddressDeny=any\nIPAddressAllow=localhost")
    site.machine.sh("systemctl set-property llama-chat CPUWeight=50")
    site.servers = {"talk": site.servers["chat"]}
    ran = site.deploy().fails("llama-chat.service.d/mine.conf", "50-CPUWeight.conf")
    assert site.units() == ["chat"]
    site.machine.sh(ran.text.partition("On the host, run: ")[2].splitlines()[0])
    deployed(site)
    assert site.units() == ["talk"] and site.machine.unit("talk", "IPAddressDeny")

    assert rolled_back(site) == ["chat"] and site.option("chat", "--ctx-size") == "768"
    assert rolled_back(site, "llama_rollback_steps=2") == ["chat"]
    assert site.option("chat", "--ctx-size") == "512"

    site.servers["talk"]["args"]["ctx-size"] = 1024
    deployed(site)
    assert site.units() == ["talk"]
    assert rolled_back(site) == ["talk"] and site.option("talk", "--ctx-size") == "768"
    assert rolled_back(site, "llama_rollback_steps=2") == ["chat"]
    assert "Paris" in site.ask("talk")
    assert rolled_back(site) == ["talk"]


@slow
def test_a_new_server_does_not_succeed_what_an_earlier_one_of_its_name_did(site):
    for names in (["later"], [], ["later"]):
        site.servers = {name: server() for name in names}
        deployed(site)
    site.task("rollback").fails("no server that the last deploy changed has an earlier generation")
    assert site.units() == ["later"]


@slow
def test_each_move_into_and_out_of_a_swap_group_can_be_rolled_back(site):
    site.servers |= {"code": server(), "fast": server()}
    ports = {name: entry["port"] for name, entry in site.servers.items()}

    def move(*members):
        for name, entry in site.servers.items():
            inside = {"swap_group": "trio", "port": ports["chat"]}
            entry |= inside if name in members else {"swap_group": None, "port": ports[name]}
        deployed(site)
        before, after = site.units(), rolled_back(site)
        site.deploy("-y", "--data", "llama_retry=true").succeeds()
        assert site.units() == before
        return before, after

    deployed(site)
    assert move("chat", "code") == (["fast", "trio"], ["chat", "code", "fast"])
    assert move("chat", "code", "fast") == (["trio"], ["fast", "trio"])
    assert move("chat", "fast") == (["code", "trio"], ["trio"])
    assert move() == (["chat", "code", "fast"], ["code", "trio"])


@slow
def test_the_advice_after_a_rollback_names_the_settings_as_well_as_the_lock(site, fork):
    site.commit_lock()
    fork.commit("v1.0.1")
    site.folder.llamastead("update").succeeds()
    site.servers["chat"]["args"]["ctx-size"] = 768
    deployed(site)
    said = site.task("rollback").succeeds().text
    undo = said.index("First undo the change to the settings")
    assert undo < said.index("with --ctx-size 512", undo) < said.index("git checkout")
