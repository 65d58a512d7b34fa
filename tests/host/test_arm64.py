"""A bare arm64 host, under qemu."""

import json

import pytest

from tests.lab.arm import arm_machine
from tests.lab.cards import show_card
from tests.lab.folder import Folder
from tests.lab.site import Site, server

pytestmark = pytest.mark.slow


def test_it_builds_for_its_cpu_answers_and_gets_no_driver(tmp_path, lab_hub, lab_upstream):
    with arm_machine() as machine:
        assert machine.sh("uname -m && dpkg --print-architecture").split() == ["aarch64", "arm64"]
        servers = {"chat": server(args={"threads": 2})}
        site = Site(machine, Folder(tmp_path), lab_hub, lab_upstream, servers, user="root")
        assert "On the CPU" in site.converge().text
        assert "Paris" in site.ask("chat")
        assert machine.locked_kib("chat") > 100_000

        build = "/opt/llamastead/builds/*"
        assert "AArch64" in machine.sh(f"readelf -h {build}/llama-server")
        assert "asimddp" in json.loads(machine.sh(f"cat {build}/build.json"))["cpu"]
        assert "DOTPROD = 1" in machine.sh("journalctl -u llama-chat | grep system_info")
        assert site.status()["problems"] == []

        show_card(machine, "2204")
        site.deploy().fails("has no driver, and llamastead installs none on arm64")
        assert "Paris" in site.ask("chat")
