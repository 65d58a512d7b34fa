"""Our own CUDA build under our own unit, on simulated cards."""

import json
import re

import pytest

from tests.lab import cache
from tests.lab.hub import Blob
from tests.lab.images import import_base
from tests.lab.ports import free_port
from tests.lab.simulated import CONTEXT, DRIVER, Card
from tests.lab.site import server
from tests.lab.upstream import Upstream
from tests.lab.vendors import Vendors

# Compiling for CUDA would take a cold CI run past its 45 minutes.
pytestmark = pytest.mark.slow
TWO = (Card(1), Card(2))
APT = "apt-get update && apt-get install -y --no-install-recommends"


def test_a_bare_host_answers_from_cuda0(first_cuda_deploy):
    site, gpus, ran = first_cuda_deploy
    assert "On CUDA0 (31/31 layers)" in ran.text and "Paris" in site.ask("chat")
    assert gpus.used()[0] > CONTEXT + 136
    assert site.machine.locked_kib("chat") > 28_000
    assert "-DGGML_CUDA_COMPRESSION_MODE=none" in site.folder.plan()["box"]["build"]["cmake"]


def test_a_card_that_spoils_large_batches_alone_fails_the_proof(cuda, gpus):
    cuda.servers["chat"] = server(args={"ctx-size": 2048})
    gpus.spoil_batches(512)
    cuda.deploy().fails("computes long prompts wrongly: after 512 tokens", '"chat" is stopped')
    gpus.spoil_batches(0)
    cuda.converge()

    gpus.spoil_batches(64)
    assert "Paris" in cuda.ask("chat")
    assert "long prompts wrongly" in str(cuda.status()["problems"])


def test_each_server_has_its_own_cards_and_misses_one_that_goes(cuda, gpus):
    gpus.fit(*TWO)
    cuda.servers = {"one": server(args={"device": "CUDA1"}), "cpu": server(gpus=[])}
    assert "On CUDA1 (31/31 layers)" in cuda.converge().text
    first, second = gpus.used()
    assert first == 0 and second > CONTEXT
    assert cuda.status()["servers"]["one"]["devices"] == ["CUDA1"]

    cuda.servers = {"one": server(gpus=[0]), "both": server()}
    assert "On CUDA0, CUDA1 (31/31 layers)" in cuda.converge().text

    gpus.lose(TWO[0])
    before = cuda.invocations()
    cuda.deploy().fails(*(f'"{name}": its card at 0000:01:00.0 is gone' for name in cuda.servers))
    assert cuda.invocations() == before
    assert "is gone" in str(cuda.status()["problems"])
    assert "invalid device" in cuda.machine.sh("/opt/llamastead/bin/llama-one 2>&1; true")

    cuda.deploy("-y", "--data", "llama_accept_cards=true").succeeds()
    assert cuda.converge().changed == []
    assert "Paris" in cuda.ask("one") and "Paris" in cuda.ask("both")


def test_a_report_has_the_estimate_beside_the_use_and_nothing_private(cuda, gpus):
    key = cuda.folder.environment["MY_KEY"] = "correct-horse-battery"
    cuda.servers["chat"] = server(api_key={"env": "MY_KEY"}, env={"MINE": "staple"})
    cuda.deploy().succeeds()
    cuda.others = {"attic": {"ssh_hostname": "127.0.0.1", "ssh_port": free_port()}}
    before = cuda.machine.snapshot()
    text = cuda.save().llamastead("report").succeeds().stdout
    assert cuda.machine.snapshot() == before
    estimate, used = re.search(r"\| 6\.1 \| 6144 MiB \| (\d+) MiB \| (\d+) MiB", text).groups()
    assert int(used) == gpus.used()[0] == pytest.approx(int(estimate), rel=0.1)
    for fact in ("Debian", DRIVER, "12.9", "COMPRESSION_MODE=none", "serving, proven", "On CUDA0"):
        assert fact in text
    assert "cannot connect." in text

    gpus.spoil_batches(64)
    text += cuda.folder.llamastead("report", "--json").succeeds().stdout
    assert "long prompts wrongly" in text
    private = (key, "staple", "attic", "box", "127.0.0.1", cuda.machine.sh("uname -n"), Card().uuid)
    assert [word for word in private if word in text] == []


def test_two_servers_with_no_context_share_one_card(cuda, gpus):
    gpus.fit(Card(mib=1280))
    cuda.servers["b"] = server(args={"ctx-size": None})
    cuda.deploy().succeeds()
    cuda.servers["a"] = server(args={"ctx-size": None})  # it comes first, and needs b's room
    cuda.converge()
    assert 4096 <= int(cuda.option("a", "--ctx-size")) == int(cuda.option("b", "--ctx-size"))
    assert "Paris" in cuda.ask("a") and "Paris" in cuda.ask("b")


def test_fit_on_puts_on_the_card_the_layers_that_fit(cuda, gpus):
    gpus.fit(Card(mib=700))
    cuda.servers["chat"] = server(args={"fit": "on", "fit-target": 80})
    layers = re.search(r"On CUDA0 \((\d+)/31 layers\)", cuda.converge().text)
    assert 0 < int(layers[1]) < 31


@pytest.mark.parametrize(
    ("error", "phrase"), [(999, "nvidia_uvm"), (3, "uvm_disable_hmm"), (802, "Fabric Manager")]
)
def test_a_card_that_cuda_cannot_start_is_named_with_its_fix(cuda, gpus, error, phrase):
    cuda.servers["chat"] = server()
    gpus.fail_to_start(error)
    cuda.deploy().fails("failed to initialize CUDA", phrase)
    assert cuda.machine.host.process.filter(comm="llama-server") == []
    gpus.fail_to_start(0)
    assert "On CUDA0" in cuda.converge().text


def test_a_swap_group_takes_turns_on_its_card(cuda, gpus):
    gpus.fit(*TWO)
    first = server(gpus=[1], swap_group="pair")
    cuda.servers = {"a": first, "b": server(gpus=[1], swap_group="pair", port=first["port"])}
    assert cuda.converge().text.count("On CUDA1 (31/31 layers)") == 2
    unused, used = gpus.used()
    assert unused == 0 and CONTEXT + 136 < used < 2 * (CONTEXT + 136)
    assert cuda.status()["problems"] == []


def test_an_update_that_cannot_run_goes_back_and_a_good_one_can_be_rolled_back(cuda, gpus):
    gpus.fit(*TWO)
    cuda.servers["chat"] = server(gpus=[1])
    with Upstream(cache.source()) as upstream:
        cuda.upstream = upstream
        cuda.converge()
        old = cuda.machine.arguments("chat")[0]

        # One compressed kernel is enough for this driver to fail.
        rule = (
            "set_source_files_properties(scale.cu PROPERTIES COMPILE_OPTIONS -compress-mode=size)"
        )
        upstream.commit("v1.0.1", {"ggml/src/ggml-cuda/CMakeLists.txt": f"{rule}\n"})
        cuda.folder.llamastead("update").succeeds()
        cuda.deploy().fails("device kernel image is invalid", "is serving again, and proven")
        assert cuda.machine.arguments("chat")[0] == old

        upstream.git("revert", "--no-commit", "HEAD")
        upstream.commit("v1.0.2")
        cuda.folder.llamastead("update").succeeds()
        assert "On CUDA1" in cuda.converge().text
        assert cuda.machine.arguments("chat")[0] != old
        assert "On CUDA1" in cuda.task("rollback").succeeds().text
        assert cuda.converge().changed == []
        assert cuda.machine.arguments("chat")[0] == old and gpus.used()[0] == 0


def test_status_bench_and_tune_work_on_a_card(cuda, gpus):
    gpus.fit(*TWO)
    cuda.servers["chat"] = server(gpus=[1], args={"parallel": 1})
    cuda.converge()
    status = cuda.status()
    assert (status["problems"], status["servers"]["chat"]["devices"]) == ([], ["CUDA1"])
    assert [card["vram_used_mib"] for card in status["gpus"]] == gpus.used()

    flags = ("--depth", "16", "--tokens", "8", "--json")
    row = json.loads(cuda.folder.llamastead("bench", *flags).succeeds().stdout)
    assert row["box"]["chat"]["summary"][0]["peak_vram_mib"] == gpus.used()[1]

    ran = cuda.folder.llamastead("tune", "chat", "-y", "--goal", "generation", "--budget", "2m")
    assert "current settings, generation" in ran.succeeds().stderr
    assert cuda.deploy().succeeds().changed == []


def test_a_projector_on_a_faulty_card_fails_the_proof(cuda, gpus):
    cuda.hub.publish(
        "lab/vision", {n: Blob.of(f.read_bytes()) for n, f in cache.vision_model().items()}
    )
    cuda.servers["eyes"] = server(model="lab/vision:Q8_0", mmproj="Q8_0", args={"ctx-size": 4096})
    gpus.spoil_batches(1024)  # an image's patches, and no prompt
    cuda.deploy().fails("picture, but did not name that colour")
    gpus.spoil_batches(0)
    assert "On CUDA0" in cuda.converge().text


def test_in_docker_it_serves_from_its_own_card(cuda, gpus):
    gpus.fit(*TWO)
    cuda.machine.sh(f"{APT} docker.io docker-cli")
    import_base(cuda.machine)
    cuda.servers["chat"] = server(gpus=[1])
    cuda.settings["llama_runtime"] = "docker"
    with Vendors(cuda) as vendors:
        vendors.container_toolkit()
        vendors.trust_key()
        assert "On CUDA1 (31/31 layers)" in cuda.converge().text
        assert "Paris" in cuda.ask("chat")
        assert cuda.machine.sh("docker inspect -f '{{.State.Running}}' llama-chat") == "true"
        assert gpus.used()[0] == 0 < gpus.used()[1]
    cuda.machine.sh("rm /etc/apt/sources.list.d/*")  # whose server is gone


def test_cuda_and_vulkan_serve_from_one_build(cuda, gpus):
    cuda.machine.sh(f"{APT} mesa-vulkan-drivers")
    cuda.machine.write("/usr/share/vulkan/icd.d/nvidia_icd.json", "{}")
    cuda.settings["llama_backends"] = ["cuda", "vulkan"]
    software = server(env={"GGML_VK_VISIBLE_DEVICES": 0}, args={"parallel": 1, "no-mmap": True})
    cuda.servers = {"cuda": server(), "vulkan": software}
    ran = cuda.converge()
    assert "On CUDA0 (31/31 layers)" in ran.text and "On Vulkan0 (31/31 layers)" in ran.text
    assert cuda.machine.arguments("cuda")[0] == cuda.machine.arguments("vulkan")[0]
    both = gpus.used()[0]
    cuda.machine.sh("systemctl stop llama-vulkan")
    assert gpus.used()[0] == both
