"""The plan of a host that another one compiles for."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.formats.exported import parse_exported
from llamastead.formats.lock_file import HostPin
from llamastead.planning.build.builder import packages_for
from llamastead.planning.hardware.system import check_system
from llamastead.planning.like_hosts import builder_hints
from llamastead.planning.plan import make_plan
from llamastead.settings.host import read_settings
from tests.unit.hosts import PINS, cards, plan, survey, system, toolkit, working
from tests.unit.planning.capacity.test_budget import said

SKYLAKE = "pni ssse3 sse4_1 sse4_2 popcnt avx f16c fma avx2 bmi2"
SKYLAKE += " avx512f avx512cd avx512vl avx512dq avx512bw"
DOWN = Refused("that host cannot be reached.", "Start desk.")


def target(sections=None, builder=None, locked=None, **data):
    data = {"llama_builder": "desk", "llama_servers": {"chat": {"model": "o/r:Q8_0"}}} | data
    theirs = builder if isinstance(builder, Refused) else survey(builder)
    return make_plan(read_settings(data), survey(sections), PINS, {}, builder=theirs, locked=locked)


def has(build):
    return {f"build {build.folder}": "--port", f"build-record {build.folder}": build.record}


def turned_on(build):
    return {each[7:-3] for each in build.cmake if each[:7] == "-DGGML_" and each[-3:] == "=ON"}


def test_the_build_is_for_the_targets_cpu_and_has_the_name_of_a_local_one():
    old = {"cpu-flags": "pni ssse3 sse4_1 sse4_2 popcnt avx"}
    build = target(old, {"cpu-flags": SKYLAKE, "cores": "7"}).build
    assert turned_on(build) == {"CCACHE", "SSE42", "AVX"}
    assert {"-DGGML_NATIVE=OFF", "-DGGML_AVX2=OFF", "-DGGML_FMA=OFF"} <= {*build.cmake}
    assert (build.folder, build.jobs) == (plan(old).build.folder, 7)
    assert "AVX512" in turned_on(target({"cpu-flags": SKYLAKE}, old).build)
    assert "AVX512" not in turned_on(target({"cpu-flags": SKYLAKE[:-9]}).build)


def test_cuda_suits_the_targets_card_and_only_the_builder_gets_it():
    planned = target(working("580.65.06", "1c03", "6.1"), toolkit("13.3") | cards("2204"))
    assert (planned.cuda.version, planned.build.architectures) == ("12.9", ("61",))
    assert planned.packages.missing == ("ca-certificates", "curl", "openssl", "libgomp1")
    assert planned.packages.downloads == ()
    theirs = packages_for(planned.order, survey(), check_system(read_settings({}), survey()))
    assert {"cmake", "g++"} <= {*theirs.missing}
    assert not any("nvidia" in name or "cuda" in name for name in theirs.missing)
    assert "cuda-12.9" in theirs.tools[0].folder


def test_the_lock_files_cuda_outranks_that_of_a_build_that_is_there():
    host = working("580.65.06")
    host |= has(target(host, nvidia_cuda="12.9").build)
    assert target(host).cuda.version == "12.9"
    assert target(host, locked=HostPin(cards=("10de:2204",), cuda="13.3")).cuda.version == "13.3"


def test_only_a_driver_brings_a_compiler():
    missing = target(cards("2204")).packages.missing
    assert any("dkms" in name for name in missing)
    assert not {"cmake", "ninja-build", "ccache", "nvidia-cuda-toolkit"} & {*missing}


@pytest.mark.parametrize("data", [{}, {"nvidia_cuda": "/opt/cuda"}])
def test_a_builder_that_is_down_stops_only_a_host_that_lacks_its_build(data):
    host = working("580.65.06")
    build = target(host, toolkit("13.3", "/opt/cuda"), **data).build
    assert "from desk: that host cannot be reached" in said(target(host, DOWN, **data))
    again = target(host | has(build), DOWN, **data)
    assert (again.problems, again.order, again.build.folder) == ([], None, build.folder)
    assert target(host | has(build), DOWN, llama_cmake_args="-DX=1", **data).problems


@pytest.mark.parametrize(
    ("own", "builder", "cause"),
    [
        ("Debian 13", "Debian 12", ""),
        ("Proxmox VE 9", "Ubuntu 24.04", ""),
        ("Debian 12", "Debian 13", "need glibc 2.41"),
        ("Ubuntu 22.04", "Debian 12", "has glibc 2.35"),
    ],
)
def test_a_builders_system_may_be_older_but_not_newer(own, builder, cause):
    planned = target(system(own), system(builder))
    assert bool(planned.problems) == bool(cause)
    assert cause in said(planned)


def test_a_builder_that_cannot_do_it_is_refused_with_the_reason():
    amd = {"pci": "0000:03:00.0 0x030000 0x1002 0x744c amdgpu group=render"}
    assert "cannot build the Vulkan back end" in said(target(amd, system("Debian 12")))
    assert "on riscv64 is not supported" in said(target({}, {"machine": "riscv64"}))
    assert "its own CPU" in said(target(llama_cmake_args="-DGGML_NATIVE=ON"))
    full = {"disk /var/cache/llamastead": "7 10 4096 writable"}
    assert "on its builder desk, the disk of" in said(target({}, full))


def test_a_twins_own_build_is_taken_unless_its_cpu_has_more():
    build = plan().build
    assert "compile nothing" in said(target({}, has(build)))
    more = {"cpu-flags": "fpu sse4_2 avx avx2 xop"}
    assert "compile nothing" not in said(target({}, has(build) | more))


def test_like_hosts_are_told_which_of_them_could_compile_for_the_rest():
    plans = {"a": plan({"cores": "2"}), "b": plan(), "c": plan({"cpu-flags": "avx"}), "d": target()}
    plans |= {"e": plan(system("Debian 12")), "f": plan(has(plan().build))}
    ((name, hint),) = builder_hints(plans)
    assert name == "a"
    assert '"llama_builder" to "b"' in hint.reason


@given(st.text(max_size=12), st.text(max_size=12))
def test_a_builders_list_names_nothing_outside_the_build(name, link):
    for files, links in ((f"{'a' * 64} 1 {name} /x", ""), (f"{'a' * 64} 1 f /x", f"{name} {link}")):
        try:
            found = parse_exported(files, links)
        except Refused:
            continue
        names = [*(file.name for file in found.files), *found.links, *found.links.values()]
        assert not any("/" in each or each[0] in ".-" or " " in each for each in names)


@pytest.mark.parametrize("links", ["l ../f", "l /etc/shadow", "f f", "options.new f", "l gone"])
def test_a_link_must_lead_to_a_file_of_the_build(links):
    assert parse_exported(f"{'a' * 64} 1 f /a b", "l f").links == {"l": "f"}
    with pytest.raises(Refused, match="cannot be copied"):
        parse_exported(f"{'a' * 64} 1 f /x", links)
