"""A real model with layers on two workers, each host in a network namespace of its own."""

import copy
import json
import re

import pytest

from tests.lab.client import Client, complete
from tests.lab.cluster import WORKERS, cluster
from tests.lab.fleet import Fleet, hosts_said
from tests.lab.folder import Folder
from tests.lab.images import import_base
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import Site, server
from tests.lab.waiting import wait_for

slow = pytest.mark.slow
CACHE = "/var/cache/llamastead/worker"
DIAL = 'exec 3<>"/dev/tcp/$0/$1" && echo open && timeout 5 head -n 1 <&3; true'


@pytest.fixture(scope="module")
def deployed(first_deploy, tmp_path_factory):
    with cluster(first_deploy[0], tmp_path_factory.mktemp("workers")) as (fleet, network):
        yield fleet, network, fleet.converge()[0]


@pytest.fixture
def fleet(deployed):
    fleet = deployed[0]
    before = {name: copy.deepcopy((s.servers, s.settings)) for name, s in fleet.sites.items()}
    yield fleet
    for name, site in fleet.sites.items():
        site.servers, site.settings = before[name]


def answers(fleet):
    den = fleet["den"]
    return complete(den.servers["chat"]["port"], address=den.machine.address)


def client(fleet):
    return Client(fleet["den"].servers["chat"]["port"], address=fleet["den"].machine.address)


def status(fleet, *flags):
    ran = fleet.save().llamastead("status", "--json", *flags)
    assert "Traceback" not in ran.stderr, ran.stderr
    return json.loads(ran.stdout)


def at_fault(fleet):
    findings = status(fleet, "--limit", "den")["den"]["findings"]
    causes = "".join(each["cause"] for each in findings if each["kind"] == "worker")
    return re.findall(r"its worker (\w+) cannot be used", causes)


def commits(fleet):
    """Of the programs that are running."""
    ask = "readlink /proc/$(pgrep -x 'llama-server|ggml-rpc-server')/exe"
    return {site.machine.sh(ask).split("/")[-2][:12] for site in fleet.sites.values()}


def test_each_worker_holds_a_share_and_the_model_answers(deployed):
    fleet, _, ran = deployed
    assert "Paris" in fleet["den"].ask("chat")
    held = {n: int(mib) for n, mib in re.findall(r"Its worker (\w+) holds (\d+) MiB", ran.text)}
    assert held.keys() == {*WORKERS}
    for name, mib in held.items():
        said = fleet[name].machine.sh("grep RssAnon /proc/$(pgrep -x ggml-rpc-server)/status")
        assert int(said.split()[1]) / 1024 > mib > 10
        assert f'{name}: is a worker for "chat" on den.' in ran.text
    hosts = status(fleet)
    assert [host["problems"] for host in hosts.values()] == [[], [], []]
    assert hosts["den"]["servers"]["chat"]["workers"] == [*WORKERS]


def test_nothing_but_the_server_reaches_a_worker(deployed):
    fleet, network, _ = deployed
    den, attic, stranger = fleet["den"].machine, fleet["attic"].machine, network.port()

    def from_stranger(address, port):
        return stranger.run("bash", "-c", DIAL, address, port)

    # All that listens on the worker's host is its own sshd and ours.
    ports = re.findall(
        r"(?m)^ *\d+: \w+:(\w+) \S+ 0A", attic.sh("cat /proc/net/tcp /proc/net/tcp6")
    )
    assert {int(port, 16) for port in ports} == {attic.port, 7022}
    assert from_stranger(attic.address, 7022).startswith("open\nSSH-2.0")
    assert from_stranger(attic.address, 8022) == from_stranger(den.address, 7023) == ""
    ssh = "ssh -F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=no"
    ssh += f" -o UserKnownHostsFile=/dev/null -i {attic.key} -p 7022"
    for user in ("llamastead-worker", "root"):
        said = stranger.run("sh", "-c", f"{ssh} {user}@{attic.address} true 2>&1; true")
        assert "Permission denied (publickey)" in said

    # Nor do the other users of either host.
    as_ada = f"runuser -u ada -- bash -c '{DIAL}'"
    assert attic.sh(f"{as_ada} 127.0.0.1 7022").startswith("open\nSSH-2.0")
    for endpoint in fleet["den"].option("chat", "--rpc").split(","):
        assert "only for llamastead" in den.sh(f"{as_ada} {endpoint.replace(':', ' ')}")
    for machine, key in ((den, "links"), (attic, "worker")):
        for user in ("ada", "llamastead"):
            assert machine.host.run(f"runuser -u {user} cat /etc/llamastead/{key}/key").failed
    assert answers(fleet)


@slow
def test_a_worker_without_its_own_network_is_refused(fleet):
    attic, den = fleet["attic"].machine, fleet["den"]
    path = "/etc/systemd/system/llamastead-worker@.service.d/mine.conf"
    attic.write(path, "[Service]\nPrivateNetwork=no\n")
    attic.sh("systemctl daemon-reload")
    before = den.invocations()
    try:
        den.servers["chat"]["args"]["ctx-size"] = 768
        fleet.deploy("-y").fails("its worker attic", "no network namespace", "turn on nesting")
    finally:
        attic.sh(f"rm -r {path.rpartition('/')[0]} && systemctl daemon-reload")
    assert den.invocations() == before


@slow
def test_it_comes_back_when_a_killed_or_rebooted_worker_does(fleet):
    with client(fleet) as asking:
        wait_for(lambda: asking.answers, "the first answer")
        for lose in (lambda m: m.sh("pkill -KILL -x ggml-rpc-server"), lambda m: m.reboot()):
            before = fleet["den"].invocations()
            lose(fleet["attic"].machine)
            wait_for(lambda was=before: fleet["den"].invocations() != was, "a restart")
            wait_for(lambda: answers(fleet) and asking.answers[-1][1], "it to answer again")
    assert len(asking.outages) == 2
    assert "Paris" in fleet["den"].ask("chat")
    assert "the worker attic is gone" in fleet.save().llamastead("logs", "chat", "-n", "5000").text
    said = fleet.folder.llamastead("status").text
    assert "it logged: the worker attic is gone" in said
    assert "llama.cpp crashed" not in said
    fleet.converge()


@slow
def test_it_never_runs_without_a_worker_and_survives_a_power_cut_in_either_order(fleet):
    den, shed = fleet["den"].machine, fleet["shed"].machine
    health = f"curl -sf -m 2 http://127.0.0.1:{fleet['den'].servers['chat']['port']}/health"
    # No request is needed for it to notice.
    shed.cut_power()
    wait_for(lambda: den.host.run(health).failed, "it to stop")
    assert at_fault(fleet) == ["shed"]
    assert "its worker shed cannot be reached" in fleet.deploy("-y").fails().text

    den.cut_power()
    wait_for(lambda: not fleet["attic"].running("ggml-rpc-server")(), "its memory to be freed")
    den.power_on()
    wait_for(lambda: int(den.unit("chat", "NRestarts")) > 0, "a start to fail")
    assert not answers(fleet)
    shed.power_on()
    wait_for(lambda: answers(fleet), "the server, which came up first")

    den.cut_power()
    den.power_on()
    wait_for(lambda: answers(fleet), "the server, which came up last")
    assert "Paris" in fleet["den"].ask("chat")
    fleet.converge()


@slow
def test_a_restart_uses_the_tensor_cache_but_no_file_that_was_cut_short(fleet):
    shed = fleet["shed"].machine
    file, size = shed.sh(f"find {CACHE} -type f -size +10M -printf '%p %s'").split()

    def sent():
        before = shed.link.received()
        assert "proven" in fleet.save().llamastead("restart", "chat").succeeds().text
        return shed.link.received() - before

    cached = sent()
    shed.sh(f"truncate -s 12M {file}")
    assert sent() - cached == pytest.approx(int(size), rel=0.1)
    assert shed.sh(f"stat -c %s {file}") == size


@slow
def test_an_update_switches_all_together_and_a_failure_on_a_worker_takes_all_back(fleet):
    upstream, (old,) = fleet["den"].upstream, commits(fleet)
    for name in WORKERS:
        fleet[name].settings["llama_builder"] = "den"
    fleet.converge()

    # This worker starts, and dies at its first graph.
    source = upstream.folder / "ggml/src/ggml-rpc/ggml-rpc.cpp"
    sound = source.read_text()
    source.write_text(re.sub(r"(bool rpc_server::graph_compute\(.*\{)", r"\1 abort();", sound))
    upstream.commit(tag="v1.0.1")
    fleet.save().llamastead("update").succeeds()
    fleet.deploy("-y", "--limit", "den").fails("is not in this run", "Add attic,shed to --limit")
    fleet.deploy("-y").fails("the worker attic is gone", '"chat" is serving again, and proven')
    assert commits(fleet) == {old}

    source.write_text(sound)
    new = upstream.commit(tag="v1.0.2")[:12]
    fleet.save().llamastead("update").succeeds()
    with client(fleet) as asking:
        fleet.converge("--no-wait")
    assert commits(fleet) == {new}
    assert len(asking.outages) == 1

    fleet.folder.deploy(file="tasks/prune.py").succeeds()
    fleet.folder.deploy("-y", "--serial", file="tasks/rollback.py").succeeds()
    assert commits(fleet) == {old}
    assert "Paris" in fleet["den"].ask("chat")
    fleet.converge()
    fleet.deploy("-y", "--data", "llama_retry=true").succeeds()
    assert commits(fleet) == {new}


def wait_until_idle(fleet):
    fleet["den"].machine.wait_until_stopped("chat")
    workers = [fleet[name] for name in WORKERS]
    wait_for(lambda: not any(w.running("ggml-rpc-server")() for w in workers), "the workers to end")


@slow
def test_bench_a_limit_and_idle_stop_work(fleet):
    bench = ("bench", "chat", "--depth", "32", "--tokens", "8", "--runs", "3", "--json")
    assert "den" in json.loads(fleet.save().llamastead(*bench).succeeds().stdout)
    fleet.folder.llamastead("tune", "chat", "--yes").fails("leads to its workers")

    fleet["den"].servers["chat"]["idle_stop"] = "10s"
    fleet.deploy("-y", "--limit", "den").succeeds()
    wait_until_idle(fleet)
    assert status(fleet)["den"]["problems"] == []
    assert "Paris" in fleet["den"].ask("chat")
    fleet.deploy("-y").succeeds()
    wait_until_idle(fleet)  # or its stop could fall within the run that must change nothing
    fleet.converge()


@slow
def test_a_worker_is_removed_only_when_no_server_uses_it_and_an_uninstall_leaves_nothing(fleet):
    fleet.converge()
    del fleet["den"].servers["chat"]["workers"][1]
    fleet.deploy("-y", "--limit", "shed").fails('"chat" still has layers on it')
    assert answers(fleet)
    ran, _ = fleet.converge("--serial")
    assert hosts_said(ran)["shed"] == "changed"
    left = "find /etc /opt /var/cache -path '*llamastead*worker*' -o -path '*llamastead*link*'"
    assert fleet["shed"].machine.sh(left) == ""
    assert "Paris" in fleet["den"].ask("chat")

    fleet.folder.deploy(file="tasks/uninstall.py").succeeds()
    for site in fleet.sites.values():
        assert site.machine.sh(f"{left}; grep llamastead /etc/passwd; true") == ""
        assert "llamastead" not in site.machine.sh("systemctl list-sockets")


@slow
def test_a_server_in_docker_has_a_worker_that_began_bare(tmp_path, lab_hub, lab_upstream):
    with Machine("den", nesting=True) as main, Machine("attic", nesting=True) as worker:
        parts = (Folder(tmp_path / "folder"), lab_hub, lab_upstream)
        chat = server(workers=[{"host": "attic", "threads": 1}])
        den = Site(main, *parts, {"chat": chat}, {"llama_runtime": "docker"})
        attic = Site(worker, *parts, {}, {"llama_builder": "den", "llama_worker_port": free_port()})
        fleet = Fleet(den.folder, {"den": den, "attic": attic})
        fleet.save().deploy(file="tasks/packages.py").succeeds()
        import_base(main)
        assert "Its worker attic holds" in fleet.converge()[0].text

        before = den.invocations()
        worker.sh("pkill -KILL -x ggml-rpc-server")
        wait_for(lambda: den.invocations() != before, "a restart")
        den.wait_until_healthy("chat")
        assert "Paris" in den.ask("chat")
