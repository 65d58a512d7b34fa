"""A guest's own plan, made on its hypervisor before that installs a driver or reboots."""

import pytest

from llamastead.formats.lock_file import FilePin, ModelPin
from llamastead.planning.capacity.demand import Knowledge
from llamastead.planning.guests.foresight import Foresight, is_foreseeable
from llamastead.planning.guests.guest_plan import GuestHost
from llamastead.settings.host import read_settings
from llamastead.settings.profile import profile_names
from llamastead.settings.server import read_profile, read_server
from tests.lab import models
from tests.unit.hosts import PINS, cards, survey, system, working
from tests.unit.memory.test_estimate import shape
from tests.unit.planning.guests.test_guests import CT, RADEON, STORAGE, VFIO_NODE, VM, new, node

MODELS = "/var/lib/llamastead/models"
PATH = f"{MODELS}/{'a' * 64}/m.gguf"
BARE_NODE = system("Proxmox VE 9") | STORAGE | {"meminfo": "MemTotal: 134217728 kB"}
GTX_1060 = BARE_NODE | cards("1c03", driver="nouveau")
SMALL, DENSE, MIXTURE = "qwen3.5-4b", "qwen3.6-27b", "qwen3.6-35b-6gb"


def foresee(sections, entry, profile=SMALL, server=None, said=None, key="101", **settings):
    """The guest's problems and its plan. The profile's model has its published size."""
    read = read_server("chat", {"profile": profile})
    size, model = models.published(read)
    pin = ModelPin(
        repo=read.model.repo,
        commit="d" * 40,
        files=[FilePin(path="m.gguf", sha256="a" * 64, size=size)],
        mmproj={"BF16": FilePin(path="mmproj.gguf", sha256="b" * 64, size=931_000_000)},
    )
    pins = PINS.model_copy(update={"models": {read.model.key: pin}})
    servers = {"llama_servers": {"chat": {"profile": profile} | (server or {})}}
    host = GuestHost("guest", read_settings(servers | settings), pins)
    planned = node(sections, {key: entry}, {key: host})
    assert planned.problems == []
    if not is_foreseeable(planned.guests.each[0], host):
        return "", None
    foresight = Foresight(planned.guests.each[0], host, survey(sections), planned, said or {})
    known = Knowledge(shapes={PATH: shape(model).scaled(size / shape(model).size)})
    own = foresight.plan(known, None, {})
    return "\n".join(map(str, own.problems)), own


def container(memory="32 GiB", **keys):
    return {"gpu": True, "mlock": True} | new(**{"memory": memory, "disk": 60} | keys)


def test_a_container_too_small_for_the_locked_experts_is_refused():
    problems, guest = foresee(GTX_1060, container("2 GiB"), MIXTURE)
    assert "the servers need 1" in problems
    assert 'RAM has 2.0 GiB: "chat" takes 1' in problems
    assert 'Raise "memory" in "create"' in problems
    assert len(guest.problems) == 1


def test_a_model_too_large_for_the_card_is_refused():
    problems, _ = foresee(GTX_1060, container(), DENSE)
    assert "(10de:1c03) at 0000:01:00.0 has 5." in problems
    assert '"memory"' not in problems
    assert foresee(GTX_1060, container(), DENSE, llama_overcommit=True)[0] == ""


@pytest.mark.parametrize("name", profile_names(None))
def test_every_profile_passes_on_the_hardware_that_it_names(name):
    hardware = read_profile(name).about.hardware
    (card,) = hardware.cards
    sections = BARE_NODE | cards(card.pci_id[-4:])
    problems, guest = foresee(sections, container(hardware.ram_mib), name)
    assert problems == ""
    assert "VRAM" in [decision.subject for decision in guest.decisions]


def test_a_new_container_is_planned_in_full_for_its_own_system_and_the_nodes_next_driver():
    entry = container(template="ubuntu-24.04-standard", cores=3) | {"docker": True}
    problems, guest = foresee(GTX_1060, entry, MIXTURE, llama_runtime="docker")
    assert (problems, guest.waits) == ("", True)
    assert (guest.driver.in_guest, guest.driver.branch) == (True, 580)
    assert (guest.driver.source, guest.cuda.version) == ("ubuntu", "12.9")
    assert (guest.build.architectures, guest.build.jobs) == (("61",), 3)
    assert guest.docker.image.base == "ubuntu:24.04"
    assert [server.action for server in guest.servers] == ["start"]


def test_the_card_counts_as_large_as_the_nodes_driver_says_and_else_as_unknown():
    sections = BARE_NODE | working("595.84", "2230")  # in no table of sizes
    assert foresee(sections, container(), DENSE, {"args": {"ctx-size": "auto"}})[0] == ""
    said = {"vram": "00000000:01:00.0, 8192 MiB, GPU-1"}
    assert "has 7." in foresee(sections, container(), DENSE, said=said)[0]


def test_the_exact_driver_is_not_held_against_it_while_apt_has_yet_to_say():
    assert foresee(BARE_NODE | cards("2204"), container(), nvidia_driver="595.91.07")[0] == ""
    running = BARE_NODE | working("595.84")
    assert "belongs to its host" in foresee(running, container(), nvidia_driver="595.91.07")[0]


def test_only_the_cards_that_it_is_given_count():
    sections = BARE_NODE | cards("2204", "2503")
    assert foresee(sections, container() | {"gpu": "01:00"}, DENSE)[0] == ""
    assert "(10de:2503)" in foresee(sections, container() | {"gpu": "02:00"}, DENSE)[0]


def test_a_radeon_is_planned_with_vulkan():
    size = {"amd-vram": f"/sys/0000:03:00.0/mem_info_vram_total:{8 * 2**30}"}
    problems, guest = foresee(BARE_NODE | RADEON | size, container())
    assert (problems, guest.build.backends) == ("", ("vulkan",))
    assert "has 7." in foresee(BARE_NODE | RADEON | size, container(), DENSE)[0]


@pytest.mark.parametrize(
    ("entry", "settings", "phrase"),
    [
        (container() | {"mlock": False}, {}, '{101: {"mlock": True}}'),
        (container() | {"gpu": False}, {}, "no driver is loaded"),
        (container(template="alpine-3.22-default"), {}, "Alpine 3.22 on x86_64 is not supported"),
        (container(), {"nvidia_cuda": "13.3"}, "cannot compile for"),
        (container(), {"nvidia_driver": 595}, "belongs to its host"),
        (container(), {"server": {"gpus": [1]}}, '"gpus"'),
    ],
)
def test_whatever_its_own_plan_would_refuse_is_refused_now(entry, settings, phrase):
    assert phrase in foresee(GTX_1060, entry, MIXTURE, **settings)[0]


def test_the_shared_folder_needs_space_for_what_is_not_in_it_yet():
    sections = GTX_1060 | {"shared 101": "/srv/m\nstat 0 777 directory"}
    entry, said = container() | {"models": "/srv/m"}, {f"disk {MODELS}": f"7 {2**32} 1 writable"}
    assert "That is /srv/m on the node" in foresee(sections, entry, MIXTURE, said=said)[0]
    said[f"file {PATH}"] = "22134528992 1 1 1"
    assert foresee(sections, entry, MIXTURE, said=said)[0] == ""


def test_a_file_that_the_users_own_operations_may_bring_is_no_problem_yet():
    problems, guest = foresee(GTX_1060, container(), server={"model": "/opt/mine.gguf"})
    assert problems == ""
    assert "/opt/mine.gguf is not there yet" in guest.decisions[0].reason


@pytest.mark.parametrize(
    ("sections", "key", "entry", "remedy"),
    [
        (GTX_1060, "101", container("8 GiB", template="mine.tar.zst"), 'Raise "memory"'),
        (GTX_1060 | {"guest 101": CT}, "101", {"gpu": True}, "pct set 101 --memory"),
        (VFIO_NODE | {"vm 200": VM}, "200", {"gpu": True}, "qm set 200 --memory"),
    ],
)
def test_any_other_guest_has_its_memory_weighed_before_its_first_card(sections, key, entry, remedy):
    problems, guest = foresee(sections, entry, MIXTURE, key=key)
    assert "RAM has 8.0 GiB" in problems and remedy in problems
    assert guest.build is None
    # What is installed in it may well be this.
    assert foresee(sections, entry, key=key, server={"gpus": []}, nvidia_cuda="11.8")[0] == ""


def test_a_guest_that_has_a_card_is_left_to_its_own_plan():
    sections = GTX_1060 | {"guest 101": CT + "dev0: /dev/nvidia0,mode=0666\n"}
    assert foresee(sections, {"gpu": True}, MIXTURE) == ("", None)


@pytest.mark.parametrize("entry", [container(), container(template="mine.tar.zst")])
def test_a_server_with_workers_need_not_fit_its_own_card(entry):
    assert foresee(GTX_1060, entry, DENSE)[0] != ""
    assert foresee(GTX_1060, entry, DENSE, {"workers": ["attic"]})[0] == ""
