"""What a Proxmox node or an LXC host plans for its guests."""

import runpy

import pytest

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.base.project import KIT
from llamastead.planning.guests.guest_plan import GuestHost
from llamastead.settings.host import read_settings
from tests.unit.hosts import PINS, cards, packages, plan, system, working

NODE = system("Proxmox VE 9") | working("595.84")
HOST = working("595.84") | {"majors": "510 nvidia-uvm"}
CT = "hostname: llama\nmemory: 8192\nrootfs: local-lvm:vm-101-disk-0,size=32G\nunprivileged: 1\n"
VM = "memory: 8192\nscsi0: local-lvm:vm-200-disk-0,size=64G\n"
LXC = "lxc.include = /usr/share/lxc/config/common.conf\n"
MAPPED = "lxc.idmap = u 0 200000 65536\nlxc.idmap = g 0 200000 65536\n"
RAW = "lxc.mount.entry: /dev/nvidia0 dev/nvidia0 none bind,optional,create=file\n"
RUNNING = "Max locked memory         8388608              8388608              bytes\n"
STORAGE = {
    "storage rootdir": "Name Type Status Total Used Available %\n"
    "local-lvm lvmthin active 200000000 0 100000000 0%\nnas nfs inactive 0 0 0 0%",
    "interfaces": "eno1\nlo\nvmbr0\nvmbr1",
    "bridges": "vmbr0 eno1\nvmbr1\nfwbr101i0 fwln101i0",
    "storage vztmpl": "local dir active 9 0 9 0%",
    "storage images": "local-lvm lvmthin active 200000000 0 100000000 0%",
}
FREE_CARD = {
    "functions": "0000:00:01.0 0x060400 0x8086 0x1901 driver=pcieport group=1\n"
    "0000:01:00.0 0x030000 0x10de 0x2204 driver=vfio-pci group=1\n"
    "0000:01:00.1 0x040300 0x10de 0x1aef driver=vfio-pci group=1"
}
VFIO_NODE = system("Proxmox VE 9") | cards("2204", driver="vfio-pci") | FREE_CARD
RADEON = {"pci": "0000:03:00.0 0x030000 0x1002 0x744c amdgpu group=render node=renderD128"}


def guest_host(**settings):
    servers = {"llama_servers": {"chat": {"model": "o/r:Q8_0", "mlock": True}}}
    return GuestHost("guest.lan", read_settings(servers | settings), PINS)


def node(sections, guests, guest_hosts=None, **settings):
    key = "proxmox_guests" if "proxmox" in sections.get("traits", "") else "lxc_guests"
    return plan(
        sections, guest_hosts=guest_hosts or {}, **{"llama_servers": {}, key: guests} | settings
    )


def guest(*arguments, **settings):
    planned = node(*arguments, **settings)
    assert planned.problems == []
    return planned.guests.each[0]


def test_a_container_gets_nodes_that_its_server_can_open_beside_those_that_it_has():
    conf = CT + "dev0: /dev/net/tun\ndev2: /dev/nvidiactl,deny-write=0\nfeatures: fuse=1\n"
    sections = NODE | {
        "guest 101": conf,
        "minors": "x/gpus/0000:01:00.0/information:Device Minor: 1",
    }
    planned = guest(sections, {101: {"gpu": True, "docker": True}}, {"101": guest_host()})
    assert planned.options == {
        "dev1": "/dev/nvidia1,mode=0666",
        "dev2": "/dev/nvidiactl,deny-write=0,mode=0666",
        "dev3": "/dev/nvidia-uvm,mode=0666",
        "dev4": "/dev/nvidia-uvm-tools,mode=0666",
        "features": "fuse=1,keyctl=1,nesting=1",
    }
    assert planned.text == ""


def test_c1_the_nodes_are_made_before_guests_start_whoever_installed_the_driver():
    planned = node(NODE | {"guest 101": CT}, {101: {"gpu": True}})
    (unit,) = planned.stack.driver_files.changes.values()
    assert "Before=pve-guests.service" in unit
    assert "nvidia-modprobe -c0 -u" in unit
    assert not node(NODE | {"guest 101": CT}, {101: {"mlock": True}}).stack.driver_files.changes
    # The container keeps its devices when its entry goes, and could not start without the unit.
    later = NODE | {
        f"driver-file {layout.CARD_UNIT}": unit,
        "traits": "systemd proxmox card-unit-enabled",
    }
    assert not node(later | {"guest 101": CT + "dev0: /dev/nvidia0"}, {}).stack.driver_files.changes
    assert node(later | {"guest 101": CT}, {}).stack.driver_files.changes == {layout.CARD_UNIT: ""}


def test_c1_own_lines_stay_and_a_major_that_has_moved_is_allowed():
    raw = "".join(RAW.replace("nvidia0", name) for name in ("nvidia0", "nvidiactl", "nvidia-uvm"))
    rules = "lxc.cgroup2.devices.allow: c 195:* rwm\nlxc.cgroup2.devices.allow: c 508:* rwm\n"
    planned = guest(NODE | HOST | {"guest 101": CT + rules + raw}, {101: {"gpu": True}})
    assert planned.options == {"dev0": "/dev/nvidia-uvm-tools,mode=0666"}
    assert planned.text == CT + rules + raw + "lxc.cgroup2.devices.allow: c 510:* rwm\n"


def test_a_render_node_is_opened_to_the_group_video():
    sections = system("Proxmox VE 9") | RADEON | {"guest 101": CT}
    assert guest(sections, {101: {"gpu": True}}).options == {
        "dev0": "/dev/dri/renderD128,gid=44,mode=0660"
    }
    planned = node(RADEON | {"guest a": LXC + MAPPED}, {"a": {"gpu": True}})
    assert "setfacl -m group:200044:rw /dev/dri/renderD128" in planned.guests.each[0].text
    assert planned.packages.missing == ("acl",)


def test_plain_lxc_gets_device_rules_only_where_it_has_some():
    entry = {"a": {"gpu": True, "mlock": True, "docker": True}}
    mapped = guest(HOST | {"guest a": LXC + MAPPED}, entry).text
    assert "devices.allow" not in mapped
    for line in ("prlimit.memlock = unlimited", "apparmor.allow_nesting = 1", "= /dev/nvidia-uvm "):
        assert line in mapped
    privileged = guest(HOST | {"guest a": LXC}, entry).text
    assert [line for line in privileged.splitlines() if "devices.allow" in line] == [
        "lxc.cgroup2.devices.allow = c 195:* rwm",
        "lxc.cgroup2.devices.allow = c 510:* rwm",
    ]
    assert not guest(HOST | {"guest a": privileged}, entry).has_work


@pytest.mark.parametrize(
    ("entry", "running", "guest_hosts", "power", "unfinished"),
    [
        ({}, RUNNING, {}, None, "needs a restart for: lxc.prlimit.memlock"),
        ({"restart": True}, RUNNING, {}, "restart", ""),
        ({"restart": True}, "", {}, None, ""),
        ({"restart": True}, None, {}, None, ""),
        ({}, None, {"101": guest_host(llama_servers={})}, None, "is not running"),
        ({"restart": True}, None, {"101": guest_host(llama_servers={})}, "start", ""),
        ({}, "edited", {}, None, "needs a restart for: the lines that we added"),
    ],
)
def test_a_guest_is_restarted_only_with_consent(entry, running, guest_hosts, power, unfinished):
    sections = NODE | {"guest 101": CT + "lxc.prlimit.memlock = unlimited\n"}
    sections |= {} if running is None else {"running 101": running}
    planned = guest(sections, {101: {"mlock": True} | entry}, guest_hosts)
    assert (planned.power, planned.unfinished, planned.text) == (power, unfinished, "")


@pytest.mark.parametrize(
    ("conf", "folder", "sharing"),
    [
        (CT, "/srv/m\nempty", (100_000, "own")),
        (CT + MAPPED, "/srv/m\nstat 0 755 directory\nempty", (200_000, "own")),
        (CT, "/srv/m\nstat 1000 755 directory", (100_000, "acl")),
        (CT, "/srv/m\nstat 1000 775 directory\nuser:100000:rwx", None),
        (CT, "/srv/m\nstat 100000 755 directory", None),
        (
            CT + "mp0: /srv/m,mp=/var/lib/llamastead/models,ro=1\n",
            "/srv/m\nstat 0 755 directory",
            None,
        ),
    ],
)
def test_a_shared_folder_is_opened_to_the_containers_own_root(conf, folder, sharing):
    planned = guest(NODE | {"guest 101": conf, "shared 101": folder}, {101: {"models": "/link"}})
    assert (planned.sharing and (planned.sharing.owner, planned.sharing.how)) == sharing
    mount = {"mp0": "/srv/m,mp=/var/lib/llamastead/models,replicate=0"}
    assert planned.options == ({} if "mp0" in conf else mount)


def test_a_space_in_a_shared_folder_stays_text_under_plain_lxc():
    sections = HOST | {"guest a": LXC, "shared a": "/srv/my models\nstat 0 755 directory"}
    text = guest(sections, {"a": {"models": "/srv/my models"}}).text
    assert "= /srv/my\\040models var/lib/llamastead/models none bind,create=dir" in text
    assert not guest(sections | {"guest a": text}, {"a": {"models": "/srv/my models"}}).has_work


def test_a_new_container_is_unprivileged_and_planned_whole_before_it_exists():
    entry = {
        "gpu": True,
        "mlock": True,
        "create": {"template": "debian-13-standard", "net": "vmbr1"},
    }
    planned = guest(NODE | STORAGE, {101: entry}, {"101": guest_host()})
    assert (
        planned.create.options.items()
        >= {
            "unprivileged": "1",
            "rootfs": "local-lvm:32",
            "net0": "name=eth0,bridge=vmbr1,ip=dhcp",
        }.items()
    )
    assert len(planned.options) == 4
    assert planned.text.endswith("lxc.prlimit.memlock: unlimited\n")
    assert planned.power == "start"


def new(**keys):
    return {"create": {"template": "debian-13-standard"} | keys}


@pytest.mark.parametrize(
    ("sections", "entry", "phrase"),
    [
        ({}, {}, "there is no such guest"),
        ({"cluster": '{"ids": {"101": { "node": "pve2", "type": "lxc" }}}'}, new(), "node pve2"),
        ({}, new(storage="nas"), "no active storage nas"),
        ({}, new(net="vmrb0"), 'no bridge vmrb0.\nDid you mean "vmbr0"'),
        ({}, new(net="ip=dhcp, bridge=lan"), "no bridge lan"),
        ({}, new(disk=500), "local-lvm has 95.4 GiB free"),
        ({}, new(memory="64 GiB"), "this node has 32.0 GiB"),
        ({}, new(memory=2048), "guest.lan needs 4.5 GiB to lock 4.0 GiB"),
        ({}, new(disk=8) | {"gpu": True}, "its disk is 8.0 GiB, and guest.lan needs 17.0 GiB"),
        ({"guest 101": CT.replace("8192", "512")}, {}, "pct set 101 --memory 5120"),
        ({"guest 101": CT.replace("32G", "2G")}, {}, "pct resize 101 rootfs"),
        ({"guest 101": CT + "lock: backup\n"}, {"mlock": True}, "locked it for a task (backup)"),
        ({"guest 101": CT + "template: 1\n"}, {"mlock": True}, "it is a template"),
        ({"guest 101": CT + "#caf\ufffd\n"}, {"mlock": True}, "not UTF-8"),
        ({"guest 101": CT}, {"gpu": "02:00"}, "available to it are: 0000:01:00.0"),
        (
            {"guest 101": CT, "vm 201": "hostpci0: 01:00\nonboot: 1\n"},
            {"gpu": True},
            "no card for containers",
        ),
        ({"guest 101": CT}, {"hugepages": 2}, "for virtual machines"),
        (
            {"guest 101": CT, "shared 101": "/etc\nstat 0 755 directory"},
            {"models": "/l"},
            "is a system folder",
        ),
        (
            {"guest 101": CT, "shared 101": "/srv/m\nempty", "running 101": "has-models"},
            {"models": "/srv/m"},
            "which the shared folder would hide",
        ),
    ],
)
def test_what_cannot_work_is_refused_in_the_nodes_plan(sections, entry, phrase):
    problems = node(NODE | STORAGE | sections, {101: entry}, {"101": guest_host()}).problems
    assert phrase in "\n".join(map(str, problems))


@pytest.mark.parametrize(
    ("name", "version", "refused"),
    [
        ("9", "6.0.5-1", True),
        ("9", "6.0.5-2", False),
        ("8", "6.0.0-1", True),
        ("8", "6.0.0-2", False),
    ],
)
def test_c6_an_old_apparmor_profile_asks_for_the_nodes_upgrade(name, version, refused):
    sections = NODE | system(f"Proxmox VE {name}") | packages("lxc-pve", version=version)
    planned = node(sections | {"guest 101": CT}, {101: {"docker": True}})
    assert ["apt full-upgrade" in problem.fix for problem in planned.problems] == [True] * refused
    assert all("apparmor" not in each.text for each in planned.guests.each)


def test_c9_an_api_token_is_refused_and_never_shown():
    with pytest.raises(
        Refused, match=r'does not let an API token.*\n.*"ssh_user": "root"'
    ) as caught:
        read_settings({"proxmox_api_token": "root@pam!me=sesame"})
    assert "sesame" not in str(caught.value)


def test_a_driver_change_is_refused_while_it_would_strand_a_guest_that_we_do_not_manage():
    sections = NODE | {
        "guest 101": CT + RAW,
        "guest 105": CT + "dev0: /dev/nvidia0\n",
        "guest 106": CT,
    }

    def change(guest_hosts, **settings):
        return node(sections, {}, guest_hosts, nvidia_driver=610, **settings)

    (problem,) = change({"101": guest_host()}).problems
    assert "from container 105 (it is not in the inventory), whose" in problem.cause
    for settings in ({"nvidia_driver": "keep"}, {"nvidia_driver": 595}, {"llama_backends": "cpu"}):
        (problem,) = change({"101": guest_host(), "105": guest_host(**settings)}).problems
        assert f'container 105 (its "{next(iter(settings))}" is' in problem.cause
    assert change({"101": guest_host(), "105": guest_host()}).problems == []
    waived = change({"101": guest_host()}, nvidia_strand_guests=105)
    assert waived.problems == []
    said = [decision.choice for decision in waived.decisions]
    assert "containers 105 lose the card at the reboot" in said
    assert any("101 (llama), container 105 (llama, not managed by us)" in each for each in said)


def test_c10_a_virtual_machine_gets_the_hosts_cpu_and_the_node_no_driver():
    planned = node(VFIO_NODE | {"vm 200": VM}, {"200": {"gpu": True}})
    (machine,) = planned.guests.each
    assert machine.options == {"hostpci0": "0000:01:00", "cpu": "host", "balloon": "0"}
    assert (planned.problems, planned.driver.action, planned.guests.vfio) == ([], "none", None)
    done = VM + "balloon: 0\ncpu: cputype=host\nhostpci3: host=01:00.0,x-vga=1\n"
    assert not guest(VFIO_NODE | {"vm 200": done}, {200: {"gpu": True}}).has_work


def test_a_machine_with_no_disk_yet_may_get_ovmf_without_secure_boot():
    sections = VFIO_NODE | STORAGE | {"vm 200": "ide2: local:iso/debian.iso,media=cdrom\n"}
    options = guest(sections, {200: {"gpu": True, "firmware": "OVMF"}}).options
    assert (options["bios"], options["hostpci0"]) == ("ovmf", "0000:01:00,pcie=1")
    assert "pre-enrolled-keys=0" in options["efidisk0"]


TWINS = cards("2204", "2204", driver="nouveau") | {
    "functions": "0000:01:00.0 0x030000 0x10de 0x2204 driver=nouveau group=1\n"
    "0000:02:00.0 0x030000 0x10de 0x2204 driver=nouveau group=2"
}
MINORS = "\n".join(f"/gpus/0000:0{n + 1}:00.0/information:Device Minor: {n}" for n in (0, 1))
NO_IOMMU = {"functions": "0000:01:00.0 0x030000 0x10de 0x2204 driver= group="}


@pytest.mark.parametrize(
    ("sections", "guests", "phrase"),
    [
        ({}, {200: {"gpu": True, "firmware": "ovmf"}}, "installed system may then not boot"),
        (
            {"vm 200": VM + "\n[PENDING]\nbios: ovmf\n", "running 200": ""},
            {200: {"gpu": True, "restart": True}},
            "pending change of bios",
        ),
        ({"guest 101": CT}, {101: {"gpu": True}}, "also assigned to container 101"),
        (working("595.84") | {"guest 105": CT + RAW}, {}, "also assigned to container 105"),
        ({"vm 201": "hostpci0: 0000:01:00\nonboot: 1\n"}, {}, "VM 201, which runs or starts"),
        ({"vm 201": "hostpci0: 01:00.0\n", "running 201": ""}, {}, "VM 201, which runs or starts"),
        (
            TWINS | {"minors": MINORS, "guest 105": CT + "dev0: /dev/nvidia1\n"},
            {200: {"gpu": "01:00"}},
            "container 105 would not start",
        ),
        ({"vm 200": VM.replace("8192", "32768")}, {}, "would be reserved permanently"),
        (TWINS, {}, "this node has 2 cards"),
        (TWINS, {200: {"gpu": "01:00"}}, "would bind 0000:02:00.0 too"),
        (NO_IOMMU | {"hypervisor-traits": "intel"}, {}, "intel_iommu=on iommu=pt"),
        ({}, {200: {"models": "/srv/m"}}, "are for containers"),
    ],
)
def test_a_passthrough_that_would_do_harm_is_refused(sections, guests, phrase):
    planned = node(VFIO_NODE | {"vm 200": VM} | sections, {200: {"gpu": True}} | guests)
    assert phrase in "\n".join(map(str, planned.problems))


def test_a_processors_gpu_goes_without_the_usb_controller_in_its_slot():
    def problems_with(usb_group):
        functions = (
            "0000:c5:00.0 0x030000 0x1002 0x15bf driver=amdgpu group=20\n"
            "0000:c5:00.1 0x040300 0x1002 0x1640 driver=snd_hda_intel group=21\n"
            f"0000:c5:00.3 0x0c0330 0x1022 0x15b9 driver=xhci_hcd group={usb_group}"
        )
        bus = {"pci": "0000:c5:00.0 0x030000 0x1002 0x15bf amdgpu", "functions": functions}
        return node(VFIO_NODE | bus | {"vm 200": VM}, {200: {"gpu": "c5:00.0"}}, proxmox_vfio=True)

    guests = problems_with(23).guests
    assert guests.each[0].options["hostpci0"] == "0000:c5:00.0;0000:c5:00.1"
    assert "ids=1002:15bf,1002:1640\n" in next(iter(guests.vfio.files.values()))
    assert "shares IOMMU group 20 with 0000:c5:00.3" in problems_with(20).problems[0].cause


def test_a_radeon_for_a_container_brings_no_nvidia_driver_and_the_users_own_changes_no_restart():
    bus = {"pci": cards("2204")["pci"] + "\n" + RADEON["pci"]}
    conf = (
        CT + "dev0: /dev/dri/renderD128,gid=44\n\n[pve:pending]\nmp3: /a,mp=/b\nfeatures: fuse=1\n"
    )
    sections = bus | {"guest 101": conf, "running 101": "device /dev/dri/renderD128"}
    planned = node(system("Proxmox VE 9") | sections, {101: {"gpu": "03:00", "restart": True}})
    assert (planned.driver.action, planned.guests.each[0].has_work) == ("none", False)


def test_edits_that_a_boot_did_not_bear_out_point_to_the_firmware():
    sections, guests = VFIO_NODE | NO_IOMMU | {"vm 200": VM}, {200: {"gpu": True}}
    files = node(sections, guests, proxmox_vfio=True).guests.vfio.files
    sections |= {f"boot-file {path}": text for path, text in files.items()}
    (problem,) = node(sections, guests, proxmox_vfio=True).problems
    assert "VT-d" in problem.fix


def test_vfio_comes_before_nova_too():
    sections = VFIO_NODE | NO_IOMMU | {"vm 200": VM}
    files = node(sections, {200: {"gpu": True}}, proxmox_vfio=True).guests.vfio.files
    assert "softdep nova_core pre: vfio-pci\n" in "".join(files.values())


def test_ordinary_variations_give_the_same_guest():
    clean = {
        "gpu": "0000:01:00.0",
        "mlock": True,
        "create": {"template": "d.tar.zst", "memory": 16384},
    }
    messy = {
        "GPU": [" 00000000:01:00.0"],
        "mlock": "true",
        "create": {
            "Template": "http://example.org/system/d.tar.zst",
            "memory": "16G",
            "disk": "32",
        },
    }
    assert read_settings({"proxmox_guests": {101: clean}}) == read_settings(
        {"Proxmox_Guests": {" 101": messy}}
    )


@pytest.mark.parametrize(
    ("guests", "phrase"),
    [
        ([101], "is not a dict"),
        ({"llama": {}}, "not a valid guest id"),
        ({101: {}, "101": {}}, "listed twice"),
        ({101: {"mlok": True}}, 'Did you mean "mlock"?'),
        ({101: {"gpu": 0}}, "a PCI address"),
        ({101: {"models": "/"}}, "system's own folders"),
        ({101: new(memory=16)}, 'For GiB, write "16 GiB"'),
        ({101: new(template="--force")}, '"template" is not understood'),
        ({101: new(privileged=True)}, '"privileged" is not a setting'),
        ({101: {"create": True}}, '{"template": "debian-13-standard"}'),
        (dict.fromkeys(range(100, 400)), "up to 256 guests"),
    ],
)
def test_a_bad_entry_names_its_cause(guests, phrase):
    with pytest.raises(Refused) as caught:
        read_settings({"proxmox_guests": guests})
    assert phrase in str(caught.value)


@pytest.mark.parametrize("name", ["proxmox_lxc_docker", "proxmox_vm"])
def test_the_example_inventories_are_valid_and_name_their_guests(name):
    groups = runpy.run_path(KIT / "inventory" / f"{name}.py")
    hosts = {host: read_settings(data) for host, data in groups["nodes"] + groups["guests"]}
    ((node_name, _),) = groups["nodes"]
    for key, entry in hosts[node_name].guests.items():
        assert (entry.host or f"@pct/{node_name}/{key}") in hosts
