"""The choice of driver and CUDA for each card on each system, and the limits that it keeps."""

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from llamastead.base.versions import numbers
from llamastead.data.tables import table
from llamastead.formats.lock_file import HostPin
from tests.unit import support_table
from tests.unit.hosts import (
    SYSTEMS,
    cards,
    kernel,
    packages,
    plan,
    refusal,
    system,
    toolkit,
    working,
)

OLD = {"1380": "50", "13c2": "52", "15f8": "60", "1c03": "61", "1db4": "70"}
MIDDLE = {"1e04": "75", "20b0": "80", "2204": "86", "24dc": "86", "2684": "89", "2330": "90"}
BLACKWELL = {"2901": "100", "2b85": "120", "2d04": "120"}
ARCHITECTURES = OLD | MIDDLE | BLACKWELL
# For each of those three groups: driver's source, branch and module; CUDA's source, release, g++.
EXPECTED = {
    "Debian 12": (
        "debian 535 proprietary archive 12.9 g++",
        "debian 535 proprietary archive 12.9 g++",
        "nvidia 580 open nvidia 13.3 g++",
    ),
    "Debian 13": (
        "debian 550 proprietary debian 12.4 g++-13",
        "debian 550 open debian 12.4 g++-13",
        "nvidia 595 open nvidia 13.3 g++",
    ),
    "Ubuntu 22.04": (
        "ubuntu 580 proprietary archive 12.9 g++",
        *["ubuntu 580 open archive 13.3 g++"] * 2,
    ),
    "Ubuntu 24.04": (
        "ubuntu 580 proprietary archive 12.9 g++",
        *["ubuntu 580 open archive 13.3 g++"] * 2,
    ),
    "Ubuntu 26.04": (
        "ubuntu 580 proprietary archive 12.9 g++-14",
        *["ubuntu 580 open archive 13.3 g++"] * 2,
    ),
    "Proxmox VE 8": (
        "nvidia 580 proprietary nvidia 12.9 g++",
        *["nvidia 580 open nvidia 13.3 g++"] * 2,
    ),
    "Proxmox VE 9": (
        "run 580 proprietary archive 12.9 g++",
        *["nvidia 595 open nvidia 13.3 g++"] * 2,
    ),
}
NVIDIAS_LINE = "deb https://mirror.example/compute/cuda/repos/debian13/x86_64/ /"
USERS_REPOSITORY = {"source /etc/apt/sources.list.d/cuda.list": NVIDIAS_LINE}


def choice(planned):
    assert planned.problems == []
    driver, cuda = planned.driver, planned.cuda
    words = (driver.source, driver.branch, driver.module, cuda.source, cuda.version, cuda.compiler)
    return " ".join(map(str, words))


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("device", ARCHITECTURES)
def test_each_generation_on_each_system(device, name):
    planned = plan(system(name) | cards(device))
    assert choice(planned) == EXPECTED[name][(device not in OLD) + (device in BLACKWELL)]
    assert f"-DCMAKE_CUDA_ARCHITECTURES={ARCHITECTURES[device]}-real" in planned.build.cmake
    assert f"-DCMAKE_CUDA_COMPILER={planned.cuda.nvcc}" in planned.build.cmake
    assert planned.servers[0].placement.devices == ("CUDA0",)


def test_the_manuals_table_is_what_the_planner_chooses():
    assert support_table.PAGE.read_text() == support_table.updated_page(), 'run "make docs"'


# The limits, written out apart from the product's tables.
MOST_GCC = {"12.0": 12, "12.4": 13, "12.6": 13, "12.8": 14, "12.9": 14}
MOST_GCC |= {"13.0": 15, "13.1": 15, "13.3": 15, "13.4": 16, "13.5": 16}
OWN_GCC = dict(zip(SYSTEMS, (12, 14, 11, 13, 15, 12, 14), strict=True))
OWN_GLIBC = dict(zip(SYSTEMS, (36, 41, 35, 39, 43, 36, 41), strict=True))
RELEASES = ["570.211", "580.65.06", "580.119.02", "580.142", "580.196.07", "590.48.01", "595.84"]
RELEASES += ["535.261.03", "550.163.01", "620.70.06"]


def builds_for(driver, series):
    if series >= (7, 1) and driver[0] == 580:
        return driver >= (580, 159, 4)
    if series >= (7, 0):
        return driver >= (580, 142) and driver[0] != 590
    return series < (6, 17) or driver >= (580, 82)


def often(usual, others):
    return st.sampled_from([usual] * len(others) + list(others))


@settings(max_examples=1200)
@given(
    name=st.sampled_from(list(SYSTEMS)),
    devices=st.lists(st.sampled_from(list(ARCHITECTURES)), min_size=1, max_size=3),
    series=often(None, ["6.8", "6.14", "6.17", "7.0", "7.1"]),
    wanted=often("auto", ["535", "550", "570", "580", "590", "595", "620", "580.119.02", "470"]),
    cuda=often("auto", ["12.4", "12.8", "12.9", "13.0", "13.1", "13.2", "13.3", "13.5"]),
    installed=st.lists(st.sampled_from([*MOST_GCC, "13.2", "11.8"]), max_size=2),
    kept=often(None, RELEASES[:4]),
    offered=st.none() | st.lists(st.sampled_from(RELEASES), max_size=3),
    locked=often(None, [550, 580, 595]),
    locked_cuda=often(None, ["12.4", "13.1", "13.2"]),
)
def test_every_accepted_plan_keeps_the_limits(
    name, devices, series, wanted, cuda, installed, kept, offered, locked, locked_cuda
):
    host = system(name) | cards(*devices) | (kernel(f"{series}.1-1-generic") if series else {})
    for release in installed:
        host |= toolkit(release)
    if kept:
        devices = devices[:1]
        host |= working(kept, devices[0], f"{int(ARCHITECTURES[devices[0]]) / 10}")
    ids = tuple(sorted(f"10de:{device}" for device in devices))
    pin, candidates = HostPin(cards=ids, driver=locked, cuda=locked_cuda), {}
    while True:  # as a deploy does: ask apt, and plan again
        planned = plan(
            host, locked=pin, candidates=candidates, nvidia_driver=wanted, nvidia_cuda=cuda
        )
        questions = [q for q in planned.packages.questions if q not in candidates]
        if offered is None or not questions:
            break
        candidates |= dict.fromkeys(questions, tuple(f"{release}-1" for release in offered))
    event("refused" if planned.problems else planned.driver.source)
    if planned.problems:
        assert all(problem.cause and problem.fix for problem in planned.problems)
        return

    driver, version = numbers(planned.driver.version), planned.cuda.version
    codes = [int(ARCHITECTURES[device]) for device in devices]
    assert driver[: len(numbers(wanted))] == numbers(wanted)
    if planned.driver.action == "install":
        assert not kept or wanted != "auto"
        assert min(codes) >= 75 or (planned.driver.module == "proprietary" and driver[0] <= 580)
        assert max(codes) < 100 or (planned.driver.module == "open" and driver >= (570, 86))
        assert driver[0] < 620 or planned.driver.module == "open"
        assert builds_for(driver, numbers(host["kernel"])[:2])
        assert (
            offered is None or planned.driver.source == "run" or planned.driver.version in offered
        )

    assert version != "13.2"
    assert cuda in ("auto", version)
    assert driver >= ((580,) if numbers(version) >= (13, 0) else (525, 60, 13))
    assert min(codes) >= 75 or numbers(version) < (13, 0)
    assert max(codes) < 100 or numbers(version) >= (12, 8)
    gcc = int(planned.cuda.compiler.partition("-")[2] or OWN_GCC[name])
    assert gcc <= MOST_GCC[version]
    clashing = {"sinpi", "cospi"} if OWN_GLIBC[name] >= 41 and numbers(version) < (13, 0) else set()
    clashing |= {"rsqrt"} if OWN_GLIBC[name] >= 42 and numbers(version) < (13, 2) else set()
    patched = {function for tool in planned.packages.tools for function in tool.patches}
    assert patched == clashing or planned.cuda.source == "debian"
    assert (planned.cuda.cmake != "cmake") == (name == "Ubuntu 22.04" and version >= "13")
    # NVIDIA's repository beside another driver would replace it at the next upgrade.
    assert planned.cuda.source != "nvidia" or planned.driver.source == "nvidia"


def test_mixed_cards_share_what_suits_the_oldest():
    planned = plan(system("Proxmox VE 9") | cards("2204", "1b38", "2204"))
    assert choice(planned) == "run 580 proprietary archive 12.9 g++"
    assert planned.build.architectures == ("61", "86")


@pytest.mark.parametrize(
    ("sections", "overrides", "expected"),
    [
        (cards("1c03") | kernel("6.17.8+bpo-amd64"), {}, "run 580 proprietary archive 12.9 g++"),
        (cards("2204") | kernel("6.17.8+bpo-amd64"), {}, "nvidia 595 open nvidia 13.3 g++"),
        (
            cards("2204") | {"kernel": "7.3.0-microvm", "installed-kernels": ""},
            {},
            "debian 550 open debian 12.4 g++-13",
        ),
        (
            cards("2204") | {"kernel": "7.0.1-amd64", "installed-kernels": ""},
            {},
            "nvidia 595 open nvidia 13.3 g++",
        ),
        (cards("2204"), {"nvidia_cuda": 13.3}, "nvidia 595 open nvidia 13.3 g++"),
        (cards("2204"), {"nvidia_cuda": "12.8"}, "debian 550 open archive 12.8 g++"),
        (cards("2204"), {"nvidia_driver": 580}, "run 580 open archive 13.3 g++"),
        (cards("2204"), {"nvidia_driver": 630}, "nvidia 630 open nvidia 13.3 g++"),
        (cards("2204") | USERS_REPOSITORY, {}, "nvidia 595 open nvidia 13.3 g++"),
        (working("595.84") | USERS_REPOSITORY, {}, "host 595 open nvidia 13.3 g++"),
        (working("595.84", "2b85", "12.0") | toolkit("13.2"), {}, "host 595 open archive 13.3 g++"),
        (
            working("570.169", "2b85", "12.0") | toolkit("12.9"),
            {},
            "host 570 open archive 12.9 g++",
        ),
        (system("Ubuntu 24.04") | working("550.120"), {}, "host 550 open archive 12.9 g++"),
        (
            system("Ubuntu 26.04") | working("595.84") | toolkit("13.1"),
            {},
            "host 595 open archive 13.3 g++",
        ),
    ],
)
def test_kernels_overrides_and_kept_drivers_steer_the_choice(sections, overrides, expected):
    assert choice(plan(sections, **overrides)) == expected


@pytest.mark.parametrize(
    ("sections", "overrides", "phrase"),
    [
        (cards("1180"), {}, "Kepler or older"),
        (cards("2204"), {"nvidia_compute_capability": 12}, 'or set it to "8.6"'),
        (cards("1c03", "2b85"), {}, "a host can load only one of them.\nTake one card out"),
        (cards("2b85"), {"nvidia_driver": 550}, "needs driver 570 or newer"),
        (cards("1c03"), {"nvidia_driver": "595.84"}, "needs driver 580 or older"),
        (working("580.65.06", "1c03", "6.1"), {"nvidia_driver": 595}, "580 or older"),
        (cards("2204"), {"nvidia_driver": 560}, 'to "550" or "580" or "590" or "595"'),
        (cards("1c03"), {"nvidia_driver": 560}, 'to "550" or "580" or "auto"'),
        (cards("2204") | kernel("7.0.1-amd64"), {"nvidia_driver": 590}, "does not build for"),
        (cards("2204"), {"nvidia_driver": 550, "nvidia_cuda": "13.3"}, "needs driver 580"),
        (cards("1c03"), {"nvidia_cuda": "13.0"}, "cannot compile for Pascal"),
        (cards("2b85"), {"nvidia_cuda": "12.4"}, "cannot compile for Blackwell"),
        (cards("2204"), {"nvidia_cuda": "13.2"}, "miscompiles"),
        (cards("2204"), {"nvidia_cuda": "12.5"}, "to one of 12.4, 12.8, 12.9."),
        (cards("2204"), {"nvidia_cuda": "/opt/none"}, "/opt/none/bin/nvcc is missing"),
        (working("470.256.02"), {}, 'not 470.256.02.\nSet "nvidia_driver" to a newer'),
        (working("550.163.01"), {"nvidia_cuda": "13.3"}, "needs driver 580"),
        (working("595.84") | toolkit("12.9"), {"nvidia_cuda": "/usr/local/cuda-12.9"}, "clash"),
        (
            cards("2b85") | packages("libcuda1"),
            {},
            "libcuda1 of another driver must be removed first",
        ),
    ],
)
def test_what_cannot_run_the_card_is_refused_with_the_way_out(sections, overrides, phrase):
    assert phrase in refusal(sections, **overrides)


def test_a_card_newer_than_the_tables_is_told_how_to_go_on():
    assert '"nvidia_compute_capability"' in refusal(cards("3100"))
    assert plan(cards("2270"), nvidia_compute_capability="8.9").build.architectures == ("89",)
    assert plan(working("580.65.06", "2270", "8.9")).build.architectures == ("89",)

    bare = plan(
        cards("3100"), nvidia_compute_capability="13.0", llama_servers={}, nvidia_driver="install"
    )
    assert (bare.driver.branch, bare.driver.module) == (620, "open")
    newest = working("640.1", "3100", "13.0")
    assert "Install a toolkit from NVIDIA that supports the card" in refusal(newest)
    planned = plan(newest | toolkit("14.0", more="sm_120\nsm_130\n"))
    assert (planned.cuda.version, planned.build.architectures) == ("14.0", ("130",))
    assert plan(working("595.84") | toolkit("14.0") | toolkit("13.1")).cuda.version == "13.1"


def test_a_capability_that_the_card_cannot_run_is_doubted_and_moves_no_driver_limit():
    planned = plan(system("Proxmox VE 9") | cards("1c03"), nvidia_compute_capability="8.6")
    assert (planned.driver.branch, planned.driver.module) == (580, "proprietary")
    assert [
        "gives that card compute capability 6.1" in d.reason for d in planned.decisions if d.warning
    ] == [True]


def test_the_newest_suitable_toolkit_is_reused():
    planned = plan(working("595.84") | toolkit("13.0") | toolkit("13.1") | toolkit("13.2"))
    assert (planned.cuda.nvcc, planned.packages.components) == ("/usr/local/cuda-13.1/bin/nvcc", ())
    assert plan(working("595.84", "1c03", "6.1") | toolkit("13.1")).cuda.version == "12.4"
    both = working("595.84") | toolkit("13.0", "/opt/c") | toolkit("13.1")
    assert plan(both, nvidia_cuda="/opt/c").cuda.nvcc == "/opt/c/bin/nvcc"
    on_path = system("Ubuntu 24.04") | working("595.84") | toolkit("12.0", "/usr") | toolkit("13.0")
    assert plan(on_path).cuda.nvcc == "/usr/local/cuda-13.0/bin/nvcc"


def test_a_toolkit_whose_header_the_user_mended_is_reused():
    header = "extern double sinpi(double x){0};\nextern float cospif(float x){0};\n"
    sources = [
        plan(working("595.84") | toolkit("12.9", more=header.format(end))).cuda.source
        for end in (" noexcept (true)", "")
    ]
    assert sources == ["host", "debian"]


def test_the_lock_holds_what_auto_came_to_while_the_cards_are_the_same():
    host = system("Proxmox VE 9") | cards("2204")
    assert plan(host).stack.pin == HostPin(cards=("10de:2204",), driver=595, cuda="13.3")
    held = HostPin(cards=("10de:2204",), driver=610, cuda="13.1")
    assert plan(host, locked=held).stack.pin == held
    assert plan(host | cards("2684"), locked=held).driver.branch == 595
    assert plan(host, locked=held, nvidia_driver=620).stack.pin.driver is None
    # A toolkit installed later does not cause a rebuild.
    both = host | working("610.43.02") | toolkit("13.1") | toolkit("13.3")
    assert plan(both, locked=held).cuda.version == "13.1"


def test_every_download_has_a_whole_checksum():
    releases = table("archives")["cuda"]["releases"]
    files = [file for release in releases.values() for file in release["files"]]
    files += [table("archives")["cmake"], *table("drivers")["installer"]["files"].values()]
    assert {len(bytes.fromhex(file["sha256"])) for file in files} == {32}
    assert len({file["sha256"] for file in files if "nvcc" in file.get("path", "")}) == len(
        releases
    )
    assert set(table("cuda")["preferred"]) <= set(releases) <= set(table("cuda")["releases"])
