"""One host compiles for others, which get no compiler."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.lab import cache
from tests.lab.fleet import Fleet, hosts_said
from tests.lab.images import import_base
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.simulated import QUICK_BUILD, Card, Gpus, give_toolkit
from tests.lab.site import Site, server

slow = pytest.mark.slow
BUILDS = "/opt/llamastead/builds"
NEHALEM = "fpu cx8 cmov mmx fxsr sse sse2 pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm"


@pytest.fixture
def add(site, tmp_path):
    """Adds a bare host to a fleet in which "desk" is the shared host, and its builder."""
    fleet = Fleet(site.folder, {"desk": site})
    site.settings["llama_take_over"] = True  # it was deployed under another name
    with ExitStack() as stack:

        def add(name, **options):
            machine = stack.enter_context(Machine(name, **options))
            parts = (machine, site.folder, site.hub, site.upstream)
            fleet.sites[name] = Site(*parts, {"chat": server()}, {"llama_builder": "desk"})
            return fleet

        yield add


def has_no_compiler(machine):
    return machine.sh("command -v gcc cc g++ cmake nvcc ninja git; true") == ""


def test_a_twin_gets_its_builders_own_build_and_needs_it_no_more(add):
    fleet = add("twin")
    desk, twin = fleet["desk"], fleet["twin"]
    fleet.deploy("-y", "--limit", "twin").fails("from desk", "Add desk to --limit")
    assert fleet.folder.plan()["twin"]["build"]["builder"] == "desk"

    ran, _ = fleet.converge()
    assert "Paris" in twin.ask("chat")
    assert has_no_compiler(twin.machine)
    assert "compile nothing" in ran.text
    program = twin.machine.arguments("chat")[0]
    assert desk.machine.host.file(program).sha256sum == twin.machine.host.file(program).sha256sum

    twin.servers["chat"]["args"]["ctx-size"] = 768
    desk.settings["ssh_port"] = free_port()
    said = hosts_said(fleet.deploy("-y").fails())
    assert (said["desk"][:11], said["twin"]) == ("unreachable", "changed")
    assert twin.option("chat", "--ctx-size") == "768"


@slow
def test_an_older_cpu_gets_a_build_with_none_of_the_instructions_that_it_lacks(add):
    fleet = add("old")
    old = fleet["old"].machine
    real = Path("/proc/cpuinfo").read_text()
    assert " avx2 " in real
    old.write("/lab/cpuinfo", re.sub(r"(?m)^(flags\s*:).*", rf"\1 {NEHALEM}", real))
    old.sh("mount --bind /lab/cpuinfo /proc/cpuinfo")
    fleet.converge()
    assert has_no_compiler(old)

    def on_nehalem(site):
        """qemu raises SIGILL where that CPU would."""
        site.machine.write("/lab/qemu", Path("/usr/bin/qemu-x86_64-static").read_bytes(), 0o755)
        bench = site.machine.arguments("chat")[0].replace("llama-server", "llama-bench")
        options = f"-m {site.model_path('chat')} -p 4 -n 1 -r 1 -t 1 --no-warmup"
        return site.machine.host.run(f"ulimit -c 0; /lab/qemu -cpu Nehalem {bench} {options}; true")

    assert "tg1" in on_nehalem(fleet["old"]).stdout
    assert "Illegal instruction" in on_nehalem(fleet["desk"]).stderr
    (folder,) = (old.root / BUILDS[1:]).iterdir()
    for file in (file for file in folder.glob("l*") if not file.is_symlink()):
        code = cache.run("objdump", "-d", "--no-show-raw-insn", file)
        assert not re.search(r"%[yz]mm|\t(v[a-z0-9]+ .*%xmm|(pext|pdep|shlx|mulx|andn) )", code)


@slow
def test_like_hosts_share_one_build_through_updates_faults_and_a_rollback(add, fork):
    add("one")
    fleet = add("two", nesting=True)
    desk, one, two = (fleet[name] for name in ("desk", "one", "two"))
    desk.servers = {}
    fleet.converge()
    first = one.machine.arguments("chat")[0]

    new = fork.commit(tag="v1.0.1")[:12]
    fleet.save().llamastead("update").succeeds()
    # What the builder sends is not what it has listed.
    desk.machine.write("/usr/local/bin/gzip", "#!/bin/sh\ntr a b | /usr/bin/gzip\n", 0o755)
    before = one.invocations()
    try:
        fleet.deploy("-y").fails("with another SHA-256", "No server was touched")
    finally:
        desk.machine.sh("rm /usr/local/bin/gzip")
    assert one.invocations() == before

    fleet.converge()
    assert len(desk.machine.sh(f"ls -d /var/cache/llamastead/exports/{new}*").split()) == 1
    assert desk.machine.sh(f"cat /var/log/llamastead/export-{new}* | grep -c '== Compiling'") == "1"
    assert one.machine.arguments("chat")[0] == two.machine.arguments("chat")[0] != first

    fleet.folder.deploy(file="tasks/prune.py").succeeds()
    assert desk.machine.sh("ls /var/cache/llamastead/exports")
    fleet.folder.deploy("-y", "--limit", "one", file="tasks/rollback.py").succeeds()
    assert one.machine.arguments("chat")[0] == first
    fleet.converge()

    two.settings["llama_runtime"] = "docker"
    fleet.save().deploy("-y", "--limit", "two", file="tasks/packages.py").succeeds()
    import_base(two.machine)
    fleet.converge("--limit", "two")
    assert "Paris" in two.ask("chat")
    assert has_no_compiler(two.machine)


@slow
@pytest.mark.parametrize("fresh", ["bookworm"], indirect=True)
def test_a_newer_system_is_refused_as_a_builder_in_the_plan(fresh, site):
    fresh.settings["llama_builder"] = "desk"
    fresh.others["desk"] = site.machine.ssh_data() | site.data()
    before = fresh.machine.snapshot()
    fresh.save().llamastead("plan").fails("glibc 2.41", "has glibc 2.36", "an older one")
    assert fresh.machine.snapshot() == before


@slow
def test_a_builder_with_no_card_builds_for_a_server_and_two_workers_on_cards(fresh):
    desk, fleet = fresh.machine, Fleet(fresh.folder, {"desk": fresh})
    fresh.servers = {}
    give_toolkit(desk)
    with ExitStack() as stack:
        gpus = {}
        for name, mib in {"den": 2048, "attic": 4096, "shed": 2048}.items():
            machine = stack.enter_context(Machine(name, nesting=True))
            gpus[name] = Gpus(machine, Card(mib=mib), toolkit=False)
            settings = {"llama_builder": "desk", "llama_cmake_args": QUICK_BUILD}
            settings["llama_worker_port"] = free_port()
            fleet.sites[name] = Site(machine, fresh.folder, fresh.hub, fresh.upstream, {}, settings)
        den = fleet["den"]
        den.servers["chat"] = server(workers=["attic", "shed"])
        ran, _ = fleet.converge()

        assert "Paris" in den.ask("chat")
        assert "On CUDA0 of attic, CUDA0 of shed, CUDA0 (31/31 layers)" in ran.text
        attic, shed, own = map(int, den.option("chat", "--tensor-split").split(","))
        assert attic > shed > 0 < own
        assert len(desk.sh("ls /var/cache/llamastead/exports").split()) == 1
        assert not desk.host.exists("nvidia-smi")
        for name, each in gpus.items():
            assert each.used()[0] > 130, name
            assert has_no_compiler(each.machine)
            assert BUILDS in each.machine.sh(f"ldd {BUILDS}/*/llama-server | grep libcublasLt")

        # A worker whose card is gone lends no RAM in its place.
        gpus["attic"].fail_to_start(100)
        fleet["attic"].machine.sh("pkill -x ggml-rpc-server")
        said = fleet.save().llamastead("status", "--limit", "den").fails().text
        assert "its worker attic cannot be used" in said
        assert "unknown device: CUDA0" in said
        gpus["attic"].fail_to_start(0)
        den.wait_until_healthy("chat")
        fleet.converge()
