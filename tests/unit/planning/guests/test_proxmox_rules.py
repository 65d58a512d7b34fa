"""What Proxmox itself would refuse, put off or get wrong, as the node's plan foresees it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.guest_config import Config
from tests.lab.pve import schema
from tests.unit.hosts import packages
from tests.unit.planning.guests.test_guests import (
    CT,
    MINORS,
    NODE,
    RADEON,
    STORAGE,
    TWINS,
    VFIO_NODE,
    VM,
    guest,
    guest_host,
    new,
    node,
)

FRESH = NODE | STORAGE
IDLE = {"101": guest_host(llama_servers={})}


def problems(*arguments, **settings):
    return "\n".join(map(str, node(*arguments, **settings).problems))


def tools(version):
    return packages("pve-container", version=version)


@pytest.mark.parametrize(
    ("written", "whole"),
    [
        ("bridge=vmbr0,tag=10", "name=eth0,bridge=vmbr0,tag=10,ip=dhcp"),
        ("ip=dhcp", "name=eth0,ip=dhcp,bridge=vmbr0"),
        ("ip=DHCP, bridge=vmbr1, name=lan", "ip=dhcp,bridge=vmbr1,name=lan"),
        ("bridge=vmbr0,ip6=auto", "name=eth0,bridge=vmbr0,ip6=auto"),
        (
            "ip=192.0.2.7/255.255.255.0,gw=192.0.2.1",
            "name=eth0,ip=192.0.2.7/24,gw=192.0.2.1,bridge=vmbr0",
        ),
        # Proxmox adds a route to a gateway outside the subnet, as hosting firms need.
        ("ip=192.0.2.7/32,gw=203.0.113.1", "name=eth0,ip=192.0.2.7/32,gw=203.0.113.1,bridge=vmbr0"),
    ],
)
def test_a_net_is_completed_where_that_is_no_guess(written, whole):
    assert guest(FRESH, {101: new(net=written)}).create.options["net0"] == whole


@pytest.mark.parametrize(
    ("written", "phrase"),
    [
        ("eno1", 'eno1 is not a bridge.\nIt is a port of vmbr0. Set "net"'),
        ("bridge=lo", "This node's bridges: vmbr0, vmbr1."),
        ("bridge=vmbr0,ip=192.0.2.7,gw=192.0.2.1", "no prefix length.\nWrite it as 192.0.2.7/24"),
        ("ip6=2001:db8::7,gw6=2001:db8::1", "no prefix length"),
        ("ip=192.0.2.7/24", "no gateway"),
        ("ip=192.0.2.300/24,gw=192.0.2.1", "ip=192.0.2.300/24"),
        ("ip=192.0.2.7/24,gw=192.0.2.1/24", "gw=192.0.2.1/24"),
        ("ip=192.0.2.7/24,gw=192.0.2.7", "its own gateway"),
        ("bridge=vmbr0,gw=192.0.2.1", "a gateway, but no address"),
        ("ip=manual", "no address"),
        ("ip=auto", "ip=auto"),
        ("brige=vmbr1", 'Did you mean "bridge"?'),
        ("vlan=10", "tag"),
        ("tag=4095", "tag=4095"),
        ("hwaddr=01:00:5e:00:00:01", "hwaddr"),
        ("tag=10,tag=20", "tag twice"),
        ("link_down=1", "disconnected"),
    ],
)
def test_a_net_that_gives_no_route_is_refused_only_while_there_is_no_container(written, phrase):
    entry = {101: new(net=written)}
    assert phrase in problems(FRESH, entry)
    assert problems(FRESH | {"guest 101": CT}, entry) == ""


KEYS = ["name", "bridge", "ip", "gw", "ip6", "gw6", "tag", "mtu", "firewall", "hwaddr", "type", "x"]
VALUES = ["vmbr0", "dhcp", "manual", "auto", "192.0.2.7/24", "192.0.2.1", "1", "0", "9000", "::1"]


@given(st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES)), min_size=1, max_size=3))
def test_any_net_is_refused_or_else_is_one_that_pct_takes_and_that_has_a_route(pairs):
    try:
        planned = node(FRESH, {101: new(net=",".join(map("=".join, pairs)))})
    except Refused:
        return
    for each in planned.guests.each:
        card = schema.NETWORK.parse(each.create.options["net0"])
        assert card["bridge"] == "vmbr0"
        assert {"gw", "gw6"} & {*card} or {card.get("ip"), card.get("ip6")} & {"dhcp", "auto"}


@pytest.mark.parametrize(
    ("firmware", "card", "warned"),
    [
        ("bios: ovmf\nefidisk0: l:d,efitype=4m,pre-enrolled-keys=1,size=4M\n", {}, True),
        ("bios: ovmf\nefidisk0: l:d,efitype=4m,size=4M\n", {}, False),
        ("bios: ovmf\nefidisk0: l:d,pre-enrolled-keys=1,size=4M\n", {}, False),
        ("efidisk0: l:d,efitype=4m,pre-enrolled-keys=1,size=4M\n", {}, False),
        ("bios: ovmf\nefidisk0: l:d,efitype=4m,pre-enrolled-keys=1,size=4M\n", RADEON, False),
    ],
)
def test_the_plan_says_where_secure_boot_would_reject_nvidias_module(firmware, card, warned):
    planned = guest(VFIO_NODE | card | {"vm 200": VM + firmware}, {200: {"gpu": True}})
    said = [each.warning for each in planned.decisions if "Secure Boot" in each.choice]
    assert said == [True] * warned


def test_secure_boot_is_left_to_the_guests_own_plan_once_it_has_the_card():
    conf = VM + "bios: ovmf\nefidisk0: l:d,efitype=4m,pre-enrolled-keys=1\n"
    conf += "balloon: 0\ncpu: host\nhostpci0: 01:00\n"
    sections, entry = VFIO_NODE | {"vm 200": conf, "running 200": ""}, {200: {"gpu": True}}
    for hosts, warned in (({"200": guest_host()}, False), ({}, True)):
        assert ("Secure Boot" in str(guest(sections, entry, hosts).decisions)) == warned


@pytest.mark.parametrize(("version", "waits"), [("5.3.5", True), ("6.0.3", True), ("6.0.4", False)])
def test_a_new_device_needs_a_restart_where_proxmox_cannot_plug_it_in(version, waits):
    sections = NODE | tools(version) | {"guest 101": CT, "running 101": ""}
    assert guest(sections, {101: {"gpu": True, "restart": True}}).power == (
        "restart" if waits else None
    )
    assert (
        "needs a restart for: dev0" in guest(sections, {101: {"gpu": True}}).unfinished
    ) == waits
    shared = sections | {"shared 101": "/srv/m\nempty"}
    assert guest(shared, {101: {"models": "/srv/m"}}).pending == []


def test_a_node_from_before_devices_could_be_passed_is_to_be_upgraded():
    sections = NODE | tools("5.0.6") | {"guest 101": CT}
    assert "pve-container 5.0.6" in problems(sections, {101: {"gpu": True}})
    assert problems(sections, {101: {"mlock": True}}) == ""


def test_a_shared_folder_is_left_out_of_replication():
    sections = NODE | {"guest 101": CT, "shared 101": "/srv/m\nempty"}
    mount = guest(sections, {101: {"models": "/srv/m"}}).options["mp0"]
    assert schema.MOUNT.parse(mount)["replicate"] == "0"


def test_a_protected_container_is_refused_only_a_new_mount():
    conf, entry = CT + "protection: 1\n", {101: {"models": "/srv/m", "gpu": True}}
    sections = NODE | {"guest 101": conf, "shared 101": "/srv/m\nempty"}
    assert "pct set 101 --protection 0" in problems(sections, entry)
    mounted = conf + "mp0: /srv/m,mp=/var/lib/llamastead/models\n"
    assert problems(sections | {"guest 101": mounted}, entry) == ""


@pytest.mark.parametrize(
    ("resources", "power"),
    [
        ("ct: 101\n\n", "start"),
        ("ct: 101\n\tcomment state stopped\n\tstate enabled\n", "start"),
        ("ct: 101\n\tstate stopped\n\nvm: 102\n\tstate started\n", None),
        ("ct: 101\n\tstate ignored\n", None),
        ("ct: 1011\n\tstate started\n", None),
    ],
)
def test_a_guest_that_ha_is_about_to_start_needs_no_consent(resources, power):
    assert guest(NODE | {"guest 101": CT, "ha": resources}, {101: {}}, IDLE).power == power


@pytest.mark.parametrize(
    ("template", "too_old", "first"),
    [
        ("debian-13-standard", "5.3.0", "5.3.1"),
        ("local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst", "6.0.9", "6.0.10"),
        ("ubuntu-24.04-standard", "5.0.11", "5.1.10"),
        ("ubuntu-26.04-standard", "5.3.2", "5.3.3"),
        ("ubuntu-26.04-standard", "6.0.11", "6.0.12"),
    ],
)
def test_a_template_that_the_node_would_reject_asks_for_its_upgrade(template, too_old, first):
    entry = {101: new(template=template)}
    said = problems(FRESH | tools(too_old), entry)
    assert f"pve-container {too_old}" in said and first in said and "full-upgrade" in said
    assert problems(FRESH | tools(first), entry) == ""
    assert problems(FRESH | tools(too_old), {101: new(template="debian-12-standard")}) == ""


@pytest.mark.parametrize(
    ("inside", "refused"),
    [
        ("debian 13.1", True),
        ("debian 13.0", False),
        ("debian 12.12", False),
        ("ubuntu 26.04", True),
    ],
)
def test_a_container_that_the_node_could_not_start_again_is_not_restarted(inside, refused):
    sections = NODE | tools("6.0.9") | {"guest 101": CT, "running 101": f"system {inside}"}
    assert ("full-upgrade" in problems(sections, {101: {"mlock": True}})) == refused
    assert problems(sections, {101: {}}) == ""


def bound(source, target):
    return f"lxc.mount.entry: {source} {target} none bind,optional,create=file\n"


OWN_FOLDER = "".join(
    bound(f"/lxc/105/devices/{name}", f"dev/{name}")
    for name in ("nvidia0", "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
)
HOOK = "lxc.hook.mount: /usr/share/lxc/hooks/nvidia\nlxc.environment: NVIDIA_VISIBLE_DEVICES=all\n"


@pytest.mark.parametrize(
    "lines",
    [
        OWN_FOLDER,
        bound("/srv/nodes/gpu", "/var/lib/lxc/105/rootfs/dev/nvidia0"),
        bound("//dev/./nvidia0", "dev/card"),
        "lxc.cgroup2.devices.allow: c 195:* rwm\nlxc.hook.autodev: /root/make-nodes\n",
        "lxc.cgroup.devices.allow: c 195:0 rwm\n" + bound("/srv/nodes", "dev/gpu"),
        HOOK,
    ],
)
def test_a_container_is_known_to_have_the_card_however_it_gets_the_nodes(lines):
    sections = NODE | {"guest 105": CT + lines}
    stranded = "from container 105" in problems(sections, {}, nvidia_driver=610)
    assert stranded == (lines != HOOK)  # which mounts the node's own libraries at each start
    machine = VFIO_NODE | sections | {"vm 200": VM}
    assert "also assigned to container 105" in problems(machine, {200: {"gpu": True}})


def test_a_rule_for_all_cards_claims_only_those_that_are_mounted():
    conf = CT + "lxc.cgroup2.devices.allow: c 195:* rwm\n" + OWN_FOLDER
    sections = VFIO_NODE | TWINS | {"minors": MINORS, "vm 200": VM, "guest 105": conf}
    assert "container 105" not in problems(sections, {200: {"gpu": "02:00"}})
    assert "container 105" in problems(sections, {200: {"gpu": "01:00"}})


@pytest.mark.parametrize(
    "lines",
    [
        bound("/lxc/105/renderD128", "dev/dri/renderD128"),
        "dev0: /dev/dri/by-path/pci-0000:03:00.0-render\n",
    ],
)
def test_so_it_is_with_a_card_of_another_make(lines):
    sections = VFIO_NODE | RADEON | {"vm 200": VM, "guest 105": CT + lines}
    assert "also assigned to container 105" in problems(sections, {200: {"gpu": True}})


def test_no_device_is_put_where_the_containers_own_lines_mount_one():
    assert guest(NODE | {"guest 105": CT + OWN_FOLDER}, {105: {"gpu": True}}).options == {}


@pytest.mark.parametrize(
    "lines",
    [bound("/dev/nvidia1", "dev/nvidia0"), HOOK.replace("=all", "=1")],
)
def test_a_container_that_calls_the_second_card_its_first_has_only_that_one(lines):
    config = Config(CT + lines)
    assert config.devices == ["/dev/nvidia1"]


def test_a_card_stays_free_where_another_is_mounted_under_its_name():
    conf = CT + bound("/dev/dri/renderD129", "dev/dri/renderD128")
    sections = VFIO_NODE | RADEON | {"vm 200": VM, "guest 105": conf}
    assert "container 105" not in problems(sections, {200: {"gpu": True}})


@pytest.mark.parametrize(("conf", "claims"), [(CT, False), (CT.replace("ged: 1", "ged: 0"), True)])
def test_a_rule_alone_gives_the_card_only_to_a_container_that_can_make_nodes(conf, claims):
    rule = "lxc.cgroup2.devices.allow: c 195:* rwm\n"
    sections = VFIO_NODE | NODE | {"vm 200": VM, "guest 105": conf + rule}
    assert ("container 105" in problems(sections, {200: {"gpu": True}})) == claims


def test_a_line_left_over_in_a_container_does_not_stop_a_machine_that_has_the_card():
    conf = CT + bound("/dev/dri/by-path/pci-0000:01:00.0-render", "dev/dri/renderD128")
    sections = VFIO_NODE | {"vm 200": VM + "hostpci0: 01:00\n", "guest 105": conf}
    assert problems(sections, {200: {"gpu": True}}) == ""


def test_a_guest_with_a_proxy_needs_no_gateway():
    hosts = {"101": guest_host(llama_servers={}, llama_proxy="http://192.0.2.2:3128")}
    assert problems(FRESH, {101: new(net="ip=192.0.2.7/24")}, hosts) == ""
