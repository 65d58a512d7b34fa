"""Keeping, finishing and replacing a driver, and what is done and said around it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.facts.driver_record import DriverRecord
from llamastead.planning.apt.candidates import read_candidates
from llamastead.planning.apt.repositories import PACKAGE_MANAGER as APT
from llamastead.planning.apt.simulation import check_kernel, check_simulation
from tests.unit.hosts import (
    MODULE_BUILT,
    SYSTEMS,
    cards,
    kernel,
    packages,
    plan,
    refusal,
    survey,
    system,
    toolkit,
    working,
)

INSTALLED = packages("linux-headers-amd64", "nvidia-kernel-dkms", "libcuda1", "nvidia-smi")
HALF = packages("nvidia-kernel-dkms", state="iF")
NO_MODULE = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
JUST_INSTALLED = "systemd driver-installed-this-boot"
WAKE = {layout.WAKE, layout.WAKE_UNIT}
NOUVEAU, NOVA = cards("1c03", driver="nouveau"), cards("2204", driver="NovaCore")
FIRST_BLACKLIST = {
    f"driver-file {layout.NO_NOUVEAU}": "# Written by llamastead.\nblacklist nouveau\n"
    "options nouveau modeset=0\n"
}


def record(driver_source="debian", version="550.163.01", module="proprietary", finished=True):
    return {"driver-record": DriverRecord(driver_source, version, module, finished).to_json()}


@pytest.mark.parametrize(
    ("sections", "settings", "phrase"),
    [
        (cards("1c03"), {"nvidia_driver": "keep"}, "has no driver"),
        (cards("1c03") | {"container": "lxc"}, {}, "this is a container"),
        (cards("2b85") | HALF, {}, "needs driver 570 or newer"),
        (cards("2204") | HALF | kernel("6.17.8+bpo-amd64"), {}, "does not build for"),
        (
            cards("2204") | HALF | {"traits": "systemd secure-boot display-manager"},
            {},
            "its display",
        ),
        (working("595.84"), {"nvidia_compute_capability": "8.9"}, "cannot run code compiled for"),
        (
            working("580.65.06") | {"container": "lxc"},
            {"nvidia_driver": 595},
            "belongs to its host",
        ),
        (cards("1c03") | {"traits": "systemd secure-boot display-manager"}, {}, "lose its display"),
        (
            working("580.65.06") | {"traits": "systemd secure-boot"},
            {"nvidia_driver": 595},
            "lose its driver",
        ),
        (cards("1c03") | {"disk /boot": "7 100 4096 writable"}, {}, "120 MiB for a kernel"),
        (
            cards("1c03") | {"disk /opt/llamastead/builds": "7 99 4096 writable"},
            {"nvidia_cuda": "12.9"},
            "GiB for CUDA",
        ),
        (cards("1c03"), {"nvidia_power_limit": [200, 200]}, "2 values, for 1 NVIDIA card"),
        (working("595.84") | {"container": "lxc"}, {"nvidia_power_limit": 200}, "container's host"),
        (
            working("595.84") | {"power": "00000000:01:00.0, [N/A], [N/A], [N/A]"},
            {"nvidia_power_limit": 200},
            "does not support setting a power limit",
        ),
    ],
)
def test_what_cannot_work_is_refused(sections, settings, phrase):
    assert phrase in refusal(sections, **settings)


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_desktop_keeps_its_display_and_a_server_stays_headless(name):
    def graphical(sections):
        missing = plan(sections | cards("2204")).packages.missing
        return any(p.startswith("nvidia-driver") and p != "nvidia-driver-cuda" for p in missing)

    host = system(name)
    assert not graphical(host)
    assert graphical(host | {"traits": f"{host['traits']} display-manager"})
    assert graphical(host | {"packages": host["packages"] + "\nii  xserver-xorg-core 1"})


def test_secure_boot_does_not_stop_a_desktop_with_an_enrolled_key_or_signed_modules():
    traits = "systemd secure-boot display-manager"
    assert refusal(cards("2204") | {"traits": f"{traits} enrolled:/var/lib/dkms/mok.pub"}) == ""
    assert refusal(system("Ubuntu 24.04") | cards("2204") | {"traits": traits}) == ""


def test_headers_follow_the_kernels_flavour():
    old, new = "6.12.9+deb13-cloud-amd64", "6.12.10+deb13-cloud-amd64"
    planned = plan(cards("1eb8") | kernel(old, new)).packages
    assert "linux-headers-cloud-amd64" in planned.missing
    assert planned.if_offered == (f"linux-headers-{old}", f"linux-headers-{new}")

    opted_in = system("Proxmox VE 9") | packages("proxmox-kernel-7.0") | cards("2204")
    opted_in |= kernel("6.17.4-2-pve", "7.0.14-26-pve") | {"pinned-kernel": "6.17.4-2-pve"}
    planned = plan(opted_in).packages
    assert planned.for_driver[:2] == ("proxmox-default-headers", "proxmox-headers-6.17.4-2-pve")
    assert "proxmox-headers-7.0" in planned.if_offered


@pytest.mark.parametrize(
    ("version", "metas", "package"),
    [
        (
            "6.14.0-37-generic",
            ["generic", "generic-hwe-24.04"],
            "linux-modules-nvidia-580-server-open-generic-hwe-24.04",
        ),
        ("6.8.0-90-generic", ["virtual"], "linux-modules-nvidia-580-server-open-generic"),
        ("6.14.0-1018-aws", ["generic", "aws"], "linux-modules-nvidia-580-server-open-aws"),
        ("6.18.2-x64v3-xanmod1", ["generic"], "nvidia-dkms-580-server-open"),
    ],
)
def test_ubuntus_signed_modules_are_those_of_the_kernel_that_boots(version, metas, package):
    installed = packages(f"linux-image-{version}", *(f"linux-image-{meta}" for meta in metas))
    host = system("Ubuntu 24.04") | cards("2204") | kernel(version) | installed
    assert package in plan(host).packages.missing


def test_apts_real_offer_rules_a_route_out():
    host = system("Proxmox VE 8") | cards("1c03") | kernel("6.17.4-2-pve")
    questions = plan(host).packages.questions
    madison = "".join(
        f"{name} | {version}-1 | https://mirror.example/{path} Packages\n"
        for _, name in questions
        for version, path in (("580.65.06", "compute/cuda/repos/x"), ("580.196.07", "debian"))
    )
    planned = plan(host, candidates=read_candidates(madison, questions))
    assert planned.driver.source == "run"
    assert "580.65.06 does not build for the kernel 6.17" in planned.driver.decision.reason


def test_the_users_own_entry_for_nvidias_repository_gets_a_pin_and_no_rival():
    line = "deb [signed-by=/k.gpg] https://mirror.example/compute/cuda/repos/debian13/x86_64/ /"
    for text, ours in ((line, False), (f"# {line}", True)):
        files = plan(cards("2b85") | {"source /a.list": text}).packages.nvidia_repository.files
        assert bool(files[layout.NVIDIA_SOURCE]) == ours
        assert "version /^595[.-]/" in files[layout.NVIDIA_PIN]


@pytest.mark.parametrize(
    "sections",
    [
        working("580.65.06"),
        working("550.163.01") | packages("nvidia-kernel-dkms", "libcuda1"),
        working("580.65.06") | {"nvidia-smi": MISMATCH},
        cards("2204") | {"nvidia-module": working("580.65.06")["nvidia-module"]},
        cards("2204") | {"traits": "systemd run-installer", "nvidia-smi": NO_MODULE},
        cards("2204") | packages("nvidia-kernel-open-dkms", version="595.84-1"),
        cards("2204") | packages("nvidia-dkms-open", version="595.84-1"),
        cards("2204") | packages("linux-modules-nvidia-580-open-generic", version="6.8.0-90.91"),
        # The user put in their own after a run of ours was cut short.
        working("595.84") | {"nvidia-library": "libcuda.so.595.84"} | record(finished=False),
        working("595.84") | record(finished=False),
    ],
)
def test_an_existing_driver_is_never_installed_over(sections):
    planned = plan(sections)
    assert (planned.problems, planned.driver.action) == ([], "keep")
    assert (planned.packages.for_driver, planned.packages.removes) == ((), ())
    assert set(planned.stack.driver_files.changes) == WAKE


def test_a_half_installed_driver_is_finished_as_it_was_begun():
    missing = plan(cards("2204") | packages("nvidia-kernel-dkms", state="iF")).packages.missing
    assert "nvidia-kernel-dkms" in missing
    assert "nvidia-open-kernel-dkms" not in missing

    cut_short = cards("2204") | record("run", "580.173.02", "open", finished=False)
    for wanted in ("auto", 580):
        planned = plan(cut_short | {"traits": "systemd run-installer"}, nvidia_driver=wanted)
        assert planned.packages.installer.name == "NVIDIA-Linux-x86_64-580.173.02.run"


def test_a_replacement_cut_short_still_takes_the_old_driver_out():
    host = working("550.163.01") | INSTALLED | record("run", "580.173.02", "open", finished=False)
    assert "libcuda1" in plan(host, nvidia_driver=580).packages.removes
    assert plan(host).driver.action == "keep"


def test_an_install_cut_short_goes_on_with_what_apt_has_by_then():
    begun = cards("2b85") | record("nvidia-debian", "595.71.05", "open", finished=False)
    for host in (begun, begun | packages("nvidia-kernel-open-dkms", version="595.71.05-1")):
        planned = plan(host, candidates=dict.fromkeys(plan(host).packages.questions, ("595.84-1",)))
        assert planned.driver.version == "595.84"
        assert "nvidia-kernel-open-dkms" in planned.packages.for_driver


@pytest.mark.parametrize("wanted", ["auto", 550])
def test_a_module_that_outlived_a_failed_replacement_is_no_driver(wanted):
    host = cards("2204", driver="nvidia") | record("nvidia-debian", "595.84", "open", False)
    host["nvidia-module"] = working("550.163.01")["nvidia-module"]
    driver = plan(host, nvidia_driver=wanted).driver
    assert (driver.action, driver.branch) == ("install", 550)


def pin(release):
    return APT.pin(release)[layout.NVIDIA_PIN]


def test_the_sources_of_a_replacement_that_was_called_off_are_taken_back():
    left = {
        f"driver-file {layout.NVIDIA_PIN}": pin("610"),
        f"driver-file {layout.NVIDIA_SOURCE}": "deb",
    }
    changes = plan(
        working("550.163.01") | INSTALLED | left, llama_servers={}
    ).stack.driver_files.changes
    assert changes == {layout.NVIDIA_PIN: "", layout.NVIDIA_SOURCE: ""}
    ours = working("595.84") | packages("nvidia-kernel-open-dkms", version="595.84-1")
    changes = plan(
        ours | record("nvidia-debian", "595.84", "open") | left
    ).stack.driver_files.changes
    assert (changes[layout.NVIDIA_PIN], layout.NVIDIA_SOURCE in changes) == (pin("595"), False)


@pytest.mark.parametrize(
    ("idle", "module", "version", "built"),
    [
        ("128b", "nvidia-kernel-open-dkms", "595.84", ("86",)),
        ("1b38", "nvidia-kernel-open-dkms", "595.84", ("86",)),
        ("1b38", "nvidia-kernel-dkms", "580.173.02", ("61", "86")),
    ],
)
def test_before_its_reboot_a_new_driver_is_planned_for_the_cards_that_it_will_run(
    idle, module, version, built
):
    host = working("590.48.01") | MODULE_BUILT | packages(module, version=f"{version}-1")
    host |= {"nvidia-smi": MISMATCH, "pci": f"{host['pci']}\n0000:02:00.0 0x030000 0x10de 0x{idle}"}
    planned = plan(host)
    assert (planned.build.architectures, planned.stack.driver_fault.reboot_cures) == (built, True)


@pytest.mark.parametrize("order", [1, -1])
def test_the_next_kernel_is_the_newest_of_its_series(order):
    kernels = kernel(*("6.8.12-9-pve", "6.8.12-15-pve")[::order])
    planned = plan(system("Proxmox VE 8") | cards("2204") | kernels)
    assert "proxmox-headers-6.8.12-15-pve" in planned.packages.missing


@pytest.mark.parametrize(
    ("name", "meta"),
    [("Debian 12", "amd64"), ("Debian 13", "amd64"), ("Ubuntu 24.04", "virtual-hwe-24.04")],
)
def test_the_kernel_comes_whole_with_the_headers_or_module_made_for_it(name, meta):
    host = system(name) | cards("2204") | packages(f"linux-image-{meta}")
    assert f"linux-image-{meta}" in plan(host).packages.for_driver


def test_headers_for_another_kernel_than_the_next_are_refused():
    host, headers = survey(system("Debian 12")), "Inst linux-headers-6.1.0-59-amd64 (6.1 x)\n"
    check_kernel(headers + "Inst linux-image-6.1.0-59-amd64 (6.1 x)", host)
    with pytest.raises(Refused, match=r"for the kernel 6\.1\.0-40-amd64"):
        check_kernel(headers, host)


def test_ubuntus_signed_module_needs_no_key_whoever_installed_it():
    host = system("Ubuntu 24.04") | cards("2204") | {"traits": f"{JUST_INSTALLED} secure-boot"}
    host |= packages("linux-modules-nvidia-580-open-generic", version="6.8.0-90.91")
    host["kernels-with-module"] = f"/lib/modules/{host['kernel']}/modules.dep"
    assert plan(host).stack.driver_fault.reboot_cures


def test_a_named_driver_replaces_the_old_one_and_nothing_that_only_shares_its_name():
    others = ("nvidia-cuda-toolkit", "nvidia-container-toolkit", "firmware-nvidia-graphics")
    listed = "\n".join([INSTALLED["packages"], packages(*others, version="12.4.1")["packages"]])
    host = working("550.163.01") | toolkit("12.4", "/usr") | {"packages": listed}
    assert plan(host, nvidia_driver=550).driver.action == "keep"
    planned = plan(host, nvidia_driver=595)
    assert planned.packages.removes == ("libcuda1", "nvidia-kernel-dkms", "nvidia-smi")
    host["packages"] += "\nii  glx-diversions 1.2.2"
    assert "glx-diversions" in plan(host, nvidia_driver=595).packages.removes
    assert (planned.cuda.nvcc, bool(planned.packages.placeholder)) == ("/usr/bin/nvcc", True)


def test_a_module_of_the_wrong_kind_is_named_and_replaced_when_asked():
    host = cards("2b85") | packages("nvidia-dkms-580", version="580.95.05-0ubuntu1")
    host = system("Ubuntu 24.04") | host | {"nvidia-smi": "No devices were found"}
    assert "needs the open module" in refusal(host)
    planned = plan(host, nvidia_driver=580)
    assert (planned.driver.module, planned.packages.removes) == ("open", ("nvidia-dkms-580",))


def test_a_card_that_the_driver_passes_over_is_named_and_counts_for_a_replacement():
    host = working("595.84") | cards("2204", "1b38")
    assert "leave Pascal (10de:1b38) unused" in [d.choice for d in plan(host).decisions]
    planned = plan(host, nvidia_driver=580)
    assert (planned.driver.module, planned.cuda.version) == ("proprietary", "12.9")
    assert planned.build.architectures == ("61", "86")


@pytest.mark.parametrize(
    ("sections", "phrase", "reboot"),
    [
        (MODULE_BUILT | NOUVEAU | {"traits": JUST_INSTALLED}, "nouveau holds", True),
        (MODULE_BUILT | NOVA | {"traits": JUST_INSTALLED}, "nova_core holds", True),
        (MODULE_BUILT | NOVA, 'Put "blacklist nova_core" into', False),
        (MODULE_BUILT | NOVA | record() | FIRST_BLACKLIST, "nova_core holds", True),
        (MODULE_BUILT | working("550.120") | {"nvidia-smi": MISMATCH}, "reboot is needed", True),
        ({"traits": JUST_INSTALLED}, "no module for the kernel", False),
        (working("550.120") | {"nvidia-smi": MISMATCH}, "no module for the kernel", False),
        ({"dkms": "nvidia/550.1, 6.1.0-1, x86_64: installed"}, "has it only for 6.1.0-1", False),
        ({"failed-dkms": "/var/lib/dkms/nvidia/550/build/make.log"}, "DKMS failed", False),
        (MODULE_BUILT | {"traits": f"{JUST_INSTALLED} secure-boot"}, "mokutil", False),
        (
            MODULE_BUILT
            | {"traits": f"{JUST_INSTALLED} secure-boot enrolled:/var/lib/dkms/mok.pub"},
            "reboot is needed",
            True,
        ),
        (MODULE_BUILT | {"kernel": "6.1.0-1", "traits": JUST_INSTALLED}, "reboot is needed", True),
        (
            MODULE_BUILT | {"kernel": "6.1.0-1", "traits": f"{JUST_INSTALLED} chosen-boot-entry"},
            "no module for the kernel 6.1.0-1",
            False,
        ),
        (MODULE_BUILT, "dmesg", False),
        (
            MODULE_BUILT
            | working("550.120")
            | {"nvidia-smi": MISMATCH, "traits": "systemd rebooted-by-us"},
            "update-initramfs",
            False,
        ),
        (
            working("550.120") | {"nvidia-smi": MISMATCH, "container": "docker"},
            "exactly the version",
            False,
        ),
    ],
)
def test_a_reboot_is_called_for_only_where_it_cures(sections, phrase, reboot):
    sections = cards("1c03") | INSTALLED | {"nvidia-smi": NO_MODULE} | sections
    driver_fault = plan(sections).stack.driver_fault
    assert phrase in str(driver_fault.problem)
    assert driver_fault.reboot_cures == reboot


@pytest.mark.parametrize(
    ("sections", "settings", "said"),
    [
        (
            working("595.84"),
            {"nvidia_driver": "610.57.04", "allow_reboot": True},
            ["replace 595.84 with 610.57.04 from", "reboot if the new driver needs it"],
        ),
        (
            cards("1c03") | INSTALLED | MODULE_BUILT | {"traits": JUST_INSTALLED},
            {},
            ["stop and ask for a reboot to load"],
        ),
        (
            cards("1c03") | INSTALLED,
            {"allow_reboot": True},
            ["stop: the NVIDIA driver is installed"],
        ),
        ({}, {"nvidia_driver": 580, "nvidia_cuda": "auto"}, ["ignore nvidia_driver\n"]),
    ],
)
def test_the_plan_says_how_the_run_will_end(sections, settings, said):
    choices = "".join(f"\n{decision.choice}\n" for decision in plan(sections, **settings).decisions)
    assert [phrase for phrase in said if f"\n{phrase}" not in choices] == []


def test_nouveau_is_blocked_only_once_the_next_kernel_has_the_module():
    host = cards("1c03") | INSTALLED | record()
    assert set(plan(host).stack.driver_files.changes) == {
        layout.CARD_UNIT,
        layout.NO_UPGRADES,
        *WAKE,
    }
    assert layout.NO_NOUVEAU in plan(host | MODULE_BUILT).stack.driver_files.changes


def test_an_earlier_releases_blacklist_gains_nova_with_no_reboot_of_a_working_host():
    stack = plan(
        working("550.163.01") | INSTALLED | MODULE_BUILT | record() | FIRST_BLACKLIST
    ).stack
    blacklist = stack.driver_files.changes[layout.NO_NOUVEAU]
    assert {"blacklist nouveau", "blacklist nova_core"} <= set(blacklist.splitlines())
    assert stack.driver_fault is None

    # If it holds the card even so, another reboot would not help.
    host = (
        NOVA | INSTALLED | MODULE_BUILT | record() | {f"driver-file {layout.NO_NOUVEAU}": blacklist}
    )
    driver_fault = plan(host).stack.driver_fault
    assert not driver_fault.reboot_cures
    assert "Take nova_core out of /etc/modules" in driver_fault.problem.fix


def test_apt_may_add_to_a_kept_driver_only_parts_of_its_own_release():
    foreign, debians = working("580.65.06"), working("550.163.01") | INSTALLED

    def check(host, simulation):
        check_simulation(simulation, plan(host).driver, survey(host).packages.installed)

    check(foreign, "Inst nvidia-cuda-dev (12.4 x)\nInst libnvidia-ml-dev (12.4 x)")
    check(debians, "Inst libnvidia-ml1 (550.163.01-2 Debian:13.8/stable [amd64])")
    for host, line in (
        (foreign, "Inst libcuda1 (550.163.01-2 Debian:13.8/stable [amd64])"),
        (debians, "Inst libcuda1:amd64 [550.163.01-2] (550.170-1 Debian:13.9/stable [amd64])"),
        (debians, "Inst nvidia-vulkan-icd (595.84-1 NVIDIA [amd64])"),
    ):
        with pytest.raises(
            Refused, match=r"change the host's driver: (libcuda1|nvidia-vulkan-icd)"
        ):
            check(host, line)
    with pytest.raises(Refused, match=r"mix libcuda1 595\.84 into the driver 550"):
        check(cards("2204"), "Inst nvidia-modprobe (570.133.07-1 x)\nInst libcuda1 (595.84-1 x)")


@given(
    st.sampled_from(
        [
            "pci",
            "nvidia-smi",
            "nvidia-module",
            "packages",
            "os-release",
            "format",
            "meminfo",
            "dkms",
            "power",
            "driver-record",
            "nvidia-library",
            "nvidia-banner",
            "pinned-kernel",
            "installed-kernels",
        ]
    ),
    st.text(),
    st.sampled_from(["auto", "595"]),
)
def test_noise_from_a_host_gives_a_plan_or_a_refusal(section, noise, wanted):
    planned = plan(working("580.65.06") | {section: noise}, nvidia_driver=wanted)
    assert planned.problems or planned.servers


@pytest.mark.parametrize(
    ("sections", "settings"),
    [
        (cards("2204", driver="nouveau"), {"allow_reboot": True}),
        (cards("2204"), {"nvidia_driver": "keep"}),
        (cards("2204"), {"nvidia_power_limit": 200}),
        (cards("128b"), {}),  # Kepler, which only lights the console
        (working("470.256.02", "128b", "3.5"), {}),
        (working("595.84"), {}),
        (cards("2204") | HALF, {}),
        (cards("2204") | record(), {}),  # ours once, and since removed
        (working("550.120") | INSTALLED | {"nvidia-smi": MISMATCH}, {"allow_reboot": True}),
    ],
)
def test_a_host_with_no_servers_and_no_guests_is_left_alone(sections, settings):
    planned = plan(sections, llama_servers={}, **settings)
    assert (planned.problems, planned.packages.missing, planned.stack.driver_fault) == (
        [],
        (),
        None,
    )
    assert (planned.stack.driver_files.changes, planned.stack.pin) == ({}, None)
    said = "\n".join(f"{decision.choice} {decision.reason}" for decision in planned.decisions)
    assert ("ignore nvidia_power_limit" in said) == ("nvidia_power_limit" in settings)
    assert ('"nvidia_driver" to "install"' in said) == ("nvidia-module" not in sections)


def test_without_servers_our_driver_is_kept_up_and_anothers_gets_its_power_limit():
    def changes(sections, **settings):
        return plan(sections, llama_servers={}, **settings).stack.driver_files.changes

    assert layout.NO_NOUVEAU in changes(cards("1c03") | INSTALLED | MODULE_BUILT | record())
    assert plan(cards("1c03") | record(finished=False), llama_servers={}).driver.driver_source
    unit = changes(working("595.84"), nvidia_power_limit=200)[layout.CARD_UNIT]
    assert "-pl 200" in unit
    assert changes(working("595.84") | {f"driver-file {layout.CARD_UNIT}": unit}) == {
        layout.CARD_UNIT: ""
    }


def test_without_servers_the_cards_of_a_working_driver_are_still_reported():
    assert [card.pci_id for card in plan(working("595.84"), llama_servers={}).cards] == [
        "10de:2204"
    ]


def test_install_chooses_as_auto_does_and_replaces_nothing():
    assert plan(cards("2204"), nvidia_driver="install").stack.pin == plan(cards("2204")).stack.pin
    assert plan(working("595.84"), nvidia_driver="install").driver.action == "keep"


def test_a_host_that_serves_from_its_own_card_recovers_from_a_suspend_under_any_driver():
    def changes(sections, **settings):
        return plan(sections, **settings).stack.driver_files.changes

    host = working("595.84")
    files = changes(host)
    assert changes(host, llama_runtime="docker") == files
    assert changes(host, llama_runtime="none") == changes(host | {"container": "docker"}) == {}

    host |= {f"driver-file {path}": text for path, text in files.items()}
    assert set(changes(host)) == {layout.WAKE_UNIT}
    host["traits"] = "systemd wake-unit-enabled"
    assert changes(host) == {}
    gone = dict.fromkeys(WAKE, "")
    assert changes(host, llama_servers={}) == changes(host, llama_backends="cpu") == gone


@pytest.mark.parametrize("runtime", ["systemd", "docker"])
@pytest.mark.parametrize("gpus", [[0], []])
@pytest.mark.parametrize("group", [{}, {"swap_group": "all"}])
def test_the_wake_script_knows_the_units_of_servers_on_a_card(runtime, gpus, group):
    host = working("595.84") | {"disk /var/lib/docker": "2049 26214400 4096 writable"}
    planned = plan(host, {"gpus": gpus} | group, llama_runtime=runtime)
    pattern = re.search(r"grep -qs '(.*?)'", planned.stack.driver_files.changes[layout.WAKE])[1]
    assert bool(re.search(pattern, planned.servers[0].generation.unit, re.M)) == bool(gpus)
