"""Files from the user's folder, and LoRA adapters."""

import hashlib
import json
import random
import subprocess

import pytest

from tests.host.test_named_files import TEMPLATE, curl
from tests.host.test_speed import SHORT, report
from tests.lab import gguf
from tests.lab.folder import Folder
from tests.lab.images import import_base
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import STORE, Site, server

COPIES = "/opt/llamastead/files"
ADAPTERS = "lab/SmolLM2-LoRA-GGUF"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def certify(folder, name):
    command = f"openssl req -x509 -newkey ed25519 -nodes -days 1 -subj /CN={name}"
    words = [*command.split(), "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return (folder / "key.pem").read_bytes()


def asked(site, name, path, scheme="http"):
    url = f"{scheme}://127.0.0.1:{site.servers[name]['port']}{path}?model={name}"
    return json.loads(site.machine.sh(f"curl -ks '{url}'"))


def scales(site, name="chat", scheme="http"):
    return [round(each["scale"], 4) for each in asked(site, name, "/lora-adapters", scheme)]


def test_a_template_is_sent_an_edit_restarts_and_a_rollback_restores(site):
    path, first = site.folder.path / "my template.jinja", TEMPLATE % "first"
    site.servers["chat"]["args"]["chat-template-file"] = "my template.jinja"
    site.save().llamastead("plan").fails(f"there is no file {path}")
    path.write_text(first)
    site.deploy().succeeds()
    path.write_text(first, encoding="utf-8-sig", newline="\r\n")
    assert site.deploy().succeeds().changed == []

    path.write_text(TEMPLATE % "second")
    said = site.deploy("-y", "--diff").succeeds().text
    assert "my template.jinja has changed" in said
    assert "-{# first #}" in said and "+{# second #}" in said
    assert "{# second #}" in asked(site, "chat", "/props")["chat_template"]

    site.task("rollback").succeeds()
    assert site.deploy().succeeds().changed == []
    assert "{# first #}" in asked(site, "chat", "/props")["chat_template"]


@pytest.mark.slow
def test_a_key_stays_secret_a_large_file_arrives_whole_and_prune_deletes_the_copies(site):
    folder, args = site.folder.path, site.servers["chat"]["args"]
    plain, first = dict(args), certify(folder, "first")
    # Past what one round trip carries, and with the bytes that a text would lose.
    large = gguf.adapter() + b"\r\n" + random.Random(1).randbytes(17 * 2**20)
    (folder / "style.gguf").write_bytes(large)
    args |= {"ssl-cert-file": "cert.pem", "ssl-key-file": "key.pem"}
    args |= {"lora-scaled": "style.gguf:0.1"}
    said = site.deploy("-y", "--diff").succeeds().text
    line = first.decode().splitlines()[1]
    assert line not in said and "key.pem (a new version, not shown)" in said
    places = "/opt/llamastead /etc/llamastead /etc/systemd /var/log"
    holders = site.machine.sh(f"grep -rlF -- '{line}' {places} | xargs stat -c '%n %a'")
    assert holders.split() == [f"{COPIES}/{sha256(first)}", "640"]
    assert asked(site, "chat", "/lora-adapters", "https")[0]["path"] == f"{COPIES}/{sha256(large)}"

    (folder / "key.pem").unlink()  # as in a clone of the repository
    assert site.status()["ok"]
    second = certify(folder, "second")
    (folder / "key.pem").write_bytes(first)
    site.deploy().fails("cert.pem and key.pem are not a certificate and its key")
    (folder / "key.pem").write_bytes(second)
    assert "key.pem has changed" in str(site.status()["problems"])
    site.converge()
    assert "CN=second" in curl(site, "https", "/health")

    site.task("prune").succeeds()
    site.task("rollback").succeeds()
    assert "CN=first" in curl(site, "https", "/health")

    site.servers["chat"]["args"], site.settings["llama_rollback_depth"] = plain, 0
    site.deploy().succeeds()
    assert f"delete {COPIES}/{sha256(first)}" in site.task("prune").succeeds().text
    assert site.machine.sh(f"ls {COPIES}") == ""


@pytest.mark.slow
def test_an_adapter_is_pinned_scaled_proven_rolled_back_and_pruned(site):
    chat, first, own = site.servers["chat"], gguf.adapter(1), "/srv/my, own.gguf"
    files = {"x-F32-LoRA.gguf": first, "qwen-lora.gguf": gguf.adapter(architecture="qwen3")}
    site.hub.publish(ADAPTERS, files)
    chat["lora"] = f"{ADAPTERS}:qwen-lora.gguf"
    site.save().llamastead("plan").fails('qwen-lora.gguf is for the architecture "qwen3"')

    (site.machine.root / own[1:]).write_bytes(gguf.adapter(2))
    chat["lora"] = [{"model": f"{ADAPTERS}:F32", "scale": 0.1}, {"model": own, "scale": 0}]
    assert "with the adapter x-F32-LoRA.gguf at 0.1" in site.converge().text
    assert sha256(first) in site.folder.lock.read_text()
    assert scales(site) == [0.1, 0] and "Paris" in site.ask("chat")

    url = f"http://127.0.0.1:{chat['port']}/lora-adapters"
    site.machine.sh(f"""curl -s -d '[{{"id": 0, "scale": 0.2}}]' {url}""")
    assert "has the scale 0.2, not 0.1" in str(site.status()["problems"])

    site.hub.publish(ADAPTERS, {"x-F32-LoRA.gguf": gguf.adapter(3)})
    site.folder.llamastead("update", "--models").succeeds()
    chat["lora"][0]["scale"], chat["known_answer"] = 100, False
    site.deploy().succeeds()
    assert scales(site) == [100, 0] and "Paris" not in site.ask("chat")

    kept = f"{STORE}/{sha256(first)}/x-F32-LoRA.gguf"
    assert f"keep {kept}" in site.task("prune").succeeds().text
    site.task("rollback").succeeds()
    assert asked(site, "chat", "/lora-adapters")[0]["path"] == kept
    assert scales(site) == [0.1, 0] and "Paris" in site.ask("chat")

    del chat["lora"]
    site.settings["llama_rollback_depth"] = 0
    site.deploy().succeeds()
    assert f"delete {kept}" in site.task("prune").succeeds().text


@pytest.mark.slow
def test_bench_and_tune_run_with_both_and_keep_the_relative_path(site):
    (site.folder.path / "t.jinja").write_text(TEMPLATE % "tuned")
    site.hub.publish(ADAPTERS, {"a.gguf": gguf.adapter(1)})
    site.servers["chat"]["args"]["chat-template-file"] = "t.jinja"
    site.servers["chat"]["lora"] = {"model": f"{ADAPTERS}:a.gguf", "scale": 0.1}
    site.deploy().succeeds()
    assert "differs from what is deployed" not in report(site, "bench", *SHORT)[1].succeeds().text
    found, ran = report(site, "tune", "chat", "--yes", "--budget", "3m")
    ran.succeeds()
    assert found["chat"]["args"]["chat-template-file"] == "t.jinja"
    assert scales(site) == [0.1]


@pytest.mark.slow
def test_both_reach_the_members_of_a_swap_group_in_docker(tmp_path, lab_hub, lab_upstream):
    with Machine("docker", nesting=True) as machine:
        # The first deploy installs the engine, and finds no registry on the host's own loopback.
        settings = {"llama_runtime": "docker", "llama_docker_base": f"127.0.0.1:{free_port()}/base"}
        folder, shared = Folder(tmp_path / "folder"), {"swap_group": "pair", "port": free_port()}
        certify(folder.path, "pair")
        (folder.path / "t.jinja").write_text(TEMPLATE % "profile")
        (folder.path / "profiles").mkdir(exist_ok=True)
        (folder.path / "profiles/mine.yaml").write_text("args: {chat-template-file: t.jinja}\n")
        lab_hub.publish(ADAPTERS, {"a.gguf": gguf.adapter(1), "b.gguf": gguf.adapter(2)})
        lora = [{"model": f"{ADAPTERS}:{n}.gguf", "scale": s} for n, s in (("a", 0.1), ("b", -0.1))]
        tls = {"ssl-cert-file": "cert.pem", "ssl-key-file": "key.pem"}
        servers = {
            "chat": server(profile="mine", args=tls, **shared),
            "code": server(lora=lora, args=tls, **shared),
        }
        site = Site(machine, folder, lab_hub, lab_upstream, servers, settings)
        site.deploy().fails("could not be pulled")
        import_base(machine)
        del settings["llama_docker_base"]
        site.converge()
        assert scales(site, "code", "https") == [0.1, -0.1]
        assert "{# profile #}" in asked(site, "chat", "/props", "https")["chat_template"]
