"""Where Proxmox's tools fail, wait or refuse. The tests share one node, but no guest."""

import pytest

from tests.lab import models
from tests.lab.cards import install_stand_in, show_card
from tests.lab.folder import Folder
from tests.lab.machine import Machine
from tests.lab.proxmox import Node
from tests.lab.site import MODEL, Site

pytestmark = pytest.mark.slow
NEW = {"template": "debian-13-standard", "memory": "2 GiB"}
VM = "memory: 1024\nname: llama\nscsi0: local-lvm:vm-200-disk-0,size=64G\n"


@pytest.fixture(scope="module")
def node():
    with Machine("node", nesting=True) as machine:
        show_card(machine, "1c03")
        yield Node(machine)


@pytest.fixture
def site(node, tmp_path, lab_hub, lab_upstream):
    yield Site(node.machine, Folder(tmp_path / "folder"), lab_hub, lab_upstream, user="root")
    install_stand_in(node.machine, "pve-container", Version="6.1.6")
    node.machine.sh("rm -f /lab/node/offline")
    lab_hub.reset()


def converge(site, node):
    site.deploy().succeeds()
    before = node.calls()
    assert site.deploy().succeeds().changed == []
    assert node.calls() == before


def test_a_failed_download_of_the_template_is_named_as_the_cause(site, node):
    node.machine.sh("rm -f /var/lib/vz/template/cache/* && touch /lab/node/offline")
    site.settings["proxmox_guests"] = {110: {"create": NEW}}
    site.deploy().fails("failure in name resolution", "can reach download.proxmox.com")
    assert not any(call.startswith("pct create 110") for call in node.calls())


def test_a_guest_that_gets_no_route_is_named_as_the_cause(site, node):
    site.settings["proxmox_guests"] = {111: {"create": NEW | {"net": "bridge=vmbr0,tag=10"}}}
    site.others = {"@pct/box/111": {}}
    site.deploy().fails("it has no default route", "DHCP")
    assert "ip=dhcp" in node.conf(111)


def test_a_network_card_is_no_bridge(site):
    site.settings["proxmox_guests"] = {112: {"create": NEW | {"net": "eno1"}}}
    site.save().llamastead("plan").fails("eno1 is not a bridge", "vmbr0")


def test_a_replicated_container_under_ha_gets_its_folder_and_is_waited_for(site, node):
    node.add_container(113, start=False)
    node.machine.write("/etc/pve/replication.cfg", "local: 113-0\n\ttarget other\n\n")
    node.manage(ct113="stopped")
    site.settings["proxmox_guests"] = {113: {"models": "/srv/models", "restart": True}}
    site.others = {"@pct/box/113": {}}
    converge(site, node)
    node.inside(113, "mountpoint /var/lib/llamastead/models")
    assert node.starts(113) == 1

    # A restart would be the end of it: Proxmox checks the system's version at each start.
    install_stand_in(node.machine, "pve-container", Version="6.0.9")
    site.settings["proxmox_guests"][113]["mlock"] = True
    site.deploy().fails("pve-container 6.0.9", "apt full-upgrade")
    assert node.machine.sh("pct status 113") == "status: running"


def test_a_machine_under_ha_is_restarted_to_the_end(site, node):
    node.add_vm(200, VM, running=True)
    node.manage(vm200="started")
    site.settings["proxmox_guests"] = {200: {"restart": True}}
    converge(site, node)
    assert (node.starts(200), node.machine.sh("qm status 200")) == (2, "status: running")
    assert "cpu: host\n" in node.conf(200).partition("[")[0]

    node.machine.sh("qm set 200 --hostpci0 0000:09:00")  # there is none, so it cannot start
    site.deploy().fails("VM 200: could not start it", "HA has moved it to another node")


def test_a_new_container_that_cannot_serve_is_refused_before_the_node_gets_a_driver(site, node):
    machine = node.machine
    (folder := machine.root / "srv/big").mkdir()
    models.write_profile("qwen3.6-35b-6gb", folder)
    chat = {"profile": "qwen3.6-35b-6gb", "model": "/models/qwen3.6-35b-6gb.gguf"}
    entry = {"gpu": True, "mlock": True, "models": "/srv/big", "create": NEW}
    site.settings = {"allow_reboot": True, "proxmox_guests": {114: entry}}
    site.others = {"@pct/box/114": {"llama_models_dir": "/models", "llama_servers": {"chat": chat}}}

    before = machine.snapshot(), node.calls()
    plans = site.save().plan()
    assert all("RAM has 2.0 GiB" in "".join(plan["problems"]) for plan in plans.values())
    for flags in (["-y"], ["-y", "--limit", "box"]):
        site.deploy(*flags).fails("guest 114: the servers need", '"memory" in "create"')
    assert (machine.snapshot(), node.calls()) == before

    del chat["profile"]
    chat["model"] = MODEL
    plans = site.save().plan()
    guest = plans["@pct/box/114"]
    assert not any(plan["problems"] for plan in plans.values())
    assert guest["waits"]
    assert (guest["build"]["cuda_architectures"], guest["cuda"]["version"]) == (["61"], "12.9")
    assert "VRAM" in [decision["subject"] for decision in guest["decisions"]]
    assert "VRAM: use" in site.deploy("--dry").succeeds().text

    del entry["models"]
    site.hub.gated.add(site.sample("gated", name="chat").repo)
    site.others["@pct/box/114"]["llama_servers"], site.servers = site.servers, {}
    site.deploy().fails("guest 114: ", "is gated")
    assert (machine.snapshot(), node.calls()) == before
