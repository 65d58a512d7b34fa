"""A real Docker engine, installed by the deploy, serves the real model from our image."""

import json

import pytest
import yaml

from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.hanging import hung
from tests.lab.images import BASE, import_base
from tests.lab.machine import DOCKER_SETTINGS, Machine
from tests.lab.ports import free_port
from tests.lab.site import Site, server
from tests.lab.upstream import Upstream
from tests.lab.waiting import wait_for

KEY = "sesame-0123456789"
OVERRIDE = "/etc/llamastead/chat.compose.yaml"


@pytest.fixture(scope="module")
def first_deploy(tmp_path_factory, lab_hub, lab_upstream):
    with Machine("docker", nesting=True) as machine:
        folder = Folder(tmp_path_factory.mktemp("docker"))
        folder.environment["CHAT_KEY"] = KEY
        servers = {"chat": server(api_key={"env": "CHAT_KEY"})}
        # A name that no registry is asked for: it is on this host's own loopback, where none is.
        absent = f"127.0.0.1:{free_port()}/base"
        settings = {"llama_runtime": "docker", "llama_docker_base": absent}
        site = Site(machine, folder, lab_hub, lab_upstream, servers, settings)
        site.deploy().fails(f"the base image {absent} could not be pulled", "llama_docker_base")
        import_base(machine)
        del settings["llama_docker_base"]
        yield site, site.converge()


@pytest.fixture
def site(first_deploy):
    site, _ = first_deploy
    chat = dict(site.servers["chat"])
    yield site
    site.servers = {"chat": chat}
    site.settings = {"llama_runtime": "docker"}
    site.machine.sh(f"rm -f {OVERRIDE}")


def container(machine, name="chat"):
    return json.loads(machine.sh(f"docker inspect llama-{name}"))[0]


def status(machine, pid):
    lines = machine.sh(f"cat /proc/{pid}/status").splitlines()
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def ask(site):
    return site.ask("chat", "-H", f"Authorization: Bearer {KEY}")


def test_a_container_that_is_not_root_serves_with_its_weights_locked(first_deploy):
    site, ran = first_deploy
    machine, described = site.machine, container(site.machine)
    seen = status(machine, described["State"]["Pid"])
    assert seen["Name"] == ["llama-server"]
    assert set(seen["Uid"]) == {machine.sh("id -u llamastead")} != {"0"}
    assert int(seen["VmLck"][0]) * 1024 > 0.98 * cache.model().stat().st_size
    assert int(seen["CapEff"][0], 16) == int(seen["CapBnd"][0], 16) == 1 << 14
    assert seen["NoNewPrivs"] == ["1"]
    assert "Paris" in ask(site)
    assert "Paris" not in site.ask("chat")
    assert "MiB locked in memory" in ran.text

    assert described["Config"]["Image"].startswith(f"llamastead:{cache.COMMIT[:12]}-cpu-")
    assert described["HostConfig"]["NetworkMode"] == "host"
    assert not described["HostConfig"]["PortBindings"]
    listening = machine.sh("cat /proc/net/tcp")
    assert f"0100007F:{site.servers['chat']['port']:04X} 00000000:0000 0A" in listening
    writable = [mount["Destination"] for mount in described["Mounts"] if mount["RW"]]
    assert writable == ["/var/cache/llamastead/servers/chat"]
    compose = machine.sh("cat /opt/llamastead/compose/chat/compose.yaml")
    assert yaml.safe_load(compose)["services"]["server"]["secrets"]
    assert KEY not in ran.text + compose + json.dumps(described) + machine.sh("journalctl")
    assert json.loads(machine.sh("cat /etc/docker/daemon.json")) == DOCKER_SETTINGS
    wait_for(lambda: container(machine)["State"]["Health"]["Status"] == "healthy", "its health")


@pytest.mark.slow
def test_the_health_check_passes_under_a_prefix_which_makes_it_need_the_key(site):
    machine, chat = site.machine, site.servers["chat"]
    site.servers["chat"] = chat | {"args": chat["args"] | {"api-prefix": "/llm"}}
    site.converge()
    keyless = f"curl -s -o /dev/null -w '%{{http_code}}' 127.0.0.1:{chat['port']}/llm/health"
    assert machine.sh(keyless) == "401"
    wait_for(lambda: container(machine)["State"]["Health"]["Status"] == "healthy", "its health")
    assert KEY not in json.dumps(container(machine))
    site.servers["chat"] = chat
    site.deploy().succeeds()


def test_the_runtime_switches_either_way_and_rolls_back(site):
    machine = site.machine
    site.settings["llama_runtime"] = "systemd"
    assert "it leaves Docker" in site.converge().text
    assert machine.sh("docker ps --all --quiet") == ""
    assert machine.locked_kib("chat") > 130_000

    site.task("rollback").succeeds()
    assert container(machine)["State"]["Running"]
    assert "Paris" in ask(site)
    site.settings["llama_runtime"] = "docker"
    site.converge()
    assert "Paris" in ask(site)


@pytest.mark.slow
def test_a_failed_change_goes_back_and_a_broken_container_stops_nothing(site):
    machine = site.machine
    site.deploy().succeeds()
    site.servers["chat"]["known_answer"] = {"prompt": "Say hello.", "expect": "xylophone"}
    site.servers["chat"]["args"] = {"ctx-size": 256, "threads": 1}
    site.deploy().fails('did not say "xylophone"', '"chat" is serving again, and proven')

    del site.servers["chat"]["known_answer"]
    before = container(machine)["Id"]
    machine.write(OVERRIDE, "services: {server: {ulimits: {memlock: {soft: -1, hard: -1}}}}\n")
    site.deploy().fails("error setting rlimit type 8", "higher memlock limit than this host has")
    assert container(machine)["Id"] == before


@pytest.mark.slow
def test_a_container_that_has_the_capability_but_does_not_pass_it_on_fails_the_proof(site):
    site.deploy().succeeds()
    site.machine.write(OVERRIDE, "services: {server: {entrypoint: [/launch]}}\n")
    site.machine.sh("systemctl restart llama-chat")
    site.deploy().fails("it has locked 0 MiB", "from its Docker container", OVERRIDE)
    site.machine.sh(f"rm {OVERRIDE} && systemctl restart llama-chat")
    site.converge()


@pytest.mark.slow
def test_it_outlasts_a_crash_an_edit_a_restart_of_the_engine_and_a_reboot(site):
    machine = site.machine
    site.deploy().succeeds()
    for blow in (
        "pkill -KILL llama-server",
        "systemctl stop docker && systemctl start docker",
        None,
    ):
        before = container(machine)["Id"]
        machine.sh(blow) if blow else machine.reboot()
        wait_for(lambda: "Paris" in ask(site), "it to answer again")
        assert container(machine)["Id"] != before
    machine.sh("echo '# mine' >>/opt/llamastead/compose/chat/compose.yaml")
    assert "compose file was edited" in site.converge().text


@pytest.mark.slow
def test_an_update_has_an_image_of_its_own_and_the_old_one_goes_with_its_build(site):
    machine, lock, upstream = site.machine, site.folder.lock.read_bytes(), site.upstream
    site.deploy().succeeds()
    old = container(machine)["Config"]["Image"]
    with Upstream(cache.source()) as site.upstream:
        commit = site.upstream.commit(tag="v1.0.1")
        site.converge()
        new = container(machine)["Config"]["Image"]
        assert new.startswith(f"llamastead:{commit[:12]}-cpu-")
        site.task("rollback").succeeds()
        assert container(machine)["Config"]["Image"] == old
    site.upstream = upstream
    site.folder.lock.write_bytes(lock)
    site.settings["llama_rollback_depth"] = 0
    site.deploy().succeeds()
    site.task("prune").succeeds()
    assert machine.sh("docker image ls --format '{{.Repository}}:{{.Tag}}' llamastead") == old


@pytest.mark.slow
def test_odd_names_and_paths_stay_text_and_files_in_args_are_shown(site):
    machine, path = site.machine, "/root/a $HOME: 'b'/m.gguf"
    machine.write(path, cache.model().read_bytes())
    machine.write("/srv/plain.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}")
    args = {"chat-template-file": "/srv/plain.jinja"}
    site.servers["Two.b"] = server(model=path, args=args, known_answer=False, mlock=False)
    site.converge()
    props = machine.sh(f"curl -s http://127.0.0.1:{site.servers['Two.b']['port']}/props")
    assert json.loads(props)["model_path"] == path
    assert json.loads(props)["chat_template"].startswith("{% for m in messages %}")
    del site.servers["Two.b"]
    site.converge()
    assert machine.sh("docker ps --all --format '{{.Names}}'") == "llama-chat"


@pytest.mark.slow
def test_a_container_of_the_users_is_never_taken_over_and_outlasts_an_uninstall(site):
    machine = site.machine
    machine.sh(f"docker run --detach --network none --name llama-mine {BASE} sleep 9999")
    site.servers["mine"] = server()
    site.deploy().fails("Docker has a container llama-mine that we did not make")
    site.converge("tasks/uninstall.py")
    assert machine.sh("docker ps --all --format '{{.Names}} {{.State}}'") == "llama-mine running"
    assert machine.sh("docker image ls --quiet llamastead") == ""
    assert not machine.host.file("/opt/llamastead").exists


@pytest.mark.slow
def test_in_docker_it_gets_its_secrets_and_files_and_comes_back_from_a_sigterm_or_a_hang(site):
    machine = site.machine
    machine.write("/root/grammar", 'root ::= "Paris"\n', 0o600)
    args, env = {"grammar-file": "/root/grammar"}, {"TOKEN": {"env": "CHAT_KEY"}}
    site.servers["chat"] |= {"env": env, "args": site.servers["chat"]["args"] | args}
    site.settings["llama_stall_seconds"] = 6
    site.converge()
    assert f"TOKEN={KEY}" in machine.sh("tr '\\0' ' ' </proc/$(pgrep llama-server)/environ")
    assert KEY not in machine.sh("docker inspect llama-chat")

    def comes_back(before):
        wait_for(lambda: machine.unit("chat", "InvocationID") not in ("", before), "a restart")
        site.wait_until_healthy("chat")

    before = machine.unit("chat", "InvocationID")
    machine.sh("pkill -TERM llama-server")
    comes_back(before)
    before = machine.unit("chat", "InvocationID")
    with hung(machine, "chat"):
        comes_back(before)
    assert [each["kind"] for each in site.status()["findings"]] == ["stall"]
