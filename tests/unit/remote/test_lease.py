"""The real script that takes a host's lease, on folders of the test's own."""

import subprocess

import pytest

from llamastead.base import layout
from llamastead.remote.scripts import script


@pytest.mark.parametrize(("is_alive", "is_undone"), [(True, False), (False, True)])
def test_a_run_that_takes_it_again_leaves_its_own_switch_alone(
    tmp_path, monkeypatch, is_alive, is_undone
):
    moved = {k: f"{tmp_path}{v}" if v[0] == "/" else v for k, v in layout.VARIABLES.items()}
    monkeypatch.setattr(layout, "VARIABLES", moved)
    text = "boundary=b\nchgrp() { :; }\n"
    text += script("lease_take", token="t", own_anchor="-", own_name="me")
    subprocess.run(["sh"], input=text, text=True, check=True, capture_output=True)
    undo = tmp_path / layout.SWITCHES[1:] / "chat.undo"
    undo.parent.mkdir(parents=True)
    undo.touch()
    if not is_alive:
        (tmp_path / f"{layout.LEASE[1:]}.beat").unlink()
    subprocess.run(["sh"], input=text, text=True, check=True, capture_output=True)
    assert undo.exists() != is_undone
