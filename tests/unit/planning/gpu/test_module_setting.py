"""Asking for the open or the proprietary module with "nvidia_module"."""

import pytest

from llamastead.base.problems import Refused
from tests.unit.hosts import MODULE_BUILT, SYSTEMS, cards, packages, plan, refusal, system, working
from tests.unit.planning.gpu.test_driver import JUST_INSTALLED, record

OPEN = working("595.84") | packages("nvidia-kernel-open-dkms", "libcuda1", version="595.84-1")


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("module", ["open", "proprietary"])
def test_a_bare_host_gets_the_module_that_is_named(name, module):
    planned = plan(system(name) | cards("2204"), nvidia_module=module.upper())
    assert (planned.problems, planned.driver.module) == ([], module)
    assert module == "open" or not [p for p in planned.packages.for_driver if "open" in p]


def test_naming_the_other_module_replaces_the_driver_within_its_branch():
    assert plan(OPEN, nvidia_module="open").driver.action == "keep"
    planned = plan(OPEN, nvidia_module="proprietary")
    assert (planned.driver.branch, planned.driver.module) == (595, "proprietary")
    assert "nvidia-kernel-open-dkms" in planned.packages.removes
    assert "nvidia-kernel-dkms" in planned.packages.for_driver
    assert plan(OPEN, nvidia_module="proprietary", nvidia_driver=610).driver.branch == 610


def test_the_new_module_of_the_same_release_needs_its_reboot():
    host = OPEN | MODULE_BUILT | record("nvidia-debian", "595.84", "proprietary")
    host |= packages("nvidia-kernel-dkms", version="595.84-1") | {"traits": JUST_INSTALLED}
    planned = plan(host, nvidia_module="proprietary")
    assert (planned.driver.action, planned.stack.driver_fault.reboot_cures) == ("keep", True)


def test_a_container_has_its_hosts_module():
    planned = plan(working("595.84") | {"container": "docker"}, nvidia_module="proprietary")
    assert (planned.problems, planned.driver.action, planned.stack.driver_fault) == (
        [],
        "keep",
        None,
    )


@pytest.mark.parametrize(
    ("sections", "module", "wanted", "phrase"),
    [
        (cards("2b85"), "proprietary", "auto", "needs the open module"),
        (cards("1c03"), "open", "auto", "needs the proprietary module"),
        (cards("2204"), "proprietary", 620, "620 has no usable module"),
        (OPEN, "proprietary", "keep", '"nvidia_driver" is "keep"'),
        (working("575.64"), "proprietary", "auto", "no source of driver 575"),
    ],
)
def test_a_module_that_cannot_be_had_is_refused(sections, module, wanted, phrase):
    assert phrase in refusal(sections, nvidia_module=module, nvidia_driver=wanted)


def test_another_word_is_refused_with_the_right_ones():
    with pytest.raises(Refused, match="proprietary"):
        plan(nvidia_module="closed")
