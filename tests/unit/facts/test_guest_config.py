"""Our one edit of a guest's config, against Proxmox's own rewriting of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.facts.guest_config import Config, edited
from llamastead.planning.guests.hypervisor_lines import MEMLOCK, device_entry
from tests.lab.pve.config import rewrite
from tests.unit.hosts import RECORDINGS

RECORDED = RECORDINGS / "platform"
CARD = device_entry("/dev/nvidia0")
LINE = "lxc.prlimit.memlock: unlimited\n"

lines = st.one_of(
    st.sampled_from(
        [
            "",
            "  ",
            "memory: 512",
            "#a note",
            "# lxc.prlimit.memlock: unlimited",
            "lxc.prlimit.memlock: unlimited",
            "lxc.prlimit.memlock = 8388608",
            "lxc.prlimit.memlock_other: 1",
            "lxc.mount.entry: /dev/net/tun dev/net/tun none bind,create=file",
            ": ".join(CARD),
            "[fresh]",
            "[pve:pending]",
        ]
    ),
    st.text(st.characters(exclude_characters="\n", exclude_categories=["Cs"]), max_size=12),
)
texts = st.builds(
    lambda rows, end, last: end.join(rows) + last,
    st.lists(lines, max_size=14),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\n"]),
)


def edit(text):
    return edited(text, [MEMLOCK, CARD], ": ", [MEMLOCK[0]])


def halves(text):
    main, bracket, rest = f"\n{text}".partition("\n[")
    return main, bracket + rest


@given(texts)
def test_the_edit_keeps_every_other_line_in_its_order_and_all_later_sections(text):
    after = edit(text)
    assert halves(after)[1] == halves(text)[1]

    def others(text):
        rows = halves(text)[0].removesuffix("\n").split("\n")
        ours = (f"{MEMLOCK[0]}:", f"{MEMLOCK[0]} =", ": ".join(CARD))
        return [row for row in rows if not row.startswith(ours)]

    assert others(after) == others(text)
    assert after.count("\n") <= text.count("\n") + 3
    assert Config(after).options[MEMLOCK[0]] == "unlimited" or Config(after).pending
    assert CARD in Config(after).entries
    assert edit(after) == after


def test_c3_a_snapshot_that_has_our_line_does_not_count_and_stays_byte_for_byte():
    text = (RECORDED / "container-snapshot.txt").read_text() + LINE
    after = edited(text, [MEMLOCK], ": ", [MEMLOCK[0]])
    assert after == text.replace("unprivileged: 1\n", f"unprivileged: 1\n{LINE}", 1)


@pytest.mark.parametrize("head", ["", "#a note\nlxc.prlimit.memlock = 1\n# another\n"])
def test_after_proxmox_has_rewritten_it_there_is_nothing_to_edit(head):
    text = rewrite(edit(head + (RECORDED / "container-snapshot.txt").read_text()))
    assert edit(text) == text


def test_pending_changes_count_from_the_next_start_on():
    config = Config(
        "dev0: /dev/a\ndev1: /dev/b\nfeatures: fuse=1\n\n[pve:pending]\ndelete: dev0\n"
        "dev2: path=/dev/c,mode=0666\nfeatures: nesting=1\n\n[old]\ndev3: /dev/d\n"
    )
    assert config.options["features"] == "nesting=1"
    assert config.devices == ["/dev/b", "/dev/c"]
    assert config.free("dev") == "dev3"


@given(st.text(max_size=60) | texts)
def test_any_text_can_be_read(text):
    config = Config(text)
    assert config.root_id() >= 0
    assert config.free("dev") not in config.options
    assert all(path.startswith("/dev/") for path in config.devices)
