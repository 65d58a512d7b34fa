"""A back end is one module and one row of data: a made-up one is planned like the real ones."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from llamastead.base.problems import Refused
from llamastead.data.tables import table
from llamastead.facts.load_log import parse_load_log
from llamastead.planning.backends.backend import Backend, LauncherPart, backends
from llamastead.planning.servers.stored import stored_plan
from tests.unit.hosts import plan, refusal, survey

RADEON = "0000:03:00.0 0x030000 0x1002 0x744c amdgpu group=render"
GEFORCE = "0000:01:00.0 0x030000 0x10de 0x2204"
HOST = {"pci": RADEON, "groups": "toy render", "disk /var/lib/docker": "1 26214400 4096 writable"}
ROW = {
    "label": "Toy",
    "prefix": "Toy",
    "variable": "TOY_DEVICES",
    "vendors": ["1002"],
    "cmake": ["-DGGML_TOY=ON"],
    "packages": {"apt": {"build": ["libtoy-dev"], "run": ["libtoy1"]}},
    "sizes": {"job": 10240, "work": 1, "build": 7, "image": 1},
    "groups": ["toy"],
    "docker_devices": ["/dev/toy"],
    "held_by_driver": ["Toy_Host"],
}


class Toy(Backend):
    def view(self, server, used, cards, uuids):
        view = super().view(server, used, cards, uuids)
        return replace(view, shown=tuple(card.address for card in view.cards))

    def launcher_part(self, shown, cards):
        return LauncherPart(variables={"TOY_CARDS": " ".join(shown)})


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(table("backends"), "toy", ROW)
    module = SimpleNamespace(BACKEND=Toy("toy"))
    monkeypatch.setitem(sys.modules, "llamastead.planning.backends.toy", module)


def test_every_row_has_its_module():
    assert [backend.name for backend in backends()] == list(table("backends"))


def test_a_back_end_with_no_row_is_refused():
    with pytest.raises(Refused, match='a list of "cuda", "vulkan" and "cpu"'):
        plan(HOST, llama_backends=["toy"])


def test_a_new_back_end_is_built_and_installed(toy):
    planned = plan(HOST, llama_backends=["toy"])
    assert planned.problems == []
    assert planned.build.cmake[-1] == "-DGGML_TOY=ON" and "-toy-" in planned.build.folder
    assert (planned.build.jobs, planned.build.disk("build")) == (3, 7 * 2**20)
    assert {"libtoy-dev", "libtoy1"} <= {*planned.packages.missing}
    assert not [name for name in planned.packages.missing if "vulkan" in name]
    assert planned.stack.setups[0].groups == ("toy",)


def test_a_new_back_end_gets_its_launcher_which_is_read_back(toy):
    (server,) = plan(HOST, llama_backends=["toy"], llama_runtime="docker").servers
    assert "export TOY_CARDS=0000:03:00.0\n" in server.generation.launcher
    assert "--device Toy0" in server.generation.launcher
    assert 'devices: ["/dev/toy"]' in server.generation.compose
    assert stored_plan(server.generation, "", survey(HOST)).placement == server.placement
    assert parse_load_log("Toy_Host model buffer size = 1.00 MiB").held_by_driver == 2**20


def test_a_new_back_end_takes_its_own_cards_beside_another(toy):
    host, both = {"pci": f"{GEFORCE}\n{RADEON}"}, ["cuda", "toy"]
    assert plan(host, llama_backends=both).servers[0].placement.devices == ("CUDA0", "Toy0")
    (second,) = plan(host, {"gpus": [1]}, llama_backends=both).servers
    assert (second.placement.devices, second.placement.on_nvidia) == (("Toy0",), False)
    twice = refusal(HOST, {"args": "--device Toy0,Vulkan0"}, llama_backends=["toy", "vulkan"])
    assert "Vulkan0 and Toy0 are the same card" in twice


def test_a_new_back_end_with_no_card_is_refused_in_its_own_words(toy):
    assert "no card for Toy can be seen" in refusal(llama_backends=["toy"])
