"""A driver that we install has the card in NVIDIA's list for its release."""

import pytest

from tests.unit.hosts import MODULE_BUILT, cards, packages, plan, refusal, system, working

# What 580.142 lists and the last tags of these branches do not, apart from Blackwell.
NOT_IN_550 = ["230e", "233b", "2348", "2689"]
NOT_IN_535 = [*NOT_IN_550, "2335", "25b0", "25b2", "2685", "2702", "2705", "2709", "2783"]
NOT_IN_535 += ["2788", "2808", "2822", "28a3", "28b0", "28e3"]


@pytest.mark.parametrize("device", NOT_IN_535)
def test_debians_driver_is_passed_over_for_a_card_that_it_does_not_list(device):
    driver = plan(system("Debian 12") | cards(device)).driver
    assert (driver.source, driver.branch) == ("nvidia", 580)
    assert "535 from Debian's archive was ruled out, since NVIDIA lists" in driver.decision.reason
    assert plan(cards("2204", device)).driver.branch == (595 if device in NOT_IN_550 else 550)


@pytest.mark.parametrize(
    ("device", "wanted", "listed"),
    [
        ("2702", 535, False),
        ("2d04", 570, True),
        ("2d04", "570.133.20", False),
        ("2d04", "570.148.08", True),
        ("2bb5", 570, False),
        ("2b8c", "580.65.06", False),
        ("2c3a", 590, False),
        ("2c3a", 610, True),
    ],
)
def test_a_named_driver_must_list_the_card(device, wanted, listed):
    said = refusal(system("Debian 12") | cards(device), nvidia_driver=wanted)
    assert said == "" if listed else f"(10de:{device}) only from driver" in said


def test_a_release_that_apt_offers_must_list_the_card():
    host = system("Proxmox VE 8") | cards("2c77")
    candidates = dict.fromkeys(plan(host).packages.questions, ("580.95.05-1",))
    assert "only from driver 580.105.08" in plan(host, candidates=candidates).driver.decision.reason


@pytest.mark.parametrize("device", ["3182", "31c2"])
def test_the_b300_is_known(device):
    planned = plan(cards(device))
    assert (planned.problems, planned.driver.module) == ([], "open")
    assert planned.build.architectures == ("103",)


def test_an_installed_driver_is_blamed_for_an_unlisted_card_only_once_it_has_found_none():
    host = system("Debian 12") | working("535.261.03", "2702", "8.9") | MODULE_BUILT
    host |= packages("nvidia-kernel-dkms", version="535.261.03-1")
    for wanted in ("auto", 535):
        assert plan(host, nvidia_driver=wanted).driver.action == "keep"
    assert refusal(host | {"nvidia-smi": "Driver/library version mismatch"}) == ""
    assert "only from driver 550.54.14" in refusal(host | {"nvidia-smi": "No devices were found"})
